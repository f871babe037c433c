//! The scheduler's core: a deterministic state machine with no clock, socket or disk.
//!
//! It never waits for the store. Instead, whoever carries out its [`Effects`] holds each
//! [`Output`] back until every [`Write`] made so far is durable.

mod application;
mod asks;
mod attempts;
mod bills;
mod container;
mod decisions;
mod describe;
mod drain;
mod ending;
mod holdings;
mod jobs;
mod launch;
mod lifecycle;
mod masters;
mod messages;
mod nodes;
mod presence;
mod quarantine;
mod queries;
mod reconcile;
mod request;
mod reservations;
mod restore;
mod settings;
mod sharing;
mod statistics;
#[cfg(test)]
pub mod tests;
mod timers;
mod unsigned;
mod uploads;
mod wire;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use heddle_proto::{
    ApplicationId, ContainerId, NodeName, Timestamp, UserName,
    audit::{Chain, Head},
    v1,
};

pub use application::{Application, Attempt, End, FinalStatus, Kill, Outcome};
use bills::Bill;
pub use container::{Container, Placement, Program, Verdict};
pub use drain::Drain;
use holdings::Holdings;
use jobs::Jobs;
use lifecycle::Live;
pub use messages::{
    Answer, Effects, Event, Graph, Heritage, JobPast, MasterCall, Output, Past, Refusal, Report,
    Write,
};
use nodes::{Census, Node};
use quarantine::Quarantine;
pub use request::{Kind, Request};
use reservations::Reservations;
pub use settings::{MasterRules, QuarantineRules};
pub use statistics::Statistics;
use timers::{Timer, Timers};
pub use unsigned::Unsigned;
use uploads::Uploads;
pub use uploads::uploads_in;
pub use wire::{Spec, Wire};

use crate::{Config, rm::ResourceManager};

pub struct Cluster {
    config: Config,
    epoch: u32,
    next_application: ApplicationId,
    reservations: Reservations,
    /// Of applications that were submitted, or have ended, in this run.
    counts: v1::ApplicationCounts,
    heads: BTreeMap<Chain, Head>,
    applications: BTreeMap<ApplicationId, Live>,
    /// Boxed, since the map moves its values about.
    containers: BTreeMap<ContainerId, Box<Container>>,
    holdings: BTreeMap<UserName, Holdings>,
    uploads: Uploads,
    nodes: BTreeMap<NodeName, Node>,
    /// Those that are connected, and are given no work.
    closed: BTreeSet<NodeName>,
    census: Census,
    strays_seen: u64,
    quarantine: Quarantine,
    statistics: Option<Statistics>,
    rm: ResourceManager,
    jobs: Jobs,
    timers: Timers,
    now: Timestamp,
    // The rest is empty between events.
    chores: VecDeque<Chore>,
    /// Applications to be shown, each with whether it is also to be stored.
    changed: BTreeMap<ApplicationId, bool>,
    unsaved: BTreeSet<ContainerId>,
    effects: Effects,
}

/// What is put off until later in the same event, so that nothing vanishes under its caller.
enum Chore {
    GiveUp(ContainerId, Verdict),
    Close(ApplicationId),
    End(ApplicationId),
}

impl Cluster {
    fn empty(
        config: &Config,
        start: u64,
        epoch: u32,
        heads: BTreeMap<Chain, Head>,
        now: Timestamp,
    ) -> Self {
        Self {
            config: config.clone(),
            epoch,
            next_application: ApplicationId { cluster: start, sequence: 1 },
            reservations: Reservations::new(),
            counts: v1::ApplicationCounts::default(),
            heads,
            applications: BTreeMap::new(),
            containers: BTreeMap::new(),
            holdings: BTreeMap::new(),
            uploads: Uploads::default(),
            nodes: BTreeMap::new(),
            closed: BTreeSet::new(),
            census: Census::default(),
            strays_seen: 0,
            quarantine: Quarantine::default(),
            statistics: config.metrics.as_ref().map(|_| Statistics::default()),
            rm: ResourceManager::new(&config.sharing()),
            jobs: Jobs::default(),
            timers: Timers::new(now),
            now,
            chores: VecDeque::new(),
            changed: BTreeMap::new(),
            unsaved: BTreeSet::new(),
            effects: Effects::default(),
        }
    }

    pub fn handle(&mut self, now: Timestamp, event: Event) -> Result<Effects, Refusal> {
        // A longer gap than this means that the scheduler was paused or its clock was set. Nobody
        // could have reached it then, so that time counts against nobody.
        self.timers.advance(now.since(self.now).min(2 * self.tick()));
        self.now = now;
        match event {
            Event::Submit(request, spec) => self.submit(request, spec, Graph::default())?,
            Event::SubmitGraph(request, graph) => self.submit(request, Spec::default(), graph)?,
            Event::Reserve(user) => self.effects.answer = Answer::Reserved(self.reserve(user)?),
            Event::Renew(application) => self.renew(application),
            Event::Kill(application, kill) => self.kill(application, kill),
            Event::AddTasks(job, tasks) => self.add_tasks(job, tasks)?,
            Event::CancelTasks(job, indexes) => {
                self.effects.answer = Answer::Cancelled(self.cancel_tasks(job, indexes)?);
            }
            Event::Master { application, caller, call } => {
                self.serve_master(application, caller, call)?;
            }
            Event::MasterLeft(application) => self.master_left(application),
            Event::Node(node, report) => self.hear(&node, report),
            Event::Drain { node, by, timeout } => self.drain(&node, by, timeout)?,
            Event::Resume(node) => self.resume(&node)?,
            Event::Reconfigure(config) => self.reconfigure(config)?,
            Event::Tick => self.expire(),
        }
        self.cap_quarantine();
        self.settle();
        self.publish();
        self.count_ends();
        Ok(std::mem::take(&mut self.effects))
    }

    fn expire(&mut self) {
        while let Some(timer) = self.timers.pop_due() {
            match timer {
                Timer::Lease(application) => self.kill(application, Kill::Lease(self.config.lease)),
                Timer::Master(application) => self.master_is_overdue(application),
                Timer::Pool(application) => self.pool_timer(application),
                Timer::Grant(container) => self.expire_grant(container),
                Timer::Silence(node) => self.weigh_silence(&node),
                Timer::Drain(node) => self.finish_drain(&node),
                Timer::Quarantine(node) => self.lift_quarantine(&node),
            }
        }
    }

    /// Follows an event through, until nobody has anything more to decide.
    fn settle(&mut self) {
        loop {
            while let Some(chore) = self.chores.pop_front() {
                match chore {
                    Chore::GiveUp(container, verdict) => self.give_up(container, verdict),
                    Chore::Close(application) => self.close(application),
                    Chore::End(application) => self.end(application),
                }
            }
            self.flush_jobs();
            if self.chores.is_empty() && !self.share() {
                return;
            }
        }
    }

    fn show(&mut self, id: ApplicationId) {
        self.changed.entry(id).or_default();
    }

    /// Also shows it.
    fn store(&mut self, id: ApplicationId) {
        self.changed.insert(id, true);
    }

    /// Writes and shows what is still live once, however often it changed in this event.
    fn publish(&mut self) {
        let Effects { writes, outputs, .. } = &mut self.effects;
        for id in std::mem::take(&mut self.unsaved) {
            writes
                .extend(self.containers.get(&id).map(|it| Write::Container(Container::clone(it))));
        }
        for (id, is_stored) in std::mem::take(&mut self.changed) {
            let Some(Live { application, .. }) = self.applications.get(&id) else { continue };
            writes.extend(is_stored.then(|| Write::Changed(application.clone())));
            outputs.push(Output::Show(application.clone(), None));
        }
    }
}
