//! Heddle's resource manager.
//!
//! `rm` places containers, `reuse` gives warm ones their tasks, and `cluster` runs the life of
//! applications and nodes; none of them does any I/O.
//! `store` keeps what they decide, `depot` keeps users' files, and `service` connects them
//! all to clients and nodes. `authority` issues credentials, and `access` judges every call.
//! `failover` lets one of several schedulers lead, and `web` admits browsers.

mod access;
mod authority;
mod backup;
mod cluster;
mod config;
mod daemon;
mod depot;
mod failover;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod metrics;
mod process;
mod reload;
mod reuse;
// Public for the benchmarks.
#[doc(hidden)]
pub mod rm;
mod roster;
mod service;
mod state_dir;
mod store;
mod sync;
mod usage;
mod web;

pub use access::Limits;
pub use authority::{AuthorityError, AuthoritySettings, init_authority};
pub use backup::{RestoreError, restore};
pub use config::{Allowance, Applications, Config, Depot, S3};
pub use daemon::{Error, run};
pub use depot::DepotError;
pub use failover::settings::Failover;
pub use store::StoreError;
pub use web::Web;
