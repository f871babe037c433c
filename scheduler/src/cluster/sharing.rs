//! Tells the resource manager what is wanted, and asks it what can be had.

use std::sync::Arc;

use heddle_proto::{
    ApplicationId, ContainerId, Resources,
    v1::{self, NodeState},
};

use super::{Application, Cluster, Kind, Refusal, Request};
use crate::{
    Config,
    rm::{self, Role, Size},
};

/// How many closed nodes are looked at, to find one that could have held what waits.
const SUSPECTS: usize = 16;

/// What a grant inherits from its ask.
#[derive(Clone, Default)]
pub struct Terms {
    pub default_memory: bool,
    pub tags: Vec<String>,
}

impl From<rm::Refusal> for Refusal {
    fn from(refusal: rm::Refusal) -> Self {
        use rm::Refusal::{Denied, Draining, Full, Label};
        let kind = match refusal {
            Denied { .. } | Label { .. } => Self::Denied,
            Draining(_) => Self::Untimely,
            Full { .. } => Self::Full,
            _ => Self::Invalid,
        };
        kind(refusal.to_string())
    }
}

impl Cluster {
    pub(super) fn reconfigure(&mut self, config: Arc<Config>) -> Result<(), Refusal> {
        self.rm.reconfigure(&config.sharing()).map_err(Refusal::Invalid)?;
        self.config = Arc::unwrap_or_clone(config);
        Ok(())
    }

    /// Settles the queue, and refuses what could never be served.
    pub(super) fn admit(&self, request: &mut Request) -> Result<(), Refusal> {
        if !matches!(&request.kind, Kind::Job(options) if !options.session.is_empty()) {
            let Request { user, groups, by_administrator, .. } = &*request;
            let who = rm::Who { user, groups, administrator: *by_administrator };
            request.queue = self.rm.admit(who, &request.queue)?;
        }
        if request.has_size() && request.kind.graph().is_none() {
            self.check_size(&request.queue, &request.size(), &request.place)?;
        }
        Ok(())
    }

    pub(super) fn check_ask(&self, id: ApplicationId, ask: &v1::Ask) -> Result<(), Refusal> {
        let Some(application) = self.application(id) else { return Ok(()) };
        let (size, place) = (Size::from_wire(ask.resources, &ask.counts), ask.place.clone());
        self.check_size(&application.request.queue, &size, &place.unwrap_or_default())
    }

    pub(super) fn check_size(
        &self,
        queue: &str,
        size: &Size,
        place: &v1::Place,
    ) -> Result<(), Refusal> {
        match self.rm.check(queue, size, place) {
            // A node from before a restart may be about to come back, and be large enough.
            Err(rm::Refusal::TooLarge(_)) if self.census.unknown > 0 => Ok(()),
            checked => Ok(checked?),
        }
    }

    /// What a container would be given now. Defaults and rounding depend on the nodes.
    pub(super) fn size_for(&self, request: &Request) -> Resources {
        let size = request.has_size().then(|| self.rm.size_for(&request.size()));
        size.unwrap_or_default().resources
    }

    /// A job in a session has no share of its own.
    pub(super) fn enrol(&mut self, application: &Application) {
        let Application { id, request, submitted, container, .. } = application;
        if application.session().is_none() {
            let (attempt, number) = container.map_or((1, 1), |own| (own.attempt, own.number + 1));
            self.rm.add(rm::Entry {
                next: ContainerId { application: *id, attempt, epoch: self.epoch, number },
                queue: request.queue.clone(),
                user: request.user.clone(),
                priority: request.priority,
                submitted: self.timers.now() - self.now.since(*submitted),
            });
        }
    }

    /// Asks for an application's only container, or its master's.
    pub(super) fn ask_for_own(&mut self, id: ApplicationId) {
        let Some(Application { request, container: Some(own), .. }) = self.application(id) else {
            return;
        };
        let (size, place) = (request.size(), v1::Place::clone(&request.place));
        let role = if request.kind == Kind::Container { Role::Plain } else { Role::Master };
        self.rm.number_from(*own);
        self.ask(id, 0, rm::Ask { size, count: 1, place, role, ..rm::Ask::default() });
    }

    /// Replaces the ask with this number.
    pub(super) fn ask(&mut self, id: ApplicationId, number: u32, ask: rm::Ask) {
        let Some(live) = self.applications.get_mut(&id).filter(|live| !live.is_closed) else {
            return;
        };
        if ask.count > 0 {
            let default_memory = ask.size.resources.memory.0 == 0;
            live.terms.insert(number, Terms { default_memory, tags: ask.place.tags.clone() });
        } else {
            live.terms.remove(&number);
        }
        self.rm.ask(id, number, ask);
    }

    pub(super) fn withdraw_asks(&mut self, id: ApplicationId) {
        self.applications.entry(id).and_modify(|live| live.terms.clear());
        self.rm.withdraw_all(id);
    }

    /// What an application's most urgent ask waits for, and any closed node that would have done.
    pub(super) fn waiting_for(&self, application: &Application) -> Option<String> {
        let Application { id, request, .. } = application;
        let own_reason = request.kind.has_tasks().then(|| self.job_waiting_for(*id)).flatten();
        if own_reason.is_some() {
            return own_reason;
        }
        if !application.begun && request.kind.master().is_some_and(|it| it.unmanaged) {
            return Some("its unmanaged master, which you start yourself, to register".into());
        }
        let shortage = self.rm.waiting_for(application.session().unwrap_or(*id))?;
        let size = self.rm.size_for(&request.size());
        let mut suspects = self.closed.iter().take(SUSPECTS);
        let found =
            suspects.find(|it| self.rm.room(it).capacity.is_some_and(|it| size.fits_in(&it)));
        let Some((name, node)) = found.and_then(|name| self.nodes.get_key_value(name)) else {
            return Some(shortage);
        };
        let trouble = match node.state() {
            NodeState::Unhealthy => format!("{name} is unhealthy ({})", node.health.report),
            NodeState::Quarantined => format!("{name} is quarantined"),
            _ => format!("{name} is drained"),
        };
        Some(match self.rm.has_open_nodes() {
            true => format!("{shortage}; {trouble}"),
            false => format!("a healthy node: {trouble}"),
        })
    }
}
