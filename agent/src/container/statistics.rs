//! Counts how this agent's containers start and end.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Instant,
};

use heddle_proto::{
    Cause,
    audit::{Gap, Record, Timeline},
    daemon::metrics::{Histogram, Sheet, durations},
};

#[derive(Clone, Copy)]
pub enum Stage {
    /// Its directories and its journal are made.
    Prepare,
    /// Its files are found or fetched.
    Localize,
    /// Its keeper, its namespaces and its command are started.
    Start,
}

const STAGES: [&str; 3] = ["prepare", "localize", "start"];

/// It is kept only if metrics are served.
pub struct Statistics {
    launches: [Histogram; STAGES.len()],
    reactions: Histogram,
    kills: Histogram,
    incomplete: AtomicU64,
}

impl Default for Statistics {
    fn default() -> Self {
        Self {
            launches: STAGES.map(|_| durations(0.001, 12)),
            reactions: durations(0.0001, 10),
            kills: durations(0.001, 12),
            incomplete: AtomicU64::new(0),
        }
    }
}

impl Statistics {
    pub fn note_stage(&self, stage: Stage, began: Instant) {
        self.launches[stage as usize].observe(began.elapsed().as_secs_f64());
    }

    pub fn note_end(&self, record: &Record) {
        let Timeline { threshold_crossed, sigterm, sigkill, empty, .. } = record.timeline;
        self.incomplete.fetch_add(record.gaps.contains(&Gap::EventsDropped).into(), Relaxed);
        let Some(signalled) = sigterm.or(sigkill) else { return };
        if let Some(crossed) = threshold_crossed.filter(|_| record.cause == Cause::MemoryLimit) {
            self.reactions.observe(signalled.since(crossed).as_secs_f64());
        }
        if let Some(empty) = empty {
            self.kills.observe(empty.since(signalled).as_secs_f64());
        }
    }

    pub fn write_to(&self, sheet: &mut Sheet) {
        let stages = STAGES.map(|stage| [stage.into()]).into_iter().zip(self.launches.clone());
        let help = "Time to `prepare` a container's directories, to `localize` its files if it \
                    has any, and to `start` its keeper and command.";
        sheet.histograms("agent_launch_seconds", help, ["stage"], stages);
        let help = "Time from being seen past a memory limit to the first signal.";
        sheet.histograms("agent_kill_reaction_seconds", help, [], [([], self.reactions.clone())]);
        let help = "Time from the first signal of any kill to an empty container.";
        sheet.histograms("agent_kill_duration_seconds", help, [], [([], self.kills.clone())]);
        let help = "Records that lack something because the probes lost count.";
        sheet.counter("agent_incomplete_records", help, self.incomplete.load(Relaxed));
    }
}
