//! A cluster of several machines, over TLS.

mod joining;
mod launches;
mod partitions;
mod users;

use heddle_tests::{Mode, Setup};

use crate::case::Case;

pub fn cases() -> Vec<Case> {
    let topics = [joining::cases, launches::cases, partitions::cases, users::cases];
    topics.iter().flat_map(|cases| cases()).map(|case| case.needs("ip").host_only()).collect()
}

/// `daemon` and `games` are accounts that every Debian host has.
fn setup(nodes: u32, scheduler: &str) -> Setup {
    let node = r#"policy = { allowed_system_users = ["daemon", "games"] }"#.into();
    Setup { mode: Mode::Sampling, nodes, node, scheduler: scheduler.into(), ..Setup::default() }
}
