//! The chain of open directories from a tree's root to where the next entry goes.
//!
//! The kernel is only ever given one name, in a directory that is held open, and never follows a
//! link. Links are followed here, where it is plain whether they lead out of the tree.

use std::{
    collections::VecDeque,
    ffi::{OsStr, OsString},
    fs::File,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::ffi::OsStrExt,
    },
    path::{Component, Path, PathBuf},
    time::SystemTime,
};

use rustix::{
    fs::{Mode, fchmod, mkdirat, readlinkat},
    io::Errno,
};

use super::fault::Fault;
use crate::dirs;

/// Its owner may write, so that `rm -rf` works. Containers get the tree as a read-only mount.
pub const DIRECTORY_MODE: u32 = 0o755;
const MAX_DEPTH: usize = 128;
const MAX_LINKS: usize = 40;

pub struct Cursor {
    /// The directory that holds the root.
    base: File,
    /// From the root down.
    open: Vec<Level>,
    /// Their names.
    path: PathBuf,
}

struct Level {
    folder: File,
    /// Set on leaving, since each new child changes it.
    modified: Option<SystemTime>,
}

impl Cursor {
    pub fn new(base: File) -> Self {
        Self { base, open: Vec::new(), path: PathBuf::new() }
    }

    pub fn base(&self) -> &File {
        &self.base
    }

    pub fn here(&self) -> BorrowedFd<'_> {
        self.open.last().map_or(&self.base, |level| &level.folder).as_fd()
    }

    /// Where it is, with no link on the way.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn set_modified(&mut self, modified: Option<SystemTime>) {
        if let Some(level) = self.open.last_mut() {
            level.modified = modified;
        }
    }

    /// Goes to a directory, named from the base. `made` hears of each one that was missing.
    pub fn go(&mut self, to: &[&OsStr], mut made: impl FnMut(&Path)) -> Result<(), Fault> {
        let shared = self.path.iter().zip(to).take_while(|(here, there)| here == *there).count();
        while self.open.len() > shared {
            self.leave()?;
        }
        let mut ahead: VecDeque<OsString> = to[shared..].iter().map(|&name| name.into()).collect();
        let mut links = 0;
        while let Some(name) = ahead.pop_front() {
            if name == ".." && self.open.len() <= 1 {
                return Err(Fault::LeadsOut);
            } else if name == ".." {
                self.leave()?;
            } else if let Ok(target) = readlinkat(self.here(), &name, []) {
                links += 1;
                if links > MAX_LINKS {
                    return Err(Errno::LOOP.into());
                }
                for step in Path::new(OsStr::from_bytes(target.as_bytes())).components().rev() {
                    match step {
                        Component::RootDir => return Err(Fault::LeadsOut),
                        Component::CurDir => {}
                        step => ahead.push_front(step.as_os_str().into()),
                    }
                }
            } else if self.enter(&name)? {
                made(&self.path);
            }
        }
        Ok(())
    }

    /// Returns whether the directory is new.
    fn enter(&mut self, name: &OsStr) -> Result<bool, Fault> {
        if self.open.len() > MAX_DEPTH {
            return Err(Fault::DeeperThan(MAX_DEPTH));
        }
        let new = match mkdirat(self.here(), name, Mode::RWXU) {
            Err(Errno::EXIST) => false,
            result => result.map(|()| true)?,
        };
        let folder = File::from(dirs::open_beneath(self.here(), name.as_ref())?);
        let modified = if new { None } else { Some(folder.metadata()?.modified()?) };
        self.open.push(Level { folder, modified });
        self.path.push(name);
        Ok(new)
    }

    fn leave(&mut self) -> Result<(), Fault> {
        let Some(Level { folder, modified }) = self.open.pop() else { return Ok(()) };
        self.path.pop();
        modified.map_or(Ok(()), |time| folder.set_modified(time))?;
        Ok(fchmod(&folder, Mode::from_raw_mode(DIRECTORY_MODE))?)
    }
}
