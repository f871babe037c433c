//! A program that does its work once for each line that it is sent, and says how long that took.

use std::io::{BufRead, BufReader, Lines, Write};
use std::os::unix::fs::MetadataExt;
use std::process::{Child, ChildStdout, Stdio};

use heddle_tests::{Cluster, host, wait};

pub struct Worker {
    child: Child,
    answers: Lines<BufReader<ChildStdout>>,
    /// The id of its container's cgroup.
    pub cgroup: Option<u64>,
}

impl Worker {
    pub fn outside(cluster: &Cluster, line: &str) -> Self {
        let mut command = cluster.command(line);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap()).lines();
        Self { child, answers, cgroup: None }
    }

    /// As the cluster's only container. Far below its limit, it is seldom sampled.
    pub fn inside(cluster: &Cluster, line: &str) -> Self {
        let mut worker = Self::outside(cluster, &format!("heddle run --mem 4G -- {line}"));
        let pid =
            wait::some("the container", || cluster.heddle("ps --json").json().0[0]["pid"].as_u64());
        worker.cgroup = Some(host::cgroup(pid as u32).unwrap().metadata().unwrap().ino());
        worker
    }

    /// In milliseconds.
    pub fn time(&mut self) -> f64 {
        writeln!(self.child.stdin.as_ref().unwrap()).unwrap();
        let nanos = self.answers.next().expect("the worker answers").unwrap();
        nanos.parse::<f64>().unwrap() / 1e6
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.child.wait();
    }
}
