//! The depot's index: whose each thing is, when it was last used, and which blobs hold it.
//!
//! A change returns the blobs that it has let go of, for the caller to delete.

use std::collections::BTreeMap;

use heddle_proto::{Bytes, ContainerId, Timestamp, UserName};
use redb::{Durability, ReadableTable, Table, WriteTransaction};
use serde::{Deserialize, Serialize};

use super::{
    PRUNE_STEP, Result, Store,
    applications::Applications,
    tables::{Account, BLOBS, BY_USE, BlobKey, PARTS, PartKey, PartValue, THINGS, ThingKey, USAGE},
};

/// Sizes count in whole blocks, so that a quota also bounds the number of files.
const BLOCK: u64 = 4096;

/// What is kept, or removed, as a whole. Its names are a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Thing {
    Upload { submitter: u32, sha256: String },
    Results(ContainerId),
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Blob {
    pub archived: bool,
    pub run: u64,
    pub number: u64,
}

/// A range of one of a thing's files. Only logs have more than one, or give it a name.
#[derive(Clone, Debug, PartialEq)]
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
            Self::Results(_) => Kind::Results,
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

/// A thing's parts from a name and offset on, in order, for as long as they are `wanted`.
fn parts_from(
    parts: &impl ReadableTable<PartKey, PartValue>,
    from: (&str, &[u8], u64),
    wanted: impl Fn(&[u8]) -> bool,
) -> Result<Vec<Part>> {
    let mut found = Vec::new();
    for entry in parts.range(from..)? {
        let (key, value) = entry?;
        let (thing, name, offset) = key.value();
        if thing != from.0 || !wanted(name) {
            break;
        }
        found.push(part(name, offset, value.value()));
    }
    Ok(found)
}

/// The last part of that name to begin at or before the offset.
fn part_at(
    parts: &impl ReadableTable<PartKey, PartValue>,
    (thing, name, offset): (&str, &[u8], u64),
) -> Result<Option<Part>> {
    let last = parts.range((thing, name, 0)..=(thing, name, offset))?.next_back().transpose()?;
    Ok(last.map(|(key, value)| part(name, key.value().2, value.value())))
}

fn part(name: &[u8], offset: u64, ((archived, run, number), length, size): PartValue) -> Part {
    Part { name: name.into(), offset, length, blob: Blob { archived, run, number }, size }
}

/// The tables, open for writing.
pub struct Things<'t> {
    things: Table<'t, ThingKey, (&'static str, u64, u64)>,
    by_use: Table<'t, (Account, u64, ThingKey), u64>,
    usage: Table<'t, Account, u64>,
    parts: Table<'t, PartKey, PartValue>,
    blobs: Table<'t, BlobKey, ()>,
    freed: Vec<Blob>,
}

impl<'t> Things<'t> {
    pub fn open(transaction: &'t WriteTransaction) -> Result<Self> {
        Ok(Self {
            things: transaction.open_table(THINGS)?,
            by_use: transaction.open_table(BY_USE)?,
            usage: transaction.open_table(USAGE)?,
            parts: transaction.open_table(PARTS)?,
            blobs: transaction.open_table(BLOBS)?,
            freed: Vec::new(),
        })
    }

    fn usage(&self, account: (u8, &str)) -> Result<u64> {
        Ok(self.usage.get(account)?.map_or(0, |usage| usage.value()))
    }

    /// Enters a thing in its owner's account.
    fn book(&mut self, thing: &Thing, owner: &str, charge: u64, now: Timestamp) -> Result<()> {
        let (key, account) = (thing.key()?, (thing.kind() as u8, owner));
        self.things.insert(&*key, (owner, now.0, charge))?;
        self.by_use.insert((account, now.0, &*key), charge)?;
        self.usage.insert(account, self.usage(account)? + charge)?;
        Ok(())
    }

    /// Takes a thing out of its owner's account. Returns that owner, and the charge.
    fn unbook(&mut self, thing: &Thing) -> Result<Option<(String, u64)>> {
        let key = thing.key()?;
        let entry = self.things.remove(&*key)?.map(|entry| {
            let (owner, used, charge) = entry.value();
            (owner.to_owned(), used, charge)
        });
        let Some((owner, used, charge)) = entry else { return Ok(None) };
        let account = (thing.kind() as u8, &*owner);
        self.by_use.remove((account, used, &*key))?;
        match self.usage(account)?.saturating_sub(charge) {
            0 => self.usage.remove(account)?,
            left => self.usage.insert(account, left)?,
        };
        Ok(Some((owner, charge)))
    }

    fn renew(&mut self, thing: &Thing, now: Timestamp) -> Result<()> {
        self.unbook(thing)?.map_or(Ok(()), |(owner, charge)| self.book(thing, &owner, charge, now))
    }

    fn add(&mut self, thing: &Thing, owner: &str, new: &Part, now: Timestamp) -> Result<()> {
        let key = thing.key()?;
        let place = (&*key, &*new.name, new.offset);
        let replaced = parts_from(&self.parts, place, |name| name == new.name)?;
        let refund = self.drop_parts(&key, replaced)?;
        self.parts.insert(place, (new.blob.key(), new.length, new.size))?;
        self.blobs.insert(new.blob.key(), ())?;
        let before = self.unbook(thing)?.map_or(0, |(_, charge)| charge);
        self.book(thing, owner, before.saturating_sub(refund) + new.charge(), now)
    }

    fn remove(&mut self, thing: &Thing) -> Result<()> {
        let key = thing.key()?;
        self.drop_parts(&key, parts_from(&self.parts, (&key, b"", 0), |_| true)?)?;
        self.unbook(thing).map(drop)
    }

    /// Returns what they counted for.
    fn drop_parts(&mut self, key: &str, parts: Vec<Part>) -> Result<u64> {
        for part in &parts {
            self.parts.remove((key, &*part.name, part.offset))?;
            self.blobs.remove(part.blob.key())?;
            self.freed.push(part.blob);
        }
        Ok(parts.iter().map(Part::charge).sum())
    }

    /// An account's things that were last used before a time, oldest first, with their charges.
    fn oldest(
        &self,
        account: (u8, &str),
        before: Timestamp,
    ) -> Result<impl Iterator<Item = Result<(Thing, u64)>> + use<'_>> {
        let range = self.by_use.range((account, 0, "")..(account, before.0, ""))?;
        Ok(range.map(|entry| {
            let (key, charge) = entry?;
            Ok((serde_json::from_str(key.value().2)?, charge.value()))
        }))
    }

    /// Removes the oldest that `may_go` until the account is within its quota, if that is enough.
    fn make_room(
        &mut self,
        account: (u8, &str),
        quota: Bytes,
        may_go: impl Fn(&Thing) -> bool,
    ) -> Result<bool> {
        let mut excess = self.usage(account)?.saturating_sub(quota.0);
        let mut leaving = Vec::new();
        for entry in self.oldest(account, Timestamp(u64::MAX))? {
            let (thing, charge) = entry?;
            if excess == 0 {
                break;
            } else if may_go(&thing) {
                excess = excess.saturating_sub(charge);
                leaving.push(thing);
            }
        }
        if excess == 0 {
            leaving.iter().try_for_each(|thing| self.remove(thing))?;
        }
        Ok(excess == 0)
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
        let freed = { things }.freed;
        transaction.commit()?;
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
        drop(things);
        transaction.commit()?;
        Ok(parts)
    }

    pub fn remove_thing(&self, thing: &Thing) -> Result<Vec<Blob>> {
        let transaction = self.database.begin_write()?;
        let mut things = Things::open(&transaction)?;
        things.remove(thing)?;
        let freed = { things }.freed;
        transaction.commit()?;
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
                Thing::Upload { .. } => None,
            };
            // Its end may not be stored yet, and then the store has it as live.
            let ended = application.map(|it| it.end.map_or(now, |end| end.at));
            match in_use(thing).then_some(now).or(ended) {
                Some(used) if used >= cutoff => things.renew(thing, used)?,
                _ => things.remove(thing)?,
            }
        }
        drop(applications);
        let freed = { things }.freed;
        transaction.commit()?;
        Ok(Some(freed))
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
