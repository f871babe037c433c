//! Why a resource could not be had. No message holds a credential or a URL's query.

use std::{error::Error, fmt::Display, io, iter};

use heddle_proto::{Bytes, Span, text};
use tokio::task::JoinError;

#[derive(Debug, thiserror::Error)]
#[error("cannot fetch {resource}: {}", text::line(&.failure.to_string()))]
pub struct LocalizeError {
    pub(super) resource: String,
    pub(super) failure: Failure,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    /// By the node or by the source, and asking again would not help.
    #[error("{0}")]
    Refused(String),
    /// Asking again may help.
    #[error("{0}")]
    Interrupted(String),
    /// What was checked is no longer on offer, so each request must check afresh.
    #[error("{0}")]
    Outdated(String),
    #[error("its {what} is {found}, but {expected} was expected")]
    Mismatch { what: &'static str, expected: String, found: String },
    #[error("it is not a sound archive: {0}")]
    Malformed(String),
    #[error("its entry '{0}' would land outside its folder")]
    Escapes(String),
    #[error("it holds more than {0}, which is this node's limit (cache.max_unpacked_size)")]
    TooLarge(Bytes),
    #[error("it holds more than {0} entries, which is this node's limit (cache.max_entries)")]
    TooMany(u64),
    #[error("cannot write to the node's cache: {0}")]
    Disk(String),
    #[error("its download took more than {0}, which is this node's limit (fetch.total_timeout)")]
    Overdue(Span),
    #[error("its download was given up")]
    Abandoned,
}

impl Failure {
    pub fn disk(error: impl Into<io::Error>) -> Self {
        Self::Disk(error.into().to_string())
    }

    /// A reader's error is a source's failure that is passing through, or else a decoder's own.
    pub fn reading(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(Self::malformed)
    }

    pub fn malformed(reason: impl Display) -> Self {
        Self::Malformed(text::shorten(&reason.to_string(), 200))
    }

    pub fn changed() -> Self {
        Self::Outdated("it kept changing while it was fetched".into())
    }
}

/// A decoder's panic fails one resource, and nothing else.
impl From<JoinError> for Failure {
    fn from(error: JoinError) -> Self {
        Self::Refused(format!("the node could not deal with it: {error}"))
    }
}

impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        Self::other(failure)
    }
}

/// The error at the bottom of a chain, which is the one that says what happened.
pub fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error)
}
