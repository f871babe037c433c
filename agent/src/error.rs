//! A failed operation, with what was being attempted.

use std::{fmt::Display, path::Path};

use heddle_proto::text;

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

/// A path that a tenant may have chosen, fit for a message.
pub fn shown(path: impl AsRef<Path>) -> String {
    text::line(&text::shorten(&path.as_ref().to_string_lossy(), 500))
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
