//! A warm container as its node runs it.

use std::collections::VecDeque;

use heddle_proto::{
    ApplicationId, Cause, ContainerId, ExitStatus, Resources, Timestamp,
    audit::{Attempt, LaunchFailure, Record, TaskRun, Tasks},
    v1,
};

use crate::reuse::Action;

/// What a task does, given its attempt, its container's size and its node.
pub type Script = fn(&v1::AttemptId, Resources, &str) -> Deed;

#[derive(Clone, Copy)]
pub enum Deed {
    /// It succeeds after so many microseconds.
    Takes(u64),
    /// It gets this far, and no further.
    Stalls(f64),
    Ends(Cause),
    Unborn(LaunchFailure),
}

pub enum News {
    Report(v1::TaskReport),
    Record(Box<Record>),
}

#[derive(Default)]
pub struct Keeper {
    pub node: String,
    pub size: Resources,
    pub spec: v1::ContainerSpec,
    pub max_tasks: u32,
    /// What the scheduler has decided, which survives its restart.
    pub stop: Option<Cause>,
    /// Messages on their way.
    pub orders: VecDeque<Action>,
    pub news: VecDeque<News>,
    pub connected: bool,
    pub queue: VecDeque<v1::AttemptId>,
    /// With when it started, in microseconds.
    pub running: Option<(v1::AttemptId, u64)>,
    pub unaccepted: Vec<v1::TaskEnd>,
    /// Attempts whose partitions have yet to be put on its node's disk.
    pub written: Vec<v1::AttemptId>,
    pub tasks: Tasks,
    pub record: Option<Record>,
}

impl Keeper {
    pub fn obey(&mut self, id: ContainerId, order: Action) {
        match order {
            _ if self.record.is_some() => {}
            Action::Assign(_, assign) => {
                self.unaccepted.retain(|end| end.number > assign.accepted);
                self.queue.extend(assign.tasks.iter().map(|task| v1::AttemptId {
                    job: assign.job.clone(),
                    index: task.index,
                    attempt: task.attempt,
                }));
            }
            Action::Recall(_) => {
                self.queue.clear();
                let (ends, running) =
                    (self.unaccepted.clone(), self.running.clone().map(|it| it.0));
                self.tell(v1::TaskReport { ends, recalled: true, running, ..Default::default() });
            }
            _ => self.end(id, self.stop.unwrap(), None),
        }
    }

    /// Returns the task that it has started, if any.
    pub fn start(&mut self, now: u64) -> Option<v1::AttemptId> {
        let task =
            (self.running.is_none() && self.record.is_none()).then(|| self.queue.pop_front())??;
        self.tasks.count += 1;
        self.tasks.ran.push(TaskRun {
            job: task.job.parse().unwrap(),
            first: task.index,
            count: 1,
        });
        self.running = Some((task.clone(), now));
        Some(task)
    }

    pub fn work(&mut self, id: ContainerId, script: Script, now: u64) {
        let Some((task, started_micros)) = self.running.clone() else { return };
        match script(&task, self.size, &self.node) {
            Deed::Takes(micros) if now < started_micros + micros => return self.beat(now, 0.0),
            Deed::Stalls(progress) => return self.beat(now, progress),
            Deed::Takes(_) => self.finish(false, now),
            Deed::Ends(cause) => self.end(id, cause, None),
            Deed::Unborn(failure) => self.end(id, Cause::LaunchFailed, Some(failure)),
        }
        if self.tasks.count == u64::from(self.max_tasks) {
            self.end(id, Cause::Released, None);
        }
    }

    fn beat(&mut self, now: u64, progress: f64) {
        if let Some((task, since)) = self.running.clone().filter(|it| now >= it.1 + 1_000_000) {
            let beat = v1::TaskBeat { id: Some(task), running_micros: now - since, progress };
            self.tell(v1::TaskReport { beat: Some(beat), ..Default::default() });
        }
    }

    fn finish(&mut self, failed: bool, ended_micros: u64) {
        let Some((task, started_micros)) = self.running.take() else { return };
        let (id, number) = (Some(task), self.tasks.count);
        let end =
            v1::TaskEnd { id, number, failed, started_micros, ended_micros, ..Default::default() };
        let end = v1::TaskEnd { output_bytes: 1, ..end };
        self.written.extend(end.id.clone().filter(|_| !failed));
        self.unaccepted.push(end.clone());
        self.tell(v1::TaskReport { ends: vec![end], ..Default::default() });
    }

    pub fn end(&mut self, id: ContainerId, cause: Cause, failure: Option<LaunchFailure>) {
        if self.record.is_some() {
            return;
        }
        self.tasks.interrupted = self.running.as_ref().map(|(task, _)| {
            let job: ApplicationId = task.job.parse().unwrap();
            Attempt { job, index: task.index, attempt: task.attempt, item: None, vertex: None }
        });
        self.finish(true, 0);
        let mut record = self.bare_record(id, cause);
        (record.tasks, record.launch_failure) = (Some(self.tasks.clone()), failure);
        record.exit_status = cause.status().unwrap_or(ExitStatus(3));
        self.record = Some(record);
        self.repeat();
    }

    pub fn bare_record(&self, id: ContainerId, cause: Cause) -> Record {
        Record::new(id, "ann".parse().unwrap(), Default::default(), self.size, cause, Timestamp(0))
    }

    /// Sends what it may send at any time.
    pub fn repeat(&mut self) {
        self.tell(v1::TaskReport { ends: self.unaccepted.clone(), ..Default::default() });
        self.news.extend(self.record.clone().map(|record| News::Record(record.into())));
    }

    fn tell(&mut self, report: v1::TaskReport) {
        self.news.push_back(News::Report(report));
    }
}
