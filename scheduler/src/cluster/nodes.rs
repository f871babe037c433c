//! Nodes as they join, report and go away.

use std::collections::{BTreeMap, BTreeSet};

use heddle_proto::{
    ContainerId, NodeName, text,
    v1::{self, NodeState, master_event},
};

use super::{Cluster, Drain, Report, presence::Silence, statistics::Recent};
use crate::rm::{NodeSpec, Size};

const MAX_HEALTH_REPORT: usize = 1024;

#[derive(Default)]
pub struct Node {
    pub presence: Presence,
    pub silence: Silence,
    /// `None` until it has registered with this run of the scheduler.
    pub offer: Option<Box<v1::Register>>,
    pub health: v1::Health,
    pub drain: Option<Drain>,
    /// Why it has been set aside.
    pub quarantine: Option<String>,
    pub recent: Recent,
    pub containers: BTreeSet<ContainerId>,
    /// Containers that it holds though the scheduler had given them up. They are being ended.
    /// Each has the id under which its room is booked.
    pub strays: BTreeMap<ContainerId, ContainerId>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Presence {
    /// Its containers are assumed to be running.
    #[default]
    Away,
    /// It has registered, and its inventory is still to come.
    Joining,
    Connected,
    Lost,
    /// It went when it was empty and meant to go, so it is not missed.
    Left,
}

/// How many nodes there are of each sort.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Census {
    /// Those that are expected to speak.
    pub members: usize,
    /// Members that have missed several heartbeats.
    pub silent: usize,
    /// Those that are given work.
    pub open: usize,
    /// Members that have not said how large they are.
    pub unknown: usize,
}

impl Census {
    pub fn count(&mut self, node: &Node, change: isize) {
        for (counter, counts) in [
            (&mut self.members, node.is_member()),
            (&mut self.silent, node.is_member() && node.silence.is_long),
            (&mut self.open, node.is_open()),
            (&mut self.unknown, node.is_member() && node.offer.is_none()),
        ] {
            *counter = counter.saturating_add_signed(if counts { change } else { 0 });
        }
    }
}

impl Node {
    pub fn state(&self) -> NodeState {
        let is_empty = self.containers.is_empty() && self.strays.is_empty();
        match self.presence {
            _ if self.drain.is_some() && is_empty => NodeState::Decommissioned,
            Presence::Lost => NodeState::Lost,
            Presence::Left => NodeState::Shutdown,
            Presence::Away | Presence::Joining => NodeState::Disconnected,
            _ if self.drain.is_some() || self.health.leaving => NodeState::Decommissioning,
            _ if self.health.unhealthy => NodeState::Unhealthy,
            _ if self.quarantine.is_some() => NodeState::Quarantined,
            Presence::Connected => NodeState::Running,
        }
    }

    pub fn is_open(&self) -> bool {
        self.state() == NodeState::Running
    }

    pub fn is_member(&self) -> bool {
        !matches!(self.presence, Presence::Lost | Presence::Left)
    }
}

impl Cluster {
    pub(super) fn hear(&mut self, name: &NodeName, report: Report) {
        let presence = self.nodes.get(name).map_or(Presence::Away, |node| node.presence);
        match (presence, report) {
            (_, Report::Register(register)) => self.register(name, register),
            (Presence::Away | Presence::Lost | Presence::Left, _) => return,
            (_, Report::Disconnected) => return self.disconnect(name),
            (_, Report::Record(sealed)) => self.take_record(name, sealed),
            (_, Report::Status(status)) => self.take_status(name, status),
            (_, Report::Health(health)) => self.take_health(name, health),
            (_, Report::Tasks(report)) => self.take_tasks(name, report),
            (_, Report::OutputsLost(lost)) => self.take_loss(name, &lost),
            (_, Report::Holding(held)) => self.take_holding(name, &held),
            (Presence::Joining, Report::Inventory(held)) => self.reconcile(name, held),
            (_, Report::Inventory(_) | Report::Heartbeat) => {}
        }
        self.note_sign_of_life(name);
    }

    /// The one way in which a node's standing changes.
    pub(super) fn change_node(&mut self, name: &NodeName, change: impl FnOnce(&mut Node)) {
        let is_new = !self.nodes.contains_key(name);
        let node = self.nodes.entry(name.clone()).or_default();
        self.census.count(node, if is_new { 0 } else { -1 });
        let (before, was_member) = (node.state(), node.is_member());
        change(node);
        self.census.count(node, 1);
        if node.presence == Presence::Connected && !node.is_open() {
            self.closed.insert(name.clone());
        } else {
            self.closed.remove(name);
        }
        let has_gone = was_member && !node.is_member();
        if node.state() != before {
            self.rm.set_open(name, node.is_open());
            self.announce_node(name);
        }
        if has_gone {
            self.pool_node_lost(name);
        }
    }

    /// Tells the masters that have a container there.
    fn announce_node(&mut self, name: &NodeName) {
        let mut concerned: Vec<_> =
            self.containers_on(name).iter().map(|id| id.application).collect();
        concerned.dedup();
        concerned.retain(|id| self.applications.get(id).is_some_and(|live| live.master.is_some()));
        for id in concerned {
            let Some(node) = self.node(name) else { return };
            self.tell_master(id, master_event::Kind::Node(node).into());
        }
    }

    fn register(&mut self, name: &NodeName, mut register: v1::Register) {
        if register.rack.is_empty() {
            register.rack = "default".into();
        }
        let capacity = Size::from_wire(register.capacity, &register.counts);
        let (rack, labels) = (register.rack.clone(), register.labels.clone());
        self.rm.set_node(name, &NodeSpec { capacity, rack, labels });
        self.cut_off(name);
        self.change_node(name, |node| {
            (node.presence, node.health) = (Presence::Joining, v1::Health::default());
            node.offer = Some(register.into());
        });
        self.listen_for(name);
    }

    fn disconnect(&mut self, name: &NodeName) {
        self.cut_off(name);
        self.change_node(name, |node| {
            let is_done = node.containers.is_empty() && node.strays.is_empty();
            let means_to_go = node.health.leaving || node.drain.is_some();
            node.presence = if is_done && means_to_go { Presence::Left } else { Presence::Away };
        });
    }

    /// Nothing more will reach the node's warm containers on the stream that it had.
    pub(super) fn cut_off(&mut self, name: &NodeName) {
        if self.is_connected(name) {
            for id in self.containers_on(name) {
                if self.container(id).is_some_and(|container| container.is_warm()) {
                    self.pool_unreachable(id);
                }
            }
        }
    }

    fn take_health(&mut self, name: &NodeName, mut health: v1::Health) {
        health.report = text::line(&text::shorten(&health.report, MAX_HEALTH_REPORT));
        self.change_node(name, |node| node.health = health);
        self.vacate_if_closed(name);
    }

    /// Reuse must not keep a node at work that is to be given none.
    pub(super) fn vacate_if_closed(&mut self, name: &NodeName) {
        let Some(node) = self.nodes.get(name) else { return };
        let why = match (&node.drain, &node.quarantine) {
            (Some(drain), _) => format!("{} is draining {name}", drain.by),
            (_, Some(why)) => format!("{name} is {why}"),
            _ if node.health.leaving => format!("{name} is shutting down"),
            _ if node.health.unhealthy => format!("{name} is unhealthy"),
            _ => return,
        };
        for id in self.containers_on(name) {
            self.want_back(id, why.clone());
        }
    }
}
