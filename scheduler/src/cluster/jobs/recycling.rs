//! Moves warm containers between the sessions of one user that ask for that.
//!
//! A container that has moved keeps its id, which names the session that it was granted to.

use std::collections::{BTreeMap, BTreeSet};

use heddle_proto::{ApplicationId, ContainerId, UserName, v1::Recycling};

use crate::cluster::{Application, Cluster, Kind, Request};

/// Sessions trade containers only if all of this is the same, so that moving one gives nobody
/// room, rights or sight of logs that they lacked.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Kinship {
    submitter: UserName,
    user: UserName,
    queue: String,
    acls: [Vec<String>; 2],
}

#[derive(Default)]
pub struct Recyclers {
    /// The open sessions that recycle, oldest first.
    families: BTreeMap<Kinship, BTreeSet<ApplicationId>>,
    /// Those in which something has happened.
    stirred: BTreeSet<Kinship>,
    /// The resource manager wants these back, but a poorer session will get them warm instead.
    promised: BTreeSet<ContainerId>,
}

impl Application {
    fn recycling(&self) -> Recycling {
        let Kind::Session(options) = &self.request.kind else { return Recycling::Unspecified };
        options.recycling()
    }

    fn kinship(&self) -> Option<Kinship> {
        let Request { submitter, user, queue, view_acl, modify_acl, .. } = &*self.request;
        (self.recycling() != Recycling::Unspecified).then(|| Kinship {
            submitter: submitter.clone(),
            user: user.clone(),
            queue: queue.clone(),
            acls: [view_acl.clone(), modify_acl.clone()],
        })
    }
}

impl Recyclers {
    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.families.is_empty() && self.promised.is_empty()
    }

    pub fn open(&mut self, session: &Application) {
        if let Some(kinship) = session.kinship() {
            self.families.entry(kinship).or_default().insert(session.id);
        }
    }

    pub fn close(&mut self, session: &Application) {
        let Some(kinship) = session.kinship() else { return };
        let family = self.families.get_mut(&kinship);
        if family.is_some_and(|family| family.remove(&session.id) && family.is_empty()) {
            self.families.remove(&kinship);
        }
        self.stirred.insert(kinship);
    }

    pub fn stir(&mut self, session: &Application) {
        self.stirred.extend(session.kinship());
    }
}

impl Cluster {
    /// Trades within one family whose pools have all settled. Returns whether there was any to do.
    pub(super) fn recycle(&mut self) -> bool {
        let Some(kinship) = self.jobs.recyclers.stirred.pop_first() else { return false };
        let family = self.jobs.recyclers.families.get(&kinship).cloned().unwrap_or_default();
        for &lender in &family {
            let Some(pool) = self.jobs.pools.get(&lender) else { continue };
            let offer = |id| Some((id, self.taker(&family, lender, id)?));
            let trade = self.has_takers(&family, lender).then(|| pool.spare().find_map(offer));
            // Both pools then settle, which stirs the family again.
            if let Some((container, taker)) = trade.flatten() {
                self.transfer(container, lender, taker);
                return true;
            }
        }
        for &lender in &family {
            self.set_yielding(&family, lender);
        }
        for id in self.jobs.recyclers.promised.clone() {
            if !self.is_owed(id) {
                self.jobs.recyclers.promised.remove(&id);
                self.rm.reassign(id, self.owner_of(id));
            }
        }
        true
    }

    /// Whether a container that is wanted back for one of its own family can be left to move.
    pub(in crate::cluster) fn promise(&mut self, id: ContainerId, asker: ApplicationId) -> bool {
        let kinship = |session| self.application(session).and_then(Application::kinship);
        let shared = kinship(asker).filter(|it| Some(it) == kinship(self.owner_of(id)).as_ref());
        let Some(kinship) = shared.filter(|_| self.is_owed(id)) else { return false };
        self.jobs.recyclers.stirred.insert(kinship);
        self.jobs.recyclers.promised.insert(id);
        true
    }

    fn is_owed(&self, id: ContainerId) -> bool {
        let lender = self.owner_of(id);
        let kinship = self.application(lender).and_then(Application::kinship);
        let family = kinship.and_then(|kinship| self.jobs.recyclers.families.get(&kinship));
        self.jobs.pools.get(&lender).is_some_and(|pool| pool.lendable().next().is_some())
            && family.is_some_and(|family| self.poorer(family, lender, id).is_some())
    }

    fn has_takers(&self, family: &BTreeSet<ApplicationId>, lender: ApplicationId) -> bool {
        family.iter().any(|id| *id != lender && self.is_taker(*id))
    }

    fn is_taker(&self, id: ApplicationId) -> bool {
        self.jobs.pools.get(&id).is_some_and(|pool| pool.is_short()) && self.rm.is_running(id)
    }

    fn held_by(&self, id: ApplicationId) -> usize {
        self.jobs.pools.get(&id).map_or(0, |pool| pool.held())
    }

    /// The others that have a task for a container now, oldest first.
    fn takers(
        &self,
        family: &BTreeSet<ApplicationId>,
        lender: ApplicationId,
        id: ContainerId,
    ) -> impl Iterator<Item = ApplicationId> {
        // One whose launch may yet have to be repeated stays with whoever launched it.
        let from =
            self.container(id).and_then(|it| it.started_on()).and(self.jobs.pools.get(&lender));
        family.iter().copied().filter(move |other| {
            let pools = from.zip(self.jobs.pools.get(other));
            *other != lender
                && self.is_taker(*other)
                && pools.is_some_and(|(from, to)| to.would_take(from, id))
        })
    }

    /// Whom a container that is between tasks goes to.
    fn taker(
        &self,
        family: &BTreeSet<ApplicationId>,
        lender: ApplicationId,
        id: ContainerId,
    ) -> Option<ApplicationId> {
        let mut takers = self.takers(family, lender, id);
        match self.application(lender)?.recycling() {
            _ if self.jobs.pools.get(&lender)?.is_offering(id) => self.poorer(family, lender, id),
            Recycling::Fair => takers.min_by_key(|taker| self.held_by(*taker)),
            _ => takers.next(),
        }
    }

    /// The poorest taker, if a fair lender would be left with no fewer than that.
    fn poorer(
        &self,
        family: &BTreeSet<ApplicationId>,
        lender: ApplicationId,
        id: ContainerId,
    ) -> Option<ApplicationId> {
        self.application(lender).filter(|it| it.recycling() == Recycling::Fair)?;
        let poorest = self.takers(family, lender, id).min_by_key(|taker| self.held_by(*taker))?;
        (self.held_by(poorest) + 1 < self.held_by(lender)).then_some(poorest)
    }

    /// Takes back what the lender offered in vain, or says whether it is to offer more.
    fn set_yielding(&mut self, family: &BTreeSet<ApplicationId>, lender: ApplicationId) {
        let is_poorer =
            |id: &ApplicationId| self.held_by(*id) + 1 < self.held_by(lender) && self.is_taker(*id);
        let Some(pool) = self.jobs.pools.get(&lender) else { return };
        let yields = family.iter().any(is_poorer)
            && pool.lendable().any(|id| self.poorer(family, lender, id).is_some());
        if self.jobs.pools.get_mut(&lender).is_some_and(|pool| pool.set_yielding(yields)) {
            self.jobs.unsettled.insert(lender);
        }
    }

    /// It is stored before its next task goes out, so a restart finds it with the taker.
    fn transfer(
        &mut self,
        id: ContainerId,
        lender: ApplicationId,
        taker: ApplicationId,
    ) -> Option<()> {
        let loan = self.pool(lender)?.lend(id)?;
        self.pool(taker)?.borrow(id, loan);
        self.jobs.recyclers.promised.remove(&id);
        self.rm.reassign(id, taker);
        let container = self.containers.get_mut(&id)?;
        container.holder = Some(taker).filter(|_| taker != id.application);
        let from = self.applications.get_mut(&lender)?;
        from.disown(id);
        from.application.bill.add(container, self.now);
        let to = self.applications.get_mut(&taker)?;
        to.own(id);
        to.application.bill.deduct(container, self.now);
        self.unsaved.insert(id);
        self.store(lender);
        self.store(taker);
        Some(())
    }
}
