//! What the executor, the agent and the keepers say to each other.

mod channel;
pub mod executor;
pub mod journal;
pub mod keeper;
pub mod walk;

pub use channel::{AsyncChannel, Channel, Listener};
