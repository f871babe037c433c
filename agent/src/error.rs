//! A failed operation, with what was being attempted.

use std::fmt::Display;

/// Nobody branches on why the node failed to make a directory or mount: they only need to be told.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {error}")]
pub struct OsError {
    action: String,
    error: Box<dyn std::error::Error + Send + Sync>,
}

pub type OsResult<T> = Result<T, OsError>;

impl OsError {
    pub fn new(action: impl Display, reason: impl Display) -> Self {
        Self { action: action.to_string(), error: reason.to_string().into() }
    }
}

pub trait Context<T> {
    /// Names what was attempted, in words that follow "cannot".
    fn doing(self, action: impl Display) -> OsResult<T>;
}

impl<T, E: std::error::Error + Send + Sync + 'static> Context<T> for Result<T, E> {
    fn doing(self, action: impl Display) -> OsResult<T> {
        self.map_err(|error| OsError { action: action.to_string(), error: error.into() })
    }
}
