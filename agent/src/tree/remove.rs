//! Removes a tree that a tenant made, however deep or read-only, without following a link.

use std::{
    ffi::{CStr, CString},
    os::{
        fd::{AsFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
};

use rustix::{
    fs::{AtFlags, Dir, Mode, RenameFlags, chmodat, renameat_with, unlinkat},
    io::{Errno, Result},
    thread::{CapabilitySet, capabilities},
};

use crate::dirs;

/// How often a removal starts again because the tree changed under it.
const RETRIES: usize = 10_000;

/// A tree that is already gone is no error.
pub fn remove_tree(root: impl AsFd, path: &Path) -> Result<()> {
    let (parent, name) = match dirs::open_parent(root, path) {
        Err(Errno::NOENT) => return Ok(()),
        found => found?,
    };
    let name = CString::new(name.as_bytes()).map_err(|_| Errno::INVAL)?;
    let remove = || {
        if !remove_leaf(&parent, &name)? {
            empty(&enter(&parent, &name)?)?;
            unlinkat(&parent, &name, AtFlags::REMOVEDIR)?;
        }
        Ok(())
    };
    let is_settled = |result: &Result<()>| {
        !matches!(*result, Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NOTEMPTY))
    };
    std::iter::repeat_with(remove).take(RETRIES).find(is_settled).unwrap_or(Err(Errno::BUSY))
}

/// Rather than descend, this lifts each grandchild up into `top`. So depth costs neither stack nor
/// descriptors, and no path ever grows.
fn empty(top: &OwnedFd) -> Result<()> {
    let mut lifted = 0u64;
    let mut lift = |from: &OwnedFd, name: &CStr| loop {
        lifted += 1;
        match renameat_with(from, name, top, lifted.to_string(), RenameFlags::NOREPLACE) {
            Err(Errno::EXIST) => {}
            result => return result,
        }
    };
    let mut flatten = |name: &CStr| {
        let child = enter(top, name)?;
        for_each_full_directory(&child, |grandchild| {
            unlock(&child, grandchild);
            lift(&child, grandchild)
        })?;
        unlinkat(top, name, AtFlags::REMOVEDIR)
    };
    while for_each_full_directory(top, &mut flatten)? {}
    Ok(())
}

/// Removes what can simply be removed, and visits the rest. Returns whether there was anything.
fn for_each_full_directory(
    folder: &OwnedFd,
    mut visit: impl FnMut(&CStr) -> Result<()>,
) -> Result<bool> {
    let mut found = false;
    for entry in Dir::read_from(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        if name != c"." && name != c".." {
            found = true;
            if !remove_leaf(folder, name)? {
                visit(name)?;
            }
        }
    }
    Ok(found)
}

/// Returns false for a directory that is not empty.
fn remove_leaf(parent: &OwnedFd, name: &CStr) -> Result<bool> {
    let result = match unlinkat(parent, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => unlinkat(parent, name, AtFlags::REMOVEDIR),
        result => result,
    };
    match result {
        Ok(()) | Err(Errno::NOENT) => Ok(true),
        Err(Errno::NOTEMPTY | Errno::EXIST) => Ok(false),
        Err(errno) => Err(errno),
    }
}

fn enter(parent: &OwnedFd, name: &CStr) -> Result<OwnedFd> {
    unlock(parent, name);
    dirs::open_beneath(parent, std::ffi::OsStr::from_bytes(name.to_bytes()).as_ref())
}

/// `chmod` follows a link that was swapped in, so whoever needs no permission never calls it.
fn unlock(parent: &OwnedFd, name: &CStr) {
    if capabilities(None).is_ok_and(|held| !held.effective.contains(CapabilitySet::DAC_OVERRIDE)) {
        let _ = chmodat(parent, name, Mode::RWXU, AtFlags::empty());
    }
}

#[cfg(test)]
mod tests {
    use std::{
        fs::{self, File},
        os::unix::fs::symlink,
    };

    use rustix::fs::{fchmod, mkdirat};

    use super::*;

    #[test]
    fn removes_a_deep_read_only_tree_and_nothing_that_it_links_to() {
        let root = tempfile::tempdir().unwrap();
        let (tree, outside) = (root.path().join("a/tree"), root.path().join("outside"));
        for folder in [tree.join("1/1/1"), tree.join("2/1/1"), outside.join("kept")] {
            fs::create_dir_all(folder).unwrap();
        }
        symlink(&outside, tree.join("1/link")).unwrap();
        let mut folder = OwnedFd::from(File::open(tree.join("2")).unwrap());
        // Deeper than any path can spell.
        for _ in 0..2500 {
            mkdirat(&folder, "d", Mode::RWXU).unwrap();
            fchmod(&folder, Mode::RUSR | Mode::XUSR).unwrap();
            folder = dirs::open_beneath(&folder, "d".as_ref()).unwrap();
        }
        drop(folder);

        let handle = File::open(root.path()).unwrap();
        assert_eq!(remove_tree(&handle, "a/tree".as_ref()), Ok(()));
        assert!(!tree.exists() && outside.join("kept").exists());
        assert_eq!(remove_tree(&handle, "a/tree".as_ref()), Ok(()));
    }
}
