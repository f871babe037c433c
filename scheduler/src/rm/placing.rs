//! The pass that grants all that can be granted, each in its turn.

use super::{
    Decision, Grant, ResourceManager,
    classes::{Class, Shape, bit},
    limits::Limit,
    lines::Mask,
    register::Container,
    slab::{NodeId, WishId},
    wishes::Wish,
};

impl ResourceManager {
    pub(super) fn pass(&mut self) {
        if !self.worth_a_pass {
            return;
        }
        self.ripe.append(&mut self.stalled);
        self.meet_claims();
        let mut served_near = Vec::new();
        loop {
            let open = self.classes.open(&self.nodes, &self.tags);
            let Some(wish) = self.next(open, |_, class| class.open) else { break };
            let Some((node, near)) = self.node_for(wish) else {
                self.classes.close(self.wishes[wish].class);
                continue;
            };
            if !self.save_for_another(node, wish) {
                served_near.extend(near.then_some(wish));
                self.trade_claim(wish);
                self.grant(wish, node);
                self.meet_claims();
            }
        }
        self.classes.forget_fresh();
        // Waiting has paid, so the rest waits anew. Not before now, or each would take a full delay.
        for id in served_near {
            if self.wishes.get(id).is_some_and(|wish| wish.claims.is_empty()) {
                self.wishes[id].patient_since = Some(self.now);
                self.classify(id);
            }
        }
        self.worth_a_pass = false;
    }

    /// The first wish in a selected class that nothing but room holds back. A limit that is met on
    /// the way bars the class from its account, which is then not searched for it again.
    pub(super) fn next(
        &mut self,
        mask: Mask,
        select: impl Fn(&Self, &Class) -> bool,
    ) -> Option<WishId> {
        loop {
            let id = self.tree.first(mask, &|id| {
                let wish = &self.wishes[id];
                let refuses_all = |limit: Limit| {
                    let mut alike = self.classes.sharing(wish.class);
                    alike.all(|class| self.tree.limit(limit.account, &class.shape).is_some())
                };
                select(self, &self.classes[wish.class])
                    && self.more_urgent(wish).is_none()
                    && (!self.classes.are_crowded() || self.limit(wish).is_none_or(refuses_all))
            })?;
            let Some(limit) = self.limit(&self.wishes[id]) else { return Some(id) };
            self.tree[limit.account].barred |= bit(self.wishes[id].class);
            self.tree.update(limit.account, |_| ());
        }
    }

    pub(super) fn shape(&self, wish: &Wish) -> &Shape {
        &self.classes[wish.class].shape
    }

    pub(super) fn limit(&self, wish: &Wish) -> Option<Limit> {
        self.tree.limit_above(wish.account, self.shape(wish))
    }

    /// An ask that waits for locality holds back its application's less urgent ones.
    pub(super) fn more_urgent(&self, wish: &Wish) -> Option<WishId> {
        let &(priority, id) = self.applications[wish.app].patient.first()?;
        (priority < wish.ask.priority).then_some(id)
    }

    /// The best node with room, and whether that is on a preferred node or rack.
    pub(super) fn node_for(&self, id: WishId) -> Option<(NodeId, bool)> {
        let (wish, nodes) = (&self.wishes[id], &self.nodes);
        let Class { shape, scarce, .. } = &self.classes[wish.class];
        let fits = |&node: &NodeId| shape.fits(nodes, &self.tags, node);
        let place = &wish.ask.place;
        if !place.nodes.is_empty() || !place.racks.is_empty() {
            let named = place.nodes.iter().filter_map(|name| nodes.named(name));
            let near = nodes.best_of(named.filter(fits)).or_else(|| match &shape.within {
                Some(near) => nodes.find_in(&near.racks, shape.need, &shape.label, fits),
                None => nodes.find_in(&self.preferred(wish).racks, shape.need, &shape.label, fits),
            });
            if near.is_some() || shape.within.is_some() {
                return near.map(|node| (node, true));
            }
        }
        let node = match self.classes.fresh().filter(|_| *scarce) {
            Some(fresh) => nodes.best_of(fresh.iter().copied().filter(fits)),
            None => nodes.find(shape.need, &shape.label, |node| fits(&node)),
        };
        node.map(|node| (node, false))
    }

    pub(super) fn grant(&mut self, id: WishId, node: NodeId) {
        debug_assert!(self.is_within_bounds(&self.wishes[id], node));
        let wish = &mut self.wishes[id];
        (wish.waits_since, wish.passed_over, wish.lapses) = (None, None, 0);
        let next = &mut self.applications[wish.app].entry.next;
        let container = loop {
            let container = *next;
            next.number = next.number.wrapping_add(1);
            if self.containers.slot(&container).is_none() {
                break container;
            }
        };
        let (ask, name) = (&wish.ask, self.nodes[node].name.clone());
        let grant = Grant { container, ask: wish.id, node: name, size: wish.size.clone() };
        self.decisions.push(Decision::Grant(grant));
        let booked = Container {
            priority: ask.priority,
            tags: ask.place.tags.clone().into(),
            ..Container::new(
                container,
                node,
                Some(wish.app),
                self.classes[wish.class].shape.amount,
                ask.role,
            )
        };
        let left = ask.count - 1;
        self.set_count(id, left);
        self.enter(booked);
    }

    /// Whether one more container passes neither the node's capacity nor any ceiling.
    fn is_within_bounds(&self, wish: &Wish, node: NodeId) -> bool {
        let (need, node) = (self.shape(wish).need, &self.nodes[node]);
        node.offered().is_some_and(|capacity| need.fits_in(capacity - node.allocated))
            && self.queues_above(wish.account).all(|queue| {
                let used = self.tree[queue.account].books.used;
                queue.ceiling.is_none_or(|ceiling| need.fits_in(ceiling - used))
            })
    }
}
