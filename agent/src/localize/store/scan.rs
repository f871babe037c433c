//! Finds what earlier agents left in the local directories.

use std::{fs, path::PathBuf};

use heddle_proto::{Timestamp, UserName, daemon::Dir};

use super::{RECORD, Record, Slot, Store, UNFINISHED, open_shelf, shelf};
use crate::{
    dirs::{self, Disk},
    localize::ledger::Owner,
};

pub struct Found {
    pub slot: Slot,
    /// None for what is unfinished, disowned or half deleted.
    pub record: Option<Record>,
    pub last_used: Timestamp,
}

impl Store {
    /// What cannot be read is passed over: a failed disk must not keep the node down.
    pub fn scan(&self) -> Vec<Found> {
        let mut found = Vec::new();
        for (disk, local) in self.0.local.iter().enumerate() {
            for owner in owners(local).filter(|owner| open_shelf(local, owner).is_ok()) {
                let numbers = names(local.at(shelf(&owner)))
                    .filter_map(|name| name.trim_end_matches(UNFINISHED).parse().ok());
                let slots =
                    numbers.map(|number| Slot { disk: Disk(disk), owner: owner.clone(), number });
                found.extend(slots.map(|slot| read(local, slot)));
            }
        }
        found
    }
}

fn read(local: &Dir, slot: Slot) -> Found {
    let directory = local.at(slot.directory());
    let record = fs::read(directory.join(RECORD)).ok().and_then(|bytes| Record::decode(&bytes));
    let modified = directory.metadata().and_then(|metadata| metadata.modified());
    Found { slot, record, last_used: modified.map(Into::into).unwrap_or_default() }
}

fn owners(local: &Dir) -> impl Iterator<Item = Owner> {
    let users = names(local.at(dirs::USERS)).filter_map(|name| name.parse::<UserName>().ok());
    let private = users.flat_map(|user| {
        let applications = names(local.at(dirs::applications(&user)));
        let ids = applications.filter_map(|name| name.parse().ok());
        [Owner::User(user.clone())]
            .into_iter()
            .chain(ids.map(move |id| Owner::Application(user.clone(), id)))
    });
    [Owner::Public].into_iter().chain(private)
}

fn names(folder: PathBuf) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(folder).into_iter().flatten().map_while(Result::ok);
    entries.filter_map(|entry| entry.file_name().into_string().ok())
}
