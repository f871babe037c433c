//! A warm container's tasks, one after another.
//!
//! A task that fails ends its container, so the container's record is that task's.

mod ends;
pub mod frame;
mod growth;
mod history;
mod outlets;
mod outputs;
mod premises;
mod pulse;
pub mod queue;
mod scratch;
mod turn;
mod worker;

use std::{
    os::fd::{BorrowedFd, OwnedFd},
    rc::Rc,
    time::Instant,
};

use heddle_proto::{
    Bytes, Cause, Timestamp,
    audit::{Tasks, Timeline},
};

use self::{
    ends::Ends, history::History, premises::Premises, queue::Queue, turn::Turn, worker::Worker,
};
use super::{Site, Tenant, folders::Home, link::Link, ward::Ward};
use crate::{
    error::OsResult,
    ipc::{
        keeper::{Decision, Outcome, Report, TaskJob},
        tasks::{Batch, Bulk, Job, Loss, News, Session, Warm},
    },
};

pub struct Series<'a> {
    terms: Warm,
    limit: Bytes,
    queue: Queue,
    worker: Option<Worker<'a>>,
    premises: Premises<'a>,
    turn: Option<Turn>,
    ends: Ends,
    history: History,
    /// Why it takes no more tasks.
    ending: Option<Decision>,
    /// A recall that is still to be answered.
    recalled: Option<Session>,
    last_job: Option<Rc<Job>>,
    /// When its last task ended.
    idle_since: Option<Timestamp>,
    /// Of all its tasks.
    peak: Bytes,
}

impl<'a> Series<'a> {
    /// It needs the privilege that the keeper is about to shed.
    pub fn new(
        mut terms: Warm,
        has_worker: bool,
        limit: Bytes,
        site: &'a Site,
        tenant: &'a Tenant,
        home: &'a Home,
    ) -> OsResult<Self> {
        let first = terms.first.take();
        let mut series = Self {
            worker: has_worker.then(|| Worker::new(tenant, limit, terms.max_pids)).transpose()?,
            premises: Premises::open(site, tenant, home, terms.max_tasks != 1)?,
            terms,
            limit,
            queue: Queue::default(),
            turn: None,
            ends: Ends::default(),
            history: History::default(),
            ending: None,
            recalled: None,
            last_job: None,
            idle_since: None,
            peak: Bytes(0),
        };
        series.assign(0, first);
        Ok(series)
    }

    /// What a worker gets as descriptors 3 and 4.
    pub fn workers_ends(&mut self) -> Vec<OwnedFd> {
        self.worker.as_mut().map(Worker::its_ends).unwrap_or_default()
    }

    /// Readable when the worker has spoken.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.worker.as_ref()?.descriptor()
    }

    pub fn waiting_on(&self) -> Option<BorrowedFd<'_>> {
        self.worker.as_ref()?.waiting_on()
    }

    pub fn deadline(&self) -> Option<Instant> {
        let pulse = self.turn.as_ref().and_then(|turn| turn.pulse.as_ref()?.deadline());
        self.ends.due.into_iter().chain(pulse).min()
    }

    pub fn bulk(&self) -> Option<Bulk> {
        self.turn.as_ref()?.bulk.clone()
    }

    pub fn assign(&mut self, accepted: u64, batch: Option<Batch>) {
        self.ends.accept(accepted);
        if let Some(batch) = batch.filter(|_| self.ending.is_none())
            && !self.queue.add(batch)
        {
            self.retire("it was given more tasks than it can hold".into());
        }
    }

    pub fn recall(&mut self, session: Session) {
        self.queue.clear();
        self.recalled = Some(session);
    }

    /// The task in hand is the last. The first decision stands.
    pub fn end(&mut self, decision: Decision) {
        self.queue.clear();
        self.ending.get_or_insert(decision);
    }

    fn retire(&mut self, reason: String) {
        self.end(Decision::by_agent(Cause::Released, reason));
    }

    /// For a kill, which does not wait for results unless they are those of what it killed.
    pub fn abort(&mut self, ward: &mut Ward, decision: &Decision) {
        self.end(decision.clone());
        if let Some(bulk) = self.bulk().filter(|_| ward.outcome.decision.as_ref() != Some(decision))
        {
            ward.outcome.decision.get_or_insert(decision.clone());
            let loss = if bulk.globs.is_empty() { Loss::Partitions } else { Loss::Results };
            self.deposited(ward, bulk.number, Err(loss("it was killed meanwhile".into())));
        }
    }

    /// Begins the next task, or sees the worker out. Returns whether there is, or may be, more to do.
    pub fn proceed(&mut self, ward: &mut Ward) -> bool {
        // A worker that never started still fails the task that it was started for.
        let is_able = |series: &Self, ward: &Ward| {
            let is_first = series.history.tasks.count == 0;
            series.worker.is_none() || ward.is_alive() || is_first && ward.outcome.refusal.is_some()
        };
        while self.turn.is_none()
            && is_able(self, ward)
            && let Some((job, task)) = self.queue.next()
        {
            self.begin(ward, job, task);
            self.settle(ward, false);
        }
        let is_idle = self.turn.is_none();
        if let (true, Some(worker), Some(ending)) = (is_idle, &mut self.worker, &self.ending) {
            worker.dismiss(ward, ending.clone());
        }
        !is_idle || self.ending.is_none() && self.worker.is_none()
    }

    pub fn repeat_news(&mut self) {
        self.ends.repeat();
    }

    pub fn report(&mut self, link: &mut Link) {
        // One that finds the agent busy is not missed, since another follows.
        if let Some(beat) = self.turn.as_mut().and_then(Turn::beat).filter(|_| link.has_room()) {
            link.send(&Report::Beat(beat));
        }
        if !self.ends.is_due(self.queue.len()) && self.recalled.is_none() {
            return;
        }
        // Ends can wait for a busy agent, and must not crowd out what cannot.
        if self.recalled.is_none() && !link.has_room() {
            return self.ends.postpone(link.is_connected());
        }
        let running = self.turn.as_ref().map(|it| (it.job.id, it.task.index, it.task.attempt));
        let recalled = self.recalled.take().map(|session| (session, running));
        link.send(&Report::Tasks(News { ends: self.ends.take_unsent(), recalled }));
    }

    pub fn conclude(mut self, mut ward: Ward) -> (Outcome, News) {
        let is_between = self.history.tasks.interrupted.is_none();
        if is_between {
            // The record is then of the container's whole life, and of no task in particular.
            ward.witness.recall_all();
            ward.gauge.note(self.peak);
            ward.started = ward.localized;
        }
        let mut outcome = ward.conclude();
        if is_between && self.worker.is_none() {
            let Timeline { localized, started, .. } = outcome.timeline;
            let empty = Some(Timestamp::now());
            outcome.timeline = Timeline { localized, started, empty, ..Timeline::default() };
            let evidence = std::mem::take(&mut outcome.evidence);
            (outcome.evidence.cpu, outcome.evidence.pressure) = (evidence.cpu, evidence.pressure);
            (outcome.decision, outcome.process, outcome.observed) = (self.ending, None, None);
        }
        self.premises.vacate();
        outcome.job =
            self.last_job.map(|job| TaskJob { command: job.shown.clone(), timeout: job.timeout });
        outcome.tasks = Some(Tasks { peak_bytes: self.peak, ..self.history.tasks });
        self.ends.repeat();
        (outcome, News { ends: self.ends.take_unsent(), recalled: None })
    }
}
