//! Asks as they wait: which class each is in, and how far from its preferred nodes it will go.

use heddle_proto::{ApplicationId, Timestamp};

use super::{
    Ask, ResourceManager, Size,
    classes::{Affinity, Near, Shape, bit},
    lines::Rank,
    slab::{AccountId, AppId, ClaimId, ClassId, Id, WishId},
};

/// An ask that is not yet met.
pub struct Wish {
    pub app: AppId,
    pub account: AccountId,
    pub class: ClassId,
    pub id: u32,
    pub ask: Ask,
    /// After defaults and rounding.
    pub size: Size,
    pub claims: Vec<ClaimId>,
    /// Since when it has waited for locality, and when it next settles for less.
    pub patient_since: Option<Timestamp>,
    pub relaxes: Option<Timestamp>,
    /// Since its last grant: when it was first seen waiting, and when room first went to another.
    pub waits_since: Option<Timestamp>,
    pub passed_over: Option<Timestamp>,
    /// How many of its reservations ran out of time.
    pub lapses: u32,
    born: u64,
}

impl Wish {
    fn rank(&self) -> Rank {
        [self.ask.priority.into(), self.born, 0]
    }
}

const NO_CLASS: ClassId = Id(u32::MAX);

impl ResourceManager {
    /// Replaces the application's ask with this id. A count of 0 withdraws it.
    pub fn ask(&mut self, application: ApplicationId, id: u32, ask: Ask) {
        let Some(app) = self.live(application) else { return };
        if let Some(old) = self.applications[app].wish(id) {
            self.set_count(old, ask.count);
            if ask.count == 0 || self.wishes[old].ask == ask {
                return;
            }
            self.set_count(old, 0);
        }
        if ask.count > 0 {
            let born = self.tick();
            let wish = self.wishes.insert(Wish {
                app,
                account: self.applications[app].account,
                class: NO_CLASS,
                id,
                size: self.size_for(&ask.size),
                ask,
                claims: Vec::new(),
                patient_since: None,
                relaxes: None,
                waits_since: None,
                passed_over: None,
                lapses: 0,
                born,
            });
            let wishes = &mut self.applications[app].wishes;
            wishes.insert(wishes.partition_point(|&(other, _)| other < id), (id, wish));
            self.classify(wish);
        }
    }

    pub fn withdraw_all(&mut self, application: ApplicationId) {
        let Some(app) = self.live(application) else { return };
        for (_, wish) in self.applications[app].wishes.clone() {
            self.set_count(wish, 0);
        }
    }

    pub fn outstanding(&self, application: ApplicationId, id: u32) -> u32 {
        let wish = self.live(application).and_then(|app| self.applications[app].wish(id));
        wish.map_or(0, |wish| self.wishes[wish].ask.count)
    }

    /// At 0 the wish is gone.
    pub(super) fn set_count(&mut self, id: WishId, count: u32) {
        self.wishes[id].ask.count = count;
        while let Some(&[.., surplus]) = self.wishes[id].claims.get(count as usize..) {
            self.unclaim(surplus);
        }
        if count == 0 {
            self.set_relaxation(id, None);
            let wish = self.wishes.remove(id);
            let application = &mut self.applications[wish.app];
            application.wishes.retain(|&mut (_, other)| other != id);
            application.patient.remove(&(wish.ask.priority, id));
            self.classes.leave(wish.class);
            self.tree[wish.account].line.set(id, Some(wish.rank()), None);
            self.tree.update(wish.account, |_| ());
            self.worth_a_pass = true;
        }
    }

    /// Sizes all that waits anew, since defaults and rounding depend on the nodes.
    pub(super) fn resize_wishes(&mut self) {
        for id in self.wishes.ids() {
            let size = self.size_for(&self.wishes[id].ask.size);
            if size != self.wishes[id].size {
                self.unclaim_all(id);
                self.wishes[id].size = size;
            }
            self.classify(id);
        }
    }

    /// Puts a wish in the class that it now belongs to.
    pub(super) fn classify(&mut self, id: WishId) {
        let (shape, relaxes) = self.shape_of(&self.wishes[id]);
        self.set_relaxation(id, relaxes);
        let wish = &mut self.wishes[id];
        let (patient, key) = (&mut self.applications[wish.app].patient, (wish.ask.priority, id));
        let _ = if shape.within.is_some() { patient.insert(key) } else { patient.remove(&key) };
        let class = self.classes.join(shape);
        let old = std::mem::replace(&mut wish.class, class);
        if old != NO_CLASS {
            self.classes.leave(old);
        }
        if old != class {
            let (was, place) = ((old != NO_CLASS).then(|| wish.rank()), (wish.rank(), bit(class)));
            self.tree[wish.account].line.set(id, was, Some(place));
            self.tree.update(wish.account, |account| account.barred &= !bit(class));
            self.worth_a_pass = true;
        }
    }

    /// With the time at which that changes by itself.
    fn shape_of(&self, wish: &Wish) -> (Shape, Option<Timestamp>) {
        let Ask { place, role, avoid, .. } = &wish.ask;
        let mut shape = Shape {
            need: self.dimensions.need(&wish.size),
            amount: self.dimensions.amount(&wish.size),
            role: *role,
            claimant: !wish.claims.is_empty(),
            label: place.label.clone(),
            avoid: avoid.clone(),
            within: None,
            affinity: None,
        };
        let suits = |shape: &Shape, node| shape.objection(&self.nodes, &self.tags, node).is_none();
        if !avoid.is_empty() && !self.nodes.iter().any(|(node, _)| suits(&shape, node)) {
            shape.avoid.clear();
        }
        // No time is spent waiting for a place that could never hold it.
        let placement = &self.settings.placement;
        let since = wish.patient_since.unwrap_or(self.now);
        let leaves_nodes = since + placement.node_delay.0;
        let leaves_racks = leaves_nodes + placement.rack_delay.0;
        let Near { nodes, racks } = self.preferred(wish);
        let mut on_nodes = nodes.iter().filter_map(|name| self.nodes.named(name));
        let on_nodes = on_nodes.any(|node| suits(&shape, node));
        let on_racks = racks.iter().any(|rack| self.nodes.in_rack(rack).any(|n| suits(&shape, n)));
        let relaxes = if on_nodes && self.now < leaves_nodes {
            shape.within = Some(Near { nodes, racks: Vec::new() });
            Some(leaves_nodes)
        } else if (on_nodes || on_racks) && self.now < leaves_racks {
            shape.within = Some(Near { nodes, racks });
            Some(leaves_racks)
        } else {
            None
        };
        shape.affinity = (!place.rules.is_empty()).then(|| Affinity {
            user: self.applications[wish.app].entry.user.clone(),
            tags: place.tags.clone(),
            rules: place.rules.clone(),
        });
        // Its clock starts at the next pass, which is the first to know the time.
        let prefers = !place.nodes.is_empty() || !place.racks.is_empty();
        (shape, if prefers && wish.patient_since.is_none() { Some(Timestamp(0)) } else { relaxes })
    }

    /// The nodes that it names, and the racks that it names or they are in.
    pub(super) fn preferred(&self, wish: &Wish) -> Near {
        let place = &wish.ask.place;
        let theirs = place.nodes.iter().filter_map(|name| self.nodes.named(name));
        let racks = place.racks.iter().chain(theirs.map(|node| &self.nodes[node].rack));
        let mut racks: Vec<_> = racks.filter(|rack| !rack.is_empty()).cloned().collect();
        racks.sort();
        racks.dedup();
        Near { nodes: place.nodes.clone(), racks }
    }

    fn set_relaxation(&mut self, id: WishId, at: Option<Timestamp>) {
        if let Some(old) = std::mem::replace(&mut self.wishes[id].relaxes, at) {
            self.relaxations.remove(&(old, id));
        }
        self.relaxations.extend(at.map(|at| (at, id)));
    }

    pub(super) fn relax(&mut self) {
        while let Some(&(_, id)) = self.relaxations.first().filter(|&&(at, _)| at <= self.now) {
            self.wishes[id].patient_since.get_or_insert(self.now);
            self.classify(id);
        }
    }
}
