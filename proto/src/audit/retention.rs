//! How much of the audit is kept.

use serde::{Deserialize, Serialize};

use crate::{Bytes, Span};

/// Successes and failures are bounded apart, so that a flood of one never pushes the other out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    pub keep_failures: Span,
    pub keep_successes: Span,
    pub max_failures_size: Bytes,
    pub max_successes_size: Bytes,
}

impl Default for Retention {
    fn default() -> Self {
        Self {
            keep_failures: Span::days(30),
            keep_successes: Span::days(7),
            max_failures_size: Bytes::gib(4),
            max_successes_size: Bytes::gib(1),
        }
    }
}
