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
