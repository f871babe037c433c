//! A directory held by descriptor.

use std::{
    fs::{File, OpenOptions},
    io,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::fs::OpenOptionsExt,
    },
    path::{Path, PathBuf},
};

use nix::fcntl::OFlag;

/// Reaches what is inside a directory without passing through its ancestors. That outlasts a drop
/// of privilege, and keeps a socket's path under the kernel's 108 bytes however deep it lies.
#[derive(Debug)]
pub struct Dir {
    handle: File,
    path: PathBuf,
}

impl Dir {
    pub fn open(path: &Path) -> io::Result<Self> {
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY;
        let handle = OpenOptions::new().read(true).custom_flags(flags.bits()).open(path)?;
        Ok(Self { handle, path: path.to_owned() })
    }

    /// Stands in for a directory that could not be opened: nothing can be reached through it.
    pub fn unusable(path: &Path) -> io::Result<Self> {
        Ok(Self { handle: File::open("/dev/null")?, path: path.to_owned() })
    }

    /// The directory that holds `file`, and the path that reaches `file` while it is held.
    pub fn around(file: &Path) -> io::Result<(Self, PathBuf)> {
        let parent = file.parent().filter(|parent| *parent != Path::new(""));
        let dir = Self::open(parent.unwrap_or(Path::new(".")))?;
        let reach = dir.at(file.file_name().ok_or(io::ErrorKind::InvalidInput)?);
        Ok((dir, reach))
    }

    /// A short path to `name` that works in this process, for as long as `self` lives.
    pub fn at(&self, name: impl AsRef<Path>) -> PathBuf {
        Path::new("/proc/self/fd").join(self.handle.as_raw_fd().to_string()).join(name)
    }

    /// The path that it was opened by, for messages and for other processes.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.handle.as_fd()
    }
}
