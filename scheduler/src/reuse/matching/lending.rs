//! Which containers could go to another session's matcher, and which that would want.

use heddle_proto::ContainerId;

use super::{Matcher, Seeker, held::Rung};
use crate::reuse::{Site, signature::Signature};

impl Matcher {
    pub fn count(&self) -> usize {
        self.held.count()
    }

    pub fn has_surplus(&self) -> bool {
        self.count() > self.requests.queues.policy.min_held
    }

    pub fn has_waiting(&self) -> bool {
        self.requests.queues.first().is_some()
    }

    pub fn unemployed(&self) -> impl Iterator<Item = ContainerId> {
        self.held.idle.iter().chain(&self.offered).copied()
    }

    pub fn is_offering(&self, id: ContainerId) -> bool {
        self.offered.contains(&id)
    }

    /// Returns whether any container that was set aside now looks for work.
    pub fn set_yielding(&mut self, yields: bool) -> bool {
        self.yields = yields;
        let offered = std::mem::take(&mut self.offered);
        offered.iter().for_each(|id| self.take_in(*id));
        !offered.is_empty()
    }

    /// It looks for work here, even if this matcher yields.
    pub fn take_in(&mut self, id: ContainerId) {
        self.seeking.insert(id, Seeker::Staying);
    }

    /// Only a container of just the size that a task asks for is worth moving.
    pub fn would_take(&self, from: &Self, id: ContainerId) -> bool {
        from.held.get(id).is_some_and(|held| {
            let (has, spots) = (&held.signature, held.spots(id, Rung::Node));
            self.requests.best(&spots, &held.site.node, |need| has.is_made_for(need)).is_some()
        })
    }

    pub fn give_up(&mut self, id: ContainerId) -> Option<(Site, Signature)> {
        let held = self.held.get(id).map(|held| (held.site.clone(), held.signature.clone()));
        self.forget(id);
        held
    }
}
