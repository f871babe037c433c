//! Keeps the index's tables in step with each other, within one transaction.

use heddle_proto::{Bytes, Timestamp};
use redb::{ReadableTable, Table, WriteTransaction};

use super::{Blob, Part, Step, Thing};
use crate::store::{
    Result,
    tables::{Account, BLOBS, BY_USE, BlobKey, PARTS, PartKey, PartValue, THINGS, ThingKey, USAGE},
};

/// A thing's parts from a name and offset on, in order, for as long as they are `wanted`.
pub fn parts_from(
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
pub fn part_at(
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
    pub usage: Table<'t, Account, u64>,
    pub parts: Table<'t, PartKey, PartValue>,
    blobs: Table<'t, BlobKey, ()>,
    freed: Vec<Blob>,
    steps: Vec<Step>,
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
            steps: Vec::new(),
        })
    }

    /// Gives the blobs that it has let go of, and what it has done.
    pub fn close(self) -> (Vec<Blob>, Vec<Step>) {
        (self.freed, self.steps)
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

    pub fn renew(&mut self, thing: &Thing, now: Timestamp) -> Result<()> {
        let Some((owner, charge)) = self.unbook(thing)? else { return Ok(()) };
        self.steps.push(Step::Renew(thing.clone(), now.0));
        self.book(thing, &owner, charge, now)
    }

    pub fn add(&mut self, thing: &Thing, owner: &str, new: &Part, now: Timestamp) -> Result<()> {
        self.steps.push(Step::Add(thing.clone(), owner.into(), new.clone(), now.0));
        let key = thing.key()?;
        let place = (&*key, &*new.name, new.offset);
        let replaced = parts_from(&self.parts, place, |name| name == new.name)?;
        let refund = self.drop_parts(&key, replaced)?;
        self.parts.insert(place, (new.blob.key(), new.length, new.size))?;
        self.blobs.insert(new.blob.key(), ())?;
        let before = self.unbook(thing)?.map_or(0, |(_, charge)| charge);
        self.book(thing, owner, before.saturating_sub(refund) + new.charge(), now)
    }

    pub fn remove(&mut self, thing: &Thing) -> Result<()> {
        self.steps.push(Step::Remove(thing.clone()));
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
    pub fn oldest(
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
    pub fn make_room(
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
