//! Deadlines, on a clock that runs only while the scheduler does.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use heddle_proto::{ApplicationId, NodeName, Span};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Lease(ApplicationId),
    Silence(NodeName),
}

#[derive(Default)]
pub struct Timers {
    awake: Duration,
    deadlines: BTreeMap<Timer, Duration>,
    queue: BTreeSet<(Duration, Timer)>,
}

impl Timers {
    pub fn advance(&mut self, by: Duration) {
        self.awake += by;
    }

    /// Starts the timer, or starts it over.
    pub fn set(&mut self, timer: Timer, after: Span) {
        self.cancel(timer.clone());
        self.deadlines.insert(timer.clone(), self.awake + after.0);
        self.queue.insert((self.awake + after.0, timer));
    }

    pub fn cancel(&mut self, timer: Timer) {
        if let Some(deadline) = self.deadlines.remove(&timer) {
            self.queue.remove(&(deadline, timer));
        }
    }

    pub fn pop_due(&mut self) -> Option<Timer> {
        let (_, timer) = self.queue.first().filter(|(due, _)| *due <= self.awake)?.clone();
        self.cancel(timer.clone());
        Some(timer)
    }
}
