//! Asks that the same room would suit form a class, so that a pass visits classes and not the
//! backlog. A class that fits nowhere is closed, and is then tried only on nodes that gain room.

use std::{collections::BTreeMap, ops::Index};

use hashbrown::HashMap;
use heddle_proto::{NodeName, UserName, v1};

use super::{
    Role,
    amount::Amount,
    lines::Mask,
    nodes::Nodes,
    slab::{ClassId, Id, NodeId, Slab},
};

/// With more nodes than this to try, the indexes are quicker.
const MAX_FRESH: usize = 8;

/// All that decides whether a node and a limit let a container in.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    /// What must be free, and what is then booked.
    pub need: Amount,
    pub amount: Amount,
    pub role: Role,
    /// Room is reserved for it, which already counts against its limits.
    pub claimant: bool,
    pub label: String,
    pub avoid: Vec<NodeName>,
    /// While it waits for locality, the only places that will do.
    pub within: Option<Near>,
    pub affinity: Option<Affinity>,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Near {
    pub nodes: Vec<String>,
    pub racks: Vec<String>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Affinity {
    pub user: UserName,
    pub tags: Vec<String>,
    pub rules: Vec<v1::TagRule>,
}

/// How many of a user's containers with a tag each node has.
pub type Tags = BTreeMap<UserName, BTreeMap<String, BTreeMap<NodeId, u32>>>;

/// Why a node would not do even if it were empty. The later, the nearer it comes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Objection {
    Closed,
    Label,
    TooSmall,
    Avoided,
    Rule(usize),
    Gated,
    Far,
}

impl Shape {
    pub fn objection(&self, nodes: &Nodes, tags: &Tags, id: NodeId) -> Option<Objection> {
        let node = &nodes[id];
        let Some(capacity) = node.offered() else { return Some(Objection::Closed) };
        let is_near = |near: &Near| {
            near.nodes.iter().any(|name| name == node.name.as_str())
                || near.racks.contains(&node.rack)
        };
        let broken = self.affinity.as_ref().and_then(|rules| rules.broken(nodes, tags, id));
        Some(if !nodes.serves(id, &self.label) {
            Objection::Label
        } else if !self.need.fits_in(capacity) {
            Objection::TooSmall
        } else if self.avoid.contains(&node.name) {
            Objection::Avoided
        } else if let Some(rule) = broken {
            Objection::Rule(rule)
        } else if node.gated && self.role == Role::Master && !self.claimant {
            Objection::Gated
        } else if !self.within.as_ref().is_none_or(is_near) {
            Objection::Far
        } else {
            return None;
        })
    }

    pub fn fits(&self, nodes: &Nodes, tags: &Tags, id: NodeId) -> bool {
        nodes[id].free().is_some_and(|free| self.need.fits_in(free))
            && self.objection(nodes, tags, id).is_none()
    }
}

impl Affinity {
    fn broken(&self, nodes: &Nodes, tags: &Tags, id: NodeId) -> Option<usize> {
        self.rules.iter().position(|rule| {
            match tags.get(&self.user).and_then(|tags| tags.get(&rule.tag)) {
                // One of a group that keeps together has to be the first.
                None => !rule.apart && !self.tags.contains(&rule.tag),
                Some(hosts) if rule.rack => {
                    hosts.keys().any(|&host| nodes[host].rack == nodes[id].rack) == rule.apart
                }
                Some(hosts) => hosts.contains_key(&id) == rule.apart,
            }
        })
    }
}

pub struct Class {
    pub shape: Shape,
    /// It may fit somewhere.
    pub open: bool,
    /// It fits on no node but perhaps the fresh ones.
    pub scarce: bool,
    asks: u32,
}

#[derive(Default)]
pub struct Classes {
    classes: Slab<'c', Class>,
    ids: HashMap<Shape, ClassId>,
    /// The most that any needs of each resource.
    largest: Amount,
    /// The nodes that have gained room since the last pass.
    fresh: Vec<NodeId>,
    /// The open classes, unless that has to be worked out again.
    open: Option<Mask>,
}

pub fn bit(class: ClassId) -> Mask {
    1 << (class.0 % Mask::BITS)
}

impl Classes {
    pub fn join(&mut self, shape: Shape) -> ClassId {
        let id = *self.ids.entry(shape).or_insert_with_key(|shape| {
            (self.open, self.largest) = (None, self.largest.with(shape.need, u64::max));
            self.classes.insert(Class { shape: shape.clone(), open: true, scarce: false, asks: 0 })
        });
        self.classes[id].asks += 1;
        id
    }

    pub fn leave(&mut self, id: ClassId) {
        self.classes[id].asks -= 1;
        if self.classes[id].asks == 0 {
            self.ids.remove(&self.classes.remove(id).shape);
            let needs = self.classes.iter().map(|(_, class)| class.shape.need);
            self.largest = needs.fold(Amount::NONE, |most, need| most.with(need, u64::max));
        }
    }

    pub fn mask(&self, select: impl Fn(&Class) -> bool) -> Mask {
        let selected = self.classes.iter().filter(|(_, class)| select(class));
        selected.fold(0, |mask, (id, _)| mask | bit(id))
    }

    /// Whether some may have the same bit.
    pub fn are_crowded(&self) -> bool {
        self.classes.span() > Mask::BITS
    }

    /// Whether each would fit in this much.
    pub fn all_fit_in(&self, room: Amount) -> bool {
        self.largest.fits_in(room)
    }

    /// All those that have the same bit, itself too.
    pub fn sharing(&self, id: ClassId) -> impl Iterator<Item = &Class> {
        let ids = (id.0 % Mask::BITS..self.classes.span()).step_by(Mask::BITS as usize);
        ids.filter_map(|id| self.classes.get(Id(id)))
    }

    /// None if there are too many to have kept.
    pub fn fresh(&self) -> Option<&[NodeId]> {
        (self.fresh.len() <= MAX_FRESH).then_some(&self.fresh)
    }

    /// A node has gained room.
    pub fn freshen(&mut self, node: NodeId) {
        self.open = None;
        if self.fresh.len() <= MAX_FRESH && !self.fresh.contains(&node) {
            self.fresh.push(node);
        }
    }

    /// These might now fit on any node.
    pub fn reopen(&mut self, select: impl Fn(&Shape) -> bool) {
        self.open = None;
        self.classes.iter_mut().for_each(|(_, class)| class.scarce &= !select(&class.shape));
    }

    pub fn close(&mut self, id: ClassId) {
        (self.classes[id].scarce, self.open) = (true, None);
    }

    /// The classes that may fit somewhere.
    pub fn open(&mut self, nodes: &Nodes, tags: &Tags) -> Mask {
        if self.fresh.len() > MAX_FRESH {
            self.fresh.clear();
            self.reopen(|_| true);
        }
        if let Some(open) = self.open.filter(|_| self.fresh.is_empty()) {
            return open;
        }
        let mut open = 0;
        for (id, class) in self.classes.iter_mut() {
            let fits = |&node: &NodeId| class.shape.fits(nodes, tags, node);
            class.open = !class.scarce || self.fresh.iter().any(fits);
            open |= if class.open { bit(id) } else { 0 };
        }
        *self.open.insert(open)
    }

    /// Ends a pass, right after a call of [`Self::open`].
    pub fn forget_fresh(&mut self) {
        if !self.fresh.is_empty() {
            self.fresh.clear();
            self.classes.iter_mut().for_each(|(_, class)| class.scarce = !class.open);
        }
    }
}

impl Index<ClassId> for Classes {
    type Output = Class;

    fn index(&self, id: ClassId) -> &Class {
        &self.classes[id]
    }
}
