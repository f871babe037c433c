//! Heddle's wire protocol, and the vocabulary that the scheduler, the agent and clients share.

pub mod audit;
pub mod daemon;
mod exit;
mod host;
mod ids;
pub mod queue;
pub mod resource;
mod resources;
pub mod text;
mod time;
pub mod trust;
mod units;
mod viewer;
mod written;

pub use exit::{Cause, ExitStatus, Signal};
pub use host::Mode;
pub use ids::{ApplicationId, ContainerId, NodeName, UserName};
pub use resources::Resources;
pub use time::{Moment, Timestamp};
pub use units::{Bytes, Cpus, Span};
pub use viewer::Viewer;
use written::{Written, serde_as_text};

/// The messages and services of `heddle.v1`.
#[allow(clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("heddle.v1");

    /// The encoded `FileDescriptorSet`, for gRPC reflection.
    pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

    /// The most bytes in one `Output` or `Input`.
    pub const MAX_PIECE: usize = 256 << 10;

    /// The newest version of the exchange between a node and the scheduler that this build speaks.
    pub const PROTOCOL: u32 = 1;
    /// The oldest.
    pub const OLDEST_PROTOCOL: u32 = 1;
}

/// Text that does not spell the value it should.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("'{}' is not {what}: {hint}", text::line(&text::shorten(.given, 100)))]
pub struct ParseError {
    given: String,
    what: &'static str,
    hint: &'static str,
}

impl ParseError {
    fn new(given: &str, what: &'static str, hint: &'static str) -> Self {
        Self { given: given.to_owned(), what, hint }
    }
}
