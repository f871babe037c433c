//! The stored format. A change to it needs a new version.

use heddle_proto::{ApplicationId, ContainerId, NodeName, audit::Chain};
use redb::{ReadTransaction, ReadableTable, TableDefinition as Table, WriteTransaction};
use serde::{Serialize, de::DeserializeOwned};

use super::Result;

/// An application's id: its scheduler's start, and its sequence number.
pub type Id = (u64, u32);
/// A record's place among all records, in the order that they came, from 1.
pub type Arrival = u64;
/// A container's application, attempt, epoch and number.
pub type ContainerKey = (Id, u32, u32, u64);
pub type Cbor = &'static [u8];
pub type Protobuf = &'static [u8];
/// The node whose chain a record is in. Empty for the scheduler's own.
pub type Author = &'static str;
/// A record's author; whether it followed the head of its chain; whether it is the one that
/// stands for its container; and its line.
pub type Entry = (Author, bool, bool, &'static str);
/// Something in the depot, as JSON.
pub type ThingKey = &'static str;
/// A kind of thing, and the user whose quota it counts against.
pub type Account = (u8, &'static str);
/// Whether a blob is in the archive; the run of the scheduler that wrote it; its number there.
pub type BlobKey = (bool, u64, u64);
/// A part's thing, name and offset.
pub type PartKey = (ThingKey, &'static [u8], u64);
/// A part's blob, its length, and its size as stored.
pub type PartValue = (BlobKey, u64, u64);

/// Defines the tables, and what is done to all of them.
macro_rules! tables {
    ($($(#[$doc:meta])* $table:ident $name:literal: $key:ty => $value:ty;)+) => {
        $($(#[$doc])* pub const $table: Table<$key, $value> = Table::new($name);)+

        pub fn create_all(to: &WriteTransaction) -> Result<()> {
            $(to.open_table($table)?;)+
            Ok(())
        }

        pub fn copy_all(from: &ReadTransaction, to: &WriteTransaction) -> Result<()> {
            $(let mut copy = to.open_table($table)?;
            for entry in from.open_table($table)?.iter()? {
                let (key, value) = entry?;
                copy.insert(key.value(), value.value())?;
            })+
            Ok(())
        }

        #[cfg(test)]
        pub fn dump(from: &ReadTransaction) -> Result<Vec<String>> {
            let mut rows = Vec::new();
            $(for entry in from.open_table($table)?.iter()? {
                let (key, value) = entry?;
                rows.push(format!("{} {:?} {:?}", $name, key.value(), value.value()));
            })+
            Ok(rows)
        }
    };
}

tables! {
    COUNTERS "counters": &str => u64;
    /// Small things that need no table of their own, by shelf and key.
    SHELVES "shelves": (&str, &str) => &[u8];

    APPLICATIONS "applications": Id => Cbor;
    /// The `ContainerSpec` of each application that has not ended.
    LIVE "live": Id => Protobuf;
    /// Ended applications, by the time of their end.
    ENDED "ended": (u64, Id) => ();
    /// By submitter and token.
    TOKENS "tokens": (&str, &str) => Id;
    /// Each submitter's newest application.
    LAST "last": &str => Id;
    /// For a job that has been resumed, the last of its line.
    HEIRS "heirs": Id => Id;
    /// The containers that have no record yet.
    CONTAINERS "containers": ContainerKey => Cbor;

    /// The `ContainerSpec` of each vertex of each live job.
    SPECS "specs": (Id, u64) => Protobuf;
    /// Each live job's `AddTasksRequest`s, by their first index.
    TASKS "tasks": (Id, u64) => Protobuf;
    /// For those that carry items, how many there are and how many of them have no result yet.
    UNFINISHED "unfinished": (Id, u64) => (u64, u64);
    /// The container that each task which must never run twice was handed to.
    HANDED "handed": (Id, u64) => ContainerKey;
    /// Batches of `TaskResult`s, by how many came before.
    RESULTS "results": (Id, u64) => Protobuf;
    /// How many bytes of output each batch holds, by its job's submitter.
    BULK "results_bulk": (&str, Id, u64) => u64;
    /// The sum of those, for each submitter.
    BULK_TOTALS "results_bulk_totals": &str => u64;

    RECORDS "records": Arrival => Entry;
    BY_APPLICATION "records_by_application": (Id, Arrival) => ();
    BY_CONTAINER "records_by_container": (ContainerKey, Arrival) => ();
    /// When each record came, and its container, with failures apart from successes.
    BY_CHAIN "records_by_chain": (u8, Arrival) => (u64, ContainerKey);
    CHAINS "chains": (Author, u8) => Cbor;

    /// Each thing's owner, its last use, and what it counts for.
    THINGS "things": ThingKey => (&str, u64, u64);
    /// What each thing counts for, by account and last use.
    BY_USE "things_by_use": (Account, u64, ThingKey) => u64;
    USAGE "usage": Account => u64;
    PARTS "parts": PartKey => PartValue;
    /// The blobs that some part is in. Any other is a leftover.
    BLOBS "blobs": BlobKey => ();
}

pub fn container_key(id: ContainerId) -> ContainerKey {
    (key(id.application), id.attempt, id.epoch, id.number)
}

pub fn container_id((application, attempt, epoch, number): ContainerKey) -> ContainerId {
    ContainerId { application: id(application), attempt, epoch, number }
}

pub fn key(id: ApplicationId) -> Id {
    (id.cluster, id.sequence)
}

pub fn id((cluster, sequence): Id) -> ApplicationId {
    ApplicationId { cluster, sequence }
}

pub fn chain_key(chain: Chain) -> u8 {
    match chain {
        Chain::Failures => 0,
        Chain::Successes => 1,
    }
}

pub fn author_key(author: Option<&NodeName>) -> &str {
    author.map_or("", NodeName::as_str)
}

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut cbor = Vec::new();
    ciborium::into_writer(value, &mut cbor)?;
    Ok(cbor)
}

pub fn decode<T: DeserializeOwned>(cbor: Option<redb::AccessGuard<Cbor>>) -> Result<Option<T>> {
    Ok(cbor.map(|cbor| ciborium::from_reader(cbor.value())).transpose()?)
}

/// Adds to a counter, and returns its new value.
pub fn count(counters: &mut redb::Table<&'static str, u64>, name: &str, by: i64) -> Result<u64> {
    let value = counters.value(name)?.saturating_add_signed(by);
    counters.insert(name, value)?;
    Ok(value)
}

pub trait Counters: ReadableTable<&'static str, u64> {
    fn value(&self, name: &str) -> Result<u64> {
        Ok(self.get(name)?.map_or(0, |value| value.value()))
    }
}

impl<T: ReadableTable<&'static str, u64>> Counters for T {}
