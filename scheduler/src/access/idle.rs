//! How long it is since any client had a use for the scheduler.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use crate::sync::lock;

/// When something last happened. Each clone that is alive stands for an open call.
#[derive(Clone)]
pub struct Activity(Arc<Mutex<Instant>>);

impl Activity {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }

    pub fn touch(&self) {
        *lock(&self.0) = Instant::now();
    }

    pub fn idle_for(&self) -> Duration {
        let calls_are_open = Arc::strong_count(&self.0) > 1;
        let last = *lock(&self.0);
        if calls_are_open { Duration::ZERO } else { last.elapsed() }
    }
}

impl Drop for Activity {
    fn drop(&mut self) {
        self.touch();
    }
}
