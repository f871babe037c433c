//! Sums a tree up, so that damage to it can be found.
//!
//! The sum is the same in any order. So it is made while an archive is unpacked, and made again
//! from the disk, and neither needs a list of the files. It guards against accidents: no tenant can
//! write to an entry.

use std::{
    ffi::OsStr,
    fmt,
    fs::File,
    io::{self, Read},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, openat, readlinkat, statat};
use serde::{Deserialize, Serialize};

use super::Hash;
use crate::{error::shown, localize::pipe::CHUNK};

const BLOCK: u64 = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Digest {
    pub entries: u64,
    pub bytes: u64,
    /// Each entry takes up at least one block.
    pub blocks: u64,
    sum: u64,
}

/// All that counts about one entry of a tree, apart from its path.
#[derive(Clone, Copy, Debug, Default)]
pub struct Content {
    /// With the type.
    pub mode: u32,
    pub size: u64,
    pub crc: u32,
}

/// What tells, in one system call, that an entry's root is as it was left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

/// A tree as it is now.
#[derive(Default)]
pub struct Survey {
    digest: Digest,
    last_changed: ((i64, i64), PathBuf),
}

impl Digest {
    pub fn add(&mut self, path: &Path, content: Content) {
        self.apply(u64::wrapping_add, path, content);
    }

    pub fn remove(&mut self, path: &Path, content: Content) {
        self.apply(u64::wrapping_sub, path, content);
    }

    pub fn disk_bytes(&self) -> u64 {
        self.blocks.saturating_mul(BLOCK)
    }

    fn apply(
        &mut self,
        by: fn(u64, u64) -> u64,
        path: &Path,
        Content { mode, size, crc }: Content,
    ) {
        let path = path.as_os_str().as_bytes();
        let Hash([a, b, c, d, e, f, g, h, ..]) =
            Hash::of([path, &mode.to_le_bytes(), &size.to_le_bytes(), &crc.to_le_bytes()]);
        self.entries = by(self.entries, 1);
        self.bytes = by(self.bytes, size);
        self.blocks = by(self.blocks, size.div_ceil(BLOCK).max(1));
        self.sum = by(self.sum, u64::from_le_bytes([a, b, c, d, e, f, g, h]));
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} bytes in {} entries, checksum {:016x}", self.bytes, self.entries, self.sum)
    }
}

impl Content {
    pub fn directory(permissions: u32) -> Self {
        Self { mode: libc::S_IFDIR | permissions, ..Self::default() }
    }

    pub fn symlink(target: &[u8]) -> Self {
        Self { mode: libc::S_IFLNK, size: 0, crc: crc32fast::hash(target) }
    }

    /// Reads it from the disk, following no link. `pace` hears of every piece that is read.
    pub fn of(parent: BorrowedFd, name: &OsStr, pace: &mut dyn FnMut(u64)) -> io::Result<Self> {
        let stat = statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let mut content = Self { mode: stat.st_mode, ..Self::default() };
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::Symlink => content = Self::symlink(readlinkat(parent, name, [])?.as_bytes()),
            FileType::RegularFile => {
                let mut file = open(parent, name)?;
                let mut buffer = vec![0; (stat.st_size as usize).clamp(1, CHUNK)];
                let mut crc = crc32fast::Hasher::new();
                while let count @ 1.. = file.read(&mut buffer)? {
                    crc.update(&buffer[..count]);
                    content.size += count as u64;
                    pace(count as u64);
                }
                content.crc = crc.finalize();
            }
            _ => {}
        }
        Ok(content)
    }
}

impl Stamp {
    pub fn of(root: &Path) -> io::Result<Self> {
        let stat = root.symlink_metadata()?;
        Ok(Self {
            inode: stat.ino(),
            size: stat.size(),
            changed: (stat.ctime(), stat.ctime_nsec()),
        })
    }

    /// Says what has happened to `root`, if anything has.
    pub fn check(&self, root: &Path) -> Result<(), String> {
        match Self::of(root).map_err(|error| format!("it cannot be found: {error}"))? {
            now if now == *self => Ok(()),
            now if now.size != self.size => {
                Err(format!("its size is {} bytes, but was {}", now.size, self.size))
            }
            _ => Err("it was changed or replaced after it was fetched".into()),
        }
    }
}

impl Survey {
    /// Reads `name`, and all that is below it.
    pub fn of(parent: BorrowedFd, name: &OsStr, pace: &mut dyn FnMut(u64)) -> io::Result<Self> {
        let mut survey = Self::default();
        survey.visit(parent, name, name.as_ref(), pace)?;
        Ok(survey)
    }

    /// Says how the tree differs from what it was, if it does. The root is the last thing that
    /// the cache touches, so whatever has changed since is the likely place.
    pub fn check(&self, digest: &Digest, root: &Stamp) -> Result<(), String> {
        if self.digest == *digest {
            return Ok(());
        }
        let (when, path) = &self.last_changed;
        let place = (*when > root.changed).then(|| format!("'{}' was changed: ", shown(path)));
        Err(format!("{}it holds {}, but held {digest}", place.unwrap_or_default(), self.digest))
    }

    fn visit(
        &mut self,
        parent: BorrowedFd,
        name: &OsStr,
        path: &Path,
        pace: &mut dyn FnMut(u64),
    ) -> io::Result<()> {
        let stat = statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let changed = (stat.st_ctime, stat.st_ctime_nsec as i64);
        if changed > self.last_changed.0 {
            self.last_changed = (changed, path.to_owned());
        }
        pace(BLOCK);
        self.digest.add(path, Content::of(parent, name, pace)?);
        if FileType::from_raw_mode(stat.st_mode) == FileType::Directory {
            let folder = open(parent, name)?;
            for child in Dir::read_from(&folder)? {
                let child = child?;
                let name = OsStr::from_bytes(child.file_name().to_bytes());
                if name != "." && name != ".." {
                    self.visit(folder.as_fd(), name, &path.join(name), pace)?;
                }
            }
        }
        Ok(())
    }
}

fn open(parent: BorrowedFd, name: &OsStr) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(openat(parent, name, flags, Mode::empty())?.into())
}
