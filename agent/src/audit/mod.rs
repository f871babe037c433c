//! A node's audit files: two hash chains of JSON Lines, each cut into segments.

mod archive;
mod recorder;
mod segment;
#[cfg(test)]
mod tests;
mod writer;

use std::{io, path::PathBuf};

pub use archive::Archive;
use heddle_proto::audit::Flaw;
pub(crate) use recorder::Recorder;

#[derive(Debug, thiserror::Error)]
pub enum AuditError {
    #[error("cannot read {}: {error}", .path.display())]
    Unreadable { path: PathBuf, error: io::Error },
    #[error("{place}: {flaw}")]
    Flawed { place: String, flaw: Flaw },
}
