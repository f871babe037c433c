//! The requests that could take a warm container now, in a queue for each job or group.
//!
//! A common queue is these, merged: a search goes through them in the order of their first
//! requests, and stops at one that begins after what it has found.

use std::collections::{BTreeMap, BTreeSet};

use heddle_proto::{ApplicationId, Bytes};

use super::{
    RequestId,
    index::{Index, Spot},
    policy::{Account, LAST_PLACE, Order, Policy, Rank, Standing},
};
use crate::reuse::signature::Signature;

/// A group keeps its rank between its jobs, until this many others have had a job since.
const MAX_GROUPS: usize = 4096;

/// The first job to have used it.
pub type QueueId = ApplicationId;

struct Queue {
    account: Account,
    /// Its place in line, as the resource manager is told it.
    place: u32,
    /// How many requests belong to it, waiting or not.
    members: usize,
    index: Index<(Order, Signature), RequestId>,
    waiting: BTreeSet<(Order, RequestId)>,
}

#[derive(Default)]
pub struct Queues {
    pub policy: Policy,
    all: BTreeMap<QueueId, Queue>,
    /// Each group's queue, and its latest job.
    groups: BTreeMap<String, (QueueId, ApplicationId)>,
    /// Those in which something waits, by the rank of the first.
    line: BTreeSet<(Rank, QueueId)>,
    matches: u64,
}

impl Queue {
    fn head(&self, policy: &Policy) -> Option<(Rank, QueueId)> {
        Some((policy.rank(self.account, *self.waiting.first()?), self.account.first))
    }
}

impl Queues {
    pub fn new(policy: Policy) -> Self {
        Self { policy, ..Self::default() }
    }

    /// Counts a request as a member of the queue that it belongs to.
    pub fn enrol(&mut self, standing: &Standing) -> QueueId {
        let id = if standing.group.is_empty() { standing.job } else { self.group(standing) };
        let ahead = self.all.range(..id).next_back();
        let place = ahead.map_or(0, |(_, queue)| LAST_PLACE.min(queue.place + 1));
        let queue = self.all.entry(id).or_insert_with(|| Queue {
            account: Account { first: id, held: Bytes(0), served: 0 },
            place,
            members: 0,
            index: Index::default(),
            waiting: BTreeSet::new(),
        });
        queue.members += 1;
        id
    }

    fn group(&mut self, Standing { job, group, .. }: &Standing) -> QueueId {
        if self.groups.len() >= MAX_GROUPS && !self.groups.contains_key(group) {
            let stalest = self.groups.values().map(|(_, latest)| *latest).min();
            self.groups.retain(|_, (_, latest)| Some(*latest) != stalest);
        }
        let (id, latest) = self.groups.entry(group.clone()).or_insert((*job, *job));
        *latest = (*latest).max(*job);
        *id
    }

    pub fn leave(&mut self, id: QueueId) {
        self.change(id, |queue| queue.members -= 1);
    }

    /// Lists a request under its spots, or takes it off them.
    pub fn list(
        &mut self,
        id: QueueId,
        (order, request): (Order, RequestId),
        (spots, need): (Vec<Spot>, &Signature),
        waits: bool,
    ) {
        let alike = (order, need.clone());
        self.change(id, |queue| {
            if waits {
                queue.index.insert(spots, &alike, request);
                queue.waiting.insert((order, request));
            } else {
                queue.index.remove(spots, &alike, request);
                queue.waiting.remove(&(order, request));
            }
        });
    }

    /// A container has gone to one of its requests.
    pub fn charge(&mut self, id: QueueId, memory: Bytes) {
        self.matches += 1;
        let served = self.matches;
        self.change(id, |queue| {
            queue.account = Account { held: queue.account.held + memory, served, first: id };
        });
    }

    pub fn credit(&mut self, id: QueueId, memory: Bytes) {
        self.change(id, |queue| queue.account.held.0 -= memory.0);
    }

    fn change(&mut self, id: QueueId, change: impl FnOnce(&mut Queue)) {
        let Some(queue) = self.all.get_mut(&id) else { return };
        queue.head(&self.policy).map(|head| self.line.remove(&head));
        change(queue);
        self.line.extend(queue.head(&self.policy));
        if queue.members == 0 && queue.account.held.0 == 0 {
            self.all.remove(&id);
        }
    }

    /// The rank that a request would have if its queue held so much less.
    pub fn rank(&self, id: QueueId, request: (Order, RequestId), less: Bytes) -> Option<Rank> {
        let mut account = self.all.get(&id)?.account;
        account.held.0 = account.held.0.saturating_sub(less.0);
        Some(self.policy.rank(account, request))
    }

    pub fn ask_priority(&self, id: QueueId, order: Order) -> u32 {
        self.policy.ask_priority(order, self.all.get(&id).map_or(0, |queue| queue.place))
    }

    pub fn first(&self) -> Option<Rank> {
        self.line.first().map(|(rank, _)| *rank)
    }

    /// The first request under any of the spots that passes both tests.
    pub fn best(
        &self,
        spots: &[Spot],
        serves: impl Fn(&Signature) -> bool,
        admits: impl Fn(RequestId) -> bool,
    ) -> Option<Rank> {
        let mut best: Option<Rank> = None;
        for (head, id) in &self.line {
            if best.is_some_and(|best| best < *head) {
                break;
            }
            let queue = &self.all[id];
            let mut own: Option<(Order, RequestId)> = None;
            for spot in spots {
                for ((order, need), requests) in queue.index.groups(spot) {
                    if own.is_some_and(|(found, _)| found < *order) {
                        break;
                    }
                    if serves(need) {
                        let first = requests.iter().copied().find(|request| admits(*request));
                        own = own.into_iter().chain(first.map(|first| (*order, first))).min();
                    }
                }
            }
            best =
                best.into_iter().chain(own.map(|own| self.policy.rank(queue.account, own))).min();
        }
        best
    }
}
