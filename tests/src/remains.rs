//! Stopping a cluster, and finding whatever it or its containers left behind.

use std::fs;
use std::path::{Path, PathBuf};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::host::{self, entries};
use crate::process::excerpt;
use crate::{Cluster, Process, wait};

impl Cluster {
    /// Whether a process runs this cluster's programs, or works in its folders.
    pub fn owns(&self, pid: u32) -> bool {
        let mut paths =
            ["exe", "cwd"].iter().flat_map(|l| fs::read_link(format!("/proc/{pid}/{l}")));
        paths.any(|path| path.starts_with(self.dir.path()) || path.starts_with(self.home()))
    }

    pub fn processes(&self) -> Vec<u32> {
        host::pids().filter(|&pid| self.owns(pid)).collect()
    }

    /// Remembers the running nodes' cgroups, so that they are cleared away after a failure too.
    pub fn note_cgroups(&self) {
        let ours = host::cgroup(std::process::id()).unwrap_or_default();
        let leaves = self.processes().into_iter().filter_map(host::cgroup);
        let tops = leaves.filter(|leaf| leaf.ends_with("daemons")).map(|mut leaf| {
            leaf.pop();
            leaf
        });
        self.cgroups.lock().unwrap().extend(tops.filter(|top| !ours.starts_with(top)));
    }

    /// Waits until nothing remains of any container. Logs and records are meant to stay.
    #[track_caller]
    pub fn assert_no_containers(&self) {
        if let Err(remains) = none(|| self.container_remains()) {
            panic!("containers left behind: {remains:#?}");
        }
    }

    fn container_remains(&self) -> Vec<String> {
        let mut paths = Vec::new();
        for node in entries(self.home()) {
            // Tasks' ends are kept for a minute, in case the scheduler has lost them.
            let is_live = |path: &PathBuf| path.extension().is_none_or(|it| it != "ends");
            paths.extend(entries(node.join("nmPrivate")).into_iter().filter(is_live));
            let users = entries(node.join("local/usercache"));
            paths.extend(
                users.iter().flat_map(|user| entries(user.join("appcache"))).flat_map(entries),
            );
        }
        for top in self.cgroups.lock().unwrap().iter() {
            paths.extend(subfolders(&top.join("containers")));
        }
        let mut remains: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();

        let heddle = self.dir.path().join("heddle");
        let is_heddle = |pid| fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|e| e == heddle);
        for pid in self.processes() {
            let is_keeper = host::cgroup(pid).is_some_and(|cgroup| cgroup.ends_with("keepers"));
            if is_keeper || !is_heddle(pid) {
                remains.push(describe(pid));
            }
            let held = host::descriptors(pid).into_iter().map(|path| path.display().to_string());
            let held = held.filter(|path| path.contains("container_"));
            remains.extend(held.map(|path| format!("{} holds {path}", describe(pid))));
        }
        remains
    }

    fn cluster_remains(&self) -> Vec<String> {
        let mut remains: Vec<_> = self.processes().into_iter().map(describe).collect();
        let cgroups = self.cgroups.lock().unwrap();
        remains
            .extend(cgroups.iter().filter(|top| top.exists()).map(|top| top.display().to_string()));
        let (mounts, home) = (host::read("/proc/self/mountinfo"), self.home().to_string_lossy());
        remains.extend(mounts.lines().filter(|mount| mount.contains(&*home)).map(String::from));
        remains
    }

    fn stop_cleanly(&self) -> Result<(), String> {
        none(|| self.container_remains()).map_err(|r| format!("containers left behind: {r:#?}"))?;
        match Process::spawn(&mut self.command("heddle local stop")).try_finish() {
            Ok(output) if output.code == Some(0) => {}
            Ok(output) | Err(output) => return Err(format!("cannot stop\n{output}")),
        }
        none(|| self.cluster_remains()).map_err(|r| format!("the cluster left behind: {r:#?}"))
    }

    /// Clears up after a failure, with no help from Heddle.
    fn sweep(&self) {
        let _ = none(|| {
            for pid in self.processes() {
                let _ = kill(Pid::from_raw(pid as i32), Signal::SIGKILL);
            }
            for top in self.cgroups.lock().unwrap().iter() {
                let _ = fs::write(top.join("cgroup.kill"), "1");
                remove_cgroup(top);
            }
            self.cluster_remains()
        });
    }

    /// The ends of the daemons' logs and of the audit files.
    fn post_mortem(&self) -> String {
        let logs =
            entries(self.home()).into_iter().filter(|p| p.extension().is_some_and(|e| e == "log"));
        let show = |path: PathBuf| {
            format!("-- {} {}\n", path.display(), excerpt(&fs::read(&path).unwrap_or_default()))
        };
        logs.chain(entries(self.node_dir().join("audit")).into_iter().rev().take(6))
            .map(show)
            .collect()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.note_cgroups();
        let outcome = (!std::thread::panicking()).then(|| self.stop_cleanly());
        if outcome != Some(Ok(())) {
            let test = std::thread::current();
            eprintln!("== {}\n{}", test.name().unwrap_or_default(), self.post_mortem());
            self.sweep();
        }
        if let Some(Err(complaint)) = outcome {
            panic!("{complaint}");
        }
    }
}

fn none(find: impl Fn() -> Vec<String>) -> Result<(), Vec<String>> {
    wait::attempt(|| Some(find()).filter(|found| !found.is_empty()).map_or(Ok(()), Err))
}

fn describe(pid: u32) -> String {
    format!("process {pid} {:?}", host::stat(pid).map(|stat| (stat.comm, stat.state)))
}

fn subfolders(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    entries(dir).into_iter().filter(|path| path.is_dir())
}

fn remove_cgroup(dir: &Path) {
    subfolders(dir).for_each(|child| remove_cgroup(&child));
    let _ = fs::remove_dir(dir);
}
