//! A job of independent tasks: what it wants of the matcher, and when it is over.

mod backlog;
mod blame;
mod book;

use std::{collections::BTreeMap, time::Duration};

use heddle_proto::{Bytes, ContainerId, NodeName, Resources, v1};

pub use blame::Fate;
use book::Book;
pub use book::{Attempt, Lane, is_launch_failure};

use super::{
    Plan,
    matching::{Request, RequestId},
    signature::Signature,
};

/// The most containers that one request asks for at a time.
const MAX_ASK: u64 = 4096;
/// The most tasks in a container's queue. Its record lists more than this of what it last ran.
const MAX_DEPTH: u64 = 512;

pub struct Job {
    pub plan: Plan,
    pub book: Book,
    pub requests: BTreeMap<Lane, RequestId>,
    /// The containers that hold its tasks, with how many. Each fills a slot.
    pub engaged: BTreeMap<ContainerId, usize>,
    /// Nodes that failed to launch its tasks, and when they are forgiven.
    pub avoid: Vec<NodeName>,
    pub pardon: Duration,
    /// What was last told of its progress.
    pub shown: v1::JobProgress,
    /// Its end has been announced.
    pub is_over: bool,
    /// A moving average of its tasks' durations in microseconds, and how many went into it.
    pace: (u64, u64),
    stillborn: u32,
    doom: Option<String>,
}

impl Job {
    pub fn new(plan: Plan) -> Self {
        let mut book = Book::new(Bytes(plan.options.max_memory_bytes));
        book.progress.session = plan.options.session.clone();
        Self {
            plan,
            book,
            requests: BTreeMap::new(),
            engaged: BTreeMap::new(),
            avoid: Vec::new(),
            pardon: Duration::ZERO,
            shown: v1::JobProgress::default(),
            is_over: false,
            pace: (0, 0),
            stillborn: 0,
            doom: None,
        }
    }

    /// What a container of this size is launched with.
    pub fn launch_spec(&self, size: Resources) -> v1::ContainerSpec {
        let mut spec =
            v1::ContainerSpec { resources: Some(size.into()), ..(*self.plan.spec).clone() };
        if !self.plan.options.worker {
            (spec.command, spec.shell) = (Vec::new(), false);
        }
        // These come with each task. A session's container outlives the job, and must not keep them.
        (spec.secrets, spec.outputs, spec.timeout_micros) = (Vec::new(), Vec::new(), None);
        spec
    }

    pub fn request(&self, lane: Lane) -> Request {
        let Plan { size, place, near, priority, options, .. } = &self.plan;
        let spec = self.launch_spec(Resources { memory: lane.unwrap_or(size.memory), ..*size });
        const MIDDLE: i32 = 1 << 29;
        Request {
            // A task that is tried again with more memory goes before the job's others.
            priority: (MIDDLE - (*priority).clamp(-MIDDLE, MIDDLE)) as u32 * 2
                + u32::from(lane.is_none()),
            signature: Signature::new(&spec, options.tasks_per_container, place),
            affinity: None,
            place: place.clone(),
            near: near.clone(),
            avoid: self.avoid.clone(),
        }
    }

    pub fn free_slots(&self) -> u64 {
        match u64::from(self.plan.options.slots) {
            _ if self.is_over => 0,
            0 => u64::MAX,
            slots => slots.saturating_sub(self.engaged.len() as u64),
        }
    }

    /// How many more containers each request could use. The largest have first call on the slots.
    pub fn demand(&self, kept_slots: u64) -> impl Iterator<Item = (RequestId, u32)> {
        let free = self.free_slots().saturating_sub(kept_slots);
        self.requests.iter().rev().scan(free, |free, (lane, request)| {
            let count = self.book.waiting_in(*lane).min(*free).min(MAX_ASK);
            *free -= count;
            Some((*request, count as u32))
        })
    }

    /// How many tasks a container should hold, so that about `ahead` of work waits in it.
    pub fn depth(&self, ahead: Duration) -> usize {
        let (mean, samples) = self.pace;
        // Whatever is queued on a node that is lost may have started, which such a job pays for.
        let most = if self.plan.options.never_rerun { 0 } else { samples.min(MAX_DEPTH - 1) };
        1 + (ahead.as_micros() / u128::from(mean.max(1))).min(most.into()) as usize
    }

    /// Whether it could not use an idle container, now or after a recall.
    pub fn is_sated(&self) -> bool {
        self.book.progress.closed && self.book.open() == self.engaged.len() as u64
    }

    pub fn succeed(&mut self, attempt: Attempt, end: v1::TaskEnd, container: String) {
        let took = end.ended_micros.saturating_sub(end.started_micros);
        let (mean, samples) = self.pace;
        self.pace = (if samples == 0 { took } else { mean - mean / 8 + took / 8 }, samples + 1);
        self.stillborn = 0;
        let outcome = v1::TaskOutcome::Succeeded.into();
        let result = v1::TaskResult { outcome, end: Some(end), container, ..Default::default() };
        self.book.accept(attempt, result);
    }

    /// Returns whether the task was still waiting.
    pub fn cancel(&mut self, index: u64) -> bool {
        let Some(attempt) = self.book.take(index) else { return false };
        let (outcome, end) = (v1::TaskOutcome::Cancelled.into(), Some(self.bare_end(&attempt)));
        self.book.accept(attempt, v1::TaskResult { outcome, end, ..Default::default() });
        true
    }

    fn bare_end(&self, attempt: &Attempt) -> v1::TaskEnd {
        let (job, index) = (self.plan.id.to_string(), attempt.index);
        let id = Some(v1::AttemptId { job, index, attempt: attempt.number });
        v1::TaskEnd { id, ..Default::default() }
    }

    /// `None` while it goes on. Then, if it failed, why.
    pub fn ending(&self) -> Option<Option<String>> {
        let v1::JobProgress { tasks, failed, closed, .. } = self.book.progress;
        if closed && self.book.open() == 0 {
            return Some((failed > 0).then(|| format!("{failed} of {tasks} tasks failed")));
        }
        let budget = self.plan.options.max_failures.filter(|most| failed > *most);
        let spent = budget.map(|most| format!("{failed} of its tasks failed, and only {most} may"));
        spent.or_else(|| self.doom.clone()).map(Some)
    }
}
