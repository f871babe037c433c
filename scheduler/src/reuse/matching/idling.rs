//! What becomes of a container that found no task: it looks farther, makes room, or expires.

use std::time::Duration;

use heddle_proto::{ContainerId, Span};

use super::{
    Matcher, Move,
    held::{Idle, Rung},
};
use crate::reuse::Settings;

/// How often a container that is kept past its expiry is thought about again.
const RECONSIDER: Duration = Duration::from_secs(5);

impl Matcher {
    pub(super) fn begin_idling(&mut self, id: ContainerId, now: Duration) {
        let Settings { idle_expiry, idle_min, idle_max, .. } = self.settings;
        let spread = idle_max.0.saturating_sub(idle_min.0).mul_f64(self.random.f64());
        let expires = idle_expiry.then(|| now.saturating_add(idle_min.0).saturating_add(spread));
        let climbs = self.climbs_at(Rung::Node, now);
        self.held.rest(id, Idle { since: now, rung: Rung::Node, climbs, expires });
    }

    pub(super) fn next_idle_move(&mut self, now: Duration) -> Option<Move> {
        if let swept @ Some(_) = self.sweep(now) {
            return swept;
        }
        while let Some((due, id, idle)) = self.held.next_due().filter(|(due, ..)| *due <= now) {
            let climbs = idle.climbs == Some(due);
            let next = if climbs { self.climb(id, idle, now) } else { self.expire(id, idle, now) };
            if next.is_some() {
                return next;
            }
        }
        // No rung will bring this one to the work that waits.
        self.make_room(self.held.as_high_as(self.requests.reach())?)
    }

    /// Delay scheduling: at each multiple of the interval, hints are set aside.
    fn sweep(&mut self, now: Duration) -> Option<Move> {
        let interval = self.requests.queues.policy.delay?;
        let Some(id) = self.any_idle().filter(|_| self.requests.reach() > Rung::Node) else {
            self.sweep = None;
            return None;
        };
        let past = now.as_micros().checked_rem(interval.as_micros()).unwrap_or(0) as u64;
        let next = (now - Duration::from_micros(past)).saturating_add(interval);
        if *self.sweep.get_or_insert(next) > now {
            return None;
        }
        match self.seek_far(id, self.held.get(id)?) {
            Some(rank) => Some(self.join(id, rank.request)),
            None => self.make_room(id),
        }
    }

    fn climbs_at(&self, from: Rung, now: Duration) -> Option<Duration> {
        let next = from.next().filter(|_| self.requests.queues.policy.delay.is_none());
        next.map(|_| now.saturating_add(self.settings.locality_delay.0))
    }

    fn climb(&mut self, id: ContainerId, idle: Idle, now: Duration) -> Option<Move> {
        let rung = idle.rung.next().unwrap_or(idle.rung);
        self.held.rest(id, Idle { rung, climbs: self.climbs_at(rung, now), ..idle });
        self.seek(id, self.held.get(id)?, rung).map(|rank| self.join(id, rank.request))
    }

    fn expire(&mut self, id: ContainerId, idle: Idle, now: Duration) -> Option<Move> {
        let expires = match idle.climbs.or(self.sweep) {
            // It may then reach what waits.
            Some(then) if idle.rung < self.requests.reach() => then,
            _ if self.held.is_kept(id, self.requests.queues.policy.min_held) => now + RECONSIDER,
            _ => {
                let spell = Span::millis(now.saturating_sub(idle.since).as_millis() as u64);
                return Some(self.release(id, &format!("it was idle for {spell}"), None));
            }
        };
        self.held.rest(id, Idle { expires: Some(expires), ..idle });
        None
    }

    /// Gives up an idle container if anything waits, so that its room can go to that.
    fn make_room(&mut self, id: ContainerId) -> Option<Move> {
        let first = self.requests.queues.first()?.request;
        let (held, request) = (self.held.get(id)?, self.request(first)?);
        let why = match held.signature.mismatch(&request.signature) {
            Some(mismatch) => mismatch.to_string(),
            None if request.shuns(&held.site.node) => "it avoids that node".into(),
            None => "it prefers another place".into(),
        };
        let reason = format!("a waiting task could not use the container: {why}");
        Some(self.release(id, &reason, Some(first)))
    }
}
