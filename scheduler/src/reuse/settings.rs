//! The `[reuse]` table. `configs/scheduler.toml` describes each setting.

use heddle_proto::{Bytes, Span};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub rack_fallback: bool,
    pub any_fallback: bool,
    /// Time spent on each rung of the ladder from node to rack to any.
    pub locality_delay: Span,
    /// Without it, an idle container stays until its room is wanted.
    pub idle_expiry: bool,
    pub idle_min: Span,
    pub idle_max: Span,
    /// Keep a granted container that no task wants, as if it were idle.
    pub hold_fresh: bool,
    pub session_timeout: Span,
    /// How much work may wait on a node behind a container's task.
    pub queue_ahead: Span,
    /// For each job.
    pub max_tasks: u64,
    pub max_waiting_size: Bytes,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            rack_fallback: true,
            any_fallback: false,
            locality_delay: Span::millis(250),
            idle_expiry: true,
            idle_min: Span::secs(5),
            idle_max: Span::secs(10),
            hold_fresh: false,
            session_timeout: Span::secs(300),
            queue_ahead: Span::millis(50),
            max_tasks: 100_000_000,
            max_waiting_size: Bytes::mib(64),
        }
    }
}

impl Settings {
    /// Finds settings that contradict each other.
    pub fn check(&self) -> Result<(), &'static str> {
        if self.any_fallback && !self.rack_fallback {
            return Err("reuse.any_fallback needs reuse.rack_fallback: turn on both, or neither");
        }
        if self.idle_max < self.idle_min {
            return Err("reuse.idle_max is less than reuse.idle_min: raise it");
        }
        Ok(())
    }
}
