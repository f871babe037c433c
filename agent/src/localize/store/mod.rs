//! Entries on disk. Every call blocks.
//!
//! An entry is a numbered directory that holds a tree and its record. It is built as `<n>_tmp`,
//! made durable, and only then renamed; and its record is the first thing to go. So wherever the
//! agent dies, a numbered directory with a record in it is whole.

mod draft;
mod record;
mod scan;

use std::{
    fs::{self, File},
    io,
    os::fd::AsFd,
    path::PathBuf,
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use heddle_proto::{Timestamp, daemon::Dir};
pub use record::Record;
pub use scan::Found;

use super::{
    integrity::Survey,
    ledger::{Number, Owner},
    unpack,
};
use crate::dirs::{self, Disk, Disks};

const RECORD: &str = ".heddle-entry";
const UNFINISHED: &str = "_tmp";
/// Names that no tree's root may have.
pub const RESERVED: [&str; 2] = [RECORD, unpack::SPOOL];

#[derive(Clone)]
pub struct Store(Arc<Disks>);

/// Where an entry is.
#[derive(Clone, Debug, PartialEq)]
pub struct Slot {
    pub disk: Disk,
    pub owner: Owner,
    pub number: Number,
}

impl Slot {
    /// Relative to its local directory.
    fn directory(&self) -> PathBuf {
        shelf(&self.owner).join(self.number.to_string())
    }

    fn unfinished(&self) -> PathBuf {
        shelf(&self.owner).join(format!("{}{UNFINISHED}", self.number))
    }
}

/// The directory that holds an owner's entries.
fn shelf(owner: &Owner) -> PathBuf {
    match owner {
        Owner::Public => dirs::FILECACHE.into(),
        Owner::User(user) => dirs::user(user).join(dirs::FILECACHE),
        Owner::Application(user, id) => dirs::application(user, *id).join(dirs::FILECACHE),
    }
}

/// Refuses a shelf that a tenant has made, as one can in its application's directory.
fn open_shelf(local: &Dir, owner: &Owner) -> io::Result<File> {
    let folder = dirs::open_beneath(local, &shelf(owner))?;
    if rustix::fs::fstat(&folder)?.st_uid != rustix::process::geteuid().as_raw() {
        return Err(io::Error::other(format!("{} is not the agent's", shelf(owner).display())));
    }
    Ok(folder.into())
}

impl Store {
    pub fn new(disks: Arc<Disks>) -> Self {
        Self(disks)
    }

    /// As an operator would name it.
    pub fn path(&self, slot: &Slot, record: &Record) -> PathBuf {
        self.local(slot).path().join(slot.directory()).join(&record.name)
    }

    /// Looks at the root alone, and says what is wrong with it.
    pub fn glance(&self, slot: &Slot, record: &Record) -> Result<(), String> {
        record.stamp.check(&self.local(slot).at(slot.directory().join(&record.name)))
    }

    /// Reads every byte, and says what is wrong. `pace` hears of each piece that was read.
    pub fn verify(
        &self,
        slot: &Slot,
        record: &Record,
        pace: &mut dyn FnMut(u64),
    ) -> Result<(), String> {
        self.glance(slot, record)?;
        let survey = File::open(self.local(slot).at(slot.directory()))
            .and_then(|folder| Survey::of(folder.as_fd(), &record.name, pace))
            .map_err(|error| format!("it cannot be read: {error}"))?;
        survey.check(&record.digest, &record.stamp)
    }

    /// Notes its last use, for the order of eviction after a restart. Nothing is synced.
    pub fn touch(&self, slot: &Slot, Timestamp(micros): Timestamp) -> io::Result<()> {
        let folder = File::open(self.local(slot).at(slot.directory()))?;
        folder.set_modified(UNIX_EPOCH + Duration::from_micros(micros))
    }

    /// Sees to it that no later agent offers the entry. Its tree stays, for those who use it.
    pub fn disown(&self, slot: &Slot) -> io::Result<()> {
        let directory = self.local(slot).at(slot.directory());
        let removed = fs::remove_file(directory.join(RECORD));
        unless_gone(removed.and_then(|()| File::open(directory)?.sync_all()))
    }

    /// Whatever is in the slot goes, finished or not.
    pub fn delete(&self, slot: &Slot) -> io::Result<()> {
        self.disown(slot)?;
        for path in [slot.directory(), slot.unfinished()] {
            // Opening it shows that no link is on the way.
            let removed = dirs::open_beneath(self.local(slot), &path)
                .map_err(io::Error::from)
                .and_then(|_| fs::remove_dir_all(self.local(slot).at(path)));
            unless_gone(removed)?;
        }
        Ok(())
    }

    fn local(&self, slot: &Slot) -> &Dir {
        &self.0.local[slot.disk.0]
    }
}

fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    result
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
