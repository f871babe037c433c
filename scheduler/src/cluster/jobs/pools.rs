//! What the pools of warm containers are told, and what is done with their answers.

use heddle_proto::{ApplicationId, Cause, ContainerId, Resources, audit::Record, v1};

use crate::{
    cluster::{
        Application, Cluster, Container, FinalStatus, Outcome, Verdict, Wire, Write, timers::Timer,
    },
    reuse::{Action, Pool, Site, Survey},
    rm,
};

impl Cluster {
    pub(super) fn owner(&self, id: ApplicationId) -> ApplicationId {
        self.application(id).and_then(Application::session).unwrap_or(id)
    }

    /// A job's or a session's pool, about to be told something.
    pub(super) fn pool(&mut self, id: ApplicationId) -> Option<&mut Pool> {
        let owner = self.owner(id);
        let pool = self.jobs.pools.get_mut(&owner)?;
        self.jobs.unsettled.insert(owner);
        Some(pool.at(self.timers.awake(), self.config.reuse))
    }

    fn tell_pool(&mut self, container: ContainerId, tell: impl FnOnce(&mut Pool)) {
        if let Some(pool) = self.pool(self.owner_of(container)) {
            tell(pool);
        }
    }

    pub(in crate::cluster) fn pool_granted(&mut self, id: ContainerId) {
        let Some(container @ &Container { ask, size, .. }) = self.container(id) else { return };
        let site =
            Site { node: container.node().clone(), rack: self.rack(container.node()).into() };
        let granted = self.jobs.granted.entry(id.application).or_default();
        *granted = *granted + size;
        self.tell_pool(id, |pool| pool.granted(id, ask, site, size));
    }

    pub(in crate::cluster) fn pool_report(&mut self, id: ContainerId, report: v1::TaskReport) {
        self.tell_pool(id, |pool| pool.report(id, report));
    }

    pub(in crate::cluster) fn pool_unreachable(&mut self, id: ContainerId) {
        self.tell_pool(id, |pool| pool.unreachable(id));
    }

    pub(in crate::cluster) fn pool_rejoined(&mut self, id: ContainerId) {
        let rack =
            self.container(id).map_or("", |container| self.rack(container.node())).to_owned();
        self.tell_pool(id, |pool| pool.rejoined(id, &rack));
    }

    pub(in crate::cluster) fn pool_wanted_back(&mut self, id: ContainerId, reason: String) {
        self.tell_pool(id, |pool| pool.want_back(id, reason));
    }

    pub(in crate::cluster) fn pool_ended(&mut self, container: &Container, record: &Record) {
        self.pool(container.owner()).into_iter().for_each(|pool| pool.ended(record));
    }

    pub(in crate::cluster) fn pool_timer(&mut self, id: ApplicationId) {
        self.jobs.unsettled.insert(id);
    }

    pub(in crate::cluster) fn pool_of(&self, id: ContainerId) -> Option<&Pool> {
        self.jobs.pools.get(&self.owner_of(id))
    }

    pub(in crate::cluster) fn flush_jobs(&mut self) {
        loop {
            while let Some(owner) = self.jobs.unsettled.pop_first() {
                self.settle_pool(owner);
            }
            // A session that is about to close must not be given anything.
            if !self.chores.is_empty() || !self.recycle() {
                return;
            }
        }
    }

    pub(super) fn settle_pool(&mut self, owner: ApplicationId) {
        let (now, granted) = (self.timers.awake(), self.jobs.granted.remove(&owner));
        let Some(pool) = self.jobs.pools.get_mut(&owner) else { return };
        let mut headroom = Resources::default();
        if !pool.graphs().is_empty() {
            // A grant is still room until it has a task. Otherwise a ramp would shrink by what it
            // had just been given, and hand that back.
            headroom = self.rm.headroom(owner) + granted.unwrap_or_default();
            self.jobs.unsettled.extend(granted.map(|_| owner));
        }
        let survey = Survey { nodes: self.census.open, headroom, epoch_micros: (self.now - now).0 };
        pool.at(now, self.config.reuse).survey(survey);
        let actions = pool.settle();
        if let Some(live) = self.applications.get(&owner) {
            self.jobs.recyclers.stir(&live.application);
        }
        match pool.next_wake() {
            Some(due) => self.timers.set(Timer::Pool(owner), due.saturating_sub(now)),
            None => self.timers.cancel(&Timer::Pool(owner)),
        }
        actions.into_iter().for_each(|action| self.carry_out(owner, action));
    }

    fn carry_out(&mut self, owner: ApplicationId, action: Action) {
        use v1::scheduler_message::Kind::{Assign, Recall};
        match action {
            Action::Ask(ask, avoid) => {
                self.ask(owner, ask.id, rm::Ask { role: rm::Role::Warm, avoid, ..ask.into() });
            }
            Action::Launch { container, spec, max_tasks, mut first } => {
                self.complete(container, &mut first);
                self.launch_warm(container, Wire(spec), max_tasks, Some(first));
            }
            Action::Assign(container, mut assign) => {
                self.complete(container, &mut assign);
                self.order(container, Assign(assign));
            }
            Action::Recall(container) => self.order(container, Recall(container.to_string())),
            Action::Release(container, rule) => {
                self.stop(container, Verdict::new(Cause::Released, rule))
            }
            Action::Abandon(container) => {
                self.stop(
                    container,
                    Verdict::new(Cause::ApplicationFinished, "its task's job had ended"),
                );
            }
            Action::Kill(container, rule) => {
                self.stop(container, Verdict::new(Cause::MasterRequest, rule));
            }
            Action::Idle(container, idle) => self.rm.set_idle(container, idle),
            Action::Handed { job, index, container } => {
                self.effects.writes.push(Write::Handed { job, container, indexes: vec![index] });
            }
            Action::Results { job, first, results } => {
                let results = results.into_iter().map(Into::into).collect();
                self.effects.writes.push(Write::Results { job, first, results });
            }
            Action::Unneeded(job, files) => {
                if let Some(live) = self.applications.get(&job) {
                    self.uploads.release(&live.application.request.submitter, &files);
                }
            }
            Action::Progress(job, progress) => self.set_progress(job.unwrap_or(owner), progress),
            Action::JobOver(job, None) => {
                self.conclude(job, Outcome::new(FinalStatus::Succeeded, ""))
            }
            Action::JobOver(job, Some(why)) => {
                self.conclude(job, Outcome::new(FinalStatus::Failed, why))
            }
            Action::SessionOver(why) => {
                self.conclude(owner, Outcome::new(FinalStatus::Succeeded, why))
            }
        }
    }
}
