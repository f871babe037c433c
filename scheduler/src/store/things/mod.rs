//! The depot's index: whose each thing is, when it was last used, and which blobs hold it.
//!
//! A change returns the blobs that it has let go of, for the caller to delete.

mod books;
#[cfg_attr(not(feature = "etcd"), allow(dead_code, reason = "failover uses it"))]
mod copying;

use std::collections::BTreeMap;

use heddle_proto::{Bytes, ContainerId, Timestamp, UserName};
use redb::{Durability, ReadableTable, WriteTransaction};
use serde::{Deserialize, Serialize};

use books::{Things, part_at, parts_from};
pub(super) use copying::{Step, replay};

use super::{
    PRUNE_STEP, Result, Store,
    applications::Applications,
    journal::Entry,
    tables::{BLOBS, BlobKey, PARTS},
};

/// Sizes count in whole blocks, so that a quota also bounds the number of files.
const BLOCK: u64 = 4096;

/// What is kept, or removed, as a whole. Its names are a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Thing {
    Upload {
        submitter: UserName,
        sha256: String,
    },
    Results(ContainerId),
    /// Those of one of a warm container's tasks, by its number there.
    TaskResults(ContainerId, u64),
    Logs(ContainerId),
}

/// Its numbers are a stored format.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Uploads = 0,
    Results = 1,
    Logs = 2,
}

/// One stored file. No name is ever used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Blob {
    pub archived: bool,
    pub run: u64,
    pub number: u64,
}

/// A range of one of a thing's files. Only logs have more than one, or give it a name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub name: Vec<u8>,
    pub offset: u64,
    pub length: u64,
    pub blob: Blob,
    /// Its blob's size.
    pub size: u64,
}

impl Thing {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Upload { .. } => Kind::Uploads,
            Self::Results(_) | Self::TaskResults(..) => Kind::Results,
            Self::Logs(_) => Kind::Logs,
        }
    }

    fn key(&self) -> Result<String> {
        Ok(serde_json::to_string(self)?)
    }
}

impl Blob {
    fn key(self) -> BlobKey {
        (self.archived, self.run, self.number)
    }
}

impl Part {
    pub fn end(&self) -> u64 {
        self.offset.saturating_add(self.length)
    }

    fn charge(&self) -> u64 {
        self.size.max(1).next_multiple_of(BLOCK)
    }
}

impl Store {
    /// Durably adds a part, in place of those of its name from its offset on. With `None`, the
    /// owner's quota has no room for it, and nothing has changed.
    pub fn add_part(
        &self,
        (thing, owner, part): (&Thing, &UserName, &Part),
        quota: Bytes,
        in_use: &dyn Fn(&Thing) -> bool,
        now: Timestamp,
    ) -> Result<Option<Vec<Blob>>> {
        let transaction = self.database.begin_write()?;
        let mut things = Things::open(&transaction)?;
        things.add(thing, owner.as_str(), part, now)?;
        let account = (thing.kind() as u8, owner.as_str());
        if !things.make_room(account, quota, |other| other != thing && !in_use(other))? {
            return Ok(None);
        }
        let (freed, steps) = things.close();
        self.conclude_steps(transaction, steps)?;
        Ok(Some(freed))
    }

    /// Notes a use of things that have one part, and returns that part for each that exists. The
    /// note becomes durable with the next commit.
    pub fn renew_things(&self, used: &[Thing], now: Timestamp) -> Result<Vec<Option<Part>>> {
        let mut transaction = self.database.begin_write()?;
        transaction.set_durability(Durability::None)?;
        let mut things = Things::open(&transaction)?;
        let renew = |thing: &Thing| {
            things.renew(thing, now)?;
            part_at(&things.parts, (&thing.key()?, b"", 0))
        };
        let parts = used.iter().map(renew).collect::<Result<_>>()?;
        let (_, steps) = things.close();
        self.conclude_steps(transaction, steps)?;
        Ok(parts)
    }

    pub fn remove_thing(&self, thing: &Thing) -> Result<Vec<Blob>> {
        let transaction = self.database.begin_write()?;
        let mut things = Things::open(&transaction)?;
        things.remove(thing)?;
        let (freed, steps) = things.close();
        self.conclude_steps(transaction, steps)?;
        Ok(freed)
    }

    /// Removes a batch of what was last used before `cutoff`, unless it is in use now or its
    /// container has ended since. Gives `None` once nothing is due.
    pub fn expire_things(
        &self,
        kind: Kind,
        cutoff: Timestamp,
        in_use: &dyn Fn(&Thing) -> bool,
        now: Timestamp,
    ) -> Result<Option<Vec<Blob>>> {
        let transaction = self.database.begin_write()?;
        let mut things = Things::open(&transaction)?;
        let mut due = Vec::new();
        for account in things.usage.range((kind as u8, "")..(kind as u8 + 1, ""))? {
            for entry in things.oldest(account?.0.value(), cutoff)?.take(PRUNE_STEP - due.len()) {
                due.push(entry?.0);
            }
        }
        if due.is_empty() {
            return Ok(None);
        }
        let applications = Applications::open(&transaction)?;
        for thing in &due {
            let application = match thing {
                Thing::Results(of) | Thing::Logs(of) => applications.get(of.application)?,
                Thing::TaskResults(..) | Thing::Upload { .. } => None,
            };
            // Its end may not be stored yet, and then the store has it as live.
            let ended = application.map(|it| it.end.map_or(now, |end| end.at));
            match in_use(thing).then_some(now).or(ended) {
                Some(used) if used >= cutoff => things.renew(thing, used)?,
                _ => things.remove(thing)?,
            }
        }
        drop(applications);
        let (freed, steps) = things.close();
        self.conclude_steps(transaction, steps)?;
        Ok(Some(freed))
    }

    fn conclude_steps(&self, transaction: WriteTransaction, steps: Vec<Step>) -> Result<()> {
        if steps.is_empty() { Ok(()) } else { self.conclude(transaction, Entry::Things(steps)) }
    }

    pub fn part_at(&self, thing: &Thing, name: &[u8], offset: u64) -> Result<Option<Part>> {
        part_at(&self.snapshot()?.open_table(PARTS)?, (&thing.key()?, name, offset))
    }

    /// Where each of a thing's files ends, by name.
    pub fn lengths(&self, thing: &Thing) -> Result<BTreeMap<Vec<u8>, u64>> {
        let parts = self.snapshot()?.open_table(PARTS)?;
        let parts = parts_from(&parts, (&thing.key()?, b"", 0), |_| true)?;
        Ok(parts.into_iter().map(|part| (part.name.clone(), part.end())).collect())
    }

    /// Those of `blobs` that no part is in.
    pub fn leftovers(&self, blobs: Vec<Blob>) -> Result<Vec<Blob>> {
        let known = self.snapshot()?.open_table(BLOBS)?;
        let mut leftovers = Vec::new();
        for blob in blobs {
            leftovers.extend(known.get(blob.key())?.is_none().then_some(blob));
        }
        Ok(leftovers)
    }
}
