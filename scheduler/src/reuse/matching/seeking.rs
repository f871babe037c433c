//! Which request a container would go to.

use heddle_proto::{Bytes, ContainerId};

use super::{
    Matcher, RequestId,
    held::{Held, Rung},
    index::Spot,
    policy::Rank,
};
use crate::reuse::{Site, signature::Signature};

impl Matcher {
    /// A request that named this very container, or else the first that it can reach.
    pub(super) fn seek(&self, id: ContainerId, held: &Held, rung: Rung) -> Option<Rank> {
        let spots = held.spots(id, rung);
        let serves = |need: &Signature| held.signature.serves(need);
        let best = |spots| self.requests.best(spots, &held.site.node, serves);
        let named = (self.requests.particular > 0).then(|| best(&spots[..1])).flatten();
        named.or_else(|| best(&spots[1..]))
    }

    pub(super) fn seek_far(&self, id: ContainerId, held: &Held) -> Option<Rank> {
        self.seek(id, held, Rung::Rack).or_else(|| self.seek(id, held, Rung::Any))
    }

    /// The resource manager has already waited for a good place, so there is no ladder.
    pub(super) fn seek_fresh(
        &self,
        id: ContainerId,
        held: &Held,
        granted_for: RequestId,
    ) -> Option<Rank> {
        let Held { site: Site { node, .. }, signature: has, .. } = held;
        let own = self.requests.get(granted_for);
        let own = own.filter(|it| it.wanted > 0 && !it.request.siblings.contains(node));
        let own = own.and_then(|_| self.requests.rank(granted_for, Bytes(0)));
        let here = [Spot::Node(node.to_string())];
        let local = self.requests.best(&here, node, |need| has.serves(need));
        let local = local.filter(|local| own.is_none_or(|own| local.merit <= own.merit));
        let chosen = local.or(own).or_else(|| self.seek_far(id, held))?;
        let twin = self.requests.best(&[Spot::Anywhere], node, |need| has.is_made_for(need));
        Some(twin.filter(|twin| twin.merit < chosen.merit).unwrap_or(chosen))
    }

    /// Whether a busy container would go to a request that comes before this one, or not to this.
    pub fn has_rival(&self, id: ContainerId, request: RequestId) -> bool {
        let Some(own) = self.requests.get(request).filter(|it| !it.blocked) else { return true };
        let Some(held) = self.held.get(id) else { return false };
        // Once it is free, it no longer counts against its queue.
        let rank = |request| {
            let is_charged = held.serves == self.requests.get(request).map(|it| it.queue);
            self.requests.rank(request, if is_charged { held.memory() } else { Bytes(0) })
        };
        let is_rival = |other: Rank| rank(other.request) < rank(request);
        self.yields
            || own.request.siblings.contains(&held.site.node)
            || (self.requests.queues.first().is_some_and(is_rival)
                && self.seek(id, held, Rung::Node).is_some_and(is_rival))
    }
}
