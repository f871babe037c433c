//! Who gets which room. Free of I/O, clocks and randomness; `docs/operate/queues.md` has the rules.
//!
//! Applications state what they want as `wishes`, which fall into `classes` by the room that would
//! suit them. The `order` in a `tree` of accounts says whose turn it is, `limits` whether they may,
//! and `nodes` where; `placing` joins the three after every event. An ask that others keep
//! `starving` gets one of the `claims` on a node. A few times a second a `review` makes `plans` for the
//! containers that those who wait have `rights` to, and `eviction` sees them off.
//!
//! Nodes, applications, asks and containers that it does not know are ignored.

mod admission;
mod amount;
mod api;
mod applications;
#[cfg(test)]
mod audit;
mod claims;
mod classes;
mod containers;
mod eviction;
mod faults;
mod limits;
mod lines;
mod nodes;
mod offers;
mod order;
mod placing;
mod plans;
mod queues;
mod register;
mod review;
mod rights;
pub mod settings;
mod shares;
mod sizes;
mod slab;
mod starving;
#[cfg(test)]
mod tests;
mod tree;
mod waiting;
mod wishes;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use hashbrown::HashMap;
use heddle_proto::{ApplicationId, ContainerId, NodeName, Timestamp};

pub use api::*;
pub use settings::Settings;
use slab::{AppId, NodeId, QueueId, Slab, WishId};

/// Shares follow the cluster's size at once if that changes by one part in this many, and otherwise
/// at the next review.
const DRIFT: u64 = 64;

pub struct ResourceManager {
    settings: Settings,
    dimensions: amount::Dimensions,
    capacities: sizes::Capacities,
    nodes: nodes::Nodes,
    tree: tree::Tree,
    paths: BTreeMap<String, QueueId>,

    applications: Slab<'p', applications::Application>,
    ids: HashMap<ApplicationId, AppId>,
    arriving: BTreeSet<(Reverse<i32>, u64, AppId)>,
    wishes: Slab<'w', wishes::Wish>,
    classes: classes::Classes,
    containers: register::Register,
    tags: classes::Tags,

    claims: Slab<'r', claims::Claim>,
    /// How many of them wait for containers to end by themselves.
    unforced: usize,
    /// Nodes with a claim that might now be met.
    ripe: BTreeSet<NodeId>,
    /// Those with one that lacks only room under a ceiling, which may come from any node.
    stalled: BTreeSet<NodeId>,
    leaving: BTreeMap<ContainerId, eviction::Leaving>,
    review: review::Review,

    lifetimes: BTreeSet<(Timestamp, AppId)>,
    relaxations: BTreeSet<(Timestamp, WishId)>,
    /// The time of the last call of `place`.
    now: Timestamp,
    /// Counts submissions and grants.
    clock: u64,
    /// Since the last pass: room or demand has appeared; a request may get another size or class.
    worth_a_pass: bool,
    resized: bool,
    decisions: Vec<Decision>,
}

impl ResourceManager {
    /// With settings that have no [fault](Settings::fault).
    pub fn new(settings: &Settings) -> Self {
        let mut rm = Self {
            settings: Default::default(),
            dimensions: Default::default(),
            capacities: Default::default(),
            nodes: Default::default(),
            tree: Default::default(),
            paths: Default::default(),
            applications: Default::default(),
            ids: Default::default(),
            arriving: Default::default(),
            wishes: Default::default(),
            classes: Default::default(),
            containers: Default::default(),
            tags: Default::default(),
            claims: Default::default(),
            unforced: 0,
            ripe: Default::default(),
            stalled: Default::default(),
            leaving: Default::default(),
            review: Default::default(),
            lifetimes: Default::default(),
            relaxations: Default::default(),
            now: Default::default(),
            clock: 0,
            worth_a_pass: false,
            resized: false,
            decisions: Default::default(),
        };
        rm.configure(settings);
        rm
    }

    /// Returns whether a request might now be given another size than before.
    pub fn set_node(&mut self, name: &NodeName, spec: &NodeSpec) -> bool {
        let (id, capacity) = (self.nodes.enter(name), self.dimensions.learn(&spec.capacity));
        let resized = self.capacities.replace(self.nodes[id].capacity, capacity);
        self.resized |= resized;
        self.change_node(id, |node| {
            node.capacity = Some(capacity);
            (node.rack, node.labels) = (spec.rack.clone(), spec.labels.clone());
        });
        self.classes.reopen(|shape| shape.affinity.is_some());
        resized
    }

    /// Only an open node is given work, and counts towards shares.
    pub fn set_open(&mut self, name: &NodeName, open: bool) {
        let id = self.nodes.enter(name);
        if self.nodes[id].open != open {
            self.change_node(id, |node| node.open = open);
        }
    }

    fn change_node(&mut self, id: NodeId, change: impl FnOnce(&mut nodes::Node)) {
        self.nodes[id].claims.clone().into_iter().for_each(|claim| self.unclaim(claim));
        // The nodes that an ask would rather avoid may be the only ones left.
        self.resized |=
            self.nodes[id].open && self.classes.mask(|class| !class.shape.avoid.is_empty()) != 0;
        self.nodes.describe(id, &self.settings.placement.exclusive_labels, change);
        self.freshen(id);
    }

    pub fn has_open_nodes(&self) -> bool {
        self.nodes.open > 0
    }

    pub fn room(&self, name: &NodeName) -> Room {
        let Some(id) = self.nodes.named(name.as_str()) else { return Room::default() };
        let node = &self.nodes[id];
        Room {
            capacity: node.capacity.map(|capacity| self.dimensions.size(capacity)),
            allocated: self.dimensions.size(node.allocated),
            containers: node.containers.len(),
            open: node.open,
        }
    }

    /// Decides all that can be decided. Call it after every event, and at [`Self::next_wake`].
    pub fn place(&mut self, now: Timestamp) -> Vec<Decision> {
        self.now = now;
        self.expire();
        self.start_arrivals();
        let reviewing = self.review.due <= now;
        let (was, is) = (self.tree.total, self.dimensions.counted(self.nodes.total));
        let drift = || was.with(is, |was, is| was.abs_diff(is).saturating_mul(DRIFT));
        if self.resized || was != is && (reviewing || !drift().fits_in(was)) {
            self.apportion();
            self.review.postpone(now);
        }
        if std::mem::take(&mut self.resized) {
            self.resize_wishes();
        }
        self.relax();
        self.pass();
        if reviewing && self.needs_review() {
            self.review();
            self.pass();
        }
        std::mem::take(&mut self.decisions)
    }

    /// When [`Self::place`] may next decide something, if nothing else happens.
    pub fn next_wake(&self) -> Option<Timestamp> {
        let lifetime = self.lifetimes.first().map(|&(at, _)| at);
        let relaxation = self.relaxations.first().map(|&(at, _)| at);
        let review = self.needs_review().then_some(self.review.due);
        [lifetime, relaxation, review].into_iter().flatten().min()
    }
}

impl Default for ResourceManager {
    fn default() -> Self {
        Self::new(&Settings::default())
    }
}
