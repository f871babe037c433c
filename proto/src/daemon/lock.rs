//! One daemon of each role for a state directory, and a way to ask the kernel which process it is.

use std::{
    fs::{File, OpenOptions},
    io,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    fcntl::{FcntlArg, fcntl},
    libc,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, strum::Display)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Scheduler,
    Executor,
    Agent,
}

#[derive(Debug, thiserror::Error)]
pub enum LockError {
    #[error("another {role} is already using {}: stop it, or choose another state_dir", .dir.display())]
    Held { role: Role, dir: PathBuf },
    #[error("cannot lock {}: {error}", .path.display())]
    Io { path: PathBuf, error: io::Error },
}

/// A POSIX record lock. A forked child does not inherit it, and it names its holder, so unlike a
/// pid file it can never be stale.
#[derive(Debug)]
pub struct RoleLock {
    _file: File,
}

const WHOLE_FILE: libc::flock = libc::flock {
    l_type: libc::F_WRLCK as _,
    l_whence: libc::SEEK_SET as _,
    l_start: 0,
    l_len: 0,
    l_pid: 0,
};

impl Role {
    fn lock_file(self, state_dir: &Path) -> PathBuf {
        state_dir.join(format!("{self}.lock"))
    }

    pub fn claim(self, state_dir: &Path) -> Result<RoleLock, LockError> {
        let path = self.lock_file(state_dir);
        let file = OpenOptions::new().append(true).create(true).mode(0o600).open(&path);
        let file = file.map_err(|error| LockError::Io { path: path.clone(), error })?;
        match fcntl(&file, FcntlArg::F_SETLK(&WHOLE_FILE)) {
            Ok(_) => Ok(RoleLock { _file: file }),
            Err(Errno::EAGAIN | Errno::EACCES) => {
                Err(LockError::Held { role: self, dir: state_dir.into() })
            }
            Err(errno) => Err(LockError::Io { path, error: errno.into() }),
        }
    }

    /// The pid that holds this role now. The holder itself must not ask: that would unlock it.
    pub fn holder(self, state_dir: &Path) -> io::Result<Option<u32>> {
        let file = match File::open(self.lock_file(state_dir)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let mut lock = WHOLE_FILE;
        fcntl(&file, FcntlArg::F_GETLK(&mut lock))?;
        Ok((i32::from(lock.l_type) != libc::F_UNLCK).then_some(lock.l_pid as u32))
    }
}
