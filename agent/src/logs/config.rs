//! The `[logs]` table of a node's settings.

use heddle_proto::{Bytes, Span};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Send logs to the scheduler, and remove them here once it has them.
    pub aggregate: bool,
    /// How often a running container's logs are sent.
    pub roll_interval: Span,
    /// The most that is sent of the files in a container's log directory, together.
    pub max_own_size: Bytes,
    /// How long logs that the scheduler does not have outlast their container.
    pub keep: Span,
}

impl Settings {
    /// The first setting whose value makes no sense, and what is wrong with it.
    pub fn fault(&self) -> Option<(&'static str, &'static str)> {
        self.roll_interval.0.is_zero().then_some(("logs.roll_interval", "must be above 0"))
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            aggregate: true,
            roll_interval: Span::secs(300),
            max_own_size: Bytes::gib(10),
            keep: Span::days(7),
        }
    }
}
