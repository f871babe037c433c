//! Tasks that run the same command, and where each of them stands.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use heddle_proto::{Bytes, Cause, ContainerId, Resources, v1};

use super::{
    edges::Link,
    outputs::Outputs,
    queue::{Lane, Queue},
    runs::Runs,
    task::{Task, TaskState},
};
use crate::reuse::Shape;

/// The most tasks in a container's queue. Its record lists more than this of what it last ran.
const MAX_DEPTH: u64 = 512;

pub struct Vertex {
    pub options: v1::Vertex,
    pub shape: Shape,
    /// The indexes of its tasks in the job.
    pub tasks: Range<u64>,
    /// The longest way to it from a vertex with no source.
    pub depth: u32,
    pub sources: Vec<Link>,
    pub sinks: Vec<Link>,
    /// A task that is in neither of these is over.
    pub untouched: Runs,
    pub touched: BTreeMap<u64, Task>,
    pub queue: Queue,
    pub outputs: Outputs,
    pub assigned: u64,
    pub succeeded: u64,
    pub failed: u64,
    /// The containers that hold its tasks, with how many. Each fills a slot.
    pub engaged: BTreeMap<ContainerId, usize>,
    /// Since when it has wanted a container and had none.
    pub hungry_since: Option<Duration>,
    pub pace: Pace,
}

/// How long its successes took, in microseconds.
#[derive(Default)]
pub struct Pace {
    samples: u64,
    total: u64,
    /// A moving average, which includes fetching.
    recent: u64,
}

impl Vertex {
    pub fn new(options: v1::Vertex, shape: Shape, first: u64) -> Self {
        let tasks = first..first.saturating_add(options.tasks);
        let mut untouched = Runs::default();
        untouched.add(tasks.clone());
        Self {
            options,
            shape,
            tasks,
            depth: 0,
            sources: Vec::new(),
            sinks: Vec::new(),
            untouched,
            touched: BTreeMap::new(),
            queue: Queue::default(),
            outputs: Outputs::default(),
            assigned: 0,
            succeeded: 0,
            failed: 0,
            engaged: BTreeMap::new(),
            hungry_since: None,
            pace: Pace::default(),
        }
    }

    pub fn count(&self) -> u64 {
        self.tasks.end - self.tasks.start
    }

    pub fn is_done(&self) -> bool {
        self.succeeded == self.count()
    }

    pub fn state_of(&self, index: u64) -> TaskState {
        match self.touched.get(&index) {
            Some(task) => task.state,
            None if self.untouched.contains(index) => TaskState::Waiting,
            None => TaskState::Over,
        }
    }

    pub fn free_slots(&self) -> u64 {
        match u64::from(self.options.slots) {
            0 => u64::MAX,
            slots => slots.saturating_sub(self.engaged.len() as u64),
        }
    }

    pub fn size(&self, lane: Lane) -> Resources {
        Resources { memory: lane.memory.unwrap_or(self.shape.size.memory), ..self.shape.size }
    }

    /// What a container of this size is launched with.
    pub fn launch_spec(&self, size: Resources) -> v1::ContainerSpec {
        let mut spec =
            v1::ContainerSpec { resources: Some(size.into()), ..(*self.shape.spec).clone() };
        if !self.options.worker {
            (spec.command, spec.shell) = (Vec::new(), false);
        }
        // These come with each task. A session's container outlives the job, and must not keep them.
        (spec.secrets, spec.outputs, spec.timeout_micros) = (Vec::new(), Vec::new(), None);
        spec
    }

    /// What a task that ended so would be given next, if that is more than it had.
    pub fn more_memory(&self, result: &v1::TaskResult) -> Option<Bytes> {
        let more = result.limit_bytes.saturating_mul(2).min(self.options.max_memory_bytes);
        (more > result.limit_bytes && result.cause.parse() == Ok(Cause::MemoryLimit))
            .then_some(Bytes(more))
    }
}

impl Pace {
    pub fn add(&mut self, end: &v1::TaskEnd) {
        let ran = end.ended_micros.saturating_sub(end.started_micros);
        let held = ran.saturating_add(end.fetch_micros);
        self.recent =
            if self.samples == 0 { held } else { self.recent - self.recent / 8 + held / 8 };
        (self.samples, self.total) = (self.samples + 1, self.total.saturating_add(ran));
    }

    pub fn mean(&self) -> Option<Duration> {
        self.total.checked_div(self.samples).map(Duration::from_micros)
    }

    /// How many tasks a container should hold, so that about `ahead` of work waits in it.
    pub fn depth(&self, ahead: Duration) -> usize {
        let most = self.samples.min(MAX_DEPTH - 1);
        1 + (ahead.as_micros() / u128::from(self.recent.max(1))).min(most.into()) as usize
    }
}
