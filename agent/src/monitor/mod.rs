//! The memory verdict: from what the probes and the keeper report, when to measure and when to act.
//!
//! This is pure policy. `docs/reference/memory.md` gives the reasoning.

#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use heddle_agent_ebpf::{is_step, rearm_level};
use heddle_proto::Bytes;

use crate::ipc::keeper::{Question, Reading};

/// About as fast as two cores can fault pages in, in bytes a second.
const FASTEST_GROWTH: f64 = 4e9;
const MIN_INTERVAL: Duration = Duration::from_millis(2);
const MAX_INTERVAL: Duration = Duration::from_millis(250);
/// The longest that a container whose usage stands still near its limit goes unmeasured.
const MAX_STILL_INTERVAL: Duration = Duration::from_millis(20);
/// Unshared memory that is really running away proves it within this time, which saves a PSS reading.
const WAIT_FOR_PROOF: Duration = Duration::from_millis(2);
const VIRTUAL_POLL: Duration = Duration::from_secs(1);

/// The probes' counts for one container.
#[derive(Clone, Copy, Debug, Default)]
pub struct Meter {
    /// An upper bound on usage, since pages may be shared.
    pub sum: Bytes,
    /// The most anonymous memory that one address space ever held: a lower bound on the peak.
    pub peak_single: Bytes,
    /// The anonymous memory that its address spaces were born with, and so may share.
    pub inherited: Bytes,
    /// How often the sum fell well below the first threshold.
    pub dips: u64,
    /// The probes have stopped a runaway in it.
    pub halted: bool,
    pub shared: bool,
    /// Something has gone uncounted, so the sum bounds nothing.
    pub partial: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Thresholds {
    pub warning: Option<Bytes>,
    pub limit: Bytes,
    pub ceiling: Bytes,
    pub virtual_limit: Option<Bytes>,
    /// How far the probes' count of one address space can be off.
    pub count_error: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Finding {
    Nearing,
    OverLimit(Bytes),
    /// No grace is left.
    OverCeiling(Bytes),
    /// Over the ceiling in one address space, which the probe acts on by itself.
    Runaway(Bytes),
    OverVirtualLimit(Bytes),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Within,
    Warned,
    OverLimit,
    Settled,
}

#[derive(Clone, Copy)]
struct LastReading {
    at: Instant,
    took: Duration,
    usage: Bytes,
    /// Since when the usage has been the same.
    still_since: Instant,
    /// The lowest that the sum has been since.
    low_sum: Bytes,
}

/// Watches one container.
pub struct Watch {
    thresholds: Thresholds,
    born: Instant,
    stage: Stage,
    /// `None` without probes.
    meter: Option<Meter>,
    /// Since when the probes have been unable to vouch for the container.
    suspect_since: Option<Instant>,
    asked_at: Option<Instant>,
    last: Option<LastReading>,
    highest: Bytes,
}

impl Watch {
    pub fn new(thresholds: Thresholds, now: Instant) -> Self {
        Self {
            thresholds,
            born: now,
            stage: Stage::Within,
            meter: None,
            suspect_since: Some(now),
            asked_at: None,
            last: None,
            highest: Bytes(0),
        }
    }

    /// Nothing more is to be found.
    pub fn settle(&mut self) {
        self.stage = Stage::Settled;
    }

    /// A warm container has moved on to another task, whose peak must be found afresh.
    pub fn next_task(&mut self, now: Instant) {
        (self.born, self.highest) = (now, Bytes(0));
    }

    pub fn on_meter(&mut self, meter: Meter, now: Instant) -> Option<Finding> {
        let Thresholds { warning, limit, ceiling, count_error, .. } = self.thresholds;
        let dipped = self.meter.replace(meter).is_some_and(|before| before.dips != meter.dips);
        if dipped && self.stage == Stage::Warned {
            self.stage = Stage::Within;
        }
        let suspect = meter.partial || meter.sum + count_error >= warning.unwrap_or(limit);
        self.suspect_since = suspect.then(|| self.suspect_since.unwrap_or(now));
        // After a dip, any of the sum may be new.
        self.last = self.last.map(|last| LastReading {
            low_sum: if dipped { Bytes(0) } else { last.low_sum.min(meter.sum) },
            ..last
        });

        let proven = meter.peak_single.saturating_sub(count_error);
        match self.stage {
            Stage::Settled => None,
            _ if proven > ceiling => {
                self.advance(Stage::Settled, Finding::Runaway(meter.peak_single))
            }
            Stage::Within | Stage::Warned if proven > limit => {
                self.advance(Stage::OverLimit, Finding::OverLimit(meter.peak_single))
            }
            _ => None,
        }
    }

    /// What to ask the keeper, once [`Self::next_reading`] has come.
    pub fn ask(&mut self, now: Instant) -> Question {
        self.asked_at = Some(now);
        let sum = self.meter.map_or(Bytes(0), |meter| meter.sum);
        let routine =
            self.last.is_some_and(|last| last.low_sum == sum && last.at > last.still_since);
        Question {
            routine,
            threshold: self.next_threshold(),
            virtual_poll: self.thresholds.virtual_limit.map(|_| VIRTUAL_POLL),
        }
    }

    /// The question was lost with its connection.
    pub fn forget_question(&mut self) {
        self.asked_at = None;
    }

    pub fn on_reading(&mut self, reading: Reading, now: Instant) -> Option<Finding> {
        let Thresholds { warning, limit, ceiling, virtual_limit, .. } = self.thresholds;
        let usage = reading.usage;
        self.highest = self.highest.max(usage);
        self.last = Some(LastReading {
            at: now,
            took: now - self.asked_at.take().unwrap_or(now),
            usage,
            still_since: self
                .last
                .filter(|last| last.usage == usage)
                .map_or(now, |last| last.still_since),
            low_sum: self.meter.map_or(Bytes(0), |meter| meter.sum),
        });
        match self.stage {
            Stage::Settled => None,
            _ if usage > ceiling => self.advance(Stage::Settled, Finding::OverCeiling(usage)),
            Stage::OverLimit => None,
            // YARN tests this before physical memory.
            _ if virtual_limit.is_some_and(|limit| is_over_virtual_limit(reading, limit)) => {
                self.advance(Stage::OverLimit, Finding::OverVirtualLimit(reading.virtual_total))
            }
            _ if usage > limit => self.advance(Stage::OverLimit, Finding::OverLimit(usage)),
            Stage::Within if warning.is_some_and(|warning| usage > warning) => {
                self.advance(Stage::Warned, Finding::Nearing)
            }
            Stage::Warned if warning.is_some_and(|warning| usage.0 < rearm_level(warning.0)) => {
                self.stage = Stage::Within;
                None
            }
            Stage::Within | Stage::Warned => None,
        }
    }

    fn advance(&mut self, stage: Stage, finding: Finding) -> Option<Finding> {
        self.stage = stage;
        Some(finding)
    }

    fn next_threshold(&self) -> Bytes {
        match self.stage {
            Stage::Within => self.thresholds.warning.unwrap_or(self.thresholds.limit),
            Stage::Warned => self.thresholds.limit,
            Stage::OverLimit | Stage::Settled => self.thresholds.ceiling,
        }
    }

    /// When to measure next. For most containers that is never: the probes vouch for them.
    pub fn next_reading(&self) -> Option<Instant> {
        if self.stage == Stage::Settled || self.asked_at.is_some() {
            return None;
        }
        let since = self.last.map_or(self.born, |last| last.at);
        let for_virtual = self.thresholds.virtual_limit.map(|_| since + VIRTUAL_POLL);
        // Where pages are shared, only readings can give the record a true peak.
        let slow =
            ((since - self.born) / 4).clamp(Duration::from_millis(20), Duration::from_secs(10));
        let rest = self.last.map_or(Duration::ZERO, |last| 20 * last.took);
        let may_be_new_peak = self.last.zip(self.meter).filter(|(last, meter)| {
            let bound = last.usage + meter.sum.saturating_sub(last.low_sum);
            bound > self.highest && is_step(self.highest.0, bound.0, self.highest.0)
        });
        let pause = may_be_new_peak.map_or(slow.max(rest), |(last, _)| 2 * last.took);
        let for_peak = self.meter.is_none_or(|meter| meter.shared).then_some(since + pause);
        [self.suspect_since.map(|since| self.next_check(since)), for_virtual, for_peak]
            .into_iter()
            .flatten()
            .min()
    }

    /// When a container that may be over its threshold must be measured.
    fn next_check(&self, suspect_since: Instant) -> Instant {
        let meter = self.meter.unwrap_or_default();
        let is_provable = self.meter.is_some() && !meter.shared && !meter.partial;
        let earliest = suspect_since + if is_provable { WAIT_FOR_PROOF } else { Duration::ZERO };
        let Some(last) = self.last else { return earliest };

        let room = self.next_threshold().saturating_sub(last.usage);
        let interval = if self.meter.is_some() && meter.sum.saturating_sub(last.low_sum) > room {
            // The probes have seen enough growth to cross, so only leave the keeper a breath.
            last.took / 2
        } else {
            // Copy-on-write growth shows in no count: look again before it could fill the room.
            let floor = ((last.at - last.still_since) / 4).clamp(MIN_INTERVAL, MAX_STILL_INTERVAL);
            Duration::from_secs_f64(room.0 as f64 / FASTEST_GROWTH)
                .clamp(floor, MAX_INTERVAL)
                .max(2 * last.took)
        };
        earliest.max(last.at + interval)
    }
}

/// YARN's rule, which forgives a fork that is about to exec.
fn is_over_virtual_limit(reading: Reading, limit: Bytes) -> bool {
    reading.virtual_total > limit + limit || reading.virtual_settled > limit
}
