//! The scheduler's core: a deterministic state machine with no clock, socket or disk.
//!
//! It never waits for the store. Instead, whoever carries out its [`Effects`] holds each
//! [`Output`] back until every [`Write`] made so far is durable.

mod application;
mod lifecycle;
mod messages;
mod nodes;
#[cfg(test)]
pub mod tests;
mod timers;
mod uploads;

use std::{collections::BTreeMap, time::Duration};

use heddle_proto::{ApplicationId, NodeName, Timestamp, audit::Head, v1};

#[cfg(test)]
pub use application::End;
pub use application::{Application, Kill, Request};
use lifecycle::{Holdings, Live};
pub use messages::{Effects, Event, Output, Refusal, Report, Write};
use nodes::Node;
use timers::{Timer, Timers};
use uploads::Uploads;
pub use uploads::{upload_in, uploads_in};

use crate::{Config, rm::ResourceManager};

/// What one run of the scheduler takes over from those before it.
#[derive(Default)]
pub struct Past {
    /// This run's start in milliseconds, later than that of any other.
    pub start: u64,
    pub epoch: u32,
    pub live: Vec<(Application, v1::ContainerSpec)>,
    /// The newest record that the scheduler wrote itself. All of those are failures.
    pub head: Head,
}

pub struct Cluster {
    config: Config,
    epoch: u32,
    next_application: ApplicationId,
    head: Head,
    applications: BTreeMap<ApplicationId, Live>,
    holdings: BTreeMap<u32, Holdings>,
    uploads: Uploads,
    nodes: BTreeMap<NodeName, Node>,
    rm: ResourceManager,
    timers: Timers,
    now: Timestamp,
    effects: Effects,
}

impl Cluster {
    /// Every lease, and every node's time to come back, begins afresh.
    pub fn new(config: &Config, past: Past, now: Timestamp) -> Self {
        let mut cluster = Self {
            config: config.clone(),
            epoch: past.epoch,
            next_application: ApplicationId { cluster: past.start, sequence: 1 },
            head: past.head,
            applications: BTreeMap::new(),
            holdings: BTreeMap::new(),
            uploads: Uploads::default(),
            nodes: BTreeMap::new(),
            rm: ResourceManager::default(),
            timers: Timers::default(),
            now,
            effects: Effects::default(),
        };
        for (application, spec) in past.live {
            if let Some(node) = application.node() {
                cluster.expect(node);
            }
            cluster.adopt(application, spec.into());
        }
        cluster
    }

    pub fn handle(&mut self, now: Timestamp, event: Event) -> Result<Effects, Refusal> {
        // A longer gap than this means that the scheduler was paused or its clock was set. Nobody
        // could have reached it then, so that time counts against nobody.
        self.timers.advance(now.since(self.now).min(2 * self.tick()));
        self.now = now;
        match event {
            Event::Submit(request, spec) => self.submit(request, spec)?,
            Event::Renew(application) => self.renew(application),
            Event::Kill(application, kill) => self.kill(application, kill),
            Event::Node(node, report) => self.hear(&node, report),
            Event::Tick => self.expire(),
        }
        for (container, node) in self.rm.place() {
            self.assign(container.application, node);
        }
        Ok(std::mem::take(&mut self.effects))
    }

    /// How often [`Event::Tick`] must come.
    pub fn tick(&self) -> Duration {
        (self.config.lease.min(self.config.node_timeout).0 / 20).min(Duration::from_millis(500))
    }

    /// The id that the next accepted submission gets.
    pub fn next_application(&self) -> ApplicationId {
        self.next_application
    }

    pub fn describe(&self, application: &Application) -> v1::Application {
        let mut wire = application.to_wire();
        if wire.state() == v1::ApplicationState::Accepted {
            wire.waiting_for = self.waiting_for(application.size).unwrap_or_default();
        }
        wire
    }

    fn expire(&mut self) {
        while let Some(timer) = self.timers.pop_due() {
            match timer {
                Timer::Lease(application) => {
                    self.kill(application, Kill::Lease(self.config.lease));
                }
                Timer::Silence(node) => self.lose(&node),
            }
        }
    }
}
