//! Where things lie in a node's state directory. The names are YARN's.

use std::{
    ffi::OsStr,
    fs::{self, Permissions},
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::{PermissionsExt, chown},
    },
    path::{Path, PathBuf},
};

use heddle_proto::{ApplicationId, ContainerId, UserName, v1::OutputStream};
use rustix::{
    fs::{Mode, OFlags, ResolveFlags, openat2},
    io::Errno,
};

use crate::error::{Context, OsResult};

pub const AUDIT: &str = "audit";
pub const LOGS: &str = "userlogs";
pub const PRIVATE: &str = "nmPrivate";
const LOCAL: &str = "local";
const USERS: &str = "local/usercache";

/// Makes the top directories. Those that the agent writes go to `agent_uid`, if there is one.
pub fn prepare(state_dir: &Path, agent_uid: Option<u32>) -> OsResult<()> {
    let layout = [
        ("", 0o711, None),
        (AUDIT, 0o700, agent_uid),
        (PRIVATE, 0o700, agent_uid),
        (LOGS, 0o711, agent_uid),
        (LOCAL, 0o711, None),
        (USERS, 0o711, None),
    ];
    for (name, mode, owner) in layout {
        let path = state_dir.join(name);
        fs::create_dir_all(&path)
            .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(mode)))
            .and_then(|()| chown(&path, owner, owner))
            .doing(format_args!("prepare {}", path.display()))?;
    }
    Ok(())
}

/// Opens a directory below `root` without following any link on the way.
pub fn open_beneath(root: impl AsFd, path: &Path) -> Result<OwnedFd, Errno> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    openat2(root, path, flags, Mode::empty(), ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS)
}

/// The directory that holds `path`, opened in the same way, and the name within it.
pub fn open_parent(root: impl AsFd, path: &Path) -> Result<(OwnedFd, &OsStr), Errno> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    Ok((open_beneath(root, parent)?, name))
}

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

pub fn application_logs(application: ApplicationId) -> PathBuf {
    Path::new(LOGS).join(application.to_string())
}

/// The tenant's own log directory.
pub fn logs(container: ContainerId) -> PathBuf {
    application_logs(container.application).join(container.to_string())
}

/// Beside the tenant's log directory, so that the tenant can neither alter nor replace it.
pub fn output(container: ContainerId, stream: OutputStream) -> PathBuf {
    logs(container).with_extension(if stream == OutputStream::Stderr { "stderr" } else { "stdout" })
}

pub fn journal(container: ContainerId) -> PathBuf {
    Path::new(PRIVATE).join(container.to_string())
}

pub fn keeper_socket(container: ContainerId) -> PathBuf {
    journal(container).with_extension("sock")
}
