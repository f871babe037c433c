//! The things that are mounted over a container's copy of the node's file system.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    path::Path,
};

use heddle_proto::Bytes;
use nix::mount::{MsFlags, mount};
use rustix::{
    fs::{CWD, Mode, OFlags, ResolveFlags, mkdirat, openat2},
    io::Errno,
    mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree},
};

use crate::error::{Context, OsResult};

pub enum Layer {
    SharedMemory(Bytes),
    /// An empty directory, where there is anything to cover.
    Blank,
    /// A directory from elsewhere, or one that would otherwise be covered.
    Tree(OwnedFd),
}

impl Layer {
    pub fn put_over(self, path: &Path) -> io::Result<()> {
        match self {
            Self::Tree(tree) => attach(tree, make_way(path)?),
            Self::SharedMemory(size) => tmpfs(path, &format!("mode=1777,size={}", size.0)),
            // A disk that has failed has nothing to show, and must not fail a launch on another.
            Self::Blank if !path.is_dir() => Ok(()),
            Self::Blank => tmpfs(path, "mode=755,size=64k"),
        }
    }
}

pub fn tmpfs(path: &Path, options: &str) -> io::Result<()> {
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
    Ok(mount(Some("tmpfs"), path, Some("tmpfs"), flags, Some(options))?)
}

/// A bind mount of `folder` that is not yet anywhere.
pub fn detach(folder: impl AsFd) -> OsResult<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    open_tree(folder, "", flags).doing("prepare a bind mount")
}

pub fn attach(tree: OwnedFd, over: impl AsFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(move_mount(tree, "", over, "", flags)?)
}

/// Opens a resolved path, on which a tenant may since have put a link.
pub fn pin(from: impl AsFd, path: &Path) -> Result<OwnedFd, Errno> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    openat2(from, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// The same, and makes whatever is missing because a layer of ours now covers it.
pub fn make_way(path: &Path) -> Result<OwnedFd, Errno> {
    match (pin(CWD, path), path.parent().zip(path.file_name())) {
        (Err(Errno::NOENT), Some((parent, name))) => {
            let parent = make_way(parent)?;
            mkdirat(&parent, name, Mode::from_raw_mode(0o755))?;
            pin(&parent, name.as_ref())
        }
        (found, _) => found,
    }
}
