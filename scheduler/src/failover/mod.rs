//! Several schedulers, of which etcd lets one lead. `docs/operate/failover.md` is the manual.
//!
//! Each keeps its own store. The leader's changes go to a journal in etcd before they count, and the
//! others replay them. Every write to etcd names the leader's term, so a deposed one can change
//! nothing, and since nothing is told before it is written, it can promise nothing either.

pub mod settings;

#[cfg(feature = "etcd")]
mod desk;
#[cfg(feature = "etcd")]
mod etcd;
#[cfg(feature = "etcd")]
mod keys;
#[cfg(feature = "etcd")]
mod office;
#[cfg(any(feature = "etcd", feature = "fuzz"))]
pub mod parts;
#[cfg(feature = "etcd")]
mod replica;
#[cfg(feature = "etcd")]
pub mod rounds;
#[cfg(feature = "etcd")]
mod seat;

/// Why a scheduler cannot lead or follow for now. It goes to the log, and the scheduler tries again.
#[cfg(feature = "etcd")]
type Trouble = Box<dyn std::error::Error + Send + Sync>;
