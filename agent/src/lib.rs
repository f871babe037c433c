//! A Heddle node: the executor, the agent and a keeper for each container.
//!
//! | Process | Privilege | Modules |
//! |---|---|---|
//! | executor | root, one thread, no network | `executor`, `host`, `control` |
//! | agent | none | `service`, `container`, `monitor`, `audit`, `localize`, `results`, `logs`, `health`, `lifeline`, `auxiliary`, `shuffle` |
//! | keeper | five capabilities | `keeper` |
//!
//! They share `ipc`, `cgroup`, `probe`, `dirs`, `parcel` and `sys`. The agent reaches a tenant's own
//! files only through `tenant_files`, and the scheduler's store of files only through `depot`.

pub mod audit;
mod auxiliary;
mod cbor;
mod cgroup;
pub mod config;
mod container;
pub mod control;
pub mod countable;
mod depot;
mod dirs;
mod error;
mod executor;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod glob;
mod health;
mod host;
mod ipc;
mod keeper;
mod lifeline;
mod localize;
mod logs;
mod monitor;
mod parcel;
pub mod policy;
mod probe;
mod results;
mod service;
mod shuffle;
mod sys;
mod tenant_files;
mod threads;
mod tree;
mod uplink;

pub use config::Config;
pub use error::OsError;
pub use executor::{Error, run};
pub use host::{Check, Survey};
pub use uplink::IdentityFiles;

/// Stays in a unit's delegated cgroup for ever, so that systemd keeps it while nodes come and go.
pub fn hold_cgroup() -> Result<std::convert::Infallible, OsError> {
    cgroup::step_aside()?;
    heddle_proto::daemon::notify::ready();
    loop {
        std::thread::park();
    }
}

/// What a node that this caller started could do. The process must have only one thread.
pub fn survey() -> Survey {
    let config = Config::default();
    let host = host::Host::establish(&config, None);
    let survey = host.survey(&config);
    host.leave();
    survey
}
