//! A job of many tasks, from this side: its items go up, and its results come down.

mod feed;
mod follow;
mod items;
mod output;
mod rerun;

pub use feed::feed;
pub use follow::{Follower, Results, print_attempts};
pub use items::{Array, Items};
pub use rerun::Earlier;
