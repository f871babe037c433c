//! Hash chains of records, one line of JSON each.
//!
//! A line ends with `,"hash":"…"}`: the SHA-256 of all its bytes before that comma. Those bytes
//! include the hash of the record before it.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Record;
use crate::{serde_as_text, v1};

/// The newest record format that this build reads, and the one that it writes.
const VERSION: u32 = 1;
const HASH_KEY: &str = ",\"hash\":\"";

/// Each node keeps two chains, so that a flood of successes never pushes a failure out.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, strum::EnumString,
)]
#[strum(serialize_all = "snake_case")]
pub enum Chain {
    Failures,
    Successes,
}

serde_as_text!(Chain);

impl Chain {
    pub const BOTH: [Self; 2] = [Self::Failures, Self::Successes];

    pub fn of(record: &Record) -> Self {
        if record.succeeded() && record.would_have_killed.is_none() {
            Self::Successes
        } else {
            Self::Failures
        }
    }
}

/// The newest record of a chain. The default is that of an empty chain.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub sequence: u64,
    pub hash: String,
}

impl Head {
    pub fn to_wire(&self, chain: Chain) -> v1::ChainHead {
        v1::ChainHead { chain: chain.to_string(), sequence: self.sequence, hash: self.hash.clone() }
    }

    pub fn from_wire(heads: &[v1::ChainHead], chain: Chain) -> Self {
        let head = heads.iter().find(|head| head.chain == chain.to_string());
        head.map(|head| Self { sequence: head.sequence, hash: head.hash.clone() })
            .unwrap_or_default()
    }
}

/// A record's place in its chain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub version: u32,
    pub chain: Chain,
    pub sequence: u64,
    /// The oldest record that must still exist. Retention is thus vouched for by the chain itself,
    /// and cannot be imitated by deleting a file.
    pub kept_from: u64,
    /// The hash of the record before.
    pub previous: String,
}

/// A record with the exact line that stores it.
#[derive(Clone, Debug, PartialEq)]
pub struct Sealed {
    pub link: Link,
    pub record: Record,
    pub hash: String,
    /// Without a newline.
    pub line: String,
}

/// What is wrong with a record, or with its place.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("it cannot be read as a record ({0})")]
    Unreadable(String),
    #[error("it has format version {0}, which needs a newer Heddle")]
    TooNew(u32),
    #[error("it was changed: its hash does not match its content")]
    Changed,
    #[error(
        "record {expected} should be here, but this is record {found}: one was removed or moved"
    )]
    OutOfPlace { expected: u64, found: u64 },
    #[error("it does not follow from the record before it: one of the two was rewritten")]
    Unlinked,
    #[error("record {0} is not the one that the scheduler holds: the chain was rewritten")]
    Rewritten(u64),
    #[error("{}", if from == to { format!("record {from} is missing") } else { format!("records {from} to {to} are missing") })]
    Missing { from: u64, to: u64 },
}

fn digest(body: &str) -> String {
    format!("{:x}", Sha256::digest(body))
}

impl Sealed {
    /// Makes `record` the one after `head`, which must be the head of [`Chain::of`] it.
    pub fn new(record: Record, head: &Head, kept_from: u64) -> Self {
        #[derive(Serialize)]
        struct Body<'a> {
            #[serde(flatten)]
            record: &'a Record,
            #[serde(flatten)]
            link: &'a Link,
        }
        let link = Link {
            version: VERSION,
            chain: Chain::of(&record),
            sequence: head.sequence.saturating_add(1),
            kept_from,
            previous: head.hash.clone(),
        };
        let mut line = serde_json::to_string(&Body { record: &record, link: &link })
            .expect("a record has only string keys");
        line.pop();
        let hash = digest(&line);
        line.extend([HASH_KEY, &hash, "\"}"]);
        Self { link, record, hash, line }
    }

    /// Reads a line and checks it against its own hash. A line ending or byte-order mark that a
    /// copy picked up is no part of it.
    pub fn open(line: &str) -> Result<Self, Flaw> {
        let line = line.trim_start_matches('\u{feff}').trim_end();
        let unreadable =
            |error: serde_json::Error| Flaw::Unreadable(crate::text::line(&error.to_string()));
        let link: Link = serde_json::from_str(line).map_err(unreadable)?;
        let (body, rest) = line.rsplit_once(HASH_KEY).ok_or(Flaw::Changed)?;
        let hash = digest(body);
        if rest.strip_suffix("\"}") != Some(&hash) {
            return Err(Flaw::Changed);
        }
        if link.version > VERSION {
            return Err(Flaw::TooNew(link.version));
        }
        let record = serde_json::from_str(line).map_err(unreadable)?;
        Ok(Self { link, record, hash, line: line.to_owned() })
    }

    pub fn head(&self) -> Head {
        Head { sequence: self.link.sequence, hash: self.hash.clone() }
    }

    /// Checks that this record comes straight after `head`.
    pub fn follows(&self, head: &Head) -> Result<(), Flaw> {
        let (expected, found) = (head.sequence.saturating_add(1), self.link.sequence);
        if found != expected {
            return Err(Flaw::OutOfPlace { expected, found });
        }
        if self.link.previous != head.hash {
            return Err(Flaw::Unlinked);
        }
        Ok(())
    }
}

/// Checks one chain, oldest record first, against a head that is known from elsewhere.
#[derive(Debug, Default)]
pub struct Verifier {
    trusted: Head,
    first: Option<u64>,
    last: Head,
    kept_from: u64,
}

impl Verifier {
    pub fn new(trusted: Head) -> Self {
        Self { trusted, ..Self::default() }
    }

    pub fn push(&mut self, sealed: &Sealed) -> Result<(), Flaw> {
        if self.first.is_some() {
            sealed.follows(&self.last)?;
        }
        if sealed.link.sequence == self.trusted.sequence && sealed.hash != self.trusted.hash {
            return Err(Flaw::Rewritten(sealed.link.sequence));
        }
        self.first.get_or_insert(sealed.link.sequence);
        self.last = sealed.head();
        self.kept_from = sealed.link.kept_from;
        Ok(())
    }

    /// Checks that the chain reaches the trusted head.
    pub fn check_end(&self) -> Result<(), Flaw> {
        if self.last.sequence < self.trusted.sequence {
            return Err(Flaw::Missing { from: self.last.sequence + 1, to: self.trusted.sequence });
        }
        Ok(())
    }

    /// Checks that the chain begins no later than its writer's retention allows.
    pub fn check_start(&self) -> Result<(), Flaw> {
        match self.first {
            Some(first) if first > self.kept_from => {
                Err(Flaw::Missing { from: self.kept_from, to: first - 1 })
            }
            _ => Ok(()),
        }
    }
}
