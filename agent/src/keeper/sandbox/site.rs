//! What all of a node's keepers and helpers have in common.

use std::{
    fs, io,
    os::fd::{AsFd, AsRawFd},
    path::{Path, PathBuf},
};

use heddle_proto::daemon::Dir;
use nix::{
    sched::CloneFlags,
    unistd::{Gid, Uid},
};

use crate::{
    cgroup::DeviceTable,
    dirs::Disk,
    error::{Context, OsError, OsResult},
    keeper::tenant::Rules,
    sys::filter::Filter,
};

/// It comes from the executor, never from the agent.
pub struct Site {
    pub state_dir: PathBuf,
    pub local_dirs: Vec<PathBuf>,
    pub log_dirs: Vec<PathBuf>,
    /// Directories that a container sees as empty, but for its own.
    pub hidden: Vec<PathBuf>,
    /// Those of them that no job can ask to have back.
    pub sealed: Vec<PathBuf>,
    /// The folder of the socket by which a master reaches the scheduler.
    pub way_to_scheduler: PathBuf,
    /// Work directories outlast their containers, for their tenants to look into.
    pub keeps_work_dirs: bool,
    /// A container's cgroup holds its limits, which a JVM looks for.
    pub cgroup_has_limits: bool,
    pub rules: Rules,
    pub filter: Filter,
    pub devices: DeviceTable,
    /// The executor's ids, which a new user namespace no longer shows.
    pub owner: (Uid, Gid),
    pub namespaces: CloneFlags,
}

impl Site {
    pub fn open_local(&self, disk: Disk) -> OsResult<Dir> {
        open_among(&self.local_dirs, disk)
    }

    pub fn open_logs(&self, disk: Disk) -> OsResult<Dir> {
        open_among(&self.log_dirs, disk)
    }

    /// The agent owns a disk's directory, so in a folder such as `/tmp` it could put a link there.
    pub fn open_disk(path: &Path) -> io::Result<Dir> {
        let disk = Dir::open(path)?;
        let found = fs::read_link(format!("/proc/self/fd/{}", disk.as_fd().as_raw_fd()))?;
        if found == path { Ok(disk) } else { Err(io::Error::other("it has become a link")) }
    }
}

/// By path, since only what was opened in a mount namespace can be mounted there.
fn open_among(paths: &[PathBuf], disk: Disk) -> OsResult<Dir> {
    let path =
        paths.get(disk.0).ok_or_else(|| OsError::new("open a disk", "the node has no such"))?;
    Site::open_disk(path).doing(format_args!("open {}", path.display()))
}
