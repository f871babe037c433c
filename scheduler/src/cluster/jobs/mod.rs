//! Jobs and sessions, from their submission to their end.

mod admission;
mod graphs;
mod pools;
mod recycling;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use heddle_proto::{ApplicationId, Cause, ContainerId, Resources, v1};

use super::{
    Application, Cluster, FinalStatus, JobPast, Kind, Outcome, Program, Refusal, Verdict, Write,
};
use crate::reuse::{History, Plan, Policy, Pool, Session, Survivor, TaskRefusal};

#[derive(Default)]
pub struct Jobs {
    /// By the application that owns the containers.
    pools: BTreeMap<ApplicationId, Pool>,
    unsettled: BTreeSet<ApplicationId>,
    /// The room that each pool has been granted since it last settled.
    granted: BTreeMap<ApplicationId, Resources>,
    recyclers: recycling::Recyclers,
}

#[cfg(test)]
impl Jobs {
    pub fn is_empty(&self) -> bool {
        self.pools.is_empty() && self.granted.is_empty() && self.recyclers.is_empty()
    }
}

impl From<TaskRefusal> for Refusal {
    fn from(refusal: TaskRefusal) -> Self {
        let kind = match refusal {
            TaskRefusal::Closed | TaskRefusal::Gap { .. } => Self::Untimely,
            TaskRefusal::TooMany(_)
            | TaskRefusal::Range
            | TaskRefusal::Count(_)
            | TaskRefusal::TooLarge(_) => Self::Invalid,
            TaskRefusal::Full(_) => Self::Full,
        };
        kind(refusal.to_string())
    }
}

impl Cluster {
    pub(super) fn restore_jobs(&mut self, mut past: BTreeMap<ApplicationId, JobPast>) {
        // A session is older than its jobs, and so comes before them.
        let open = self
            .live_applications()
            .filter(|it| it.request.kind.has_tasks() && it.outcome.is_none());
        for id in open.map(|application| application.id).collect::<Vec<_>>() {
            self.take_on(id, past.remove(&id).unwrap_or_default());
        }
    }

    fn take_on(&mut self, id: ApplicationId, past: JobPast) -> Option<()> {
        let application = self.application(id)?.clone();
        let progress = application.job.as_deref().cloned().unwrap_or_default();
        let request = &application.request;
        if application.session().is_none() {
            let pool = self.new_pool(&application, &progress);
            self.jobs.pools.insert(id, pool);
            self.jobs.unsettled.insert(id);
            self.jobs.recyclers.open(&application);
        }
        let Kind::Job(options) = &request.kind else {
            self.set_progress(id, progress);
            return None;
        };
        let JobPast { specs, tasks, results, handed } = past;
        specs.iter().for_each(|spec| self.hold(&request.submitter, spec));
        self.applications.get_mut(&id)?.vertices = specs;
        let (options, shapes) = (v1::JobOptions::clone(options), self.shapes(id));
        let plan = Plan { id, options, shapes, priority: request.priority };
        let Some(pool) = self.pool(id) else {
            self.conclude(id, Outcome::new(FinalStatus::Killed, "its session had ended"));
            return None;
        };
        pool.add_job(plan, History { tasks, results, handed, progress });
        let files = pool.files(id);
        self.uploads.hold(&request.submitter, &files);
        self.look_for_outputs(id);
        Some(())
    }

    /// It takes over any containers that the application has from before a restart.
    fn new_pool(&self, owner: &Application, progress: &v1::JobProgress) -> Pool {
        let session = match &owner.request.kind {
            Kind::Session(options) => Some(Session {
                policy: Policy::from(&**options),
                timeout: options.timeout_micros.map(Duration::from_micros),
                progress: progress.clone(),
            }),
            _ => None,
        };
        // Of a job's wishes, a session's container is known to meet only those that it carries.
        let place = session.is_none().then(|| v1::Place::clone(&owner.request.place));
        let seed = owner.id.cluster ^ (u64::from(owner.id.sequence) << 32);
        let mut pool = Pool::new(self.config.reuse, session, seed, self.timers.awake());
        for container in self.containers_of(owner.id) {
            let Some(Program::Warm { spec, max_tasks }) = &container.program else { continue };
            let tagged = || v1::Place { tags: container.tags.clone(), ..v1::Place::default() };
            pool.adopt(Survivor {
                container: container.id,
                node: container.node().clone(),
                spec: spec.0.clone(),
                max_tasks: *max_tasks,
                place: place.clone().unwrap_or_else(tagged),
                stopping: container.stop.is_some(),
            });
        }
        pool
    }

    pub(super) fn add_tasks(
        &mut self,
        id: ApplicationId,
        tasks: v1::AddTasksRequest,
    ) -> Result<(), Refusal> {
        let submitter = self.live_job(id)?.request.submitter.clone();
        self.check_waiting(id, &submitter, &tasks)?;
        if let Some(news) = self.pool(id).ok_or(TaskRefusal::Closed)?.add_tasks(id, tasks)? {
            news.tasks.iter().for_each(|task| self.uploads.hold(&submitter, &task.local_resources));
            if news.close {
                self.look_for_outputs(id);
            }
            self.effects.writes.push(Write::Tasks(id, news.into()));
        }
        Ok(())
    }

    pub(super) fn cancel_tasks(
        &mut self,
        id: ApplicationId,
        indexes: Vec<u64>,
    ) -> Result<Vec<u64>, Refusal> {
        self.live_job(id)?;
        Ok(self.pool(id).map(|pool| pool.cancel(id, indexes)).unwrap_or_default())
    }

    fn live_job(&self, id: ApplicationId) -> Result<&Application, Refusal> {
        match self.application(id) {
            Some(job) if matches!(job.request.kind, Kind::Job(_)) => Ok(job),
            Some(_) => Err(Refusal::Invalid(format!("{id} is not a job, so it has no tasks"))),
            None => Err(Refusal::Untimely(format!("{id} has ended"))),
        }
    }

    pub(super) fn close_job(&mut self, id: ApplicationId) {
        let Some(application) = self.application(id) else { return };
        let (owner, is_session) =
            (self.owner(id), matches!(application.request.kind, Kind::Session(_)));
        let why = application.outcome.as_ref().map_or("", |outcome| &outcome.diagnostics);
        let (ended, rule) = match is_session {
            true => (format!("its session ended: {why}"), format!("its session ended: {why}")),
            false => {
                (format!("its task's job ended: {why}"), "its job had no more tasks for it".into())
            }
        };
        let Some(pool) = self.pool(id) else { return };
        let jobs = if is_session { pool.jobs() } else { vec![id] };
        let busy: Vec<_> = jobs.iter().flat_map(|job| pool.engaged(*job)).collect();
        jobs.iter().for_each(|job| pool.remove_job(*job));
        for container in busy {
            self.stop(container, Verdict::new(Cause::ApplicationFinished, &ended));
        }
        for job in jobs {
            self.conclude(job, Outcome::new(FinalStatus::Killed, &ended));
        }
        self.settle_pool(owner);
        self.store(owner);
        if owner == id {
            self.jobs.pools.remove(&id);
            self.jobs.recyclers.close(&self.applications[&id].application);
            for container in self.containers_of(id).map(|it| it.id).collect::<Vec<_>>() {
                self.stop(container, Verdict::new(Cause::Released, &rule));
            }
        }
    }

    /// Whether whoever adds tasks to a job should be made to wait for more of its results.
    pub fn is_backlogged(&self, id: ApplicationId) -> bool {
        self.jobs.pools.get(&self.owner(id)).is_some_and(|pool| pool.is_backlogged(id))
    }

    pub(super) fn job_waiting_for(&self, id: ApplicationId) -> Option<String> {
        self.jobs.pools.get(&self.owner(id))?.waiting_for(id)
    }

    /// The containers that hold a job's tasks, whoever owns them.
    pub(super) fn job_containers(&self, id: ApplicationId) -> Vec<ContainerId> {
        self.jobs.pools.get(&self.owner(id)).map(|pool| pool.engaged(id)).unwrap_or_default()
    }
}
