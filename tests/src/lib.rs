//! A harness that drives the `heddle` binary as a user would. Whatever goes wrong is a panic.
//!
//! Commands are written as lines and split as a shell splits them, with no shell run. `heddle` and
//! `workload` are on their `PATH`, and `$SHARED` stands for a folder that everyone can write to.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod cluster;
pub mod fixtures;
mod fleet;
pub mod host;
mod job;
mod json;
mod process;
mod remains;
mod setup;
mod stage;
pub mod wait;

pub use cluster::Cluster;
pub use fleet::{Daemon, Fleet, Network};
pub use job::{Ended, Job};
pub use json::Json;
pub use process::{Output, Process};
pub use setup::{Mode, Setup};
pub use stage::Stage;

pub const MIB: u64 = 1 << 20;

/// The bytes that the workload's `emit` step writes: every value, and no period.
pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}
