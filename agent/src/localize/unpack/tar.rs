//! Reads the members of a tar archive as they stream past.

use std::{
    cell::Cell,
    io::{self, Read},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use tar::{Archive, Entry, EntryType};

use super::{Body, Member, Tree};
use crate::localize::error::Failure;

/// A member's long names and extended headers are held in memory, so they are rationed.
const MAX_HEADERS: u64 = 1 << 20;
/// Headers beyond this count as content.
const ORDINARY_HEADERS: u64 = 8 << 10;
const MAX_PADDING: u64 = 16 << 20;

pub fn unpack(source: &mut dyn Read, tree: &mut Tree) -> Result<(), Failure> {
    let (ration, ran_dry) = (Cell::new(MAX_HEADERS), Cell::new(false));
    let mut archive = Archive::new(Rationed { source, ration: &ration, ran_dry: &ran_dry });
    tree.open_root()?;
    for entry in archive.entries().map_err(Failure::reading)? {
        let mut entry = entry.map_err(Failure::reading)?;
        tree.spend((MAX_HEADERS - ration.get()).saturating_sub(ORDINARY_HEADERS), 0)?;
        ration.set(u64::MAX);
        add(&mut entry, tree)?;
        ration.set(MAX_HEADERS);
    }
    if ran_dry.get() {
        return Err(Failure::malformed("it breaks off before its end marker"));
    }
    ration.set(MAX_PADDING);
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop).map_err(Failure::reading)
}

fn add(entry: &mut Entry<impl Read>, tree: &mut Tree) -> Result<(), Failure> {
    let kind = entry.header().entry_type();
    if kind.is_pax_global_extensions() {
        return tree.spend(0, 1);
    }
    let path = entry.path().map_err(Failure::reading)?.into_owned();
    let target = entry.link_name().map_err(Failure::reading)?.unwrap_or_default().into_owned();
    let modified = modified(entry)?;
    let body = match kind {
        EntryType::Directory => Body::Directory,
        EntryType::Symlink => Body::Symlink(&target),
        EntryType::Link => Body::HardLink(&target),
        EntryType::Regular if entry.path_bytes().ends_with(b"/") => Body::Directory,
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            let mode = entry.header().mode().map_err(Failure::reading)?;
            Body::File { mode, size: Some(entry.size()), content: entry }
        }
        _ => Body::Special,
    };
    tree.add(Member { path: &path, modified, body })
}

/// Also refuses the one extension whose neglect would change a file's content.
fn modified(entry: &mut Entry<impl Read>) -> Result<Option<SystemTime>, Failure> {
    let mut since_epoch = entry.header().mtime().ok().map(Duration::from_secs);
    for field in entry.pax_extensions().map_err(Failure::reading)?.into_iter().flatten().flatten() {
        if field.key_bytes().starts_with(b"GNU.sparse.") {
            let advice = "it holds a sparse file in pax form; pack it with --format=gnu";
            return Err(Failure::Refused(advice.into()));
        } else if field.key_bytes() == b"mtime" {
            since_epoch = field.value().ok().and_then(seconds).or(since_epoch);
        }
    }
    Ok(since_epoch.and_then(|span| UNIX_EPOCH.checked_add(span)))
}

fn seconds(decimal: &str) -> Option<Duration> {
    let (whole, fraction) = decimal.split_once('.').unwrap_or((decimal, ""));
    let nanos = format!("{fraction:0<9.9}").parse().ok()?;
    Some(Duration::new(whole.parse().ok()?, nanos))
}

struct Rationed<'a, R> {
    source: R,
    ration: &'a Cell<u64>,
    ran_dry: &'a Cell<bool>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        let left = self.ration.get().checked_sub(count as u64);
        self.ration.set(left.ok_or_else(|| Failure::malformed("too much of it is in no file"))?);
        self.ran_dry.set(count == 0 && !buffer.is_empty());
        Ok(count)
    }
}
