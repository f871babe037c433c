//! Nodes as they join, report, go away and come back.

use std::{collections::BTreeMap, sync::Arc};

use heddle_proto::{
    ContainerId, NodeName, Resources, Timestamp,
    audit::Sealed,
    text,
    v1::{self, NodeState},
};

use super::{Application, Cluster, Output, Report, Write, application::Verdict, timers::Timer};

const MAX_HEALTH_REPORT: usize = 1024;

#[derive(Default)]
pub struct Node {
    presence: Presence,
    host: Option<v1::Host>,
    version: String,
    health: v1::Health,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Presence {
    /// Its containers are assumed to be running.
    #[default]
    Away,
    /// It has registered, and its inventory is still to come.
    Joining,
    Running,
    Lost,
}

impl Cluster {
    pub fn nodes(&self) -> impl Iterator<Item = v1::Node> {
        self.nodes.iter().map(|(name, node)| {
            let room = self.rm.room(name);
            v1::Node {
                name: name.to_string(),
                state: node.state().into(),
                capacity: room.capacity.map(Into::into),
                allocated: Some(room.allocated.into()),
                containers: room.bookings.len() as u32,
                host: node.host.clone(),
                version: node.version.clone(),
                health_report: node.health.report.clone(),
            }
        })
    }

    /// `None` for a node that this run of the scheduler has not heard of.
    pub fn node_state(&self, name: &NodeName) -> Option<NodeState> {
        self.nodes.get(name).map(Node::state)
    }

    /// Whether it takes orders and calls, healthy or not.
    pub fn is_connected(&self, name: &NodeName) -> bool {
        self.nodes.get(name).is_some_and(|node| node.presence == Presence::Running)
    }

    pub fn connected_nodes(&self) -> impl Iterator<Item = &NodeName> {
        self.nodes.keys().filter(|name| self.is_connected(name))
    }

    /// Why a container of this size waits, naming an unhealthy node that could have held it.
    pub(super) fn waiting_for(&self, size: Resources) -> Option<String> {
        let shortage = self.rm.waiting_for(size)?;
        let unhealthy = self.nodes.iter().find(|(name, node)| {
            node.state() == NodeState::Unhealthy
                && self.rm.room(name).capacity.is_some_and(|capacity| size.fits_in(capacity))
        });
        let Some((name, node)) = unhealthy else { return Some(shortage) };
        let illness = format!("{name} is unhealthy ({})", node.health.report);
        Some(if self.rm.has_open_nodes() {
            format!("{shortage}; {illness}")
        } else {
            format!("a healthy node: {illness}")
        })
    }

    /// Gives a node that held containers before a restart its time to come back.
    pub(super) fn expect(&mut self, name: &NodeName) {
        self.set_presence(name, Presence::Away);
        self.timers.set(Timer::Silence(name.clone()), self.config.node_timeout);
    }

    /// Whether a node of unknown size may be about to come back.
    pub(super) fn expects_nodes(&self) -> bool {
        self.nodes.iter().any(|(name, node)| {
            node.presence == Presence::Away && self.rm.room(name).capacity.is_none()
        })
    }

    pub(super) fn hear(&mut self, name: &NodeName, report: Report) {
        let presence = self.nodes.get(name).map_or(Presence::Away, |node| node.presence);
        match (presence, report) {
            (_, Report::Register(register)) => self.register(name, register),
            (Presence::Away | Presence::Lost, _) => return,
            (_, Report::Disconnected) => return self.set_presence(name, Presence::Away),
            (_, Report::Record(sealed)) => self.take_record(name, sealed),
            (_, Report::Status(status)) => self.take_status(name, status),
            (_, Report::Health(health)) => self.take_health(name, health),
            (Presence::Joining, Report::Inventory(held)) => self.reconcile(name, held),
            (_, Report::Inventory(_) | Report::Heartbeat) => {}
        }
        self.timers.set(Timer::Silence(name.clone()), self.config.node_timeout);
    }

    pub(super) fn lose(&mut self, name: &NodeName) {
        self.set_presence(name, Presence::Lost);
        for container in self.booked_on(name) {
            self.rm.release(name, container);
            if self.placed_on(name, container).is_some() {
                let rule = format!("{name} was silent for {}", self.config.node_timeout);
                self.give_up(container.application, Verdict::node_lost(rule));
            }
        }
        self.effects.outputs.push(Output::Dismiss(name.clone()));
    }

    fn set_presence(&mut self, name: &NodeName, presence: Presence) {
        self.change_node(name, |node| node.presence = presence);
    }

    fn take_health(&mut self, name: &NodeName, mut health: v1::Health) {
        health.report = text::line(&text::shorten(&health.report, MAX_HEALTH_REPORT));
        self.change_node(name, |node| node.health = health);
    }

    fn change_node(&mut self, name: &NodeName, change: impl FnOnce(&mut Node)) {
        let node = self.nodes.entry(name.clone()).or_default();
        change(node);
        self.rm.set_open(name, node.state() == NodeState::Running);
    }

    fn register(&mut self, name: &NodeName, register: v1::Register) {
        let v1::Register { capacity, host, version, .. } = register;
        self.nodes.insert(name.clone(), Node { host, version, ..Node::default() });
        self.set_presence(name, Presence::Joining);
        if self.rm.set_capacity(name, capacity.into()) {
            self.resize_waiting();
        }
    }

    fn take_record(&mut self, name: &NodeName, sealed: Arc<Sealed>) {
        let container = sealed.record.container;
        self.effects.writes.push(Write::Record(Some(name.clone()), sealed.clone()));
        self.rm.release(name, container);
        if self.placed_on(name, container).is_some() {
            self.end(container.application, sealed);
        }
    }

    fn take_status(&mut self, name: &NodeName, status: v1::ContainerStatus) {
        let Ok(container) = status.container.parse() else { return };
        let Some(application) = self.placed_on(name, container) else { return };
        let Some(placement) = &mut application.placement else { return };
        let just_started = placement.started.is_none() && status.started_micros != 0;
        if just_started {
            placement.started = Some(Timestamp(status.started_micros));
            placement.pid = status.pid;
        }
        placement.state = status.state();
        placement.stuck = status.stuck;
        placement.localization = status.localization;
        let application = application.clone();
        self.effects.writes.extend(just_started.then(|| Write::Noted(application.clone())));
        self.effects.outputs.push(Output::Show(application, None));
    }

    /// Makes the books and the node agree. The records of whatever has ended there came first.
    fn reconcile(&mut self, name: &NodeName, inventory: Vec<v1::ContainerStatus>) {
        self.set_presence(name, Presence::Running);
        let held: BTreeMap<ContainerId, _> = inventory
            .into_iter()
            .filter_map(|status| Some((status.container.parse().ok()?, status)))
            .collect();
        for container in self.booked_on(name) {
            if !held.contains_key(&container) {
                self.reconcile_missing(name, container);
            }
        }
        for (container, status) in held {
            self.reconcile_held(name, container, status);
        }
    }

    fn reconcile_missing(&mut self, name: &NodeName, container: ContainerId) {
        let takes_work = self.rm.room(name).open;
        let Some(application) = self.placed_on(name, container) else {
            return self.rm.release(name, container);
        };
        let verdict = match (&application.kill, application.started_on()) {
            (Some(kill), _) => kill.verdict(),
            (None, Some(_)) => Verdict::node_lost(format!("{name} came back without it")),
            (None, None) if takes_work => return self.launch(container.application),
            (None, None) => return self.requeue(container.application),
        };
        self.give_up(container.application, verdict);
    }

    fn reconcile_held(&mut self, name: &NodeName, id: ContainerId, status: v1::ContainerStatus) {
        let Some(application) = self.placed_on(name, id) else {
            self.rm.book(name, id, status.resources.into());
            let rule = format!("the scheduler had given it up by the time that {name} came back");
            return self.stop(name, id, Verdict::node_lost(rule));
        };
        if let Some(verdict) = application.kill.as_ref().map(|kill| kill.verdict()) {
            self.stop(name, id, verdict);
        }
        self.take_status(name, status);
    }

    fn booked_on(&self, name: &NodeName) -> Vec<ContainerId> {
        self.rm.room(name).bookings.keys().copied().collect()
    }

    /// A node's word counts only for the containers that were placed on it.
    fn placed_on(&mut self, name: &NodeName, container: ContainerId) -> Option<&mut Application> {
        let application = &mut self.applications.get_mut(&container.application)?.application;
        (application.container == container && application.node() == Some(name))
            .then_some(application)
    }
}

impl Node {
    fn state(&self) -> NodeState {
        match self.presence {
            Presence::Away | Presence::Joining => NodeState::Disconnected,
            Presence::Running if self.health.unhealthy => NodeState::Unhealthy,
            Presence::Running => NodeState::Running,
            Presence::Lost => NodeState::Lost,
        }
    }
}
