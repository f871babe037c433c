//! What stops an import. A setting that cannot be converted does not.

use std::{io, path::PathBuf};

use crate::Place;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {error}", .path.display())]
    Unreadable { path: PathBuf, error: io::Error },
    #[error("{} is not well-formed XML: {problem}", .path.display())]
    Malformed { path: PathBuf, problem: String },
    #[error(
        "{} holds neither <configuration>, <allocations> nor the lines of a container-executor.cfg",
        .0.display()
    )]
    Unrecognised(PathBuf),
    #[error("{place}: cannot include {}: {problem}", .path.display())]
    Include { place: Place, path: PathBuf, problem: String },
    #[error("{} passes the limit of {limit} {what}", .path.display())]
    TooLarge { path: PathBuf, limit: usize, what: &'static str },
    #[error("there would be more than {limit} {what}, which is the limit")]
    TooMany { limit: usize, what: &'static str },
}
