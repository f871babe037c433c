//! A job's items, from where they are read to the scheduler.

mod feed;
mod items;
mod rerun;

pub use feed::{Batch, feed, has_ended};
use items::Fingerprint;
pub use items::{Array, Items};
pub use rerun::Earlier;
