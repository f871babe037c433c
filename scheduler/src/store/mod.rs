//! What outlives the scheduler: applications, tasks, audit records and the depot's index, in one redb file.
//!
//! Every call here blocks. Reads see the last commit, and never wait for the next.

mod applications;
mod chains;
mod commit;
mod heritage;
#[cfg(test)]
mod heritage_tests;
pub mod jobs;
#[cfg_attr(not(feature = "etcd"), allow(dead_code, reason = "failover uses it"))]
mod journal;
mod query;
mod records;
#[cfg(test)]
mod replay_tests;
mod tables;
#[cfg(test)]
mod tests;
mod things;
mod writer;

use std::{
    fs::OpenOptions,
    hash::{BuildHasher, RandomState},
    io,
    ops::Bound::{Excluded, Unbounded},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    sync::Arc,
};

use heddle_proto::{Timestamp, audit::Flaw};
use redb::{
    Database, ReadTransaction, ReadableDatabase, ReadableTable, TableError, WriteTransaction,
    backends::FileBackend,
};

use commit::Books;
pub use commit::Change;
pub use journal::Journal;
#[cfg(feature = "etcd")]
pub use journal::Mark;
use journal::{Entry, JOURNAL};
pub use query::Cursor;
use tables::{COUNTERS, Counters, SHELVES};
pub use things::{Blob, Kind, Part, Thing};
pub use writer::{Commits, Writer};

use crate::{Config, cluster::Past};

/// The newest format that this build reads, and the one that it writes.
const VERSION: u64 = 1;
/// A restored copy skips so many epochs, since its original may have used the next few.
const EPOCHS_SKIPPED: i64 = 100;
const CACHE_BYTES: usize = 4 << 20;
/// How much more than it adds one commit may remove, so that catching up never stalls the next.
const PRUNE_STEP: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(
        "it has format version {0}, and this Heddle reads up to {VERSION}: \
         run the newer Heddle that wrote it, or choose another state_dir"
    )]
    TooNew(u64),
    #[error("an entry is damaged: {0}")]
    Entry(#[from] serde_json::Error),
    #[error("an entry is damaged: {0}")]
    Undecodable(#[from] ciborium::de::Error<io::Error>),
    #[error("cannot encode an entry: {0}")]
    Unencodable(#[from] ciborium::ser::Error<io::Error>),
    #[error("a stored command or task is damaged: {0}")]
    Message(#[from] prost::DecodeError),
    #[error("a stored record is damaged: {0}")]
    Record(#[from] Flaw),
    #[error("this scheduler no longer leads")]
    Deposed,
    #[error(transparent)]
    Database(Box<redb::Error>),
}

macro_rules! from_redb {
    ($($source:ty),+) => {$(
        impl From<$source> for StoreError {
            fn from(error: $source) -> Self {
                Self::Database(Box::new(error.into()))
            }
        }
    )+};
}
from_redb!(io::Error, redb::DatabaseError, redb::TransactionError);
from_redb!(redb::TableError, redb::StorageError, redb::CommitError, redb::SetDurabilityError);

type Result<T> = std::result::Result<T, StoreError>;

#[derive(Clone)]
pub struct Store {
    database: Arc<Database>,
    config: Arc<Config>,
    journal: Option<Arc<dyn Journal>>,
}

impl Store {
    pub fn open(path: &Path, config: &Config) -> Result<Self> {
        // It holds the environments of live applications.
        let file = OpenOptions::new()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(path)?;
        let database = Database::builder()
            .set_cache_size(CACHE_BYTES)
            .create_with_backend(FileBackend::new(file))?;
        match database.begin_read()?.open_table(COUNTERS) {
            Err(TableError::TableDoesNotExist(_)) => {}
            counters => admit(counters?.value("version")?)?,
        }
        Ok(Self { database: Arc::new(database), config: Arc::new(config.clone()), journal: None })
    }

    /// Begins a new run of the scheduler. This comes before any other call.
    pub fn restart(&self, now: Timestamp) -> Result<Past> {
        let transaction = self.database.begin_write()?;
        let (start, epoch) = begin_run(&transaction, now, VERSION)?;
        if self.journal.is_none() {
            // From here on it has a history of its own.
            transaction.open_table(COUNTERS)?.remove(JOURNAL)?;
        }
        let past = Past { start, epoch, ..Books::open(&transaction)?.past()? };
        self.conclude(transaction, Entry::Restart { at: now.0, version: VERSION })?;
        Ok(past)
    }

    /// A random number that tells this store and its copies from any other.
    pub fn identity(&self) -> Result<u64> {
        self.snapshot()?.open_table(COUNTERS)?.value("identity")
    }

    /// One that also tells it from a restored copy, whose epochs say nothing about its own.
    pub fn lineage(&self) -> Result<u64> {
        self.snapshot()?.open_table(COUNTERS)?.value("lineage")
    }

    /// Writes all that has been committed to a new file, without holding up any commit.
    pub fn copy_to(&self, path: &Path) -> Result<()> {
        let copy = Self::open(path, &self.config)?;
        let transaction = copy.database.begin_write()?;
        tables::copy_all(&self.snapshot()?, &transaction)?;
        Ok(transaction.commit()?)
    }

    pub fn mark_restored(&self) -> Result<()> {
        let transaction = self.database.begin_write()?;
        let mut counters = transaction.open_table(COUNTERS)?;
        counters.remove("lineage")?;
        counters.remove(JOURNAL)?;
        tables::count(&mut counters, "starts", EPOCHS_SKIPPED)?;
        drop(counters);
        Ok(transaction.commit()?)
    }

    /// Up to `limit` of a shelf's entries whose keys come after `after`, in order.
    pub fn shelf(&self, shelf: &str, after: &str, limit: usize) -> Result<Vec<(String, Vec<u8>)>> {
        let (shelves, mut found) = (self.snapshot()?.open_table(SHELVES)?, Vec::new());
        for entry in shelves.range((Excluded((shelf, after)), Unbounded))?.take(limit) {
            let (key, value) = entry?;
            if key.value().0 != shelf {
                break;
            }
            found.push((key.value().1.to_owned(), value.value().to_vec()));
        }
        Ok(found)
    }

    fn snapshot(&self) -> Result<ReadTransaction> {
        Ok(self.database.begin_read()?)
    }
}

fn admit(version: u64) -> Result<()> {
    if version > VERSION { Err(StoreError::TooNew(version)) } else { Ok(()) }
}

/// Makes a store fit to be written in format `version`, and gives it what a new one lacks.
fn prepare(transaction: &WriteTransaction, version: u64) -> Result<()> {
    let mut counters = transaction.open_table(COUNTERS)?;
    admit(counters.value("version")?.max(version))?;
    counters.insert("version", version)?;
    for name in ["identity", "lineage"] {
        if counters.value(name)? == 0 {
            counters.insert(name, RandomState::new().hash_one(name) | 1)?;
        }
    }
    drop(counters);
    tables::create_all(transaction)
}

/// Gives the run's start and its epoch.
fn begin_run(transaction: &WriteTransaction, now: Timestamp, version: u64) -> Result<(u64, u32)> {
    prepare(transaction, version)?;
    let mut counters = transaction.open_table(COUNTERS)?;
    let start = (now.0 / 1000).max(counters.value("start")? + 1);
    counters.insert("start", start)?;
    Ok((start, (tables::count(&mut counters, "starts", 1)? - 1) as u32))
}
