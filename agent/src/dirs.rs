//! Where things lie in a node's state, local and log directories. The names are YARN's.
//!
//! The agent owns the local and log directories. Only a work directory and a container's own log
//! directory are the tenant's.

use std::{
    ffi::OsStr,
    fs::{self, DirBuilder, Permissions},
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::{DirBuilderExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

pub use heddle_proto::resource::{OUTPUTS, SCRIPT, TMP};
use heddle_proto::{ApplicationId, ContainerId, UserName, daemon::Dir, v1::OutputStream};
use rustix::{
    fs::{Mode, OFlags, ResolveFlags, openat2},
    io::Errno,
};
use serde::{Deserialize, Serialize};

/// In the state directory.
pub const AUDIT: &str = "audit";
pub const ENDS: &str = "ends";
pub const PRIVATE: &str = "nmPrivate";
pub const POOL: &str = "pool";
/// In a local directory.
pub const USERS: &str = "usercache";
pub const SHUFFLE: &str = "shuffle";
/// In a local directory, a user's and an application's.
pub const FILECACHE: &str = "filecache";

/// The node's local and log directories, in the order of its settings. Every use of one that
/// could not be opened fails.
pub struct Disks {
    pub local: Vec<Dir>,
    pub logs: Vec<Dir>,
}

/// An index into the local directories, or into the log directories.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Disk(pub usize);

/// Opens a directory below `root` without following any link on the way.
pub fn open_beneath(root: impl AsFd, path: &Path) -> Result<OwnedFd, Errno> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    openat2(root, path, flags, Mode::empty(), ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS)
}

/// The directory that holds `path`, opened in the same way, and the name within it.
pub fn open_parent(root: impl AsFd, path: &Path) -> Result<(OwnedFd, &OsStr), Errno> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    Ok((open_beneath(root, &Path::new(".").join(parent))?, name))
}

/// Whether `name` can only mean an entry of the directory that it is looked up in.
pub fn is_plain_name(name: &OsStr) -> bool {
    Path::new(name).file_name() == Some(name)
}

/// Makes a user's directory, which keeps every tenant out of all that is below it.
pub fn make_user(local: &Dir, user: &UserName) -> io::Result<()> {
    make(local, Path::new(USERS), 0o711)?;
    make(local, &self::user(user), 0o700)?;
    make(local, &applications(user), 0o711)
}

/// Makes an application's directory, and its user's. The tenant may write there, but cannot
/// replace what the agent has put there.
pub fn make_application(local: &Dir, user: &UserName, id: ApplicationId) -> io::Result<()> {
    let path = application(user, id);
    make(local, &path, 0o700)
        .or_else(|_| make_user(local, user).and_then(|()| make(local, &path, 0o700)))?;
    fs::set_permissions(local.at(path), Permissions::from_mode(0o1777))
}

pub fn make_parcels(local: &Dir, owner: ApplicationId) -> io::Result<()> {
    make(local, Path::new(SHUFFLE), 0o700)?;
    make(local, &parcels(owner), 0o700)
}

pub fn make_application_logs(logs: &Dir, application: ApplicationId) -> io::Result<()> {
    make(logs, &application_logs(application), 0o711)
}

fn make(root: &Dir, path: &Path, mode: u32) -> io::Result<()> {
    match DirBuilder::new().mode(mode).create(root.at(path)) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        result => result,
    }
}

// Relative to a local directory.

pub fn user(user: &UserName) -> PathBuf {
    Path::new(USERS).join(user.as_str())
}

pub fn applications(user: &UserName) -> PathBuf {
    self::user(user).join("appcache")
}

pub fn application(user: &UserName, application: ApplicationId) -> PathBuf {
    applications(user).join(application.to_string())
}

pub fn work(user: &UserName, container: ContainerId) -> PathBuf {
    application(user, container.application).join(container.to_string())
}

/// The files that were added to a warm container after its start.
pub fn added(user: &UserName, container: ContainerId) -> PathBuf {
    application(user, container.application).join(format!("{FILECACHE}.{container}"))
}

/// An application's partitions.
pub fn parcels(owner: ApplicationId) -> PathBuf {
    Path::new(SHUFFLE).join(owner.to_string())
}

// Relative to a log directory.

pub fn application_logs(application: ApplicationId) -> PathBuf {
    application.to_string().into()
}

/// The tenant's own log directory.
pub fn logs(container: ContainerId) -> PathBuf {
    application_logs(container.application).join(container.to_string())
}

/// Beside the tenant's log directory, so that the tenant can neither alter nor replace it.
pub fn output(container: ContainerId, stream: OutputStream) -> PathBuf {
    logs(container).with_extension(if stream == OutputStream::Stderr { "stderr" } else { "stdout" })
}

// Relative to the state directory.

pub fn journal(container: ContainerId) -> PathBuf {
    Path::new(PRIVATE).join(container.to_string())
}

pub fn keeper_socket(container: ContainerId) -> PathBuf {
    journal(container).with_extension("sock")
}

/// What an ended warm container's journal is renamed to.
pub fn ends(container: ContainerId) -> PathBuf {
    journal(container).with_extension(ENDS)
}
