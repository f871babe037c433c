//! What a record shows of the memory that its work needs.

use super::Record;
use crate::{Bytes, Cause};

impl Record {
    /// The most memory that it was seen to hold.
    pub fn peak(&self) -> Bytes {
        let at_the_end = self.evidence.memory.unwrap_or_default().usage_bytes;
        self.memory.peak_bytes.max(at_the_end)
    }

    /// It was killed for that, or was spared only by observe-only mode.
    pub fn passed_memory_limit(&self) -> bool {
        self.would_have_killed.map_or(self.cause, |spared| spared.cause) == Cause::MemoryLimit
    }

    /// The limit to ask for next time, for work that reached `peak`.
    pub fn limit_for(&self, peak: Bytes) -> Bytes {
        let ample = peak.times(1.25);
        // One that was killed was stopped on its way up, so nothing shows how far it would have gone.
        let is_killed = self.cause == Cause::MemoryLimit;
        round_up(if is_killed { ample.max(self.memory.limit_bytes.times(2.0)) } else { ample })
    }
}

/// To a limit that a person would write, in the scheduler's steps of 16 MiB.
pub fn round_up(bytes: Bytes) -> Bytes {
    let bytes = bytes.0.max(Bytes::mib(32).0);
    let step = (1 << (bytes.ilog2() - 3)).max(Bytes::mib(16).0);
    Bytes(bytes.div_ceil(step).saturating_mul(step))
}
