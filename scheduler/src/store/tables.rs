//! The stored format. A change to it needs a new version.

use heddle_proto::{ApplicationId, NodeName, audit::Chain};
use redb::{ReadableTable, TableDefinition as Table};
use serde::de::DeserializeOwned;

use super::Result;

/// An application's id: its scheduler's start, and its sequence number.
pub type Id = (u64, u32);
/// A record's place among all records, in the order that they came, from 1.
pub type Arrival = u64;
pub type Json = &'static [u8];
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

pub const COUNTERS: Table<&str, u64> = Table::new("counters");

pub const APPLICATIONS: Table<Id, Json> = Table::new("applications");
/// The `ContainerSpec` of each application that has not ended.
pub const LIVE: Table<Id, &[u8]> = Table::new("live");
/// Ended applications, by the time of their end.
pub const ENDED: Table<(u64, Id), ()> = Table::new("ended");
/// By submitter and token.
pub const TOKENS: Table<(u32, &str), Id> = Table::new("tokens");
/// Each submitter's newest application.
pub const LAST: Table<u32, Id> = Table::new("last");

pub const RECORDS: Table<Arrival, Entry> = Table::new("records");
pub const BY_APPLICATION: Table<(Id, Arrival), ()> = Table::new("records_by_application");
/// When each record came, and its application, with failures apart from successes.
pub const BY_CHAIN: Table<(u8, Arrival), (u64, Id)> = Table::new("records_by_chain");
pub const CHAINS: Table<(Author, u8), Json> = Table::new("chains");

/// Each thing's owner, its last use, and what it counts for.
pub const THINGS: Table<ThingKey, (&str, u64, u64)> = Table::new("things");
/// What each thing counts for, by account and last use.
pub const BY_USE: Table<(Account, u64, ThingKey), u64> = Table::new("things_by_use");
pub const USAGE: Table<Account, u64> = Table::new("usage");
pub const PARTS: Table<PartKey, PartValue> = Table::new("parts");
/// The blobs that some part is in. Any other is a leftover.
pub const BLOBS: Table<BlobKey, ()> = Table::new("blobs");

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

pub fn decode<T: DeserializeOwned>(json: Option<redb::AccessGuard<Json>>) -> Result<Option<T>> {
    Ok(json.map(|json| serde_json::from_slice(json.value())).transpose()?)
}

pub trait Counters: ReadableTable<&'static str, u64> {
    fn value(&self, name: &str) -> Result<u64> {
        Ok(self.get(name)?.map_or(0, |value| value.value()))
    }
}

impl<T: ReadableTable<&'static str, u64>> Counters for T {}
