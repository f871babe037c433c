//! Containers that have been asked to go: the asking, the wait, and the kill or the reprieve.

use std::cmp::Reverse;

use heddle_proto::{ContainerId, Timestamp};

use super::{
    Decision, ResourceManager, Role,
    amount::Amount,
    rights::{Right, Victim},
    slab::{AccountId, AppId, WishId},
    tree::Level,
    wishes::Wish,
};

pub enum Leaving {
    /// It goes between two tasks.
    Recalled,
    /// For what this queue has borrowed.
    Warned {
        deadline: Timestamp,
        borrower: AccountId,
        reason: String,
    },
    Killed,
}

impl ResourceManager {
    pub(super) fn evict(&mut self, wish: WishId, victim: Victim, right: Right) {
        let Victim { id, ours, theirs, account, .. } = victim;
        let wish = &self.wishes[wish];
        let asker = wish.app;
        let mut reason = format!("{} needs the room for {}", self.asker(wish), wish.size);
        if right != Right::Idle && ours != theirs {
            reason += &format!("; {}, and {}", self.holding(ours), self.holding(theirs));
        }
        if let Some(ticket) = self.tree.ticket(account).filter(|_| right == Right::Turn) {
            self.applications[ticket.app].yielded = Some(self.now);
        }
        self.recall(id, asker, reason.clone());
        let leaving = if right == Right::Guarantee {
            let deadline = self.now + self.settings.preemption.grace.0;
            self.decisions.push(Decision::Warn { container: id, deadline, reason: reason.clone() });
            Leaving::Warned { deadline, borrower: theirs, reason }
        } else {
            Leaving::Recalled
        };
        self.leaving.insert(id, leaving);
        self.count_leaving(id, |sum, amount| *sum += amount);
    }

    pub(super) fn recall(&mut self, id: ContainerId, asker: AppId, reason: String) {
        let asker = self.applications[asker].entry.next.application;
        let Some(container) = self.containers.get_mut(&id) else { return };
        if container.role == Role::Warm && !std::mem::replace(&mut container.recalled, true) {
            self.decisions.push(Decision::Reclaim { container: id, asker, reason });
        }
    }

    /// No longer counts on a container's going.
    pub(super) fn spare(&mut self, id: ContainerId) {
        if self.leaving.remove(&id).is_some() {
            self.count_leaving(id, |sum, amount| *sum -= amount);
        }
    }

    fn count_leaving(&mut self, id: ContainerId, change: impl Fn(&mut Amount, Amount)) {
        let container = &self.containers[&id];
        self.nodes.update(container.node, |node| change(&mut node.leaving, container.amount));
        if let Some(app) = container.app {
            let account = self.applications[app].account;
            self.tree
                .update(account, |account| change(&mut account.books.leaving, container.amount));
        }
    }

    /// Spares those that are no longer needed or no longer borrowed, and kills those that are due.
    pub(super) fn review_leaving(&mut self) {
        let mut ids: Vec<_> = self.leaving.keys().copied().collect();
        ids.sort_by_key(|id| Reverse(self.containers[id].role));
        for id in ids {
            let amount = self.containers[&id].amount;
            let is_borrowed = |queue: AccountId| {
                (self.kept(queue) + amount).ratio(self.tree.queue_of(queue).guarantee) > 1.0
            };
            match &self.leaving[&id] {
                Leaving::Killed => {}
                _ if !self.is_in_the_way(id) => self.spare(id),
                Leaving::Warned { borrower, .. } if !is_borrowed(*borrower) => self.spare(id),
                Leaving::Warned { deadline, reason, .. } if *deadline <= self.now => {
                    self.decisions
                        .push(Decision::Preempt { container: id, reason: reason.clone() });
                    self.leaving.insert(id, Leaving::Killed);
                }
                _ => {}
            }
        }
    }

    /// Whether some claim could not be met if this container stayed.
    fn is_in_the_way(&self, id: ContainerId) -> bool {
        let container = &self.containers[&id];
        let (node, amount) = (container.node, container.amount);
        let matters = |lack: Amount, reserved| lack.with(reserved, u64::min).overlaps(amount);
        let mut accounts = container
            .app
            .into_iter()
            .flat_map(|app| self.tree.path(self.applications[app].account));
        matters(self.shortfall(node, amount), self.nodes[node].reserved)
            || accounts.any(|id| matters(self.overrun(id, amount), self.tree[id].books.reserved))
    }

    pub(super) fn next_deadline(&self) -> Option<Timestamp> {
        let deadlines = self.leaving.values().filter_map(|leaving| match leaving {
            Leaving::Warned { deadline, .. } => Some(*deadline),
            _ => None,
        });
        // With no grace, the kill comes at the next review.
        deadlines.filter(|&deadline| deadline > self.now).min()
    }

    pub(super) fn asker(&self, wish: &Wish) -> String {
        let entry = &self.applications[wish.app].entry;
        format!("{} of {} in queue {}", entry.next.application, entry.user, entry.queue)
    }

    fn holding(&self, id: AccountId) -> String {
        let used = self.dimensions.size(self.tree[id].books.used);
        match &self.tree[id].level {
            Level::Queue => {
                let queue = self.tree.queue_of(id);
                let guarantee = match queue.guarantee {
                    Amount::NONE => "no guarantee".into(),
                    amount => format!("a guarantee of {}", self.dimensions.size(amount)),
                };
                format!("queue {} holds {used} with {guarantee}", queue.path)
            }
            Level::User(user) => format!("{user} holds {used}"),
            Level::Application(ticket) => {
                format!("{} holds {used}", self.applications[ticket.app].entry.next.application)
            }
        }
    }
}
