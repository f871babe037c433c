//! What every daemon does in the same way: read its settings, claim its state, reach a socket,
//! tell systemd, and serve its metrics.

pub mod config;
mod dir;
mod layers;
mod lock;
pub mod metrics;
pub mod notify;

pub use dir::Dir;
pub use lock::{LockError, Role, RoleLock};

/// The uid of an agent that root starts. Debian reserves it, and systemd never hands it out.
pub const AGENT_UID: u32 = 65_530;
