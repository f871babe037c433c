//! What the agent may ask of the executor: ids and descriptors, never a path of Heddle's own.
//!
//! The two are always the same build. Replies come in the order of the requests.

use std::{
    ffi::OsString,
    fs::File,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use heddle_proto::{ApplicationId, Bytes, ContainerId, Cpus, UserName};
use serde::{Deserialize, Serialize};

use super::Listener;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Makes a cgroup and a keeper. It comes with [`KeeperFiles`].
    Launch(Launch),
    /// Has the probes follow a container that outlived a daemon.
    Adopt {
        container: ContainerId,
        limits: Limits,
    },
    /// Removes all that a container had, but for its logs.
    Release {
        container: ContainerId,
        user: UserName,
        last_of_application: bool,
    },
    RemoveLogs(ApplicationId),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub container: ContainerId,
    pub user: UserName,
    pub limits: Limits,
    /// Opened with the tenant's rights alone.
    pub cwd: Option<OsString>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub memory: Bytes,
    /// The lowest usage at which the agent has something to do.
    pub first_threshold: Bytes,
    pub cpus: Cpus,
    pub cpu_cap: bool,
    pub max_pids: u64,
}

impl Limits {
    /// The limit plus the headroom in which a SIGTERM handler can run.
    pub fn ceiling(&self) -> Bytes {
        self.memory + Bytes(self.memory.0 / 10).max(Bytes::mib(32))
    }
}

/// The kernel's id for a cgroup, which is never used twice in one boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CgroupId(pub u64);

/// The container's cgroup if it has one, or what went wrong.
pub type Reply = Result<Option<CgroupId>, String>;

/// What the agent opens for a new keeper, so that root opens nothing in the agent's directories.
pub struct KeeperFiles {
    pub listener: Listener,
    /// A [`Task`](super::keeper::Task), which may be larger than any packet.
    pub task: File,
    pub journal: File,
    pub stdout: File,
    pub stderr: File,
}

impl KeeperFiles {
    pub fn descriptors(&self) -> [BorrowedFd<'_>; 5] {
        [
            self.listener.0.as_fd(),
            self.task.as_fd(),
            self.journal.as_fd(),
            self.stdout.as_fd(),
            self.stderr.as_fd(),
        ]
    }

    pub fn from_descriptors(descriptors: Vec<OwnedFd>) -> Option<Self> {
        let [listener, task, journal, stdout, stderr] = descriptors.try_into().ok()?;
        Some(Self {
            listener: Listener(listener),
            task: task.into(),
            journal: journal.into(),
            stdout: stdout.into(),
            stderr: stderr.into(),
        })
    }
}
