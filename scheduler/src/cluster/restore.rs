//! Takes over from an earlier run of the scheduler.

use std::time::Duration;

use heddle_proto::{Cause, NodeName, Timestamp};

use super::{Chore, Cluster, Container, Past, Program, Verdict, timers::Timer};
use crate::{
    Config,
    rm::{Booking, Role, Size},
};

/// After a takeover, a client may need this long to give up on the old leader and find the new.
const SEARCH: Duration = Duration::from_secs(30);

impl Cluster {
    /// Every lease, and every node's and master's time to come back, begins afresh. Whatever this
    /// decides comes out with the effects of the first event.
    pub fn new(config: &Config, past: Past, now: Timestamp) -> Self {
        let mut cluster = Self::empty(config, past.start, past.epoch, past.heads, now);
        for (mut application, spec) in past.live {
            // Where a live container is, its own row says.
            if application.attempts.last().is_none_or(|attempt| attempt.exit.is_none()) {
                application.placement = None;
            }
            let (id, is_leased) = (application.id, application.request.leased);
            cluster.adopt(application, spec);
            if is_leased && config.failover.is_some() {
                cluster.timers.set(Timer::Lease(id), config.lease.0 + SEARCH);
            }
        }
        for (name, drain) in past.drains {
            cluster.expect(&name);
            cluster.set_drain(&name, Some(drain));
        }
        past.containers.into_iter().for_each(|container| cluster.restore(container));
        for id in cluster.applications.keys().copied().collect::<Vec<_>>() {
            let application = &cluster.applications[&id].application;
            if application.outcome.is_some() {
                cluster.chores.push_back(Chore::Close(id));
            } else if application.placement.is_none() {
                cluster.ask_for_own(id);
            }
            cluster.await_master(id);
            cluster.show(id);
        }
        cluster.restore_jobs(past.jobs);
        cluster
    }

    fn expect(&mut self, name: &NodeName) {
        if !self.nodes.contains_key(name) {
            self.listen_for(name);
        }
    }

    fn restore(&mut self, container: Container) {
        let id = container.id;
        let Some(live) = self.applications.get_mut(&container.owner()) else { return };
        live.application.begun = true;
        let kind = &live.application.request.kind;
        let role = match container.program {
            _ if kind.has_tasks() => Role::Warm,
            Some(Program::Own) if kind.master().is_some() => Role::Master,
            _ => Role::Plain,
        };
        let size = Size { resources: container.size, counts: container.counts.clone() };
        self.expect(container.node());
        let booking =
            Booking { size, role, tags: container.tags.clone(), holder: container.holder };
        self.rm.book(container.node(), id, &booking);
        let is_grant = container.program.is_none();
        self.enter(container);
        match role {
            Role::Warm if is_grant => {
                let rule = "the scheduler restarted before it had a task";
                self.stop(id, Verdict::new(Cause::Released, rule));
            }
            _ if is_grant => self.timers.set(Timer::Grant(id), self.config.masters.grant_timeout.0),
            _ => {}
        }
    }
}
