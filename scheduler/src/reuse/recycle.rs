//! A session's side of moving a warm container to another.

use heddle_proto::ContainerId;

use super::{Pool, Site, signature::Signature, warm::Warm};

/// A container on its way between two pools.
pub struct Loan(Warm, Site, Signature);

impl Pool {
    /// How many usable containers it has.
    pub fn held(&self) -> usize {
        self.matcher.count()
    }

    /// Whether a task waits that a warm container could be given.
    pub fn is_short(&self) -> bool {
        self.unheard == 0 && self.matcher.has_waiting()
    }

    /// Those that it could give up, now or after their tasks.
    pub fn lendable(&self) -> impl Iterator<Item = ContainerId> {
        self.matcher.has_surplus().then(|| self.containers.keys().copied()).into_iter().flatten()
    }

    /// Those that it could give up now.
    pub fn spare(&self) -> impl Iterator<Item = ContainerId> {
        self.matcher.has_surplus().then(|| self.matcher.unemployed()).into_iter().flatten()
    }

    /// Whether the container is between tasks only because the pool yields.
    pub fn is_offering(&self, id: ContainerId) -> bool {
        self.matcher.is_offering(id)
    }

    /// While it yields, each container that runs out of tasks is set aside. Any that is still
    /// there at the next call goes back to work, and the pool must then be settled: this says so.
    pub fn set_yielding(&mut self, yields: bool) -> bool {
        self.matcher.set_yielding(yields)
    }

    /// Whether one of its tasks would run at once in another pool's container.
    pub fn would_take(&self, from: &Self, id: ContainerId) -> bool {
        self.matcher.would_take(&from.matcher, id)
    }

    pub fn lend(&mut self, id: ContainerId) -> Option<Loan> {
        let (site, signature) = self.matcher.give_up(id)?;
        let mut warm = self.containers.remove(&id)?;
        warm.request = None;
        Some(Loan(warm, site, signature))
    }

    pub fn borrow(&mut self, id: ContainerId, Loan(warm, site, signature): Loan) {
        self.containers.insert(id, warm);
        self.matcher.adopt(id, site, signature);
        self.matcher.take_in(id);
        self.stirred.insert(id);
    }
}
