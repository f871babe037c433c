//! Notices a large ask that small ones keep passing, on the nodes or under a ceiling.

use super::{
    ResourceManager, Role,
    claims::Kind,
    classes::{Class, Shape},
    limits::Rule,
    slab::{AccountId, NodeId, WishId},
};

impl ResourceManager {
    /// Called before room on a node goes to `taker`. Reserves room instead, and says so, if a larger
    /// ask has been passed over for too long.
    pub(super) fn save_for_another(&mut self, node: NodeId, taker: WishId) -> bool {
        self.unforced < self.nodes.open.div_ceil(2)
            && (self.save_node(node, taker) || self.save_under_ceiling(node, taker))
    }

    fn save_node(&mut self, id: NodeId, taker: WishId) -> bool {
        let node = &self.nodes[id];
        if !node.claims.is_empty() {
            return false;
        }
        let capacity = node.capacity.unwrap_or_default();
        let beside_masters = capacity - node.masters;
        let may_gate = self.wishes[taker].ask.role == Role::Master;
        let room = if may_gate { capacity } else { beside_masters };
        let starves = |rm: &Self, Class { shape, open, .. }: &Class| {
            !open
                && may_claim(shape)
                && shape.need.fits_in(room)
                && shape.objection(&rm.nodes, &rm.tags, id).is_none()
        };
        let mask = self.classes.mask(|class| starves(self, class));
        let Some(starved) = self.next(mask, starves) else { return false };
        let need = self.shape(&self.wishes[starved]).need;
        let kind = if need.fits_in(beside_masters) { Kind::Patient } else { Kind::Gate };
        let due = self.pass_over(starved, taker, kind);
        if due {
            self.claim(starved, id, kind, self.now);
        }
        due
    }

    /// A reservation on any node is charged to the queue, and so keeps small asks out of it.
    fn save_under_ceiling(&mut self, node: NodeId, taker: WishId) -> bool {
        let wish = &self.wishes[taker];
        let mut above = self.tree.path(wish.account).filter(|_| wish.claims.is_empty());
        let starved = above.find_map(|queue| self.too_large_for(queue, node));
        drop(above);
        let Some(starved) = starved else { return false };
        let due = self.pass_over(starved, taker, Kind::Patient);
        if due {
            let host = self.unclaimed_room(self.shape(&self.wishes[starved])).unwrap_or(node);
            self.claim(starved, host, Kind::Patient, self.now);
        }
        due
    }

    /// The first wish for which a queue has too little left under its ceiling, but would have enough
    /// if only its masters ran. It could be saved for on this node, or fits on another.
    fn too_large_for(&self, queue: AccountId, id: NodeId) -> Option<WishId> {
        let (tree, node) = (&self.tree, &self.nodes[id]);
        let left = tree.as_queue(queue)?.ceiling? - tree[queue].books.used;
        if self.classes.all_fit_in(left) {
            return None;
        }
        let could_wait_here = |shape: &Shape| {
            node.claims.is_empty()
                && shape.need.fits_in(node.capacity.unwrap_or_default() - node.masters)
                && shape.objection(&self.nodes, &self.tags, id).is_none()
        };
        let starves = |shape: &Shape| {
            !shape.need.fits_in(left)
                && may_claim(shape)
                && (could_wait_here(shape) || self.unclaimed_room(shape).is_some())
        };
        let mask = self.classes.mask(|class| starves(&class.shape));
        tree.first_within(queue, mask, &|id| {
            let wish = &self.wishes[id];
            let shape = self.shape(wish);
            let would_admit = |account| {
                let ceiling = tree.as_queue(account).and_then(|queue| queue.ceiling);
                ceiling.is_none_or(|most| shape.need.fits_in(most - tree[account].books.masters))
                    && tree.limit(account, shape).is_none_or(|limit| limit.rule == Rule::Ceiling)
            };
            starves(shape)
                && self.more_urgent(wish).is_none()
                && tree.path(wish.account).all(would_admit)
        })
    }

    fn unclaimed_room(&self, shape: &Shape) -> Option<NodeId> {
        let nodes = &self.nodes;
        nodes.find(shape.need, &shape.label, |id| {
            nodes[id].claims.is_empty() && shape.fits(nodes, &self.tags, id)
        })
    }

    /// Notes that a wish is passed over, and returns whether that has gone on long enough.
    fn pass_over(&mut self, starved: WishId, taker: WishId, kind: Kind) -> bool {
        let since = *self.wishes[starved].passed_over.get_or_insert(self.now);
        let [ours, theirs] = [starved, taker].map(|id| self.wishes[id].account);
        let placement = &self.settings.placement;
        // One whose turn it is not gets a reservation too, but much later.
        since + placement.reserve_after.0 <= self.now
            && (since + placement.reserve_for.0 <= self.now
                || kind == Kind::Patient && self.tree.precedes(ours, theirs))
    }
}

fn may_claim(shape: &Shape) -> bool {
    !shape.claimant && shape.within.is_none()
}
