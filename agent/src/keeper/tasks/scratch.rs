//! A directory that every task must find the same.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use nix::unistd::Uid;
use rustix::{
    fs::{
        AtFlags, Dir, Gid, Mode, OFlags, ResolveFlags, Stat, fchmod, fchown, flistxattr,
        fremovexattr, fstat, openat2, readlinkat, statat, symlinkat,
    },
    io::{Errno, Result},
};

use crate::tree::remove_tree;

/// An entry that stays.
pub enum Fixture {
    Link(PathBuf),
    /// Nothing can bring it back.
    Inode(u64),
    /// A worker's, to do with as it likes.
    Own,
}

/// Any change to a directory or its entries moves its ctime, which nobody can set.
pub type Stamp = (u64, i64, i64);

pub fn stamp(stat: &Stat) -> Stamp {
    (stat.st_ino, stat.st_ctime, stat.st_ctime_nsec as i64)
}

pub struct Scratch {
    /// What goes before an entry's name in a message.
    pub prefix: String,
    pub fixtures: BTreeMap<OsString, Fixture>,
    handle: OwnedFd,
    born: Stat,
    attributes: Vec<OsString>,
    /// Its stamp when it was last found clean, if any later change must have another.
    clean: Option<Stamp>,
}

impl AsFd for Scratch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.handle.as_fd()
    }
}

impl Scratch {
    pub fn new(prefix: &str, handle: OwnedFd) -> Result<Self> {
        let (born, attributes) = (fstat(&handle)?, attributes(&handle)?);
        Ok(Self {
            prefix: prefix.into(),
            fixtures: BTreeMap::new(),
            handle,
            born,
            attributes,
            clean: None,
        })
    }

    /// One system call, and no need of the tenant's rights.
    pub fn is_untouched(&self) -> bool {
        self.clean.is_some() && fstat(self).ok().map(|stat| stamp(&stat)) == self.clean
    }

    /// Keeps the ways to mounts, which the sandbox may have had to make in it. Those that `tenant`
    /// could write in are added to `all` as well.
    pub fn pin_contents(mut self, tenant: Uid, all: &mut Vec<Self>) -> Result<()> {
        for name in self.names()? {
            let found = statat(&self, &name, AtFlags::SYMLINK_NOFOLLOW)?;
            // What is mounted there is not ours to tidy.
            let (flags, within) = (
                OFlags::DIRECTORY | OFlags::CLOEXEC,
                ResolveFlags::NO_XDEV | ResolveFlags::NO_SYMLINKS,
            );
            if found.st_uid == tenant.as_raw()
                && let Ok(way) = openat2(&self, &name, flags, Mode::empty(), within)
            {
                let prefix = format!("{}{}/", self.prefix, name.display());
                Self::new(&prefix, way)?.pin_contents(tenant, all)?;
            }
            self.fixtures.insert(name, Fixture::Inode(found.st_ino));
        }
        all.push(self);
        Ok(())
    }

    pub fn adopt_contents(&mut self) -> Result<()> {
        for name in self.names()? {
            self.fixtures.entry(name).or_insert(Fixture::Own);
        }
        Ok(())
    }

    /// Puts it back as it was, and tells `found` of each entry that was not. To be called with
    /// the tenant's rights.
    pub fn restore(&mut self, mut found: impl FnMut(&OsStr, &str)) -> Result<()> {
        let (now, stat) = (SystemTime::now(), fstat(&*self)?);
        if (stat.st_mode, stat.st_gid) != (self.born.st_mode, self.born.st_gid) {
            found(".".as_ref(), "a changed mode on ");
            fchown(&*self, None, Some(Gid::from_raw(self.born.st_gid)))?;
            fchmod(&*self, Mode::from_raw_mode(self.born.st_mode))?;
        }
        for name in attributes(&*self)?.iter().filter(|name| !self.attributes.contains(name)) {
            found(".".as_ref(), "an attribute on ");
            fremovexattr(&*self, name)?;
        }
        for name in self.names()?.iter().filter(|name| !self.fixtures.contains_key(*name)) {
            found(name, "");
            remove_tree(&*self, name.as_ref())?;
        }
        for (name, fixture) in &self.fixtures {
            match fixture {
                Fixture::Link(target) if !self.leads_to(name, target) => {
                    found(name, "a changed ");
                    self.link(name, target)?;
                }
                Fixture::Inode(inode)
                    if statat(&*self, name, AtFlags::SYMLINK_NOFOLLOW)?.st_ino != *inode =>
                {
                    return Err(Errno::STALE);
                }
                _ => {}
            }
        }
        // Two changes in one tick of the file system's clock get the same stamp.
        let (_, seconds, nanos) = stamp(&stat);
        let tick = Duration::from_millis(if nanos == 0 { 2100 } else { 25 });
        let changed = UNIX_EPOCH + Duration::new(seconds.max(0) as u64, nanos as u32);
        self.clean = (changed + tick < now).then(|| stamp(&stat));
        Ok(())
    }

    /// Makes `wanted` its links, beside those that it has if `keep` says so.
    pub fn set_links(&mut self, wanted: BTreeMap<&OsString, &PathBuf>, keep: bool) -> Result<()> {
        let is_unwanted = |name: &OsString, fixture: &mut Fixture| {
            !keep && matches!(fixture, Fixture::Link(_)) && !wanted.contains_key(name)
        };
        for (name, _) in self.fixtures.extract_if(.., is_unwanted) {
            remove_tree(&self.handle, name.as_ref())?;
        }
        for (name, target) in wanted {
            if !self.leads_to(name, target) {
                self.link(name, target)?;
            }
            self.fixtures.insert(name.clone(), Fixture::Link(target.clone()));
        }
        Ok(())
    }

    /// In place of whatever has the name.
    pub fn link(&self, name: &OsStr, target: &Path) -> Result<()> {
        self.make(name, || symlinkat(target, self, name))
    }

    pub fn make<T>(&self, name: &OsStr, create: impl Fn() -> Result<T>) -> Result<T> {
        match create() {
            Err(Errno::EXIST) => remove_tree(self, name.as_ref()).and_then(|()| create()),
            result => result,
        }
    }

    fn leads_to(&self, name: &OsStr, target: &Path) -> bool {
        readlinkat(self, name, Vec::new())
            .is_ok_and(|link| link.as_bytes() == target.as_os_str().as_bytes())
    }

    fn names(&self) -> Result<Vec<OsString>> {
        let entries = Dir::read_from(self)?;
        let names = entries.map(|it| Ok(OsStr::from_bytes(it?.file_name().to_bytes()).to_owned()));
        names.filter(|name| !name.as_ref().is_ok_and(|name| name == "." || name == "..")).collect()
    }
}

/// The names of its extended attributes, such as access lists.
fn attributes(folder: impl AsFd) -> Result<Vec<OsString>> {
    let mut list = [0u8; 4096];
    let length = match flistxattr(folder, &mut list[..]) {
        Err(Errno::NOTSUP) => 0,
        length => length?,
    };
    let names = list[..length].split(|&byte| byte == 0).filter(|name| !name.is_empty());
    Ok(names.map(|name| OsStr::from_bytes(name).to_owned()).collect())
}

#[cfg(test)]
mod tests {
    use std::{
        fs::{self, File, Permissions},
        os::unix::fs::{PermissionsExt, symlink},
    };

    use super::*;

    #[test]
    fn a_directory_is_put_back_without_following_a_link() {
        let (root, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let at = |name| root.path().join(name);
        fs::write(outside.path().join("kept"), "").unwrap();
        fs::write(at("warm"), "").unwrap();
        let mut scratch = Scratch::new("", File::open(root.path()).unwrap().into()).unwrap();
        scratch.fixtures.insert("data".into(), Fixture::Link("/cache/data".into()));
        scratch.adopt_contents().unwrap();

        symlink(outside.path(), at("data")).unwrap();
        fs::create_dir_all(at("a/b/c")).unwrap();
        fs::set_permissions(root.path(), Permissions::from_mode(0o777)).unwrap();
        let mut found = Vec::new();
        scratch.restore(|name, what| found.push(format!("{what}{}", name.display()))).unwrap();
        assert_eq!(found, ["a changed mode on .", "a", "a changed data"]);
        assert_eq!(fs::read_link(at("data")).unwrap(), Path::new("/cache/data"));
        assert!(at("warm").exists() && outside.path().join("kept").exists() && !at("a").exists());
        assert!(!scratch.is_untouched(), "a stamp this fresh proves nothing");
    }
}
