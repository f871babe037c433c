//! What each queue holds, wants and is due.

use std::collections::HashMap;

use heddle_proto::v1::{self, QueueState};

use super::{
    ResourceManager,
    amount::{Amount, CPUS, MEMORY},
    slab::AccountId,
    tree::ROOT,
};

#[derive(Clone, Copy)]
pub struct Sharer {
    pub weight: f64,
    pub least: u64,
    pub most: u64,
}

/// Gives each its weight times one level, within its bounds, at the lowest level that uses all.
pub fn divide(total: u64, sharers: &[Sharer]) -> Vec<u64> {
    let at = |level: u64| {
        sharers.iter().map(move |sharer| {
            ((sharer.weight * f64::from_bits(level)) as u64).max(sharer.least).min(sharer.most)
        })
    };
    // Positive floats sort as their bits do.
    let (mut low, mut high) = (0, f64::MAX.to_bits());
    while low < high {
        let middle = low.midpoint(high);
        if at(middle).fold(0, u64::saturating_add) < total {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    at(low).collect()
}

#[derive(Clone, Copy, Default)]
struct Demand {
    amount: Amount,
    count: u64,
}

impl Demand {
    fn add(&mut self, other: Self) {
        self.amount += other.amount;
        self.count += other.count;
    }
}

impl ResourceManager {
    /// The root first, and each parent before its children.
    pub fn queues(&self) -> Vec<v1::Queue> {
        let mut demand: HashMap<AccountId, Demand> = HashMap::new();
        for (_, wish) in self.wishes.iter() {
            let count = u64::from(wish.ask.count).saturating_sub(wish.claims.len() as u64);
            let all =
                self.classes[wish.class].shape.amount.0.map(|each| each.saturating_mul(count));
            let queue = self.tree.queue_of(wish.account).account;
            demand.entry(queue).or_default().add(Demand { amount: Amount(all), count });
        }
        for (queue, own) in demand.clone() {
            self.tree
                .path(queue)
                .skip(1)
                .for_each(|above| demand.entry(above).or_default().add(own));
        }
        let demand = |id| demand.get(&id).copied().unwrap_or_default();
        let mut rows = Vec::new();
        self.describe(ROOT, self.tree.queue_of(ROOT).reach, &demand, &mut rows);
        rows
    }

    fn describe(
        &self,
        id: AccountId,
        share: Amount,
        demand: &impl Fn(AccountId) -> Demand,
        rows: &mut Vec<v1::Queue>,
    ) {
        let tree = &self.tree;
        let held = |id: AccountId| tree[id].books.used + tree[id].books.reserved;
        let wire = |amount: Amount| Some(amount.resources().into());
        let (account, queue) = (&tree[id], tree.queue_of(id));
        let state = match (self.draining(id), account.applications) {
            (None, _) => QueueState::Running,
            (_, 0) => QueueState::Stopped,
            _ => QueueState::Draining,
        };
        rows.push(v1::Queue {
            path: queue.path.clone(),
            state: state.into(),
            guarantee: wire(queue.guarantee),
            ceiling: wire(queue.reach),
            share: wire(share),
            used: wire(held(id)),
            demand: wire(demand(id).amount),
            reserved: wire(account.books.reserved),
            waiting_containers: demand(id).count,
            running_applications: account.running,
            waiting_applications: account.applications - account.running,
            containers: account.books.containers.into(),
        });

        let mut children: Vec<_> =
            account.children.iter().filter_map(|&id| tree.as_queue(id)).collect();
        children.sort_by_key(|child| &child.path);
        let [memory, cpus] = [MEMORY, CPUS].map(|d| {
            let sharers = children.iter().map(|child| {
                let most =
                    (held(child.account) + demand(child.account).amount)[d].min(child.reach[d]);
                Sharer { weight: child.weight, least: child.guarantee[d], most }
            });
            divide(share[d], &sharers.collect::<Vec<_>>())
        });
        for (n, child) in children.iter().enumerate() {
            let mut share = Amount::NONE;
            (share.0[MEMORY], share.0[CPUS]) = (memory[n], cpus[n]);
            self.describe(child.account, share, demand, rows);
        }
    }
}
