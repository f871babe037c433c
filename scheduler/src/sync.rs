//! Locks that outlast a panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// One call's panic must not take every later call with it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
