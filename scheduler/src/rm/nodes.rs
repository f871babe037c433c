//! What is booked on each node, and where there is room.

use std::{
    cell::{Ref, RefCell},
    collections::BTreeSet,
    ops::Index,
};

use hashbrown::HashMap;
use heddle_proto::NodeName;

use super::{
    amount::{Amount, COUNTS, CPUS, DIMENSIONS, MEMORY},
    offers::{Lists, Offer, Offers},
    slab::{ClaimId, NodeId, Slab, Slot},
};

/// What every grant reads comes first.
#[repr(C)]
pub struct Node {
    pub containers: Vec<Slot>,
    /// In the order in which they are met.
    pub claims: Vec<ClaimId>,
    pub name: NodeName,
    /// The lists that it is in while it is open.
    pools: Lists,
    pub open: bool,
    /// It takes no more masters.
    pub gated: bool,
    free: Option<Amount>,
    pub capacity: Option<Amount>,
    pub allocated: Amount,
    pub reserved: Amount,
    /// The part of `allocated` that masters hold.
    pub masters: Amount,
    /// The part of `allocated` that has been asked to go.
    pub leaving: Amount,
    pub rack: String,
    pub labels: Vec<String>,
}

impl Node {
    /// Its capacity, if it takes work.
    pub fn offered(&self) -> Option<Amount> {
        self.capacity.filter(|_| self.open)
    }

    pub fn free(&self) -> Option<Amount> {
        self.free
    }
}

// After these two lists comes one for each count, of the nodes that have some free, and then one
// for each label.
const UNLABELLED: u32 = 0;
const SHARED: u32 = 1;

#[derive(Default)]
pub struct Nodes {
    nodes: Slab<'n', Node>,
    names: HashMap<String, NodeId>,
    racks: HashMap<String, BTreeSet<NodeId>>,
    labels: HashMap<String, u32>,
    offers: RefCell<Offers>,
    ignore_cpus: bool,
    /// The capacity of the open nodes, and their number.
    pub total: Amount,
    pub open: usize,
}

impl Nodes {
    pub fn named(&self, name: &str) -> Option<NodeId> {
        self.names.get(name).copied()
    }

    pub fn enter(&mut self, name: &NodeName) -> NodeId {
        self.named(name.as_str()).unwrap_or_else(|| {
            let id = self.nodes.insert(Node {
                name: name.clone(),
                capacity: None,
                open: false,
                rack: String::new(),
                labels: Vec::new(),
                allocated: Amount::NONE,
                reserved: Amount::NONE,
                leaving: Amount::NONE,
                masters: Amount::NONE,
                gated: false,
                containers: Vec::new(),
                claims: Vec::new(),
                free: None,
                pools: Lists::new(),
            });
            self.names.insert(name.to_string(), id);
            id
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        self.nodes.iter()
    }

    pub fn in_rack(&self, rack: &str) -> impl Iterator<Item = NodeId> {
        self.racks.get(rack).into_iter().flatten().copied()
    }

    /// The way to change a node's books, so that the lists are always right.
    pub fn update(&mut self, id: NodeId, change: impl FnOnce(&mut Node)) {
        let node = &mut self.nodes[id];
        change(node);
        node.free = node.offered().map(|all| all - node.allocated - node.reserved);
        self.offers.get_mut().outdate(id);
    }

    /// The way to change what a node is, or whether it is open.
    pub fn describe(&mut self, id: NodeId, exclusive: &[String], change: impl FnOnce(&mut Node)) {
        let node = &mut self.nodes[id];
        let (old, old_rack) = (node.offered(), node.rack.clone());
        change(node);
        self.total = self.total - old.unwrap_or_default() + node.offered().unwrap_or_default();
        self.open = self.open + usize::from(node.offered().is_some()) - usize::from(old.is_some());
        if self.racks.get_mut(&old_rack).is_some_and(|rack| rack.remove(&id) && rack.is_empty()) {
            self.racks.remove(&old_rack);
        }
        self.racks.entry(node.rack.clone()).or_default().insert(id);

        let is_exclusive = node.labels.iter().any(|label| exclusive.contains(label));
        let served = node.labels.iter().filter(|label| !is_exclusive || exclusive.contains(label));
        let labelled = served.map(|label| {
            let next = (DIMENSIONS + self.labels.len()) as u32;
            *self.labels.entry(label.clone()).or_insert(next)
        });
        let general = if node.labels.is_empty() { UNLABELLED } else { SHARED };
        node.pools = labelled.chain((!is_exclusive).then_some(general)).collect();
        self.update(id, |_| ());
    }

    pub fn configure(&mut self, exclusive: &[String], ignore_cpus: bool) {
        self.ignore_cpus = ignore_cpus;
        self.nodes.ids().into_iter().for_each(|id| self.describe(id, exclusive, |_| ()));
    }

    fn offer(&self, id: NodeId, free: Amount) -> Offer {
        Offer::new(if self.ignore_cpus { 0 } else { free[CPUS] }, free[MEMORY], id)
    }

    fn offers(&self) -> Ref<'_, Offers> {
        if !self.offers.borrow().is_current() {
            self.offers.borrow_mut().refresh(|id| {
                let (free, mut lists) = (self[id].free?, Lists::from_slice(&self[id].pools));
                COUNTS.filter(|&d| free[d] > 0).for_each(|d| lists.push(d as u32));
                Some((self.offer(id, free), lists))
            });
        }
        self.offers.borrow()
    }

    /// The lists of the nodes that serve a label, the better first.
    fn pools(&self, label: &str) -> [Option<u32>; 2] {
        match label {
            "" => [Some(UNLABELLED), Some(SHARED)],
            _ => [self.labels.get(label).copied(), None],
        }
    }

    pub fn serves(&self, id: NodeId, label: &str) -> bool {
        self.pools(label).iter().flatten().any(|pool| self.nodes[id].pools.contains(pool))
    }

    /// The accepted node with the most free CPUs, which spreads work.
    pub fn find(
        &self,
        need: Amount,
        label: &str,
        mut accept: impl FnMut(NodeId) -> bool,
    ) -> Option<NodeId> {
        let scarce = COUNTS.into_iter().find(|&d| need[d] > 0).map(|d| d as u32);
        self.pools(label).into_iter().flatten().find_map(|pool| {
            let accept = |id| self[id].pools.contains(&pool) && accept(id);
            self.offers().find(scarce.unwrap_or(pool), (need[CPUS], need[MEMORY]), accept)
        })
    }

    /// The same within some racks. If they are much of the cluster, as the one default rack is, the
    /// lists are quicker than a look at each of their nodes.
    pub fn find_in(
        &self,
        racks: &[String],
        need: Amount,
        label: &str,
        accept: impl Fn(&NodeId) -> bool,
    ) -> Option<NodeId> {
        let members = racks.iter().filter_map(|rack| self.racks.get(rack));
        if members.clone().map(BTreeSet::len).sum::<usize>() * 4 > self.open {
            return self.find(need, label, |id| racks.contains(&self[id].rack) && accept(&id));
        }
        self.best_of(members.flatten().copied().filter(accept))
    }

    /// For each amount of free CPU, the node with the most free memory.
    pub fn emptiest(&self, label: &str) -> Vec<NodeId> {
        let offers = self.offers();
        self.pools(label).into_iter().flatten().flat_map(|pool| offers.emptiest(pool)).collect()
    }

    /// The one of these that [`Self::find`] would prefer.
    pub fn best_of(&self, nodes: impl Iterator<Item = NodeId>) -> Option<NodeId> {
        nodes.max_by_key(|&id| {
            (
                self[id].pools.contains(&UNLABELLED),
                self.offer(id, self[id].free.unwrap_or_default()),
            )
        })
    }
}

impl Index<NodeId> for Nodes {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id]
    }
}
