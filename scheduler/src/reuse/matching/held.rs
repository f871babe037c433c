//! The containers in hand: each idle one's ladder and clock, and a session's minimum.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use heddle_proto::{Bytes, ContainerId};

use super::{
    index::{Index, Spot},
    queues::QueueId,
    requests::Entry,
};
use crate::reuse::{Site, signature::Signature};

/// How far from its node an idle container looks for work.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Rung {
    Node,
    Rack,
    Any,
}

pub struct Held {
    pub site: Site,
    pub signature: Signature,
    /// The queue that it counts against while it is busy.
    pub serves: Option<QueueId>,
    idle: Option<Idle>,
}

#[derive(Clone, Copy)]
pub struct Idle {
    pub since: Duration,
    pub rung: Rung,
    /// When it takes the next rung. `None` on the last.
    pub climbs: Option<Duration>,
    pub expires: Option<Duration>,
}

#[derive(Default)]
pub struct Holdings {
    all: BTreeMap<ContainerId, Held>,
    /// The rest hold only idle containers.
    index: Index<Signature, ContainerId>,
    pub idle: BTreeSet<ContainerId>,
    on_rung: [BTreeSet<ContainerId>; 3],
    timers: BTreeSet<(Duration, ContainerId)>,
    /// A session's minimum, if it has been chosen and is still the best choice.
    kept: Option<BTreeSet<ContainerId>>,
}

impl Rung {
    pub fn next(self) -> Option<Self> {
        match self {
            Self::Node => Some(Self::Rack),
            Self::Rack => Some(Self::Any),
            Self::Any => None,
        }
    }
}

impl Idle {
    fn due(&self) -> Option<Duration> {
        self.climbs.into_iter().chain(self.expires).min()
    }
}

impl Held {
    pub fn memory(&self) -> Bytes {
        self.signature.size().memory
    }

    /// What it offers on a rung. The first is itself.
    pub fn spots(&self, id: ContainerId, rung: Rung) -> Vec<Spot> {
        let mut spots =
            vec![Spot::Container(id), Spot::Node(self.site.node.to_string()), Spot::Anywhere];
        spots.extend((rung >= Rung::Rack).then(|| Spot::Rack(self.site.rack.clone())));
        spots.extend((rung >= Rung::Any).then_some(Spot::Elsewhere));
        spots
    }
}

impl Holdings {
    pub fn get(&self, id: ContainerId) -> Option<&Held> {
        self.all.get(&id)
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    /// It stops being idle.
    pub fn take(&mut self, id: ContainerId) -> Option<(&mut Held, Option<Idle>)> {
        let held = self.all.get_mut(&id)?;
        let idle = held.idle.take();
        if let Some(idle) = idle {
            self.index.remove(held.spots(id, idle.rung), &held.signature, id);
            self.idle.remove(&id);
            self.on_rung[idle.rung as usize].remove(&id);
            idle.due().map(|due| self.timers.remove(&(due, id)));
            self.kept.take_if(|kept| kept.contains(&id));
        }
        Some((held, idle))
    }

    pub fn insert(&mut self, id: ContainerId, site: Site, signature: Signature) {
        self.take(id);
        self.all.insert(id, Held { site, signature, serves: None, idle: None });
    }

    pub fn remove(&mut self, id: ContainerId) {
        self.take(id);
        self.all.remove(&id);
    }

    /// Begins a spell of idleness, or goes on with it in another state.
    pub fn rest(&mut self, id: ContainerId, idle: Idle) {
        let kept = self.kept.take().filter(|_| self.idle.contains(&id));
        let Some((held, _)) = self.take(id) else { return };
        held.idle = Some(idle);
        let (spots, signature) = (held.spots(id, idle.rung), held.signature.clone());
        self.index.insert(spots, &signature, id);
        self.idle.insert(id);
        self.on_rung[idle.rung as usize].insert(id);
        self.timers.extend(idle.due().map(|due| (due, id)));
        self.kept = kept;
    }

    pub fn next_due(&self) -> Option<(Duration, ContainerId, Idle)> {
        let &(due, id) = self.timers.first()?;
        Some((due, id, self.all.get(&id)?.idle?))
    }

    /// An idle container that has climbed at least this high.
    pub fn as_high_as(&self, rung: Rung) -> Option<ContainerId> {
        self.on_rung[rung as usize..].iter().filter_map(BTreeSet::first).min().copied()
    }

    /// The nearest idle container that serves a request, and of those the smallest.
    pub fn best(&self, entry: &Entry) -> Option<ContainerId> {
        let request = &entry.request;
        entry.spots().iter().find_map(|spot| {
            let serving = self.index.groups(spot).filter(|(has, _)| has.serves(&request.signature));
            let mut ids = serving.flat_map(|(_, ids)| ids);
            ids.find(|id| !request.shuns(&self.all[id].site.node)).copied()
        })
    }

    /// Whether it is among the `minimum` used ones that cover the most racks, and then nodes.
    pub fn is_kept(&mut self, id: ContainerId, minimum: usize) -> bool {
        /// Puts the first of each kind first, then the second of each, and so on.
        fn deal<K: Ord>(ids: &mut [ContainerId], kind: impl Fn(&ContainerId) -> K) {
            let mut seen = BTreeMap::new();
            let turn = |id| (id, *seen.entry(kind(&id)).and_modify(|n| *n += 1).or_insert(0));
            let turns: BTreeMap<ContainerId, usize> = ids.iter().copied().map(turn).collect();
            ids.sort_by_key(|id| turns[id]);
        }
        let choose = || {
            let used = self.idle.iter().filter(|id| !self.all[id].signature.is_fresh());
            let mut ids: Vec<_> = used.copied().collect();
            deal(&mut ids, |id| &self.all[id].site.node);
            deal(&mut ids, |id| &self.all[id].site.rack);
            ids.into_iter().take(minimum).collect()
        };
        minimum > 0 && self.kept.get_or_insert_with(choose).contains(&id)
    }
}
