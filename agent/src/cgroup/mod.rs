//! Heddle's part of the cgroup v2 hierarchy. Nothing here ever touches v1.

mod devices;
mod limits;
mod place;
pub mod stats;
mod tree;

use std::{
    fs::{self, File},
    io::{self, Write},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::fs::{FileExt, MetadataExt},
    },
    path::Path,
    time::{Duration, Instant},
};

pub use devices::DeviceTable;
use heddle_proto::daemon::Dir;
use nix::poll::{PollFd, PollFlags, ppoll};
pub use place::step_aside;
pub use stats::Counters;
pub use tree::Tree;

use crate::{
    error::{Context, OsResult},
    ipc::executor::CgroupId,
};

/// Which controllers Heddle's cgroup was given.
#[derive(Clone, Copy, Debug, Default)]
pub struct Controllers {
    pub memory: bool,
    pub cpu: bool,
    pub pids: bool,
}

/// One cgroup, held by descriptor.
#[derive(Debug)]
pub struct Cgroup(Dir);

impl Cgroup {
    pub fn open(path: &Path) -> OsResult<Self> {
        Dir::open(path).map(Self).doing(format_args!("open the cgroup {}", path.display()))
    }

    /// Fails if it exists: a cgroup that was once killed must never be used again.
    pub fn create(path: &Path) -> OsResult<Self> {
        fs::create_dir(path).doing(format_args!("make the cgroup {}", path.display()))?;
        Self::open(path)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn id(&self) -> OsResult<CgroupId> {
        fs::metadata(self.0.at("."))
            .map(|metadata| CgroupId(metadata.ino()))
            .doing("identify a cgroup")
    }

    fn read(&self, file: &str) -> io::Result<String> {
        fs::read_to_string(self.0.at(file))
    }

    fn write(&self, file: &str, value: &str) -> OsResult<()> {
        File::options()
            .write(true)
            .open(self.0.at(file))
            .and_then(|mut file| file.write_all(value.as_bytes()))
            .doing(format_args!("write {value} to {}/{file}", self.path().display()))
    }

    /// Sends SIGKILL to every member, even one that is forking at this moment.
    pub fn kill(&self) -> OsResult<()> {
        self.write("cgroup.kill", "1")
    }

    /// Runs `action` with the cgroup frozen, and tells it whether every member had stopped within
    /// `patience`. One that is deep in a system call may not have.
    pub fn while_frozen<T>(&self, patience: Duration, action: impl FnOnce(bool) -> T) -> T {
        let freezer = limits::Freezer::new(self);
        let frozen = freezer.freeze().is_ok() && self.await_event("frozen 1", patience);
        let result = action(frozen);
        if let Err(error) = freezer.thaw() {
            tracing::error!("{error}");
        }
        result
    }

    /// Whether it is empty, or becomes so within `patience`.
    pub fn await_empty(&self, patience: Duration) -> bool {
        self.await_event("populated 0", patience)
    }

    fn await_event(&self, wanted: &str, patience: Duration) -> bool {
        // The kernel holds back a notice that follows another within 10 ms, so do not rely on one.
        let mut recheck = Duration::from_micros(100);
        let deadline = Instant::now() + patience;
        let Ok(events) = File::open(self.0.at("cgroup.events")) else { return false };
        let mut buffer = [0; 128];
        while let Ok(length) = events.read_at(&mut buffer, 0) {
            if buffer[..length].split(|&byte| byte == b'\n').any(|line| line == wanted.as_bytes()) {
                return true;
            }
            let Some(left) = deadline.checked_duration_since(Instant::now()) else { break };
            let _ = ppoll(
                &mut [PollFd::new(events.as_fd(), PollFlags::POLLPRI)],
                Some(left.min(recheck).into()),
                None,
            );
            recheck += recheck / 2;
        }
        false
    }
}

impl AsFd for Cgroup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
