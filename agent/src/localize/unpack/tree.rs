//! Builds a read-only tree from entries that nobody vouches for, and sums it up on the way.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io::{Read, Write},
    num::NonZero,
    os::{
        fd::{AsFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Component, Path},
    sync::Arc,
    time::SystemTime,
};

use heddle_proto::Bytes;
use rustix::{
    fs::{self, Advice, AtFlags, Mode, OFlags},
    io::Errno,
};

use super::{
    SPOOL,
    cursor::{Cursor, DIRECTORY_MODE},
    fault::Fault,
};
use crate::{
    error::shown,
    localize::{
        error::Failure,
        integrity::{Content, Digest},
        pipe::CHUNK,
        transfer::Transfer,
    },
};

/// The disk is set to work on a file each time it has grown by this much.
const WRITE_BEHIND: u64 = 8 << 20;

#[derive(Clone, Copy)]
pub struct Limits {
    pub size: Bytes,
    pub entries: u64,
}

pub struct Member<'a> {
    /// Below the root, and empty for the root itself.
    pub path: &'a Path,
    pub modified: Option<SystemTime>,
    pub body: Body<'a>,
}

pub enum Body<'a> {
    File {
        mode: u32,
        size: Option<u64>,
        content: &'a mut dyn Read,
    },
    Directory,
    Symlink(&'a Path),
    /// To an earlier member.
    HardLink(&'a Path),
    /// A device or a fifo, which is left out.
    Special,
}

pub struct Tree {
    name: OsString,
    cursor: Cursor,
    digest: Digest,
    limits: Limits,
    /// What was offered so far, kept or not.
    spent: Limits,
    transfer: Arc<Transfer>,
    buffer: Vec<u8>,
}

impl<'a> Member<'a> {
    /// A source as it is. As in YARN, it is executable.
    pub fn whole(path: &'a Path, content: &'a mut dyn Read) -> Self {
        Self { path, modified: None, body: Body::File { mode: 0o555, size: None, content } }
    }
}

impl Limits {
    pub fn admit(&self, size: u64, entries: u64) -> Result<(), Failure> {
        if size > self.size.0 {
            Err(Failure::TooLarge(self.size))
        } else if entries > self.entries {
            Err(Failure::TooMany(self.entries))
        } else {
            Ok(())
        }
    }
}

impl Tree {
    /// Its root will be `name`, in `base`.
    pub fn new(base: File, name: &OsStr, limits: Limits, transfer: Arc<Transfer>) -> Self {
        Self {
            name: name.into(),
            cursor: Cursor::new(base),
            digest: Digest::default(),
            limits,
            spent: Limits { size: Bytes(0), entries: 0 },
            transfer,
            buffer: vec![0; CHUNK],
        }
    }

    pub fn name(&self) -> &OsStr {
        &self.name
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// Counts work against the limits, before it is done.
    pub fn spend(&mut self, size: u64, entries: u64) -> Result<(), Failure> {
        self.spent.size = self.spent.size + Bytes(size);
        self.spent.entries += entries;
        self.limits.admit(self.spent.size.0, self.spent.entries)?;
        self.transfer.still_wanted()
    }

    /// A later member replaces an earlier one of the same name, unless that is a directory.
    pub fn add(&mut self, Member { path, modified, body }: Member) -> Result<(), Failure> {
        let root = self.name.clone();
        let steps = steps(&root, path).ok_or_else(|| Failure::Escapes(shown(path)))?;
        self.spend(0, 1)?;
        let (parents, name) = (&steps[..steps.len() - 1], steps[steps.len() - 1]);
        let added = match body {
            Body::Special => Ok(()),
            Body::Directory => self.go(&steps).map(|()| self.cursor.set_modified(modified)),
            Body::File { mode, size, content } => {
                self.go(parents).and_then(|()| self.file(name, mode, modified, size, content))
            }
            Body::Symlink(target) => self.go(parents).and_then(|()| self.symlink(name, target)),
            Body::HardLink(target) => self.hard_link(parents, name, target),
        };
        added.map_err(|fault| fault.at(path))
    }

    /// Saves `source` in a file with no name, and opens that twice.
    pub fn spool(&mut self, source: &mut dyn Read) -> Result<[File; 2], Failure> {
        let open = |flags| {
            fs::openat(self.cursor.base(), SPOOL, flags | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR)
                .map(File::from)
                .map_err(Failure::disk)
        };
        let mut writer = open(OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
        let readers = [open(OFlags::RDONLY)?, open(OFlags::RDONLY)?];
        fs::unlinkat(self.cursor.base(), SPOOL, AtFlags::empty()).map_err(Failure::disk)?;
        while let count @ 1.. = source.read(&mut self.buffer).map_err(Failure::reading)? {
            writer.write_all(&self.buffer[..count]).map_err(Failure::disk)?;
        }
        Ok(readers)
    }

    /// Makes the root a directory, even if no member follows.
    pub fn open_root(&mut self) -> Result<(), Failure> {
        let root = self.name.clone();
        self.go(&[&root]).map_err(|fault| fault.at("".as_ref()))
    }

    /// Gives every open directory its mode and time, the root last.
    pub fn seal(mut self) -> Result<Digest, Failure> {
        self.go(&[]).map_err(|fault| fault.at("".as_ref()))?;
        Ok(self.digest)
    }

    fn go(&mut self, to: &[&OsStr]) -> Result<(), Fault> {
        self.cursor.go(to, |made| self.digest.add(made, Content::directory(DIRECTORY_MODE)))?;
        // Directories that no member names count too. The root does not.
        Ok(self.limits.admit(0, self.digest.entries.saturating_sub(1))?)
    }

    fn file(
        &mut self,
        name: &OsStr,
        mode: u32,
        modified: Option<SystemTime>,
        declared: Option<u64>,
        content: &mut dyn Read,
    ) -> Result<(), Fault> {
        self.spend(declared.unwrap_or(0), 0)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let create = |at: &Cursor| fs::openat(at.here(), name, flags, Mode::RUSR);
        let mut file = File::from(self.create(name, create)?);
        let (size, crc) = self.copy(content, declared, &mut file)?;
        // The tenant is not the owner, so what anyone could do, everyone can.
        let mode = if mode & 0o111 == 0 { 0o444 } else { 0o555 };
        fs::fchmod(&file, Mode::from_raw_mode(mode))?;
        modified.map_or(Ok(()), |time| file.set_modified(time))?;
        self.count(name, Content { mode: libc::S_IFREG | mode, size, crc });
        Ok(())
    }

    fn copy(
        &mut self,
        content: &mut dyn Read,
        declared: Option<u64>,
        file: &mut File,
    ) -> Result<(u64, u32), Fault> {
        let (mut size, mut flushed, mut crc) = (0, 0, crc32fast::Hasher::new());
        while let count @ 1.. = content.read(&mut self.buffer).map_err(Failure::reading)? {
            size += count as u64;
            match declared {
                Some(declared) if size > declared => break,
                Some(_) => self.transfer.still_wanted()?,
                None => self.spend(count as u64, 0)?,
            }
            crc.update(&self.buffer[..count]);
            file.write_all(&self.buffer[..count])?;
            if size - flushed >= WRITE_BEHIND {
                // This starts the writing without waiting for it, and drops no dirty page.
                let _ =
                    fs::fadvise(&*file, flushed, NonZero::new(size - flushed), Advice::DontNeed);
                flushed = size;
            }
        }
        match declared {
            Some(declared) if size != declared => Err(Fault::Length { declared, size }),
            _ => Ok((size, crc.finalize())),
        }
    }

    fn symlink(&mut self, name: &OsStr, target: &Path) -> Result<(), Fault> {
        self.create(name, |at| fs::symlinkat(target, at.here(), name))?;
        self.count(name, Content::symlink(target.as_os_str().as_bytes()));
        Ok(())
    }

    fn hard_link(&mut self, parents: &[&OsStr], name: &OsStr, target: &Path) -> Result<(), Fault> {
        let root = self.name.clone();
        let target = steps(&root, target).ok_or(Fault::LeadsOut)?;
        let (old_parents, old) = (&target[..target.len() - 1], target[target.len() - 1]);
        self.go(old_parents)?;
        let old_path = self.cursor.path().join(old);
        let old_folder: OwnedFd = self.cursor.here().try_clone_to_owned()?;
        let content = Content::of(old_folder.as_fd(), old, &mut |_| {})?;
        self.spend(content.size, 0)?;
        self.go(parents)?;
        // A file that is packed twice becomes a link to itself.
        if old_path != self.cursor.path().join(name) {
            self.create(name, |at| {
                fs::linkat(&old_folder, old, at.here(), name, AtFlags::empty())
            })?;
            self.count(name, content);
        }
        Ok(())
    }

    fn create<T>(
        &mut self,
        name: &OsStr,
        make: impl Fn(&Cursor) -> Result<T, Errno>,
    ) -> Result<T, Fault> {
        match make(&self.cursor) {
            Err(Errno::EXIST) => {
                let earlier = Content::of(self.cursor.here(), name, &mut |_| {})?;
                fs::unlinkat(self.cursor.here(), name, AtFlags::empty())?;
                self.digest.remove(&self.cursor.path().join(name), earlier);
                Ok(make(&self.cursor)?)
            }
            result => Ok(result?),
        }
    }

    fn count(&mut self, name: &OsStr, content: Content) {
        self.digest.add(&self.cursor.path().join(name), content);
    }
}

/// The names that lead to `path`, the root's first, unless it is absolute or climbs.
fn steps<'a>(root: &'a OsStr, path: &'a Path) -> Option<Vec<&'a OsStr>> {
    let below =
        path.components().filter(|step| *step != Component::CurDir).map(|step| match step {
            Component::Normal(name) => Some(name),
            _ => None,
        });
    [Some(root)].into_iter().chain(below).collect()
}
