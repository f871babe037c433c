//! A job of many tasks, from this side: its items go up, and its results come down.

mod feed;
mod follow;
mod items;
mod output;
mod rerun;
mod results;

pub use feed::{Batch, feed, has_ended};
pub use follow::{Follower, print_attempts, record_of};
pub use items::{Array, Items};
pub use rerun::Earlier;
pub use results::Results;
