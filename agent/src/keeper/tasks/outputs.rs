//! Packs a task's results, if they are small enough to travel with its end.

use std::{
    ffi::OsStr,
    fs::File,
    os::fd::{AsFd, OwnedFd},
    path::{Path, PathBuf},
};

use zstd::bulk::Compressor;

use crate::{
    depot::COMPRESSION,
    error::OsResult,
    ipc::walk::{Kind, Step},
    keeper::{Site, folders::Home},
    results,
    tree::{Selection, Tree},
};

const MAX_PACKED: usize = 64 << 10;
/// Beyond these it is not worth trying, and would keep the keeper from its watch.
const MAX_PLAIN: u64 = 512 << 10;
const MAX_ENTRIES: usize = 128;

pub enum Collected {
    None,
    Inline(Vec<u8>),
    /// Or in any other way a case for the agent.
    TooLarge,
}

pub struct Outputs<'a> {
    home: &'a Home,
    /// Where the links to the cache lead, if results are looked for among them.
    local_dirs: Option<&'a [PathBuf]>,
    globs: Vec<String>,
    selection: Selection<'a>,
    compressor: Option<Compressor<'static>>,
}

impl<'a> Outputs<'a> {
    pub fn new(site: &'a Site, home: &'a Home) -> Self {
        let local_dirs = (home.cwd == home.work.path).then_some(&site.local_dirs[..]);
        let (globs, selection) = Default::default();
        Self { home, local_dirs, globs, selection, compressor: None }
    }

    pub fn want(&mut self, globs: Vec<String>) -> OsResult<()> {
        if globs != self.globs {
            (self.selection, self.globs) = (Selection::new(&globs, self.local_dirs)?, globs);
        }
        Ok(())
    }

    pub fn wants_none(&self) -> bool {
        self.globs.is_empty()
    }

    /// Whether an entry of the work directory may be, or hold, a result.
    pub fn may_hold(&self, name: &OsStr) -> bool {
        let (selection, path) = (&self.selection, Path::new(name));
        !self.wants_none()
            && (selection.wants_all() || selection.matches(path) || selection.may_match_below(path))
    }

    /// To be called with the tenant's rights.
    pub fn collect(&mut self) -> Collected {
        let root = if self.local_dirs.is_some() {
            self.home.work.as_fd().try_clone_to_owned()
        } else {
            File::open(&self.home.cwd).map(OwnedFd::from)
        };
        let Ok(root) = root else { return Collected::TooLarge };
        let (mut entries, mut size, mut is_small) = (Vec::new(), 0u64, true);
        let mut take = |step| {
            match step {
                Step::Found(entry) if entry.path == Path::new("") => {}
                Step::Found(entry) => {
                    let is_file = matches!(entry.kind, Kind::File(_));
                    size = size.saturating_add(if is_file { entry.size } else { 0 });
                    is_small &= size <= MAX_PLAIN && entries.len() < MAX_ENTRIES;
                    entries.push(Ok(entry));
                }
                _ => is_small = false,
            }
            is_small
        };
        Tree::new("".as_ref(), &self.selection, &mut take).opening(true).list(root);
        if is_small && entries.is_empty() {
            return Collected::None;
        }
        let mut plain = Vec::new();
        let is_packed = is_small && results::bundle(entries.into_iter(), &[], &mut plain).is_ok();
        self.compressor = self.compressor.take().or_else(|| Compressor::new(COMPRESSION).ok());
        match self.compressor.as_mut().filter(|_| is_packed).map(|it| it.compress(&plain)) {
            Some(Ok(packed)) if packed.len() <= MAX_PACKED => Collected::Inline(packed),
            _ => Collected::TooLarge,
        }
    }
}
