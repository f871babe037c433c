//! Heddle's node: the executor, the agent and the keepers.

pub mod config;

pub use config::Config;
