//! What is known of an entry, as it is stored beside the entry's tree.

use std::ffi::OsString;

use heddle_proto::{Timestamp, v1::ResourceType};
use serde::{Deserialize, Serialize};

use crate::localize::integrity::{Digest, Hash, Stamp};

const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The recipe and version that it answers, unless it must not be used again.
    pub offer: Option<(Hash, Hash)>,
    /// With no query, which may hold a secret.
    pub url: String,
    /// A [`ResourceType`].
    pub kind: i32,
    pub name: OsString,
    /// Of the source.
    pub size: u64,
    pub fetched: Timestamp,
    pub digest: Digest,
    pub stamp: Stamp,
}

#[derive(Serialize, Deserialize)]
struct Stored<R> {
    format: u32,
    entry: R,
}

impl Record {
    pub fn encode(&self) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(&Stored { format: FORMAT, entry: self })
    }

    /// A cache can always fetch again, so a record of another format is as good as none.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let Stored::<Self> { format, entry } = serde_json::from_slice(bytes).ok()?;
        (format == FORMAT && ResourceType::try_from(entry.kind).is_ok()).then_some(entry)
    }
}
