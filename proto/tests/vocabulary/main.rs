//! Unit and seeded property tests of what the daemons and clients share, in one binary.
#![cfg(test)]

mod audit;
mod daemon;
mod ids;
mod text;
mod units;
mod wire;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
