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
    /// How often a graph is searched for stragglers and starving vertices.
    pub review_every: Span,
    /// How long a vertex starves before its consumers are preempted although there seems to be room.
    pub preempt_anyway_after: Span,
    /// The share of a graph's room that consumers may hold while their producers want more.
    pub ramp_limit: f64,
    /// After so many failures in a row on a node, a job avoids it. 0 means never.
    pub node_failures: u32,
    /// How long nodes keep the partitions of a job that did not succeed.
    pub resume_window: Span,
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
            review_every: Span::secs(1),
            preempt_anyway_after: Span::secs(10),
            ramp_limit: 0.5,
            node_failures: 3,
            resume_window: Span::secs(3600),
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
        if self.review_every < Span::millis(10) {
            return Err("reuse.review_every is less than 10ms: raise it");
        }
        if !(0.0..=1.0).contains(&self.ramp_limit) {
            return Err("reuse.ramp_limit is a share: give one from 0 to 1");
        }
        Ok(())
    }
}
