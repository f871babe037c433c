//! Lets other stores follow this one: each change is an entry, which they replay.
//!
//! An entry is appended while its transaction is still open, so no store ever has more than the
//! journal. Its position is committed with it.

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use heddle_proto::Timestamp;
use redb::{ReadableTable, TableError, TransactionError, WriteTransaction};
use serde::{Deserialize, Serialize};

use super::{
    Change, Result, Store, StoreError, VERSION, begin_run,
    commit::Books,
    prepare,
    tables::{COUNTERS, Counters, count, encode},
    things::{self, Step},
};

/// The counter that names the journal which a store follows.
pub const JOURNAL: &str = "journal";
const POSITION: &str = "position";
const WEIGHT: &str = "journal_weight";
/// What an entry weighs besides its bytes, so that a weight also bounds their number.
const TARE: usize = 1024;

pub trait Journal: Send + Sync {
    /// Blocks until the entry is durable, next after the one at `after`, and gives its position.
    /// With `None` it may or may not be, and no other ever will.
    fn append(&self, after: u64, entry: Vec<u8>) -> Option<u64>;
}

/// A stored format. Times are in microseconds.
#[derive(Serialize, Deserialize)]
pub(super) enum Entry<Changes> {
    Restart { at: u64, version: u64 },
    Commit { at: u64, changes: Changes },
    Things(Vec<Step>),
}

/// How far a store has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    /// Which journal it follows, or 0.
    pub journal: u64,
    /// That of the last entry which it has.
    pub position: u64,
    /// Of all entries up to there, in bytes.
    pub weight: u64,
    /// How often a scheduler has started from it.
    pub starts: u64,
}

impl Store {
    /// The same store, with every change made through it going to `journal` first.
    pub fn journaled(&self, journal: Arc<dyn Journal>) -> Self {
        Self { journal: Some(journal), ..self.clone() }
    }

    /// Fails if no change could be made any more.
    pub fn check(&self) -> Result<()> {
        match self.database.try_begin_write() {
            Ok(_) | Err(TransactionError::WouldBlock) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    pub fn mark(&self) -> Result<Mark> {
        let counters = match self.snapshot()?.open_table(COUNTERS) {
            Err(TableError::TableDoesNotExist(_)) => return Ok(Mark::default()),
            counters => counters?,
        };
        Ok(Mark {
            journal: counters.value(JOURNAL)?,
            position: counters.value(POSITION)?,
            weight: counters.value(WEIGHT)?,
            starts: counters.value("starts")?,
        })
    }

    /// Makes this store the beginning of a new journal.
    pub fn found_journal(&self, now: Timestamp) -> Result<()> {
        if self.mark()?.journal != 0 {
            // The old journal may have gone on without this store.
            self.mark_restored()?;
        }
        let transaction = self.database.begin_write()?;
        prepare(&transaction, VERSION)?;
        let mut counters = transaction.open_table(COUNTERS)?;
        let journal = RandomState::new().hash_one(now.0) | 1;
        for (name, value) in [(JOURNAL, journal), (POSITION, 0), (WEIGHT, 0)] {
            counters.insert(name, value)?;
        }
        drop(counters);
        Ok(transaction.commit()?)
    }

    /// Applies those of the entries that it lacks, all or none. Each comes with its position.
    pub fn replay(&self, entries: &[(u64, Vec<u8>)]) -> Result<()> {
        let transaction = self.database.begin_write()?;
        let had = transaction.open_table(COUNTERS)?.get(POSITION)?.map_or(0, |it| it.value());
        for (position, entry) in entries.iter().filter(|(position, _)| *position > had) {
            match ciborium::from_reader::<Entry<Vec<Change>>, _>(&entry[..])? {
                Entry::Restart { at, version } => {
                    begin_run(&transaction, Timestamp(at), version)?;
                }
                Entry::Commit { at, changes } => {
                    Books::open(&transaction)?.apply(&changes, &self.config, Timestamp(at))?;
                }
                Entry::Things(steps) => things::replay(&transaction, &steps)?,
            }
            advance(&transaction, *position, entry.len())?;
        }
        Ok(transaction.commit()?)
    }

    /// Commits a transaction that did just what `entry` says.
    pub(super) fn conclude(
        &self,
        transaction: WriteTransaction,
        entry: Entry<&[Change]>,
    ) -> Result<()> {
        if let Some(journal) = &self.journal {
            let (entry, after) =
                (encode(&entry)?, transaction.open_table(COUNTERS)?.value(POSITION)?);
            let length = entry.len();
            let position = journal.append(after, entry).ok_or(StoreError::Deposed)?;
            advance(&transaction, position, length)?;
        }
        Ok(transaction.commit()?)
    }
}

fn advance(transaction: &WriteTransaction, position: u64, length: usize) -> Result<()> {
    let mut counters = transaction.open_table(COUNTERS)?;
    counters.insert(POSITION, position)?;
    count(&mut counters, WEIGHT, (length + TARE) as i64).map(drop)
}
