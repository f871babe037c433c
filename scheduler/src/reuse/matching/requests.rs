//! What waits for a container, and what the resource manager has been asked for on its behalf.

use std::collections::{BTreeMap, BTreeSet};

use heddle_proto::{Bytes, ContainerId, NodeName, v1};

use super::{
    held::Rung,
    index::Spot,
    policy::{Order, Policy, Rank, Standing},
    queues::{QueueId, Queues},
};
use crate::reuse::signature::Signature;

/// Also the id of its ask. Of two requests of one merit, the smaller id is served first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestId(pub u32);

/// Stands for any number of tasks that are alike.
#[derive(Clone)]
pub struct Request {
    pub standing: Standing,
    pub signature: Signature,
    /// The container that it would like best.
    pub affinity: Option<ContainerId>,
    pub place: v1::Place,
    /// The racks of the nodes that it prefers.
    pub near: Vec<String>,
    /// Nodes that hold its inputs. It takes a container there first, but never waits for one.
    pub holders: Vec<NodeName>,
    /// It takes a container there only if that was granted for it.
    pub avoid: Vec<NodeName>,
    /// Where other attempts of its task run. It never goes there.
    pub siblings: Vec<NodeName>,
    /// `None` leaves these to the settings.
    pub rack_fallback: Option<bool>,
    pub any_fallback: Option<bool>,
}

pub struct Entry {
    pub request: Request,
    pub queue: QueueId,
    order: Order,
    /// How far from its hints it goes for a warm container.
    reach: Rung,
    pub wanted: u32,
    /// It is given no warm container.
    pub blocked: bool,
    /// What the resource manager still owes.
    asked: u32,
    /// The resource manager knows an older form of it.
    revised: bool,
}

#[derive(Default)]
pub struct Requests {
    entries: BTreeMap<RequestId, Entry>,
    /// This and the next three hold only requests that wait for a warm container.
    pub queues: Queues,
    /// Those that have not looked for an idle one since they began to wait.
    unsought: BTreeMap<QueueId, BTreeSet<(Order, RequestId)>>,
    /// How many have each reach.
    reaches: [usize; 3],
    /// How many name a container.
    pub particular: usize,
    unasked: BTreeSet<RequestId>,
    /// Those that want more than they were allowed to ask for.
    put_off: BTreeSet<RequestId>,
}

impl Request {
    fn has_hints(&self) -> bool {
        !self.place.nodes.is_empty() || !self.place.racks.is_empty()
    }

    pub(super) fn shuns(&self, node: &NodeName) -> bool {
        self.avoid.contains(node) || self.siblings.contains(node)
    }

    /// With these defaults for its two switches.
    pub(super) fn reach(&self, (rack, any): (bool, bool)) -> Rung {
        let any = self.any_fallback.unwrap_or(any && self.rack_fallback != Some(false));
        match (any, self.rack_fallback.unwrap_or(rack)) {
            _ if !self.has_hints() => Rung::Node,
            (true, _) => Rung::Any,
            (_, true) => Rung::Rack,
            _ => Rung::Node,
        }
    }
}

impl Entry {
    /// From best to worst.
    pub fn spots(&self) -> Vec<Spot> {
        let Request { affinity, place, near, holders, .. } = &self.request;
        let nodes = place.nodes.iter().cloned().chain(holders.iter().map(NodeName::to_string));
        let racks = place.racks.iter().chain(near).filter(|_| self.reach >= Rung::Rack);
        let last = match self.request.has_hints() {
            true => (self.reach == Rung::Any).then_some(Spot::Elsewhere),
            false => Some(Spot::Anywhere),
        };
        let first = affinity.map(Spot::Container).into_iter();
        first
            .chain(nodes.map(Spot::Node))
            .chain(racks.cloned().map(Spot::Rack))
            .chain(last)
            .collect()
    }

    fn waits(&self) -> bool {
        self.wanted > 0 && !self.blocked
    }
}

impl Requests {
    pub fn new(policy: Policy) -> Self {
        Self { queues: Queues::new(policy), ..Self::default() }
    }

    pub fn get(&self, id: RequestId) -> Option<&Entry> {
        self.entries.get(&id)
    }

    pub fn put(&mut self, id: RequestId, request: Request, reach: Rung) {
        let queue = self.queues.enrol(&request.standing);
        let order = self.queues.policy.order(&request.standing);
        let old = self.take(id).map(|old| (old.wanted, old.blocked, old.asked));
        let (wanted, blocked, asked) = old.unwrap_or_default();
        let revised = asked > 0;
        let entry = Entry { request, queue, order, reach, wanted, blocked, asked, revised };
        let waits = entry.waits();
        self.entries.insert(id, entry);
        self.unasked.insert(id);
        if waits {
            self.list(id, true);
        }
    }

    /// Returns it if its ask has yet to be withdrawn.
    pub fn remove(&mut self, id: RequestId) -> Option<Request> {
        self.take(id).filter(|entry| entry.asked > 0).map(|entry| entry.request)
    }

    fn take(&mut self, id: RequestId) -> Option<Entry> {
        if self.entries.get(&id)?.waits() {
            self.list(id, false);
        }
        self.entries.remove(&id).inspect(|entry| self.queues.leave(entry.queue))
    }

    pub fn want(&mut self, id: RequestId, count: u32) {
        if self.get(id).is_some_and(|entry| entry.wanted != count) {
            self.unasked.insert(id);
            self.change(id, |entry| entry.wanted = count);
        }
    }

    pub fn change(&mut self, id: RequestId, change: impl FnOnce(&mut Entry)) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        let waited = entry.waits();
        change(entry);
        if entry.waits() != waited {
            self.list(id, !waited);
        }
    }

    fn list(&mut self, id: RequestId, waits: bool) {
        let Some(entry) = self.entries.get(&id) else { return };
        let (key, step) = ((entry.order, id), if waits { 1 } else { -1 });
        self.queues.list(entry.queue, key, (entry.spots(), &entry.request.signature), waits);
        let particular = entry.request.affinity.map(|_| &mut self.particular);
        for count in particular.into_iter().chain([&mut self.reaches[entry.reach as usize]]) {
            *count = count.saturating_add_signed(step);
        }
        if waits {
            self.unsought.entry(entry.queue).or_default().insert(key);
        } else {
            self.sought(id);
        }
    }

    /// The first of those that have yet to look for an idle container.
    pub fn next_unsought(&self) -> Option<RequestId> {
        let heads = self.unsought.iter();
        let ranks =
            heads.filter_map(|(queue, all)| self.queues.rank(*queue, *all.first()?, Bytes(0)));
        ranks.min().map(|rank| rank.request)
    }

    pub fn sought(&mut self, id: RequestId) {
        let Some(Entry { queue, order, .. }) = self.entries.get(&id) else { return };
        let all = self.unsought.get_mut(queue);
        if all.is_some_and(|all| all.remove(&(*order, id)) && all.is_empty()) {
            self.unsought.remove(queue);
        }
    }

    pub fn all_sought(&mut self) {
        self.unsought.clear();
    }

    /// If that container then goes to another request, or back, this one is asked for again.
    pub fn granted(&mut self, id: RequestId) {
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.asked = entry.asked.saturating_sub(1);
            self.unasked.insert(id);
        }
    }

    /// A request whose ask is out of date, and its count.
    pub fn next_ask(&mut self, may_grow: bool) -> Option<(RequestId, u32)> {
        if may_grow {
            self.unasked.append(&mut self.put_off);
        }
        loop {
            let id = self.unasked.pop_first()?;
            let Some(entry) = self.entries.get_mut(&id) else { continue };
            let count = if may_grow { entry.wanted } else { entry.wanted.min(entry.asked) };
            self.put_off.extend((count < entry.wanted).then_some(id));
            if std::mem::take(&mut entry.revised) || entry.asked != count {
                entry.asked = count;
                return Some((id, count));
            }
        }
    }

    /// What it would be if the request's queue held so much less.
    pub fn rank(&self, id: RequestId, less: Bytes) -> Option<Rank> {
        self.get(id).and_then(|entry| self.queues.rank(entry.queue, (entry.order, id), less))
    }

    pub fn ask_priority(&self, id: RequestId) -> Option<u32> {
        self.get(id).map(|entry| self.queues.ask_priority(entry.queue, entry.order))
    }

    /// The highest rung that would bring a container to anything that waits.
    pub fn reach(&self) -> Rung {
        let waits = |rung: &Rung| self.reaches[*rung as usize] > 0;
        [Rung::Any, Rung::Rack].into_iter().find(waits).unwrap_or(Rung::Node)
    }

    /// The first request under any of the spots that a container on this node would do for.
    pub fn best(
        &self,
        spots: &[Spot],
        node: &NodeName,
        serves: impl Fn(&Signature) -> bool,
    ) -> Option<Rank> {
        self.queues.best(spots, serves, |id| !self.entries[&id].request.shuns(node))
    }
}
