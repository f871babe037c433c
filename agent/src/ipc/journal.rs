//! A live container's journal: what a later agent needs in order to adopt it or explain its end.
//!
//! It is a sequence of CBOR values, appended to by both the agent and the keeper. It is removed
//! once the audit record is durable.

use std::{
    fs::File,
    io::{self, Write},
};

use heddle_proto::{
    ContainerId, Timestamp, UserName,
    audit::{Job, Settings, Spared},
};
use serde::{Deserialize, Serialize};

use super::{
    executor::Limits,
    keeper::{Decision, Outcome},
};

/// A container as the agent set out to run it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub container: ContainerId,
    pub user: UserName,
    pub job: Job,
    pub limits: Limits,
    pub limit_is_default: bool,
    pub settings: Settings,
    pub allocated: Timestamp,
}

/// The variants' names version the format: a changed entry takes a new name.
#[derive(Serialize, Deserialize)]
pub enum Entry {
    Planned(Box<Plan>),
    /// The keeper is about to start the command, so it must not be started again.
    Starting,
    Spared(Spared),
    Decided(Decision),
    Ended(Box<Outcome>),
}

impl Entry {
    /// One write, so that entries from two processes never mix.
    pub fn append_to(&self, mut journal: &File) -> io::Result<()> {
        let mut bytes = Vec::new();
        ciborium::into_writer(self, &mut bytes).map_err(io::Error::other)?;
        journal.write_all(&bytes)
    }
}

#[derive(Default)]
pub struct Journal {
    pub plan: Option<Plan>,
    pub started: bool,
    pub spared: Option<Spared>,
    pub decision: Option<Decision>,
    pub outcome: Option<Outcome>,
}

impl Journal {
    /// Reads as far as the entries are whole.
    pub fn parse(mut bytes: &[u8]) -> Self {
        let mut journal = Self::default();
        while let Ok(entry) = ciborium::from_reader(&mut bytes) {
            match entry {
                Entry::Planned(plan) => journal.plan = Some(*plan),
                Entry::Starting => journal.started = true,
                Entry::Spared(spared) => journal.spared = Some(spared),
                Entry::Decided(decision) => journal.decision = journal.decision.or(Some(decision)),
                Entry::Ended(outcome) => journal.outcome = Some(*outcome),
            }
        }
        journal
    }
}
