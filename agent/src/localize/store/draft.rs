//! Makes a new entry, which appears whole and durable or not at all.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::Path,
};

use heddle_proto::daemon::Dir;
use rustix::fs::{RenameFlags, renameat_with, syncfs};
use walkdir::WalkDir;

use super::{RECORD, Record, Slot, Store, open_shelf, shelf};
use crate::{
    dirs,
    localize::{error::Failure, integrity::Stamp, ledger::Owner},
};

/// Up to this many entries are synced one by one. Syncing the whole file system is one call, but
/// waits for what every tenant has written.
const FEW: u64 = 64;

impl Store {
    /// `fill` is given the entry's directory, puts a tree there and describes it.
    pub fn create(
        &self,
        slot: &Slot,
        fill: impl FnOnce(File) -> Result<Record, Failure>,
    ) -> Result<Record, Failure> {
        let local = self.local(slot);
        let folder = begin(local, slot).map_err(Failure::disk)?;
        let result =
            fill(folder).and_then(|record| commit(local, slot, record).map_err(Failure::disk));
        if result.is_err()
            && let Err(error) = self.delete(slot)
        {
            tracing::warn!(
                "cannot remove {}: {error}",
                local.path().join(slot.unfinished()).display()
            );
        }
        result
    }
}

fn begin(local: &Dir, slot: &Slot) -> io::Result<File> {
    match &slot.owner {
        Owner::Public => {}
        Owner::User(user) => dirs::make_user(local, user)?,
        Owner::Application(user, id) => dirs::make_application(local, user, *id)?,
    }
    match make(&local.at(shelf(&slot.owner))) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
        _ => open_shelf(local, &slot.owner)?,
    };
    make(&local.at(slot.unfinished()))?;
    File::open(local.at(slot.unfinished()))
}

fn make(folder: &Path) -> io::Result<()> {
    fs::create_dir(folder)?;
    fs::set_permissions(folder, Permissions::from_mode(0o755))
}

fn commit(local: &Dir, slot: &Slot, mut record: Record) -> io::Result<Record> {
    let draft = local.at(slot.unfinished());
    record.stamp = Stamp::of(&draft.join(&record.name))?;
    let mut file =
        File::options().write(true).create_new(true).mode(0o400).open(draft.join(RECORD))?;
    file.write_all(&record.encode()?)?;
    if record.digest.entries > FEW || !sync_each(&draft)? {
        syncfs(&file)?;
    }
    renameat_with(local, slot.unfinished(), local, slot.directory(), RenameFlags::NOREPLACE)?;
    open_shelf(local, &slot.owner)?.sync_all()?;
    Ok(record)
}

/// Returns false on meeting a file that no path can reach.
fn sync_each(tree: &Path) -> io::Result<bool> {
    for entry in WalkDir::new(tree).contents_first(true) {
        let Ok(entry) = entry else { return Ok(false) };
        if !entry.path_is_symlink() {
            let Ok(file) = File::open(entry.path()) else { return Ok(false) };
            file.sync_all()?;
        }
    }
    Ok(true)
}
