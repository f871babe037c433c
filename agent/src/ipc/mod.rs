//! What the executor, the agent and the keepers say to each other.

mod channel;
pub mod executor;
pub mod journal;
pub mod keeper;
#[cfg(any(test, feature = "fuzz"))]
pub mod scrutiny;
pub mod tasks;
pub mod walk;

pub use channel::{AsyncChannel, Channel, Listener};
