//! Matches requests with containers, and holds containers between tasks. It knows nothing of tasks.
//!
//! After any change, its user calls [`Matcher::next_move`] until there is none. No idle container
//! then serves any waiting request.

mod held;
mod idling;
mod index;
mod lending;
mod policy;
mod queues;
mod requests;
mod seeking;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use heddle_proto::{ContainerId, Resources, v1};

use held::{Holdings, Rung};
pub use policy::{Policy, Standing};
use requests::Requests;
pub use requests::{Request, RequestId};

use super::{Settings, Site, signature::Signature};

/// After a grant that found no task, nothing more is asked for during one to two times this.
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, PartialEq)]
pub enum Move {
    /// The container is busy from now on, and the request wants one fewer.
    Match(ContainerId, RequestId),
    /// The container is forgotten. The request is the one that could not use it.
    Release { container: ContainerId, reason: String, failed: Option<RequestId> },
    /// The resource manager should owe this many for the request.
    Ask(RequestId, u32),
}

/// Why a container is to look for work.
#[derive(Clone, Copy, PartialEq)]
enum Seeker {
    /// It was granted for this request.
    Fresh(RequestId),
    Freed,
    /// It has come from another session, or none wanted it.
    Staying,
}

pub struct Matcher {
    pub settings: Settings,
    random: fastrand::Rng,
    requests: Requests,
    held: Holdings,
    /// Containers that have yet to look for work.
    seeking: BTreeMap<ContainerId, Seeker>,
    /// While it yields, a container that is freed is offered to other sessions first.
    yields: bool,
    offered: BTreeSet<ContainerId>,
    /// Under delay scheduling, when the idle containers are next offered to all that waits.
    sweep: Option<Duration>,
    /// Until then no ask grows. What is wanted may depend on what others are granted, so without
    /// this two pools could ask, be granted and hand back without end, all in one instant.
    pause: Option<Duration>,
}

impl Matcher {
    pub fn new(settings: Settings, policy: Policy, seed: u64) -> Self {
        Self {
            settings,
            random: fastrand::Rng::with_seed(seed),
            requests: Requests::new(policy),
            held: Holdings::default(),
            seeking: BTreeMap::new(),
            yields: false,
            offered: BTreeSet::new(),
            sweep: None,
            pause: None,
        }
    }

    pub fn request(&self, id: RequestId) -> Option<&Request> {
        self.requests.get(id).map(|entry| &entry.request)
    }

    /// What the resource manager is told of a request's rank.
    pub fn ask_priority(&self, id: RequestId) -> u32 {
        self.requests.ask_priority(id).unwrap_or_default()
    }

    /// Adds a request that wants nothing yet, or revises one.
    pub fn put(&mut self, id: RequestId, request: Request) {
        let fallbacks = match self.requests.queues.policy.delay {
            Some(_) => (true, true),
            None => (self.settings.rack_fallback, self.settings.any_fallback),
        };
        let reach = request.reach(fallbacks);
        self.requests.put(id, request, reach);
    }

    /// Sets how many containers a request could use now.
    pub fn want(&mut self, id: RequestId, count: u32) {
        self.requests.want(id, count);
    }

    /// A blocked request takes no container but those that are granted for it.
    pub fn block(&mut self, id: RequestId, blocked: bool) {
        self.requests.change(id, |entry| entry.blocked = blocked);
    }

    /// Returns the request if its ask has yet to be withdrawn.
    pub fn remove(&mut self, id: RequestId) -> Option<Request> {
        self.requests.remove(id)
    }

    pub fn granted(&mut self, id: ContainerId, request: RequestId, site: Site, size: Resources) {
        let plain = || Signature::new(&v1::ContainerSpec::default(), 0, &v1::Place::default());
        let asked = self.request(request).map_or_else(plain, |it| it.signature.clone());
        self.requests.granted(request);
        self.held.insert(id, site, asked.fresh(size));
        self.seeking.insert(id, Seeker::Fresh(request));
    }

    /// Takes over a busy container.
    pub fn adopt(&mut self, id: ContainerId, site: Site, signature: Signature) {
        self.held.insert(id, site, signature);
    }

    /// A busy container can take another task.
    pub fn free(&mut self, id: ContainerId) {
        if self.held.get(id).is_some() && !self.held.idle.contains(&id) && !self.is_offering(id) {
            self.discharge(id);
            self.seeking.entry(id).or_insert(Seeker::Freed);
        }
    }

    /// A container counts as busy until it is freed, and is in this rack if one is given.
    pub fn withhold(&mut self, id: ContainerId, rack: Option<&str>) {
        self.seeking.remove(&id);
        self.offered.remove(&id);
        if let (Some((held, _)), Some(rack)) = (self.held.take(id), rack) {
            held.site.rack = rack.into();
        }
    }

    pub fn forget(&mut self, id: ContainerId) {
        self.withhold(id, None);
        self.discharge(id);
        self.held.remove(id);
    }

    pub fn any_idle(&self) -> Option<ContainerId> {
        self.held.idle.first().copied()
    }

    pub fn next_wake(&self) -> Option<Duration> {
        [self.held.next_due().map(|(due, ..)| due), self.sweep, self.pause]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn next_move(&mut self, now: Duration) -> Option<Move> {
        while let Some((id, seeker)) = self.seeking.pop_first() {
            let Some(held) = self.held.get(id) else { continue };
            let found = match seeker {
                Seeker::Fresh(request) => self.seek_fresh(id, held, request),
                Seeker::Freed if self.yields => {
                    self.offered.insert(id);
                    continue;
                }
                Seeker::Freed | Seeker::Staying => self.seek(id, held, Rung::Node),
            };
            if let Some(rank) = found {
                return Some(self.join(id, rank.request));
            }
            if let Seeker::Fresh(_) = seeker {
                self.pause = Some(now + PAUSE.mul_f64(1.0 + self.random.f64()));
                if !self.settings.hold_fresh {
                    return Some(self.release(id, "no task wanted it when it was granted", None));
                }
            }
            self.begin_idling(id, now);
        }
        if self.held.idle.is_empty() {
            self.requests.all_sought();
        }
        while let Some(request) = self.requests.next_unsought() {
            if let Some(id) = self.requests.get(request).and_then(|it| self.held.best(it)) {
                return Some(self.join(id, request));
            }
            self.requests.sought(request);
        }
        self.pause.take_if(|until| *until <= now);
        self.next_idle_move(now).or_else(|| {
            let (id, count) = self.requests.next_ask(self.pause.is_none())?;
            Some(Move::Ask(id, count))
        })
    }

    fn join(&mut self, id: ContainerId, request: RequestId) -> Move {
        self.discharge(id);
        if let (Some((held, _)), Some(taken)) = (self.held.take(id), self.requests.get(request)) {
            held.signature.take_on(&taken.request.signature);
            let (queue, wanted) = (*held.serves.insert(taken.queue), taken.wanted);
            self.requests.queues.charge(queue, held.memory());
            self.requests.want(request, wanted.saturating_sub(1));
        }
        Move::Match(id, request)
    }

    /// It stops being idle, or counting against a queue.
    fn discharge(&mut self, id: ContainerId) {
        if let Some((held, _)) = self.held.take(id)
            && let Some(queue) = held.serves.take()
        {
            self.requests.queues.credit(queue, held.memory());
        }
    }

    fn release(&mut self, container: ContainerId, reason: &str, failed: Option<RequestId>) -> Move {
        self.forget(container);
        Move::Release { container, reason: reason.into(), failed }
    }
}
