//! Reservations: room on a node that is saved for one ask as it comes free.

use std::time::Duration;

use heddle_proto::Timestamp;

use super::{
    ResourceManager,
    amount::Amount,
    classes::Shape,
    limits::Rule,
    slab::{ClaimId, NodeId, WishId},
};

/// A reservation lasts up to 2 to the power of this times `reserve_for`.
const MAX_DOUBLINGS: u32 = 12;
/// After one is given up, others get at least this long to take the room.
const RESPITE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Masters are in the way, which could not finish if room were saved. It only keeps new ones off.
    Gate,
    /// It waits for containers to end by themselves.
    Patient,
    /// Enough containers have been asked to go.
    Firm,
}

#[derive(Clone, Copy)]
pub struct Claim {
    pub wish: WishId,
    pub node: NodeId,
    pub kind: Kind,
    pub amount: Amount,
    /// It is given up then, in case what it waits for is itself waiting for the room.
    pub until: Timestamp,
}

impl ResourceManager {
    /// Its time runs from `start`.
    pub(super) fn claim(&mut self, id: WishId, node: NodeId, kind: Kind, start: Timestamp) {
        let wish = &self.wishes[id];
        let amount = if kind == Kind::Gate { Amount::NONE } else { self.shape(wish).amount };
        let doubled = 1 << wish.lapses.min(MAX_DOUBLINGS);
        let until = start + self.settings.placement.reserve_for.0.saturating_mul(doubled);
        self.enter_claim(Claim { wish: id, node, kind, amount, until });
    }

    pub(super) fn enter_claim(&mut self, claim: Claim) {
        let Claim { wish, node, kind, amount, .. } = claim;
        let id = self.claims.insert(claim);
        self.unforced += usize::from(kind != Kind::Firm);
        self.nodes.update(node, |node| {
            node.claims.insert(if kind == Kind::Firm { node.claims.len() } else { 0 }, id);
            node.reserved += amount;
            node.gated |= kind == Kind::Gate;
        });
        self.ripe.insert(node);
        self.tree.update(self.wishes[wish].account, |account| account.books.reserved += amount);
        self.wishes[wish].claims.push(id);
        if self.wishes[wish].claims.len() == 1 {
            self.classify(wish);
        }
        self.worth_a_pass = true;
    }

    pub(super) fn unclaim(&mut self, id: ClaimId) {
        let Claim { wish, node, kind, amount, .. } = self.claims.remove(id);
        self.unforced -= usize::from(kind != Kind::Firm);
        self.nodes.update(node, |node| {
            node.claims.retain(|&other| other != id);
            node.reserved -= amount;
            node.gated &= kind != Kind::Gate;
        });
        self.freshen(node);
        self.tree.update(self.wishes[wish].account, |account| {
            account.books.reserved -= amount;
            account.barred = 0;
        });
        self.wishes[wish].claims.retain(|&other| other != id);
        if self.wishes[wish].claims.is_empty() {
            self.classify(wish);
        }
    }

    pub(super) fn unclaim_all(&mut self, wish: WishId) {
        self.wishes[wish].claims.clone().into_iter().for_each(|claim| self.unclaim(claim));
    }

    /// The claim of a wish for which nobody has been asked to go. It has one at most.
    pub(super) fn unforced_claim(&self, wish: WishId) -> Option<ClaimId> {
        self.wishes[wish].claims.first().copied().filter(|&id| self.claims[id].kind != Kind::Firm)
    }

    /// Before a wish gets room elsewhere, gives up a claim that it no longer needs or cannot afford.
    pub(super) fn trade_claim(&mut self, id: WishId) {
        let wish = &self.wishes[id];
        let Some(&last) = wish.claims.last() else { return };
        let unclaimed = Shape { claimant: false, ..self.shape(wish).clone() };
        let too_much = self.tree.limit_above(wish.account, &unclaimed).map(|_| last);
        self.unforced_claim(id).or(too_much).into_iter().for_each(|claim| self.unclaim(claim));
    }

    /// Grants the claims whose room has come.
    pub(super) fn meet_claims(&mut self) {
        while let Some(node) = self.ripe.pop_first() {
            let mut saved = Amount::NONE;
            for id in self.nodes[node].claims.clone() {
                let Some(&Claim { wish, amount, .. }) = self.claims.get(id) else { continue };
                let (shape, host) = (self.shape(&self.wishes[wish]), &self.nodes[node]);
                let room = host.offered().unwrap_or_default() - host.allocated - saved;
                let limit = self.limit(&self.wishes[wish]).map(|limit| limit.rule);
                if shape.objection(&self.nodes, &self.tags, node).is_some()
                    || limit == Some(Rule::Masters)
                {
                    self.unclaim(id);
                } else if !shape.need.fits_in(room) {
                    saved += amount;
                } else if limit.is_some() {
                    saved += amount;
                    self.stalled.insert(node);
                } else {
                    self.unclaim(id);
                    self.grant(wish, node);
                }
            }
        }
    }

    /// Gives up the claims that have had their time, or whose room is no longer on its way.
    pub(super) fn review_claims(&mut self) {
        for id in self.claims.ids().into_iter().rev() {
            let Claim { wish, node, kind, until, .. } = self.claims[id];
            let (host, need) = (&self.nodes[node], self.shape(&self.wishes[wish]).need);
            if until <= self.now {
                let wish = &mut self.wishes[wish];
                (wish.lapses, wish.passed_over) =
                    (wish.lapses.saturating_add(1), Some(self.now + RESPITE));
                self.unclaim(id);
            } else if kind == Kind::Firm && self.shortfall(node, Amount::NONE).overlaps(need) {
                self.unclaim(id);
            } else if kind == Kind::Gate
                && need.fits_in(host.capacity.unwrap_or_default() - host.masters)
            {
                self.unclaim(id);
                self.claim(wish, node, Kind::Patient, self.now);
            }
        }
    }

    /// What a node lacks for its claims and `more`, once all that was asked to go has gone.
    pub(super) fn shortfall(&self, node: NodeId, more: Amount) -> Amount {
        let node = &self.nodes[node];
        let room = node.capacity.unwrap_or_default() - (node.allocated - node.leaving);
        self.dimensions.counted(node.reserved + more - room)
    }
}
