//! A live container's journal: what a later agent needs in order to adopt it or explain its end.
//!
//! It is a sequence of CBOR values, appended to by both the agent and the keeper. It is removed
//! once the audit record is durable, or for a warm container a little later.
//! It holds no credential, and no value from the environment.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Write},
    path::PathBuf,
};

use heddle_proto::{
    ContainerId, Timestamp, UserName,
    audit::{Attempt, Job, Results, Settings, Spared},
};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{
    executor::{Limits, Place, Units},
    keeper::{Decision, Outcome},
    walk::raw_path,
};
use crate::cbor;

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
    /// The globs for its results.
    #[serde(default)]
    pub outputs: Vec<String>,
    /// Empty if the command starts in its work directory.
    #[serde(default, with = "raw_path")]
    pub cwd: PathBuf,
    /// What it holds of the countable resources.
    #[serde(default)]
    pub counts: BTreeMap<String, u64>,
    #[serde(default)]
    pub warm: Option<WarmPlan>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WarmPlan {
    pub has_worker: bool,
    /// The names of the resources that it was launched with.
    pub born_with: Vec<ByteBuf>,
    /// The task that it was launched for.
    pub first: Option<Attempt>,
}

/// A container's local and log directory. By path, since a restart may find the settings changed.
#[derive(Serialize, Deserialize)]
pub struct Placement {
    #[serde(with = "raw_path")]
    pub local: PathBuf,
    #[serde(with = "raw_path")]
    pub logs: PathBuf,
}

/// The variants' names version the format: a changed entry takes a new name.
#[derive(Serialize, Deserialize)]
pub enum Entry {
    Planned(Box<Plan>),
    Placed(Placement),
    Leased(Vec<Place>),
    Devices(Units),
    /// The keeper is about to start the command, so it must not be started again.
    Starting,
    Spared(Spared),
    Decided(Decision),
    /// The encoded ends of the tasks that the scheduler had not accepted.
    Ends(Vec<ByteBuf>),
    Ended(Box<Outcome>),
    /// Its work directory may be gone, so its results must not be collected again.
    Collected(Results),
}

impl Entry {
    /// One write, so that entries from two processes never mix. What a full disk cuts short is
    /// taken back, since it would hide every later entry.
    pub fn append_to(&self, mut journal: &File) -> io::Result<()> {
        let bytes = cbor::encode(self)?;
        let written = journal.write(&bytes)?;
        if written < bytes.len() {
            journal.set_len(journal.metadata()?.len().saturating_sub(written as u64))?;
            return Err(io::ErrorKind::StorageFull.into());
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct Journal {
    pub plan: Option<Plan>,
    pub placement: Option<Placement>,
    pub leased: Vec<Place>,
    pub devices: Units,
    pub started: bool,
    pub ends: Vec<ByteBuf>,
    pub spared: Option<Spared>,
    pub decision: Option<Decision>,
    pub outcome: Option<Outcome>,
    pub results: Option<Results>,
}

impl Journal {
    /// Reads as far as the entries are whole.
    pub fn parse(mut bytes: &[u8]) -> Self {
        let mut journal = Self::default();
        while let Ok(entry) = cbor::take(&mut bytes) {
            match entry {
                Entry::Planned(plan) => journal.plan = Some(*plan),
                Entry::Placed(placement) => journal.placement = Some(placement),
                Entry::Leased(places) => journal.leased = places,
                Entry::Collected(results) => journal.results = Some(results),
                Entry::Devices(units) => journal.devices = units,
                Entry::Ends(ends) => journal.ends = ends,
                Entry::Starting => journal.started = true,
                Entry::Spared(spared) => journal.spared = Some(spared),
                Entry::Decided(decision) => journal.decision = journal.decision.or(Some(decision)),
                Entry::Ended(outcome) => journal.outcome = Some(*outcome),
            }
        }
        journal
    }
}
