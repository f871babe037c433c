//! What may be asked of the core without changing it.

use std::time::Duration;

use heddle_proto::{ApplicationId, ContainerId, NodeName, v1::NodeState};

use super::{Application, Cluster, Container, Program, Spec, nodes::Presence};
use crate::{Config, rm::ResourceManager};

impl Cluster {
    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn rm(&self) -> &ResourceManager {
        &self.rm
    }

    /// The longest that may pass between two events.
    pub fn tick(&self) -> Duration {
        (self.config.lease.min(self.config.node_timeout).0 / 20).min(Duration::from_millis(500))
    }

    /// How long after the last event a [`super::Event::Tick`] is due. Any event may shorten it.
    pub fn next_tick(&self) -> Duration {
        let due =
            [self.timers.next(), self.rm.next_wake().map(|wake| wake.since(self.timers.now()))];
        due.into_iter().flatten().fold(self.tick(), Duration::min)
    }

    /// `None` unless it is live.
    pub fn application(&self, id: ApplicationId) -> Option<&Application> {
        self.applications.get(&id).map(|live| &live.application)
    }

    pub fn is_live(&self, id: ApplicationId) -> bool {
        self.applications.contains_key(&id)
    }

    /// Oldest first.
    pub fn live_applications(&self) -> impl DoubleEndedIterator<Item = &Application> {
        self.applications.values().map(|live| &live.application)
    }

    pub(super) fn spec(&self, id: ApplicationId) -> Option<&Spec> {
        self.applications.get(&id).map(|live| &live.spec)
    }

    /// `None` unless it is live.
    pub fn container(&self, id: ContainerId) -> Option<&Container> {
        self.containers.get(&id).map(Box::as_ref)
    }

    /// The application that has a container now. For one that has ended, that which its id names.
    pub fn owner_of(&self, id: ContainerId) -> ApplicationId {
        self.container(id).map_or(id.application, Container::owner)
    }

    /// The live ones, oldest first, and then those that it has from other sessions.
    pub fn containers_of(&self, id: ApplicationId) -> impl DoubleEndedIterator<Item = &Container> {
        let first = ContainerId { application: id, attempt: 0, epoch: 0, number: 0 };
        let last = ContainerId { attempt: u32::MAX, epoch: u32::MAX, number: u64::MAX, ..first };
        let own = self.containers.range(first..=last).map(|(_, container)| &**container);
        let borrowed = self.applications.get(&id).into_iter().flat_map(|live| &live.borrowed);
        own.filter(|it| it.holder.is_none()).chain(borrowed.filter_map(|id| self.container(*id)))
    }

    pub(super) fn containers_on(&self, node: &NodeName) -> Vec<ContainerId> {
        self.nodes.get(node).iter().flat_map(|node| &node.containers).copied().collect()
    }

    /// `None` for a grant that has not been started.
    pub(super) fn spec_of<'a>(&'a self, container: &'a Container) -> Option<&'a Spec> {
        match container.program {
            Some(Program::Own) => self.spec(container.id.application),
            _ => container.spec(),
        }
    }

    /// `None` for a node that this run of the scheduler has not heard of.
    pub fn node_state(&self, name: &NodeName) -> Option<NodeState> {
        self.nodes.get(name).map(|node| node.state())
    }

    pub fn node_states(&self) -> impl Iterator<Item = (&NodeName, NodeState)> {
        self.nodes.iter().map(|(name, node)| (name, node.state()))
    }

    /// Whether it takes orders and calls, healthy or not.
    pub fn is_connected(&self, name: &NodeName) -> bool {
        self.nodes.get(name).is_some_and(|node| node.presence == Presence::Connected)
    }

    pub fn connected_nodes(&self) -> impl Iterator<Item = &NodeName> {
        self.nodes.keys().filter(|name| self.is_connected(name))
    }

    /// Empty for a node that has yet to register.
    pub(super) fn rack(&self, name: &NodeName) -> &str {
        self.nodes.get(name).and_then(|node| node.offer.as_ref()).map_or("", |offer| &offer.rack)
    }
}
