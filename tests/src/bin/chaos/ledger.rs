//! What the test itself did, and what it was told at the time.

use std::process::ExitStatus;
use std::time::{Duration, SystemTime};

use crate::faults::Kind;
use crate::jobs::Job;

#[derive(Clone, Default)]
pub struct Ledger {
    pub jobs: Vec<Entry>,
    pub blows: Vec<Blow>,
    /// Daemons that ended though no fault had told them to.
    pub exits: Vec<(u32, ExitStatus, SystemTime)>,
    pub readings: Vec<Reading>,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub job: Job,
    /// The id with which its submission was acknowledged.
    pub id: Option<String>,
    /// That of the client that waited for it, unless that never returned.
    pub exit_code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
    /// The files that came back, by name, if the client said that they did.
    pub files: Option<Vec<Vec<u8>>>,
    /// How long its user's commands took, together.
    pub took: Duration,
}

/// A fault that struck.
#[derive(Clone, Debug)]
pub struct Blow {
    pub kind: Kind,
    pub machine: u32,
    pub container: Option<String>,
    pub began: SystemTime,
    pub healed: SystemTime,
}

/// When readings are taken: among the faults, after them, and after three equal spells of work.
pub const STORMY: [&str; 2] = ["faults 1/3", "faults 2/3"];
pub const HEALED: &str = "healed";
pub const CALM: [&str; 3] = ["calm early", "calm middle", "calm late"];

/// The daemons, at one moment.
#[derive(Clone)]
pub struct Reading {
    pub when: &'static str,
    pub daemons: Vec<Vitals>,
}

#[derive(Clone)]
pub struct Vitals {
    /// Such as `node-3's agent`.
    pub name: String,
    pub pid: u32,
    /// Anonymous pages only, since those of the program's file come and go with the page cache.
    pub resident_bytes: u64,
    pub descriptors: Vec<String>,
}
