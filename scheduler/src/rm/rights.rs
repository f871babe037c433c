//! Whose containers a waiting ask may have, and in which order.

use std::cmp::Reverse;

use heddle_proto::ContainerId;

use super::{
    ResourceManager, Role,
    amount::Amount,
    applications::State,
    slab::{AccountId, WishId},
    wishes::Wish,
};

/// The ground on which a container is taken.
#[derive(Clone, Copy, PartialEq)]
pub enum Right {
    /// It is warm, and has no work.
    Idle,
    /// It is warm, and its side is no worse off than the asker's afterwards. So it never comes back.
    Balance,
    /// It is warm, and the asker is worse off and has waited long, or has reserved its node.
    Turn,
    /// Its queue borrowed what the asker's is guaranteed.
    Guarantee,
}

/// A container of another application.
#[derive(Clone, Copy)]
pub struct Victim {
    pub id: ContainerId,
    pub account: AccountId,
    pub amount: Amount,
    /// The siblings at which the asker's path and its own part.
    pub ours: AccountId,
    pub theirs: AccountId,
}

impl ResourceManager {
    /// The containers that a wish might take, the cheapest first.
    pub(super) fn victims(&mut self, id: WishId) -> Vec<Victim> {
        let (wish, tree) = (&self.wishes[id], &self.tree);
        let (mut ranked, mut visited) = (Vec::new(), 0);
        for ours in tree.path(wish.account) {
            let Some(parent) = tree[ours].parent else { break };
            for &theirs in tree[parent].children.iter().filter(|&&theirs| theirs != ours) {
                visited += 1;
                let mut left = self.kept(theirs);
                let busy = tree[theirs].books.warm > 0
                    && self.fair_ground(wish, ours, theirs, Amount::NONE).is_some();
                let all = self.may_preempt(ours, theirs);
                if !busy && !all && tree[theirs].books.idle == 0 {
                    continue;
                }
                let mut found = Vec::new();
                self.gather(theirs, busy, all, &mut found, &mut visited);
                found.sort_by_cached_key(|&(id, account)| self.dispensability(id, account));
                // Each is taken from whichever side is then furthest above what it is due.
                for (id, account) in found {
                    let container = &self.containers[&id];
                    let over =
                        tree.as_queue(theirs).map_or(0.0, |queue| left.ratio(queue.guarantee));
                    let excess = Reverse((over.to_bits(), tree.standing(theirs, left)));
                    let cost = (!container.idle, container.role, container.recalled, excess);
                    ranked.push((
                        cost,
                        Victim { id, account, amount: container.amount, ours, theirs },
                    ));
                    left -= container.amount;
                }
            }
        }
        self.review.work += visited;
        ranked.sort_by_key(|&(cost, _)| cost);
        ranked.into_iter().map(|(_, victim)| victim).collect()
    }

    /// Finds the idle containers below an account, and the busy warm ones or all if asked.
    pub(super) fn gather(
        &self,
        id: AccountId,
        busy: bool,
        all: bool,
        found: &mut Vec<(ContainerId, AccountId)>,
        visited: &mut usize,
    ) {
        let books = &self.tree[id].books;
        *visited += 1;
        if books.idle == 0 && !(busy && books.warm > 0) && !(all && books.containers > 0) {
            return;
        }
        for &child in &self.tree[id].children {
            self.gather(child, busy, all, found, visited);
        }
        let application = self.tree.ticket(id).map(|ticket| &self.applications[ticket.app]);
        let Some(application) = application.filter(|app| app.state != State::Removed) else {
            return;
        };
        *visited += application.containers.len();
        let wanted =
            application.containers.iter().map(|&slot| &self.containers[slot]).filter(|it| {
                (all || it.idle || busy && it.role == Role::Warm)
                    && !self.leaving.contains_key(&it.id)
            });
        let start = found.len();
        found.extend(wanted.map(|container| (container.id, id)));
        found[start..].sort_unstable();
    }

    /// Lower goes first: the least urgent and newest of the least urgent and newest application.
    fn dispensability(&self, id: ContainerId, account: AccountId) -> impl Ord + use<> {
        let container = &self.containers[&id];
        let application =
            self.tree.ticket(account).map(|ticket| (ticket.priority, Reverse(ticket.born)));
        let user = self.tree[account].parent.filter(|_| container.role == Role::Warm);
        let user = Reverse(user.map(|user| self.tree.standing(user, self.kept(user))));
        let own = Reverse((container.priority, id));
        (!container.idle, container.role, container.recalled, user, application, own)
    }

    /// The ground for taking a container together with `others`, if there is one.
    pub(super) fn right(
        &self,
        wish: &Wish,
        victim: &Victim,
        others: &[(Victim, Right)],
    ) -> Option<Right> {
        let (tree, container) = (&self.tree, &self.containers[&victim.id]);
        let Victim { ours, theirs, amount, .. } = *victim;
        let taken = |id: AccountId| -> Amount {
            let below =
                others.iter().filter(|(other, _)| tree.path(other.account).any(|a| a == id));
            below.map(|(other, _)| other.amount).sum()
        };
        let borrows = |id: AccountId| {
            tree.as_queue(id).is_none_or(|queue| {
                queue.settings.preemptible != Some(false)
                    && (self.kept(id) - taken(id)).ratio(queue.guarantee) > 1.0
            })
        };
        // Either we stay within our guarantee or they keep theirs, so they cannot take it back.
        let settles = || {
            let gained = self.promised(ours) + self.shape(wish).amount;
            let left = self.kept(theirs) - taken(theirs) - amount;
            gained.ratio(tree.queue_of(ours).guarantee) <= 1.0
                || left.ratio(tree.queue_of(theirs).guarantee) >= 1.0
        };
        let mut their_side =
            tree.path(victim.account).take_while(|&id| Some(id) != tree[theirs].parent);
        if container.idle {
            Some(Right::Idle)
        } else if self.may_preempt(ours, theirs) && their_side.all(borrows) && settles() {
            Some(Right::Guarantee)
        } else if container.role == Role::Warm {
            self.fair_ground(wish, ours, theirs, taken(theirs) + amount)
        } else {
            None
        }
    }

    /// The ground for having this much of busy warm containers handed back.
    fn fair_ground(
        &self,
        wish: &Wish,
        ours: AccountId,
        theirs: AccountId,
        taken: Amount,
    ) -> Option<Right> {
        let (held, kept) = (self.promised(ours), self.kept(theirs));
        let standing = |id, used| self.tree.standing(id, used);
        if standing(ours, held) >= standing(theirs, kept) {
            return None;
        }
        if standing(ours, held + self.shape(wish).amount) <= standing(theirs, kept - taken) {
            return Some(Right::Balance);
        }
        // Two pools that cannot both run take long turns.
        let (application, placement) = (&self.applications[wish.app], &self.settings.placement);
        let rested = application.yielded.is_none_or(|at| at + placement.reserve_for.0 <= self.now);
        let shut_out = application.containers.is_empty() && wish.claims.is_empty() && rested;
        let waited = wish.waits_since.is_some_and(|at| at + placement.reserve_after.0 <= self.now);
        (waited && (wish.ask.role != Role::Warm || shut_out)).then_some(Right::Turn)
    }

    /// Whether one queue is below its guarantee, and its sibling well above its own.
    fn may_preempt(&self, ours: AccountId, theirs: AccountId) -> bool {
        let preemption = &self.settings.preemption;
        preemption.enabled
            && self.is_starved(ours)
            && self.tree.as_queue(theirs).is_some_and(|queue| {
                self.tree[theirs].books.used.ratio(queue.guarantee)
                    > 1.0 + preemption.tolerance.0 / 100.0
            })
    }

    pub(super) fn is_starved(&self, id: AccountId) -> bool {
        self.tree.as_queue(id).is_some_and(|queue| self.promised(id).ratio(queue.guarantee) < 1.0)
    }

    /// What an account holds and has not been asked to give up.
    pub(super) fn kept(&self, id: AccountId) -> Amount {
        self.tree[id].books.used - self.tree[id].books.leaving
    }

    pub(super) fn promised(&self, id: AccountId) -> Amount {
        self.kept(id) + self.tree[id].books.reserved
    }
}
