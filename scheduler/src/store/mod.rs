//! What outlives the scheduler: applications, audit records and the depot's index, in one redb file.
//!
//! Every call here blocks. Reads see the last commit, and never wait for the next.

mod applications;
mod chains;
mod query;
mod records;
mod tables;
#[cfg(test)]
mod tests;
mod things;
mod writer;

use std::{
    fs::OpenOptions,
    hash::{BuildHasher, RandomState},
    io,
    os::unix::fs::OpenOptionsExt,
    path::Path,
    sync::Arc,
};

use heddle_proto::{
    Timestamp,
    audit::{Chain, Flaw},
};
use redb::{Database, ReadTransaction, ReadableDatabase, backends::FileBackend};

use applications::Applications;
pub use query::Cursor;
use records::Records;
use tables::{COUNTERS, Counters};
use things::Things;
pub use things::{Blob, Kind, Part, Thing};
pub use writer::Writer;

use crate::{
    Config,
    cluster::{Past, Write},
};

/// The newest format that this build reads, and the one that it writes.
const VERSION: u64 = 1;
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
    #[error("a stored command is damaged: {0}")]
    Spec(#[from] prost::DecodeError),
    #[error("a stored record is damaged: {0}")]
    Record(#[from] Flaw),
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
        Ok(Self { database: Arc::new(database), config: Arc::new(config.clone()) })
    }

    /// Begins a new run of the scheduler. This comes before any other call.
    pub fn restart(&self, now: Timestamp) -> Result<Past> {
        let transaction = self.database.begin_write()?;
        let past = {
            let mut counters = transaction.open_table(COUNTERS)?;
            let version = counters.value("version")?;
            if version > VERSION {
                return Err(StoreError::TooNew(version));
            }
            let start = (now.0 / 1000).max(counters.value("start")? + 1);
            let epoch = counters.value("starts")?;
            for (name, value) in [("version", VERSION), ("start", start), ("starts", epoch + 1)] {
                counters.insert(name, value)?;
            }
            if counters.value("identity")? == 0 {
                counters.insert("identity", RandomState::new().hash_one(now.0) | 1)?;
            }
            drop(counters);
            Things::open(&transaction)?;
            let live = Applications::open(&transaction)?.live()?;
            let head = Records::open(&transaction)?.head(None, Chain::Failures)?;
            Past { start, epoch: epoch as u32, live, head }
        };
        transaction.commit()?;
        Ok(past)
    }

    /// A random number that tells this store from any other.
    pub fn identity(&self) -> Result<u64> {
        self.snapshot()?.open_table(COUNTERS)?.value("identity")
    }

    /// Makes `writes` durable, all or none, and applies retention. Returns whether there may be
    /// more that is due for removal.
    fn commit(&self, writes: &[Write], now: Timestamp) -> Result<bool> {
        let transaction = self.database.begin_write()?;
        let mut applications = Applications::open(&transaction)?;
        let mut records = Records::open(&transaction)?;
        for write in writes {
            match write {
                Write::Submitted(application, spec) => applications.add(application, spec)?,
                Write::Changed(application) | Write::Noted(application) => {
                    applications.update(application)?;
                }
                Write::Record(author, sealed) => {
                    let application = applications.get(sealed.record.container.application)?;
                    let stands = records.add(author.as_ref(), sealed, application.as_ref(), now)?;
                    // A lost node has come back with the truth.
                    if let Some(mut application) = application.filter(|_| stands)
                        && let Some(end) = &mut application.end
                    {
                        (end.cause, end.exit_status) =
                            (sealed.record.cause, sealed.record.exit_status);
                        applications.update(&application)?;
                    }
                }
            }
        }
        let most = writes.len() + PRUNE_STEP;
        let pruned = applications.prune(&self.config.applications, now, most)?
            + records.prune(&self.config.audit, now, most)?;
        drop((applications, records));
        if pruned > 0 || !writes.is_empty() {
            transaction.commit()?;
        }
        Ok(pruned >= most)
    }

    fn snapshot(&self) -> Result<ReadTransaction> {
        Ok(self.database.begin_read()?)
    }
}
