//! The kill sequence, the same for every cause: SIGTERM and SIGCONT, the grace, then SIGKILL.

use std::time::{Duration, Instant};

use heddle_proto::{Timestamp, audit::Timeline};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::census;
use crate::cgroup::Cgroup;

/// A process that is still there this long after SIGKILL is reported as stuck.
const STUCK_AFTER: Duration = Duration::from_secs(5);
/// Without a namespace or a cgroup, a fork can slip past SIGKILL, so it is sent again and again.
const REPEAT: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    NotBegun,
    Grace { until: Instant },
    Killed { at: Instant, repeat_at: Instant },
    Stuck,
}

pub struct KillSequence<'a> {
    pub stage: Stage,
    grace: Duration,
    cgroup: Option<&'a Cgroup>,
}

impl<'a> KillSequence<'a> {
    pub fn new(grace: Duration, cgroup: Option<&'a Cgroup>) -> Self {
        Self { stage: Stage::NotBegun, grace, cgroup }
    }

    /// SIGTERM goes to `only` if that is given, which must be a child that is not yet reaped.
    pub fn begin(&mut self, only: Option<Pid>, timeline: &mut Timeline) {
        if self.stage != Stage::NotBegun {
            return;
        }
        if self.grace.is_zero() {
            return self.hurry(timeline);
        }
        timeline.sigterm = Some(Timestamp::now());
        match only {
            Some(pid) => drop(kill(pid, Signal::SIGTERM)),
            None => signal_all(Signal::SIGTERM),
        }
        // A stopped process could not run its handler.
        signal_all(Signal::SIGCONT);
        self.stage = Stage::Grace { until: Instant::now() + self.grace };
    }

    /// Skips whatever is left of the grace.
    pub fn hurry(&mut self, timeline: &mut Timeline) {
        if matches!(self.stage, Stage::NotBegun | Stage::Grace { .. }) {
            timeline.sigkill = Some(Timestamp::now());
            self.kill_all(Instant::now());
        }
    }

    fn kill_all(&mut self, first_at: Instant) {
        // In a namespace this reaches everyone in one step, so no parent sees its child die first.
        signal_all(Signal::SIGKILL);
        if let Some(Err(error)) = self.cgroup.map(Cgroup::kill) {
            tracing::error!("{error}");
        }
        self.stage = Stage::Killed { at: first_at, repeat_at: Instant::now() + REPEAT };
    }

    /// When [`Self::advance`] next has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        match self.stage {
            Stage::Grace { until: next } | Stage::Killed { repeat_at: next, .. } => Some(next),
            Stage::NotBegun | Stage::Stuck => None,
        }
    }

    pub fn advance(&mut self, timeline: &mut Timeline) {
        if self.deadline().is_none_or(|deadline| Instant::now() < deadline) {
            return;
        }
        match self.stage {
            Stage::Killed { at, .. } if at.elapsed() >= STUCK_AFTER => self.stage = Stage::Stuck,
            Stage::Killed { at, .. } => self.kill_all(at),
            _ => self.hurry(timeline),
        }
    }
}

fn signal_all(signal: Signal) {
    // Only for the init of a namespace does "every process" mean the container and nothing else.
    if std::process::id() == 1 {
        let _ = kill(Pid::from_raw(-1), signal);
    } else {
        census::take().iter().for_each(|member| member.signal(signal as i32));
    }
}
