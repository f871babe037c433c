//! Waiting for a condition, with a deadline.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::host::scaled;

/// Asks until `check` succeeds. At the deadline, returns its last complaint.
pub fn attempt<T, E>(mut check: impl FnMut() -> Result<T, E>) -> Result<T, E> {
    let started = Instant::now();
    let deadline = Duration::from_secs(scaled(30, 90));
    loop {
        let result = check();
        if result.is_ok() || started.elapsed() > deadline {
            return result;
        }
        let shortest = Duration::from_millis(scaled(1, 20));
        sleep((started.elapsed() / 8).clamp(shortest, shortest * 25));
    }
}

#[track_caller]
pub fn some<T>(what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    let Ok(found) = attempt(|| find().ok_or(())) else { panic!("timed out waiting for {what}") };
    found
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    some(what, || holds().then_some(()));
}
