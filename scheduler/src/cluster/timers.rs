//! Deadlines, on a clock that runs only while the scheduler does.

use std::{collections::BTreeSet, time::Duration};

use hashbrown::HashMap;
use heddle_proto::{ApplicationId, ContainerId, NodeName, Timestamp};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Timer {
    Lease(ApplicationId),
    /// Its master has had no stream, or has outstayed its own verdict.
    Master(ApplicationId),
    Pool(ApplicationId),
    /// A grant has not been started.
    Grant(ContainerId),
    /// It is time to see how long the node has been silent.
    Silence(NodeName),
    Drain(NodeName),
    Quarantine(NodeName),
}

#[derive(Default)]
pub struct Timers {
    began: Timestamp,
    awake: Duration,
    deadlines: HashMap<Timer, Duration>,
    queue: BTreeSet<(Duration, Timer)>,
}

impl Timers {
    pub fn new(began: Timestamp) -> Self {
        Self { began, ..Self::default() }
    }

    /// The time of day, but for pauses and steps of the clock. The resource manager goes by this.
    pub fn now(&self) -> Timestamp {
        self.began + self.awake
    }

    pub fn advance(&mut self, by: Duration) {
        self.awake += by;
    }

    /// How long this run of the scheduler has been able to hear anyone.
    pub fn awake(&self) -> Duration {
        self.awake
    }

    /// Starts the timer, or starts it over.
    pub fn set(&mut self, timer: Timer, after: Duration) {
        let due = self.awake.saturating_add(after);
        if let Some(old) = self.deadlines.insert(timer.clone(), due) {
            self.queue.remove(&(old, timer.clone()));
        }
        self.queue.insert((due, timer));
    }

    pub fn cancel(&mut self, timer: &Timer) {
        if let Some((timer, due)) = self.deadlines.remove_entry(timer) {
            self.queue.remove(&(due, timer));
        }
    }

    /// `None` if it is not running.
    pub fn left(&self, timer: &Timer) -> Option<Duration> {
        Some(self.deadlines.get(timer)?.saturating_sub(self.awake))
    }

    /// How long it is until the first goes off.
    pub fn next(&self) -> Option<Duration> {
        Some(self.queue.first()?.0.saturating_sub(self.awake))
    }

    /// Whether all that run are those of nodes.
    #[cfg(test)]
    pub fn are_for_nodes(&self) -> bool {
        use Timer::{Drain, Quarantine, Silence};
        let mut all = self.deadlines.keys().chain(self.queue.iter().map(|(_, timer)| timer));
        all.all(|timer| matches!(timer, Silence(_) | Drain(_) | Quarantine(_)))
    }

    pub fn pop_due(&mut self) -> Option<Timer> {
        self.queue.first().filter(|(due, _)| *due <= self.awake)?;
        let (_, timer) = self.queue.pop_first()?;
        self.deadlines.remove(&timer);
        Some(timer)
    }
}
