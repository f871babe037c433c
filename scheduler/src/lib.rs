//! Heddle's resource manager.
//!
//! `rm` places containers and `cluster` runs the life of applications and nodes; neither does any
//! I/O. `store` keeps what they decide, `depot` keeps users' files, and `service` connects them
//! all to clients and nodes.

mod cluster;
mod config;
mod daemon;
mod depot;
mod reload;
mod rm;
mod service;
mod store;

pub use config::{Allowance, Applications, Audit, Config, Depot, S3};
pub use daemon::{Error, run};
pub use depot::DepotError;
pub use store::StoreError;
