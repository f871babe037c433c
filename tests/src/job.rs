//! One `heddle run`, from its start to its record.

use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::Value;

use crate::{Cluster, Json, Output, Process, host, wait};

pub struct Job<'a> {
    pub cluster: &'a Cluster,
    pub client: Process,
    /// Unique, so that concurrent jobs can be told apart.
    pub name: String,
}

pub struct Ended {
    pub output: Output,
    pub record: Json,
}

impl Cluster {
    /// Starts `heddle run ARGS`, with `--mem 64M` unless `args` names a size.
    #[track_caller]
    pub fn spawn(&self, args: &str) -> Job<'_> {
        self.spawn_with(args, |command| command)
    }

    #[track_caller]
    pub fn spawn_with(
        &self,
        args: &str,
        adjust: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Job<'_> {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        let name = format!("job-{}", NEXT.fetch_add(1, Ordering::Relaxed));
        let size = if args.contains("--mem ") { "" } else { "--mem 64M" };
        let mut command = self.command(&format!("heddle run --name {name} {size} {args}"));
        Job { cluster: self, client: Process::spawn(adjust(&mut command)), name }
    }

    #[track_caller]
    pub fn run(&self, args: &str) -> Ended {
        self.spawn(args).finish()
    }

    /// The stdout of a job that must succeed.
    #[track_caller]
    pub fn stdout(&self, args: &str) -> String {
        self.spawn(args).client.finish().exits(0).out().trim_end().to_owned()
    }

    /// A counter for the workload's `meter=$SHARED/meter`, and a way to read how many bytes all of
    /// its processes have touched.
    pub fn meter(&self) -> impl Fn() -> u64 + use<> {
        self.share("meter", [0; 8], 0o666);
        let path = self.shared("meter");
        move || u64::from_ne_bytes(std::fs::read(&path).unwrap().try_into().unwrap())
    }
}

impl Job<'_> {
    /// Waits for the command to print `ready`.
    #[track_caller]
    pub fn ready(self) -> Self {
        self.client.await_text("ready\n", 1);
        self
    }

    /// Its row in `ps`, once that satisfies `wanted`.
    #[track_caller]
    pub fn row(&self, wanted: impl Fn(&Value) -> bool) -> Json {
        let found = wait::attempt(|| {
            let rows = self.cluster.heddle("ps --json").json().list("");
            let row = rows.iter().find(|row| row.0["name"] == *self.name && wanted(&row.0));
            row.cloned().ok_or(rows)
        });
        match found {
            Ok(row) => row,
            Err(rows) => {
                panic!("{} is not as awaited: {rows:?}\n{}", self.name, self.client.so_far())
            }
        }
    }

    /// Its application's id.
    #[track_caller]
    pub fn id(&self) -> String {
        self.row(|_| true).text("/application").to_owned()
    }

    /// The host's pid of its first process.
    #[track_caller]
    pub fn pid(&self) -> u32 {
        let pid = self.row(|row| row["pid"].as_u64() > Some(0)).number("/pid") as u32;
        assert!(self.cluster.owns(pid), "ps names {pid}, which is not this cluster's");
        pid
    }

    #[track_caller]
    pub fn cgroup(&self) -> PathBuf {
        let cgroup = host::cgroup(self.pid()).unwrap();
        let is_own = cgroup.parent().is_some_and(|parent| parent.ends_with("containers"));
        assert!(is_own, "{} is not a container's cgroup", cgroup.display());
        cgroup
    }

    #[track_caller]
    pub fn kill(&self) {
        self.cluster.heddle(&format!("kill {}", self.id())).exits(0);
    }

    /// Kills it, which must be what ends it.
    #[track_caller]
    pub fn stop(self) -> Ended {
        self.kill();
        let ended = self.finish();
        ended.is(137, serde_json::json!({"cause": "user_request"}));
        ended
    }

    /// Waits for the client, by which time there must be exactly one record.
    #[track_caller]
    pub fn finish(self) -> Ended {
        let output = self.client.finish();
        match <[Json; 1]>::try_from(self.cluster.records(&format!("--name {}", self.name))) {
            Ok([record]) => Ended { output, record },
            Err(records) => panic!("expected one record, found {records:?}\n{output}"),
        }
    }
}

impl Ended {
    /// The client exited with `code`, and the record holds `expected`.
    #[track_caller]
    pub fn is(&self, code: i32, expected: Value) -> &Self {
        let right = self.output.code == Some(code) && self.record.matches(&expected);
        assert!(
            right,
            "expected {code} and {expected}\n{}\nrecord: {:?}",
            self.output, self.record
        );
        self
    }

    #[track_caller]
    pub fn exited(&self, code: i32) -> &Self {
        self.is(code, serde_json::json!({"cause": "exited", "exit_status": code}))
    }

    #[track_caller]
    pub fn ran_out_of_memory(&self) -> &Self {
        self.is(
            137,
            serde_json::json!({"cause": "memory_limit", "exit_status": -104, "sender": null}),
        )
    }
}
