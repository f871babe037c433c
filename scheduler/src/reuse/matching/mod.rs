//! Matches requests with containers, and holds containers between tasks. It knows nothing of jobs.
//!
//! After any change, its user calls [`Matcher::next_move`] until there is none. No idle container
//! then serves any waiting request.

mod held;
mod index;
mod requests;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, time::Duration};

use heddle_proto::{ContainerId, Resources, Span, v1};

use held::{Holdings, Idle, Rung};
use index::Spot;
use requests::Requests;
pub use requests::{Request, RequestId};

use super::{Settings, Site, signature::Signature};

/// How often a container that is kept past its expiry is thought about again.
const RECONSIDER: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq)]
pub enum Move {
    /// The container is busy from now on, and the request wants one fewer.
    Match(ContainerId, RequestId),
    /// The container is forgotten. The request is the one that could not use it.
    Release { container: ContainerId, reason: String, failed: Option<RequestId> },
    /// The resource manager should owe this many for the request.
    Ask(RequestId, u32),
}

pub struct Matcher {
    pub settings: Settings,
    min_held: usize,
    random: fastrand::Rng,
    requests: Requests,
    held: Holdings,
    /// Containers that have yet to look for work, with the request that a new one was granted for.
    seeking: BTreeMap<ContainerId, Option<RequestId>>,
}

impl Matcher {
    pub fn new(settings: Settings, min_held: usize, seed: u64) -> Self {
        Self {
            settings,
            min_held,
            random: fastrand::Rng::with_seed(seed),
            requests: Requests::default(),
            held: Holdings::default(),
            seeking: BTreeMap::new(),
        }
    }

    pub fn request(&self, id: RequestId) -> Option<&Request> {
        self.requests.get(id)
    }

    /// Adds a request that wants nothing yet, or revises one.
    pub fn put(&mut self, id: RequestId, request: Request) {
        self.requests.put(id, request);
    }

    /// Sets how many containers a request could use now.
    pub fn want(&mut self, id: RequestId, count: u32) {
        self.requests.want(id, count);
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
        self.seeking.insert(id, Some(request));
    }

    /// Takes over a busy container.
    pub fn adopt(&mut self, id: ContainerId, site: Site, signature: Signature) {
        self.held.insert(id, site, signature);
    }

    /// A busy container can take another task.
    pub fn free(&mut self, id: ContainerId) {
        if self.held.get(id).is_some() && !self.held.idle.contains(&id) {
            self.seeking.entry(id).or_default();
        }
    }

    /// A container counts as busy until it is freed, and is in this rack if one is given.
    pub fn withhold(&mut self, id: ContainerId, rack: Option<&str>) {
        self.seeking.remove(&id);
        if let (Some((held, _)), Some(rack)) = (self.held.take(id), rack) {
            held.site.rack = rack.into();
        }
    }

    pub fn forget(&mut self, id: ContainerId) {
        self.seeking.remove(&id);
        self.held.remove(id);
    }

    pub fn any_idle(&self) -> Option<ContainerId> {
        self.held.idle.first().copied()
    }

    /// Whether a busy container would go to a request that comes before this one.
    pub fn has_rival(&self, id: ContainerId, request: RequestId) -> bool {
        let Some(own) = self.request(request).map(|it| (it.priority, request)) else { return true };
        let is_rival = |rank| rank < own;
        self.requests.first().is_some_and(is_rival)
            && self.seek(id, Rung::Node).is_some_and(is_rival)
    }

    pub fn next_wake(&self) -> Option<Duration> {
        self.held.next_due().map(|(due, ..)| due)
    }

    pub fn next_move(&mut self, now: Duration) -> Option<Move> {
        while let Some((id, granted_for)) = self.seeking.pop_first() {
            let found = match granted_for {
                Some(request) => self.seek_fresh(id, request),
                None => self.seek(id, Rung::Node).map(|(_, request)| request),
            };
            match found {
                Some(request) => return Some(self.join(id, request)),
                None if granted_for.is_some() && !self.settings.hold_fresh => {
                    return Some(self.release(id, "no task wanted it when it was granted", None));
                }
                None => self.begin_idling(id, now),
            }
        }
        while let Some(&(_, request)) = self.requests.unsought.first() {
            if let Some(id) = self.request(request).and_then(|it| self.held.best(it)) {
                return Some(self.join(id, request));
            }
            self.requests.unsought.pop_first();
        }
        while let Some((due, id, idle)) = self.held.next_due().filter(|(due, ..)| *due <= now) {
            let climbs = idle.climbs == Some(due);
            let next = if climbs { self.climb(id, idle, now) } else { self.expire(id, idle, now) };
            if next.is_some() {
                return next;
            }
        }
        self.make_room()
            .or_else(|| self.requests.next_ask().map(|(id, count)| Move::Ask(id, count)))
    }

    /// A request that named this very container, or else the first that it can reach.
    fn seek(&self, id: ContainerId, rung: Rung) -> Option<requests::Rank> {
        let held = self.held.get(id)?;
        let spots = held.spots(id, rung);
        let best = |spots| self.requests.best(spots, &held.signature, &held.site.node);
        best(&spots[..1]).or_else(|| best(&spots[1..]))
    }

    /// The resource manager has already waited for a good place, so there is no ladder.
    fn seek_fresh(&self, id: ContainerId, granted_for: RequestId) -> Option<RequestId> {
        let held = self.held.get(id)?;
        let own = self.request(granted_for).filter(|_| self.requests.wanted(granted_for) > 0);
        let here = [Spot::Node(held.site.node.to_string())];
        let local = self.requests.best(&here, &held.signature, &held.site.node);
        let local = local.filter(|(priority, _)| own.is_none_or(|own| *priority <= own.priority));
        let farther = || self.seek(id, Rung::Rack).or_else(|| self.seek(id, Rung::Any));
        local.or(own.map(|own| (own.priority, granted_for))).or_else(farther).map(|rank| rank.1)
    }

    fn join(&mut self, id: ContainerId, request: RequestId) -> Move {
        if let (Some((held, _)), Some(taken)) = (self.held.take(id), self.requests.get(request)) {
            held.signature.take_on(&taken.signature);
        }
        self.requests.want(request, self.requests.wanted(request).saturating_sub(1));
        Move::Match(id, request)
    }

    fn release(&mut self, container: ContainerId, reason: &str, failed: Option<RequestId>) -> Move {
        self.forget(container);
        Move::Release { container, reason: reason.into(), failed }
    }

    fn begin_idling(&mut self, id: ContainerId, now: Duration) {
        let Settings { idle_expiry, idle_min, idle_max, .. } = self.settings;
        let spread = idle_max.0.saturating_sub(idle_min.0).mul_f64(self.random.f64());
        let expires = idle_expiry.then(|| now.saturating_add(idle_min.0).saturating_add(spread));
        let climbs = self.climbs_at(Rung::Node, now);
        self.held.rest(id, Idle { since: now, rung: Rung::Node, climbs, expires });
    }

    fn climbs_at(&self, from: Rung, now: Duration) -> Option<Duration> {
        from.next(&self.settings).map(|_| now.saturating_add(self.settings.locality_delay.0))
    }

    fn climb(&mut self, id: ContainerId, idle: Idle, now: Duration) -> Option<Move> {
        let rung = idle.rung.next(&self.settings).unwrap_or(idle.rung);
        self.held.rest(id, Idle { rung, climbs: self.climbs_at(rung, now), ..idle });
        self.seek(id, rung).map(|(_, request)| self.join(id, request))
    }

    fn expire(&mut self, id: ContainerId, idle: Idle, now: Duration) -> Option<Move> {
        let expires = match idle.climbs {
            // The next rung may reach what waits.
            Some(climbs) if self.requests.first().is_some() => climbs,
            _ if self.held.is_kept(id, self.min_held) => now + RECONSIDER,
            _ => {
                let spell = Span::millis(now.saturating_sub(idle.since).as_millis() as u64);
                return Some(self.release(id, &format!("it was idle for {spell}"), None));
            }
        };
        self.held.rest(id, Idle { expires: Some(expires), ..idle });
        None
    }

    /// Gives up a container that no rung will bring to the work that waits.
    fn make_room(&mut self) -> Option<Move> {
        let (_, first) = self.requests.first()?;
        let useless =
            if self.requests.any_has_hints() { &self.held.on_last_rung } else { &self.held.idle };
        let id = *useless.first()?;
        let (held, request) = (self.held.get(id)?, self.request(first)?);
        let why = match held.signature.mismatch(&request.signature) {
            Some(mismatch) => mismatch.to_string(),
            None if request.avoid.contains(&held.site.node) => "it avoids that node".into(),
            None => "it prefers another place".into(),
        };
        let reason = format!("a waiting task could not use the container: {why}");
        Some(self.release(id, &reason, Some(first)))
    }
}
