//! What the executor, the agent and the keepers say to each other.

mod channel;
pub mod executor;
pub mod journal;
pub mod keeper;
mod scrutiny;
pub mod tasks;
pub mod walk;

pub use channel::{AsyncChannel, Channel, Listener};
pub use scrutiny::scrutinize_request;
