//! A job of many tasks, from this side: its items go up, and its results come down.

mod feed;
mod follow;
mod items;
mod output;

pub use feed::feed;
pub use follow::{Follower, Results};
pub use items::{Array, Items};
