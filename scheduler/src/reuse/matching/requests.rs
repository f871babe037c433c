//! What waits for a container, and what the resource manager has been asked for on its behalf.

use std::collections::{BTreeMap, BTreeSet};

use heddle_proto::{ContainerId, NodeName, v1};

use super::index::{Index, Spot};
use crate::reuse::signature::Signature;

/// Also the id of its ask. Of two requests of one priority, the smaller id is served first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestId(pub u32);

/// Stands for any number of tasks that are alike.
#[derive(Clone)]
pub struct Request {
    /// Smaller is more urgent.
    pub priority: u32,
    pub signature: Signature,
    /// The container that it would like best.
    pub affinity: Option<ContainerId>,
    pub place: v1::Place,
    /// The racks of the nodes that it prefers.
    pub near: Vec<String>,
    pub avoid: Vec<NodeName>,
}

/// Smaller is served first.
pub type Rank = (u32, RequestId);

struct Entry {
    request: Request,
    wanted: u32,
    /// What the resource manager still owes.
    asked: u32,
    /// The resource manager knows an older form of it.
    revised: bool,
}

#[derive(Default)]
pub struct Requests {
    entries: BTreeMap<RequestId, Entry>,
    /// These three hold only requests that want a container.
    index: Index<(u32, Signature), RequestId>,
    waiting: BTreeSet<Rank>,
    /// Those that have not looked for an idle container since they began to wait.
    pub unsought: BTreeSet<Rank>,
    unasked: BTreeSet<RequestId>,
}

impl Request {
    /// From best to worst.
    pub(super) fn spots(&self) -> Vec<Spot> {
        let nodes = self.place.nodes.iter().cloned().map(Spot::Node);
        let racks = self.place.racks.iter().chain(&self.near).cloned().map(Spot::Rack);
        let has_hints = !self.place.nodes.is_empty() || !self.place.racks.is_empty();
        let last = if has_hints { Spot::Elsewhere } else { Spot::Anywhere };
        let affinity = self.affinity.map(Spot::Container);
        affinity.into_iter().chain(nodes).chain(racks).chain([last]).collect()
    }
}

impl Requests {
    pub fn get(&self, id: RequestId) -> Option<&Request> {
        self.entries.get(&id).map(|entry| &entry.request)
    }

    pub fn wanted(&self, id: RequestId) -> u32 {
        self.entries.get(&id).map_or(0, |entry| entry.wanted)
    }

    pub fn put(&mut self, id: RequestId, request: Request) {
        let wanted = self.wanted(id);
        self.want(id, 0);
        let asked = self.entries.get(&id).map_or(0, |entry| entry.asked);
        self.entries.insert(id, Entry { request, wanted: 0, asked, revised: asked > 0 });
        self.want(id, wanted);
    }

    /// Returns it if its ask has yet to be withdrawn.
    pub fn remove(&mut self, id: RequestId) -> Option<Request> {
        self.want(id, 0);
        self.entries.remove(&id).filter(|entry| entry.asked > 0).map(|entry| entry.request)
    }

    pub fn want(&mut self, id: RequestId, count: u32) {
        let Some(entry) = self.entries.get_mut(&id).filter(|it| it.wanted != count) else { return };
        let before = std::mem::replace(&mut entry.wanted, count);
        let Request { priority, signature, .. } = &entry.request;
        let (rank, group) = ((*priority, id), (*priority, signature.clone()));
        self.unasked.insert(id);
        if before == 0 {
            self.index.insert(entry.request.spots(), &group, id);
            self.waiting.insert(rank);
            self.unsought.insert(rank);
        } else if count == 0 {
            self.index.remove(entry.request.spots(), &group, id);
            self.waiting.remove(&rank);
            self.unsought.remove(&rank);
        }
    }

    /// If that container then goes to another request, or back, this one is asked for again.
    pub fn granted(&mut self, id: RequestId) {
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.asked = entry.asked.saturating_sub(1);
            self.unasked.insert(id);
        }
    }

    /// A request whose ask is out of date, and its count.
    pub fn next_ask(&mut self) -> Option<(RequestId, u32)> {
        loop {
            let id = self.unasked.pop_first()?;
            let Some(entry) = self.entries.get_mut(&id) else { continue };
            if std::mem::take(&mut entry.revised) || entry.asked != entry.wanted {
                entry.asked = entry.wanted;
                return Some((id, entry.wanted));
            }
        }
    }

    pub fn first(&self) -> Option<Rank> {
        self.waiting.first().copied()
    }

    pub fn any_has_hints(&self) -> bool {
        self.index.has(&Spot::Elsewhere)
    }

    /// The first request under any of the spots that such a container serves.
    pub fn best(&self, spots: &[Spot], has: &Signature, node: &NodeName) -> Option<Rank> {
        let mut best: Option<Rank> = None;
        for spot in spots {
            for ((priority, need), ids) in self.index.groups(spot) {
                if best.is_some_and(|(urgent, _)| urgent < *priority) {
                    break;
                }
                if has.serves(need) {
                    let id = ids.iter().find(|id| !self.entries[id].request.avoid.contains(node));
                    best = best.into_iter().chain(id.map(|id| (*priority, *id))).min();
                }
            }
        }
        best
    }
}
