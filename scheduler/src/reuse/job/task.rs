//! The lives of a task and of an attempt.

use std::time::Duration;

use heddle_proto::{Bytes, v1};

/// A task that has been out, and is not over. Any other costs no more than its place in a range.
#[derive(Default)]
pub struct Task {
    pub state: TaskState,
    pub tries: Tries,
    /// `None` if the backlog still has it.
    pub body: Option<v1::Task>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum TaskState {
    #[default]
    Waiting,
    /// One attempt is out.
    Running,
    /// One is out, and a copy waits for a container.
    Straggling,
    /// Two are out.
    Racing,
    /// It has its result.
    Over,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    /// An attempt goes to a container.
    Handed,
    /// One comes back, and is not the task's last word.
    Dropped,
    /// One comes back, and is.
    Decided,
    /// The attempt that is out is worth a copy.
    Lagged,
    /// The copy is called off.
    Spared,
    /// Its partitions are needed, and gone.
    Undone,
}

impl TaskState {
    /// `None` if the event cannot happen now. No race is decided until its loser has been dropped,
    /// so a task has one result.
    pub fn after(self, event: Event) -> Option<Self> {
        use Event::*;
        use TaskState::*;
        match (self, event) {
            (Waiting, Handed) => Some(Running),
            (Running, Lagged) => Some(Straggling),
            (Straggling, Spared) => Some(Running),
            (Straggling, Handed) => Some(Racing),
            (Racing, Dropped) => Some(Running),
            (Running | Straggling, Dropped) => Some(Waiting),
            (Running | Straggling, Decided) => Some(Over),
            (Over, Undone) => Some(Waiting),
            _ => None,
        }
    }

    pub fn is_out(self) -> bool {
        matches!(self, Self::Running | Self::Straggling | Self::Racing)
    }
}

/// What a task's attempts have come to. All of it follows from its stored results.
#[derive(Clone, Copy, Default)]
pub struct Tries {
    /// The highest number that one has.
    pub made: u32,
    /// Those that failed, which use up its retries.
    pub failures: u32,
    /// Those that a node failed to launch.
    pub moves: u32,
    /// Those that were lost, or whose partitions were.
    pub losses: u32,
    /// What its memory has been raised to.
    pub memory: Option<Bytes>,
}

/// A task's try, while it is out. Whoever takes one from a job brings it back.
pub struct Attempt {
    pub vertex: usize,
    pub index: u64,
    pub number: u32,
    pub kind: v1::AttemptKind,
    pub state: AttemptState,
    /// A copy of it has been asked for, which happens once at most.
    pub copied: bool,
}

/// Each may be followed by a later one, or by the attempt's result.
#[derive(Clone, Copy, PartialEq)]
pub enum AttemptState {
    /// It is queued, is fetching its inputs, or has yet to run for long enough to say so.
    Assigned,
    /// It has had its inputs since then. Only a worker tells its progress, from 0 to 1.
    Running { since: Duration, progress: f64 },
    /// Its container is being killed.
    Stopping,
}

impl Attempt {
    pub fn beat(&mut self, beat: &v1::TaskBeat, now: Duration) {
        if self.state != AttemptState::Stopping {
            let since = now.saturating_sub(Duration::from_micros(beat.running_micros));
            self.state = AttemptState::Running { since, progress: beat.progress };
        }
    }

    /// How much longer it is likely to take. One that tells nothing is taken to be two thirds done.
    pub fn time_left(&self, now: Duration) -> Option<Duration> {
        let AttemptState::Running { since, progress } = self.state else { return None };
        let done = if progress > 0.0 { progress.clamp(0.001, 0.9) } else { 2.0 / 3.0 };
        Some(now.saturating_sub(since).mul_f64((1.0 - done) / done))
    }
}
