//! Finds room for those who wait among the containers of others. A container is asked to go only
//! as part of a set that makes room for one whole container, and that room is then reserved.
//!
//! This runs a few times a second and never once for each event, so it may look around.

use std::{collections::BTreeSet, time::Duration};

use heddle_proto::Timestamp;

use super::{
    ResourceManager, Role,
    amount::Amount,
    claims::{Claim, Kind},
    classes::Shape,
    limits::Rule,
    rights::{Right, Victim},
    slab::{AccountId, ClassId, WishId},
    tree::ROOT,
    wishes::Wish,
};

const INTERVAL: Duration = Duration::from_millis(200);
/// How many containers and accounts a review looks at before it leaves the rest to the next.
const BUDGET: usize = 100_000;

#[derive(Default)]
pub struct Review {
    pub due: Timestamp,
    pub work: usize,
    /// Users and classes for which nothing more was found. Kept until all have had their look.
    tried: BTreeSet<(Option<AccountId>, ClassId)>,
}

impl Review {
    pub fn postpone(&mut self, now: Timestamp) {
        if self.due <= now {
            self.due = now + INTERVAL;
        }
    }
}

impl ResourceManager {
    pub(super) fn needs_review(&self) -> bool {
        self.might_take_back()
            || !self.claims.is_empty()
            || !self.leaving.is_empty()
            || self.dimensions.counted(self.nodes.total) != self.tree.total
    }

    fn might_take_back(&self) -> bool {
        let root = &self.tree[ROOT];
        !root.line.is_empty() && (root.books.warm > 0 || self.settings.preemption.enabled)
    }

    pub(super) fn review(&mut self) {
        self.review_claims();
        self.review_leaving();
        self.pass();
        let mut waiting = Vec::new();
        if self.might_take_back() {
            self.tree.waiting(ROOT, &mut waiting);
        }
        self.review.work = 0;
        for &id in &waiting {
            let wish = &mut self.wishes[id];
            wish.waits_since.get_or_insert(self.now);
            let key = (self.tree[wish.account].parent, wish.class);
            if self.review.work < BUDGET && !self.review.tried.contains(&key) && !self.relieve(id) {
                self.review.tried.insert(key);
            }
        }
        if self.review.work < BUDGET {
            self.review.tried.clear();
        }
        if self.tree[ROOT].books.warm > 0 {
            self.claims.ids().into_iter().for_each(|id| self.clear_for(self.claims[id]));
        }
        // A step takes far less than the microsecond that it earns in rest.
        let rest = INTERVAL.max(Duration::from_micros((self.review.work + waiting.len()) as u64));
        self.review.due = self.next_deadline().into_iter().fold(self.now + rest, Timestamp::min);
    }

    /// Claims room for as much of a wish as it has a right to. Returns whether others of its user
    /// and class might still find some.
    fn relieve(&mut self, id: WishId) -> bool {
        let wish = &self.wishes[id];
        let shape = self.shape(wish);
        if shape.within.is_some() {
            return false;
        }
        if self.more_urgent(wish).is_some() || !self.lacks_claims(id) {
            return true;
        }
        // What it has saved so far is part of the room, and not of what it holds.
        let saved = self.unforced_claim(id).map(|claim| (claim, self.claims[claim]));
        saved.into_iter().for_each(|(claim, _)| self.unclaim(claim));
        let mut victims = None;
        while self.lacks_claims(id) && self.only_room_lacks(id) {
            let victims = victims.get_or_insert_with(|| {
                self.overrule_claims(id);
                self.victims(id)
            });
            let gone = victims.iter().take_while(|victim| self.leaving.contains_key(&victim.id));
            victims.drain(..gone.count());
            let mut work = 0;
            let plan = self.plan(&self.wishes[id], victims, &mut work);
            self.review.work += work;
            let Some((node, plan)) = plan else { break };
            let forced = plan.iter().any(|&(_, right)| right == Right::Guarantee);
            plan.into_iter().for_each(|(victim, right)| self.evict(id, victim, right));
            let grace = if forced { self.settings.preemption.grace.0 } else { Duration::ZERO };
            self.claim(id, node, Kind::Firm, self.now + grace);
            if self.review.work >= BUDGET {
                return true;
            }
        }
        if let Some((_, claim)) = saved.filter(|_| self.wishes[id].claims.is_empty()) {
            self.enter_claim(claim);
        }
        !self.lacks_claims(id)
    }

    fn lacks_claims(&self, id: WishId) -> bool {
        let Wish { ask, claims, .. } = &self.wishes[id];
        // Where the next may go depends on where this one does.
        let most = if ask.place.rules.is_empty() { ask.count as usize } else { 1 };
        claims.len() - usize::from(self.unforced_claim(id).is_some()) < most
    }

    /// Room under a ceiling counts as room. A user over their limit gives up what they leave idle.
    fn only_room_lacks(&mut self, id: WishId) -> bool {
        let wish = &self.wishes[id];
        let shape = Shape { claimant: false, ..self.shape(wish).clone() };
        let mut limits = self.tree.path(wish.account).filter_map(|id| self.tree.limit(id, &shape));
        let Some(limit) = limits.find(|limit| limit.rule != Rule::Ceiling) else { return true };
        drop(limits);
        if limit.rule != Rule::Masters {
            let mut idle = Vec::new();
            self.gather(limit.account, false, false, &mut idle, &mut 0);
            if let Some(&(container, _)) = idle.iter().find(|&&(_, owner)| owner != wish.account) {
                self.recall(container, wish.app, format!("{} needs the room", self.asker(wish)));
            }
        }
        false
    }

    /// A queue below its guarantee does not wait behind a reservation that would be borrowed.
    fn overrule_claims(&mut self, id: WishId) {
        let account = self.wishes[id].account;
        if !self.settings.preemption.enabled
            || !self.tree.path(account).any(|id| self.is_starved(id))
        {
            return;
        }
        for claim in self.claims.ids() {
            let Claim { wish, node, kind, .. } = self.claims[claim];
            let fork = self.tree.fork(account, self.wishes[wish].account);
            let overruled = fork.is_some_and(|(ours, theirs)| {
                let guarantee = self.tree.queue_of(theirs).guarantee;
                self.is_starved(ours) && self.promised(theirs).ratio(guarantee) > 1.0
            });
            if kind == Kind::Patient && overruled && self.suits(&self.wishes[id], node) {
                self.wishes[wish].passed_over = None;
                self.unclaim(claim);
            }
            self.review.work += 1;
        }
    }

    /// Warm containers never end by themselves, so they go once they are all that a claim waits for.
    fn clear_for(&mut self, claim: Claim) {
        let asker = self.wishes[claim.wish].account;
        let mut lack = self.shortfall(claim.node, Amount::NONE);
        let mut warm: Vec<_> = (self.nodes[claim.node].containers.iter())
            .filter(|_| claim.kind == Kind::Patient)
            .map(|&slot| &self.containers[slot])
            .filter(|it| it.role == Role::Warm && !self.leaving.contains_key(&it.id))
            .filter_map(|container| {
                let id = container.id;
                let account = self.applications[container.app?].account;
                let (ours, theirs) = self.tree.fork(asker, account).unwrap_or((asker, account));
                let right = if container.idle { Right::Idle } else { Right::Turn };
                Some((Victim { id, account, amount: container.amount, ours, theirs }, right))
            })
            .collect();
        warm.sort_by_key(|&(_, right)| right != Right::Idle);
        warm.retain(|(victim, _)| {
            let helps = victim.amount.overlaps(lack);
            lack -= victim.amount;
            helps
        });
        if lack == Amount::NONE {
            warm.into_iter().for_each(|(victim, right)| self.evict(claim.wish, victim, right));
        }
    }
}
