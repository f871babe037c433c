//! Files and directories on the node's own file systems, opened by a helper that is the tenant.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    time::{Duration, UNIX_EPOCH},
};

use heddle_proto::Timestamp;

use super::{Opened, Origin};
use crate::{
    error::shown,
    localize::{
        error::Failure,
        integrity::{Hasher, Version},
        transfer::Transfer,
        unpack::{Body, Limits, Member, Tree},
    },
    tenant_files::{Entry, Kind, Listing, Root, TenantFiles, Walk},
    threads::blocking,
};

/// A directory whose listing has begun.
pub struct Directory {
    root: Box<Entry>,
    rest: Listing,
    checked: Version,
}

/// Sums a listing up as a version.
#[derive(Default)]
struct Tally {
    marks: Hasher,
    size: u64,
    entries: u64,
    modified: Option<Timestamp>,
}

pub async fn check(
    files: &TenantFiles,
    origin: &Origin,
    limits: Limits,
) -> Result<Version, Failure> {
    let listing = list(files, origin).await?;
    blocking(move || {
        let mut tally = Tally::default();
        for entry in listing {
            tally.add(&entry.map_err(Failure::Refused)?);
            limits.admit(tally.size, tally.entries)?;
        }
        if tally.entries == 0 { Err(special()) } else { Ok(tally.version()) }
    })
    .await?
}

pub async fn open(
    files: &TenantFiles,
    origin: &Origin,
    checked: &Version,
) -> Result<Opened, Failure> {
    let (mut rest, checked) = (list(files, origin).await?, checked.clone());
    blocking(move || {
        let root = Box::new(rest.next().ok_or_else(special)?.map_err(Failure::Refused)?);
        if matches!(root.kind, Kind::Directory) {
            return Ok(Opened::Directory(Directory { root, rest, checked }));
        }
        let mut tally = Tally::default();
        tally.add(&root);
        tally.confirm(&checked)?;
        Ok(Opened::Bytes(Box::new(Steady::new(*root)?)))
    })
    .await?
}

/// Files are opened even for a check: only that shows that the tenant may read them.
async fn list(files: &TenantFiles, origin: &Origin) -> Result<Listing, Failure> {
    let path = origin.url.to_file_path().map_err(|()| {
        Failure::Refused("a file's URL is written file:///PATH, with three slashes".into())
    })?;
    let walk =
        Walk { root: Root::Path(path), globs: Vec::new(), public: origin.public, open: true };
    files.walk(&origin.user, walk).await.map_err(Failure::Refused)
}

fn special() -> Failure {
    Failure::Refused("it is neither a file nor a directory".into())
}

impl Directory {
    pub fn copy(self, tree: &mut Tree, transfer: &Transfer) -> Result<(), Failure> {
        let mut tally = Tally::default();
        for entry in [Ok(*self.root)].into_iter().chain(self.rest) {
            let entry = entry.map_err(Failure::Refused)?;
            tally.add(&entry);
            let (path, mode, size) = (&entry.path.clone(), entry.mode, Some(entry.size));
            let modified = UNIX_EPOCH.checked_add(Duration::from_micros(entry.modified.0));
            let body = match &entry.kind {
                Kind::Directory => Body::Directory,
                Kind::Symlink(target) => Body::Symlink(target),
                Kind::File(_) => Body::File { mode, size, content: &mut Steady::new(entry)? },
            };
            tree.add(Member { path, modified, body })?;
            transfer.reach(tally.size);
        }
        tally.confirm(&self.checked)
    }
}

impl Tally {
    fn add(&mut self, entry: &Entry) {
        let Entry { mode, size, modified, changed, inode: (device, inode), .. } = *entry;
        self.marks.add(entry.path.as_os_str().as_bytes());
        for mark in [mode.into(), size, modified.0, changed.0, device, inode] {
            self.marks.add(mark.to_le_bytes());
        }
        if matches!(entry.kind, Kind::File(_)) {
            self.size = self.size.saturating_add(size);
        }
        self.entries += 1;
        self.modified.get_or_insert(modified);
    }

    fn version(self) -> Version {
        let Self { marks, size, modified, .. } = self;
        Version { size: Some(size), modified, coarse: false, validator: Some(marks.finish()) }
    }

    fn confirm(self, checked: &Version) -> Result<(), Failure> {
        if self.version() == *checked { Ok(()) } else { Err(Failure::changed()) }
    }
}

/// A file that must stay as it was listed until it has been read.
struct Steady {
    file: File,
    listed: Entry,
    left: u64,
}

impl Steady {
    fn new(mut listed: Entry) -> Result<Self, Failure> {
        let Kind::File(Some(file)) = std::mem::replace(&mut listed.kind, Kind::File(None)) else {
            return Err(Failure::Interrupted("the node has run out of file descriptors".into()));
        };
        Ok(Self { file, left: listed.size, listed })
    }

    fn is_unchanged(&self) -> io::Result<bool> {
        let now = self.file.metadata()?;
        let changed = i128::from(now.ctime()) * 1_000_000 + i128::from(now.ctime_nsec() / 1000);
        Ok(self.left == 0 && changed.max(0) == i128::from(self.listed.changed.0))
    }
}

impl Read for Steady {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let unreadable = |error| {
            Failure::Refused(format!("cannot read '{}': {error}", shown(&self.listed.path)))
        };
        let count = self.file.read(buffer).map_err(unreadable)?;
        self.left = self.left.checked_sub(count as u64).ok_or_else(Failure::changed)?;
        if count == 0 && !buffer.is_empty() && !self.is_unchanged().map_err(unreadable)? {
            return Err(Failure::changed().into());
        }
        Ok(count)
    }
}
