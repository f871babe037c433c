//! Heddle's resource manager.
//!
//! `rm` places containers and `cluster` runs the life of applications and nodes; neither does any
//! I/O. `store` keeps what they decide, and `service` connects them to clients and nodes.

mod cluster;
mod config;
mod daemon;
mod rm;
mod service;
mod store;

pub use config::{Applications, Audit, Config};
pub use daemon::{Error, run};
pub use store::StoreError;
