//! A job's book of tasks: which wait, which try each is on, and what became of them.

use std::collections::BTreeMap;

use heddle_proto::{
    Bytes, Cause,
    v1::{self, TaskOutcome},
};

use super::backlog::Backlog;
use crate::reuse::{TaskRefusal, tally};

/// The memory that some of a job's tasks have been raised to. `None` is the job's own size.
pub type Lane = Option<Bytes>;

/// A task's next or present try. Whoever takes one from the book brings it back.
pub struct Attempt {
    pub index: u64,
    pub number: u32,
    /// How many retries the task has used.
    pub retries: u32,
    /// How often a node has failed to launch it.
    pub moves: u32,
    pub lane: Lane,
    pub task: v1::Task,
}

#[derive(Default)]
pub struct Book {
    max_memory: Bytes,
    backlog: Backlog,
    /// Tasks that have been out before, and go first.
    again: BTreeMap<Lane, BTreeMap<u64, Attempt>>,
    /// How many tasks are in the backlog.
    untouched: u64,
    pub progress: v1::JobProgress,
    /// How many results came before `unsaved`.
    pub saved: u64,
    pub unsaved: Vec<v1::TaskResult>,
    pub unneeded: Vec<v1::LocalResource>,
}

impl Attempt {
    fn first(index: u64, task: v1::Task) -> Self {
        Self { index, number: 1, retries: 0, moves: 0, lane: None, task }
    }
}

pub fn is_launch_failure(cause: Cause) -> bool {
    matches!(cause, Cause::LaunchFailed | Cause::LocalizationFailed | Cause::DisksFailed)
}

impl Book {
    pub fn new(max_memory: Bytes) -> Self {
        Self { max_memory, ..Self::default() }
    }

    /// The part of a request that is new, if any.
    pub fn news(
        &self,
        mut request: v1::AddTasksRequest,
        most: u64,
    ) -> Result<Option<v1::AddTasksRequest>, TaskRefusal> {
        let (has, first) = (self.backlog.added, request.first_index);
        let known = has.checked_sub(first).ok_or(TaskRefusal::Gap { has, first })?;
        let listed = known.min(request.tasks.len() as u64);
        request.tasks.drain(..listed as usize);
        request.first_index = has;
        request.range = request.range.filter(|range| range.count > known - listed);
        if let Some(range) = &mut request.range {
            let at =
                |offset: u64| i128::from(range.start) + i128::from(range.step) * i128::from(offset);
            i64::try_from(at(range.count - 1)).map_err(|_| TaskRefusal::Range)?;
            range.start = at(known - listed) as i64;
            range.count -= known - listed;
        }
        let count =
            request.range.map_or(0, |it| it.count).saturating_add(request.tasks.len() as u64);
        match count {
            0 => Ok((request.close && !self.progress.closed).then_some(request)),
            _ if self.progress.closed => Err(TaskRefusal::Closed),
            _ if has.saturating_add(count) > most => Err(TaskRefusal::TooMany(most)),
            _ => Ok(Some(request)),
        }
    }

    /// Takes what [`Self::news`] gave.
    pub fn add(&mut self, request: &v1::AddTasksRequest) {
        self.backlog.add(&request.tasks, request.range);
        self.untouched += self.backlog.added - self.progress.tasks;
        self.progress.tasks = self.backlog.added;
        self.progress.closed |= request.close;
    }

    pub fn bytes(&self) -> Bytes {
        Bytes(self.backlog.bytes as u64)
    }

    /// How many tasks have no final result.
    pub fn open(&self) -> u64 {
        let v1::JobProgress { tasks, succeeded, failed, cancelled, .. } = self.progress;
        tasks - succeeded - failed - cancelled
    }

    pub fn waiting_in(&self, lane: Lane) -> u64 {
        let again = self.again.get(&lane).map_or(0, |tasks| tasks.len() as u64);
        again + if lane.is_none() { self.untouched } else { 0 }
    }

    /// Every lane that has had a task.
    pub fn lanes(&self) -> impl Iterator<Item = Lane> {
        self.again.keys().copied().filter(Option::is_some).chain([None])
    }

    pub fn take_next(&mut self, lane: Lane) -> Option<Attempt> {
        let again = self.again.get(&lane).and_then(|tasks| tasks.keys().next().copied());
        self.take(again.or_else(|| self.backlog.first().filter(|_| lane.is_none()))?)
    }

    /// `None` unless the task is waiting.
    pub fn take(&mut self, index: u64) -> Option<Attempt> {
        let attempt =
            self.again.values_mut().find_map(|tasks| tasks.remove(&index)).or_else(|| {
                let task = self.backlog.take(index)?;
                self.untouched -= 1;
                Some(Attempt::first(index, task))
            })?;
        self.progress.assigned += 1;
        Some(attempt)
    }

    /// The attempt has yet to start.
    pub fn put_back(&mut self, attempt: Attempt) {
        self.progress.assigned -= 1;
        self.again.entry(attempt.lane).or_default().insert(attempt.index, attempt);
    }

    /// What a task that ended so would be given next, if that is more than it had.
    pub fn more_memory(&self, result: &v1::TaskResult) -> Lane {
        let more = Bytes(result.limit_bytes.saturating_mul(2)).min(self.max_memory);
        (result.cause.parse() == Ok(Cause::MemoryLimit) && more.0 > result.limit_bytes)
            .then_some(more)
    }

    pub fn accept(&mut self, attempt: Attempt, result: v1::TaskResult) {
        let files = self.enter(attempt, &result);
        self.unneeded.extend(files);
        self.unsaved.push(result);
    }

    /// Enters a stored result again.
    pub fn replay(&mut self, result: &v1::TaskResult) {
        let id = result.end.as_ref().and_then(|end| end.id.as_ref());
        if let Some(attempt) = id.and_then(|id| self.take(id.index)) {
            self.enter(attempt, result);
        }
        self.saved += 1;
    }

    /// Returns the task's own files if it is over.
    fn enter(&mut self, mut attempt: Attempt, result: &v1::TaskResult) -> Vec<v1::LocalResource> {
        let (outcome, progress) = (result.outcome(), &mut self.progress);
        progress.attempts += u64::from(outcome != TaskOutcome::Cancelled);
        progress.reused += u64::from(result.end.as_ref().is_some_and(|end| end.number > 1));
        match outcome {
            TaskOutcome::Succeeded => progress.succeeded += 1,
            TaskOutcome::Cancelled => progress.cancelled += 1,
            TaskOutcome::Failed | TaskOutcome::Unspecified => {
                progress.failed += 1;
                let why = match result.cause.parse() {
                    Ok(Cause::Exited) => format!("exited with {}", result.exit_status),
                    _ => result.cause.clone(),
                };
                tally::add(&mut progress.failures, &why, 1);
            }
            TaskOutcome::Retried | TaskOutcome::Killed => {
                if outcome == TaskOutcome::Killed {
                    attempt.moves += u32::from(result.cause.parse().is_ok_and(is_launch_failure));
                } else if let more @ Some(_) = self.more_memory(result) {
                    attempt.lane = more;
                } else {
                    attempt.retries += 1;
                }
                attempt.number = attempt.number.saturating_add(1);
                self.put_back(attempt);
                return Vec::new();
            }
        }
        progress.assigned -= 1;
        attempt.task.local_resources
    }

    /// The own files of the tasks that wait.
    pub fn files(&self) -> impl Iterator<Item = v1::LocalResource> {
        let again = self.again.values().flat_map(BTreeMap::values);
        let again = again.flat_map(|attempt| attempt.task.local_resources.clone());
        again.chain(self.backlog.listed().flat_map(|task| task.local_resources))
    }
}
