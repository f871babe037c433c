//! The core's own settings. `configs/scheduler.toml` describes each one.

use heddle_proto::Span;
use serde::{Deserialize, Serialize};

use crate::Config;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MasterRules {
    pub attempts: u32,
    pub max_attempts: u32,
    pub master_timeout: Span,
    pub grant_timeout: Span,
    pub exit_timeout: Span,
    pub max_containers: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct QuarantineRules {
    pub users: usize,
    pub failures: u32,
    pub duration: Span,
    pub max_share: f64,
}

impl Default for MasterRules {
    fn default() -> Self {
        Self {
            attempts: 2,
            max_attempts: 10,
            master_timeout: Span::secs(60),
            grant_timeout: Span::secs(60),
            exit_timeout: Span::secs(10),
            max_containers: 1_000_000,
        }
    }
}

impl Default for QuarantineRules {
    fn default() -> Self {
        Self { users: 2, failures: 3, duration: Span::secs(600), max_share: 0.25 }
    }
}

impl MasterRules {
    /// How many attempts an application gets that asks for so many.
    pub(super) fn attempts_for(&self, asked: u32) -> u32 {
        if asked == 0 { self.attempts } else { asked }.min(self.max_attempts)
    }
}

impl Config {
    /// The longest that anything waits for a silent node.
    pub(super) fn patience(&self) -> Span {
        let default = Span(self.node_timeout.0.saturating_mul(10));
        self.node_patience.unwrap_or(default).max(self.node_timeout)
    }
}
