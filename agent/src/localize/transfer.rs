//! What the stages of a download share with those who wait for it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio_util::sync::CancellationToken;

use super::error::Failure;

#[derive(Default)]
pub struct Transfer {
    done: AtomicU64,
    pub abandoned: CancellationToken,
}

impl Transfer {
    pub fn done(&self) -> u64 {
        self.done.load(Relaxed)
    }

    pub fn reach(&self, done: u64) {
        self.done.store(done, Relaxed);
    }

    pub fn still_wanted(&self) -> Result<(), Failure> {
        if self.abandoned.is_cancelled() { Err(Failure::Abandoned) } else { Ok(()) }
    }
}
