//! Lists of nodes by the room that they have left.

use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::slab::{Id, NodeId};

/// Numbers of lists.
pub type Lists = SmallVec<[u32; 4]>;

/// Sorts by free CPUs, then by free memory, and then puts the older node last, which is best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Offer(u128);

impl Offer {
    /// The most CPUs or memory that it can tell.
    pub const MOST: u64 = (1 << 48) - 1;

    pub fn new(cpus: u64, memory: u64, Id(node): NodeId) -> Self {
        let [cpus, memory] = [cpus, memory].map(|free| u128::from(free.min(Self::MOST)));
        Self(cpus << 80 | memory << 32 | u128::from(!node))
    }

    fn least(cpus: u64, memory: u64) -> Self {
        Self::new(cpus, memory, Id(u32::MAX))
    }

    fn cpus(self) -> u64 {
        (self.0 >> 80) as u64
    }

    fn node(self) -> NodeId {
        Id(!(self.0 as u32))
    }
}

/// They are brought up to date only when they are read, which in a full cluster is seldom.
#[derive(Default)]
pub struct Offers {
    lists: Vec<BTreeSet<Offer>>,
    /// By node: what it is down for and where, and whether it is among the `stale`.
    entries: Vec<Option<(Offer, Lists)>>,
    is_stale: Vec<bool>,
    stale: Vec<NodeId>,
}

impl Offers {
    pub fn outdate(&mut self, node: NodeId) {
        let at = node.0 as usize;
        if self.entries.len() <= at {
            self.entries.resize(at + 1, None);
            self.is_stale.resize(at + 1, false);
        }
        if !std::mem::replace(&mut self.is_stale[at], true) {
            self.stale.push(node);
        }
    }

    pub fn is_current(&self) -> bool {
        self.stale.is_empty()
    }

    pub fn refresh(&mut self, entry: impl Fn(NodeId) -> Option<(Offer, Lists)>) {
        while let Some(node) = self.stale.pop() {
            self.is_stale[node.0 as usize] = false;
            let listed = &mut self.entries[node.0 as usize];
            if let Some((offer, lists)) = listed {
                lists.iter().for_each(|&list| _ = self.lists[list as usize].remove(offer));
            }
            *listed = entry(node);
            let Some((offer, lists)) = listed else { continue };
            for list in lists.iter().map(|&list| list as usize) {
                if self.lists.len() <= list {
                    self.lists.resize(list + 1, BTreeSet::new());
                }
                self.lists[list].insert(*offer);
            }
        }
    }

    /// The best accepted node in a list that has this much.
    pub fn find(
        &self,
        list: u32,
        (cpus, memory): (u64, u64),
        mut accept: impl FnMut(NodeId) -> bool,
    ) -> Option<NodeId> {
        let list = self.lists.get(list as usize)?;
        // The rest of those with as many CPUs are skipped once one has too little memory.
        heads(list).take_while(|head| head.cpus() >= cpus).find_map(|head| {
            let least = Some(Offer::least(head.cpus(), memory)).filter(|&least| least <= head)?;
            if accept(head.node()) {
                return Some(head.node());
            }
            list.range(least..head).rev().map(|offer| offer.node()).find(|&node| accept(node))
        })
    }

    /// For each amount of free CPU, the node with the most free memory.
    pub fn emptiest(&self, list: u32) -> impl Iterator<Item = NodeId> {
        self.lists.get(list as usize).into_iter().flat_map(heads).map(Offer::node)
    }
}

/// The best offer for each amount of free CPU, from the most down.
fn heads(list: &BTreeSet<Offer>) -> impl Iterator<Item = Offer> {
    let mut below: Option<Offer> = None;
    std::iter::from_fn(move || {
        let head = *below.map_or_else(|| list.last(), |below| list.range(..below).next_back())?;
        below = Some(Offer::least(head.cpus(), 0));
        Some(head)
    })
}
