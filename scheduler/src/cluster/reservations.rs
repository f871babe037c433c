//! Applications' ids, which a user may be given ahead of submitting.

use std::{collections::BTreeMap, time::Duration};

use heddle_proto::{ApplicationId, Timestamp, UserName};

use super::{Cluster, Refusal, Request};

const LIFE: Duration = Duration::from_secs(600);
const MAX_PER_USER: usize = 1000;

/// Each user's unused ids, with when they expire. A restart forgets them.
pub type Reservations = BTreeMap<UserName, BTreeMap<ApplicationId, Timestamp>>;

impl Cluster {
    pub(super) fn reserve(&mut self, user: UserName) -> Result<ApplicationId, Refusal> {
        self.reservations.retain(|_, ids| {
            while let Some(oldest) = ids.first_entry().filter(|it| *it.get() <= self.timers.now()) {
                oldest.remove();
            }
            !ids.is_empty()
        });
        if self.reservations.get(&user).is_some_and(|ids| ids.len() >= MAX_PER_USER) {
            return Err(Refusal::Full(format!(
                "you already have {MAX_PER_USER} unused application ids: use them, or let them expire"
            )));
        }
        let id = self.new_id();
        self.reservations.entry(user).or_default().insert(id, self.timers.now() + LIFE);
        Ok(id)
    }

    /// Uses up the id that a request names, or else a new one.
    pub(super) fn id_for(&mut self, request: &Request) -> Result<ApplicationId, Refusal> {
        let Some(id) = request.reserved else { return Ok(self.new_id()) };
        match self.reservations.get_mut(&request.submitter).and_then(|ids| ids.remove(&id)) {
            Some(expires) if self.timers.now() < expires => Ok(id),
            _ => Err(Refusal::Invalid(format!(
                "{id} is not reserved for you, has been used, or has expired: ask for a new id"
            ))),
        }
    }

    fn new_id(&mut self) -> ApplicationId {
        let id = self.next_application;
        self.next_application.sequence += 1;
        id
    }
}
