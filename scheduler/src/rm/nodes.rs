//! What is booked on each node, and indexes of the room that is left.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
    ops::Index,
};

use heddle_proto::{ContainerId, NodeName};

use super::{
    amount::{Amount, COUNTS, CPUS, DIMENSIONS, MEMORY},
    slab::{ClaimId, Id, NodeId, Slab},
};

pub struct Node {
    pub name: NodeName,
    pub capacity: Option<Amount>,
    pub open: bool,
    pub rack: String,
    pub labels: Vec<String>,
    pub allocated: Amount,
    pub reserved: Amount,
    /// The part of `allocated` that has been asked to go.
    pub leaving: Amount,
    /// The part of `allocated` that masters hold.
    pub masters: Amount,
    /// It takes no more masters.
    pub gated: bool,
    pub containers: Vec<ContainerId>,
    /// In the order in which they are met.
    pub claims: Vec<ClaimId>,
    /// What the lists have it down for.
    free: Option<Amount>,
    /// The lists that it is in while it is open.
    pools: Vec<usize>,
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

/// Free CPUs, then free memory.
type Offer = (u64, u64, Reverse<NodeId>);

// After these two lists comes one for each count, of the nodes that have some free, and then one
// for each label.
const UNLABELLED: usize = 0;
const SHARED: usize = 1;

#[derive(Default)]
pub struct Nodes {
    nodes: Slab<'n', Node>,
    names: HashMap<String, NodeId>,
    racks: HashMap<String, BTreeSet<NodeId>>,
    labels: HashMap<String, usize>,
    lists: Vec<BTreeSet<Offer>>,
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
                pools: Vec::new(),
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
        self.list(id, false);
        change(&mut self.nodes[id]);
        self.list(id, true);
    }

    /// The way to change what a node is, or whether it is open.
    pub fn describe(&mut self, id: NodeId, exclusive: &[String], change: impl FnOnce(&mut Node)) {
        self.list(id, false);
        let node = &mut self.nodes[id];
        let (old, old_rack) = (node.offered(), node.rack.clone());
        change(node);
        self.total = self.total - old.unwrap_or_default() + node.offered().unwrap_or_default();
        self.open = self.open + usize::from(node.offered().is_some()) - usize::from(old.is_some());
        self.racks.entry(old_rack).or_default().remove(&id);
        self.racks.entry(node.rack.clone()).or_default().insert(id);

        let is_exclusive = node.labels.iter().any(|label| exclusive.contains(label));
        let served = node.labels.iter().filter(|label| !is_exclusive || exclusive.contains(label));
        let labelled = served.map(|label| {
            let next = DIMENSIONS + self.labels.len();
            *self.labels.entry(label.clone()).or_insert(next)
        });
        let general = if node.labels.is_empty() { UNLABELLED } else { SHARED };
        node.pools = labelled.chain((!is_exclusive).then_some(general)).collect();
        self.lists.resize(DIMENSIONS + self.labels.len(), BTreeSet::new());
        self.list(id, true);
    }

    pub fn configure(&mut self, exclusive: &[String], ignore_cpus: bool) {
        self.lists.iter_mut().for_each(BTreeSet::clear);
        self.ignore_cpus = ignore_cpus;
        self.nodes.ids().into_iter().for_each(|id| self.describe(id, exclusive, |_| ()));
    }

    fn list(&mut self, id: NodeId, listed: bool) {
        let node = &mut self.nodes[id];
        if listed {
            node.free = node.offered().map(|all| all - node.allocated - node.reserved);
        }
        let Some(free) = &node.free else { return };
        let offer = (if self.ignore_cpus { 0 } else { free[CPUS] }, free[MEMORY], Reverse(id));
        for list in node.pools.iter().copied().chain(COUNTS.filter(|&d| free[d] > 0)) {
            let list = &mut self.lists[list];
            let _ = if listed { list.insert(offer) } else { list.remove(&offer) };
        }
    }

    /// The lists of the nodes that serve a label, the better first.
    fn pools(&self, label: &str) -> [Option<usize>; 2] {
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
        let scarce = COUNTS.into_iter().find(|&d| need[d] > 0);
        self.pools(label).into_iter().flatten().find_map(|pool| {
            let list = self.lists.get(scarce.unwrap_or(pool))?;
            // The rest of those with as many CPUs are skipped once one has too little memory.
            let enough = heads(list).take_while(|&(cpus, ..)| cpus >= need[CPUS]);
            enough.filter(|&(_, memory, _)| memory >= need[MEMORY]).find_map(|head| {
                let least = (head.0, need[MEMORY], Reverse(Id(u32::MAX)));
                let rest = std::iter::once_with(|| list.range(least..head).rev()).flatten();
                let mut nodes = std::iter::once(&head).chain(rest).map(|&(.., Reverse(id))| id);
                nodes.find(|&id| self.nodes[id].pools.contains(&pool) && accept(id))
            })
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
    pub fn emptiest(&self, label: &str) -> impl Iterator<Item = NodeId> {
        let lists = self.pools(label).into_iter().filter_map(|pool| self.lists.get(pool?));
        lists.flat_map(heads).map(|(.., Reverse(id))| id)
    }

    /// The one of these that [`Self::find`] would prefer.
    pub fn best_of(&self, nodes: impl Iterator<Item = NodeId>) -> Option<NodeId> {
        nodes.max_by_key(|&id| {
            let (node, free) = (&self.nodes[id], self.nodes[id].free().unwrap_or_default());
            let cpus = if self.ignore_cpus { 0 } else { free[CPUS] };
            (node.labels.is_empty(), cpus, free[MEMORY], Reverse(id))
        })
    }
}

/// The best offer for each amount of free CPU, from the most down.
fn heads(list: &BTreeSet<Offer>) -> impl Iterator<Item = Offer> {
    let mut below: Option<Offer> = None;
    std::iter::from_fn(move || {
        let head = *below.map_or_else(|| list.last(), |below| list.range(..below).next_back())?;
        below = Some((head.0, 0, Reverse(Id(u32::MAX))));
        Some(head)
    })
}

impl Index<NodeId> for Nodes {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id]
    }
}
