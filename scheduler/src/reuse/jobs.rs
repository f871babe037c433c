//! Jobs come to a pool, are given tasks, show their progress, and go.

use std::{collections::BTreeMap, mem::take};

use heddle_proto::{ApplicationId, Bytes, ContainerId, v1};

use super::{
    Action, History, Plan, Pool, TaskRefusal,
    job::{Job, JobState},
    matching::RequestId,
    tally,
    warm::Life,
};

impl Pool {
    /// After a restart, the surviving containers come first.
    pub fn add_job(&mut self, plan: Plan, history: History) {
        let (id, mut job) = (plan.id, Job::new(plan));
        history.tasks.iter().for_each(|request| job.add(request));
        history.results.iter().for_each(|result| job.replay(result));
        job.progress.containers = history.progress.containers;
        job.progress.reuse_lost.clone_from(&history.progress.reuse_lost);
        // A new graph already counts its tasks, of which its session has yet to hear.
        job.shown = if history.tasks.is_empty() { history.progress } else { job.progress.clone() };
        self.graphs.extend((!job.plan.options.edges.is_empty()).then_some(id));
        self.jobs.insert(id, job);
        self.jobless_since = None;
        self.update_requests(id);
        self.unshown.insert(id);
        // A container that has ended gave each of its tasks a result, or had not started it.
        for (index, container) in history.handed.into_iter().collect::<BTreeMap<_, _>>() {
            self.claim(container, id, index, None);
        }
    }

    /// Returns the part of the request that was new, which is to be stored.
    pub fn add_tasks(
        &mut self,
        id: ApplicationId,
        request: v1::AddTasksRequest,
    ) -> Result<Option<v1::AddTasksRequest>, TaskRefusal> {
        let settings = self.matcher.settings;
        let job = self.job(id).ok_or(TaskRefusal::Closed)?;
        Ok(job.news(request, &settings)?.inspect(|news| {
            job.add(news);
            let skipped = news.skipped.iter().filter(|&&index| index >= news.first_index);
            skipped.for_each(|&index| _ = job.cancel(index));
        }))
    }

    /// Whether whoever adds tasks to the job should be made to wait. A graph needs them all.
    pub fn is_backlogged(&self, id: ApplicationId) -> bool {
        let most = self.matcher.settings.max_waiting_size;
        self.jobs.get(&id).is_some_and(|job| !job.is_graph() && job.bytes() > most)
    }

    /// The memory that the waiting tasks of one job take, or those of all.
    pub fn waiting_size(&self, only: Option<ApplicationId>) -> Bytes {
        let jobs = only.map_or(self.jobs.range(..), |id| self.jobs.range(id..=id));
        Bytes(jobs.map(|(_, job)| job.bytes().0).sum())
    }

    /// Returns those that will never start.
    pub fn cancel(&mut self, id: ApplicationId, mut indexes: Vec<u64>) -> Vec<u64> {
        // Until every container has been heard, a task that seems to wait may be running.
        let is_sure = self.unheard == 0;
        let Some(job) = self.job(id).filter(|_| is_sure) else { return Vec::new() };
        indexes.retain(|index| job.cancel(*index));
        indexes
    }

    /// The own files of a job's tasks that are not over.
    pub fn files(&self, id: ApplicationId) -> Vec<v1::LocalResource> {
        self.jobs.get(&id).map(Job::files).unwrap_or_default()
    }

    /// The containers that hold a job's tasks.
    pub fn engaged(&self, id: ApplicationId) -> Vec<ContainerId> {
        self.jobs.get(&id).into_iter().flat_map(Job::engaged).collect()
    }

    pub fn jobs(&self) -> Vec<ApplicationId> {
        self.jobs.keys().copied().collect()
    }

    /// Ends a job, whose open tasks count as cancelled. The caller stops the containers that hold any.
    pub fn remove_job(&mut self, id: ApplicationId) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.remove();
        let lanes: Vec<_> = job.requests.keys().copied().collect();
        if let Some(sum) = self.session.as_mut().map(|session| &mut session.progress) {
            let own = &job.progress;
            own.failures.iter().for_each(|it| tally::add(&mut sum.failures, &it.what, it.count));
            own.reuse_lost
                .iter()
                .for_each(|it| tally::add(&mut sum.reuse_lost, &it.what, it.count));
        }
        self.show(id);

        lanes.into_iter().for_each(|lane| _ = self.withdraw(id, lane));
        for container in self.jobs.remove(&id).iter().flat_map(Job::engaged) {
            self.matcher.forget(container);
            if let Some(warm) = self.containers.get_mut(&container) {
                warm.queue.retain(|handed| handed.job != id);
                warm.life = Life::Stopped;
            }
        }
        self.graphs.remove(&id);
        self.ramping.remove(&id);
        self.jobless_since = self.jobs.is_empty().then_some(self.now);
    }

    /// Why a job's tasks do not run, unless that is for want of room.
    pub fn waiting_for(&self, id: ApplicationId) -> Option<String> {
        let job = self.jobs.get(&id)?;
        let lacks_tasks = job.state == JobState::New || (job.open() == 0 && !job.progress.closed);
        match self.unheard {
            0 => lacks_tasks.then(|| "tasks to be added".into()),
            count => Some(format!("{count} of the containers from before a restart to report")),
        }
    }

    /// Counts something that cost a request's job a warm container.
    pub(super) fn note_loss(&mut self, request: RequestId, what: &str) {
        if let Some(job) = self.lanes.get(&request).map(|lane| lane.0).and_then(|id| self.job(id)) {
            tally::add(&mut job.progress.reuse_lost, what, 1);
        }
    }

    /// Tells of a job's new results, its progress and its end.
    pub(super) fn show(&mut self, id: ApplicationId) {
        let now = self.time_of_day(self.now);
        let Some(job) = self.jobs.get_mut(&id) else { return };
        if !job.unsaved.is_empty() {
            let (first, mut results) = (job.saved, take(&mut job.unsaved));
            let ends = results.iter_mut().filter_map(|result| result.end.as_mut());
            ends.filter(|end| end.ended_micros == 0).for_each(|end| end.ended_micros = now);
            job.saved += results.len() as u64;
            self.actions.push(Action::Results { job: id, first, results });
        }
        if !job.unneeded.is_empty() {
            self.actions.push(Action::Unneeded(id, take(&mut job.unneeded)));
        }
        let progress = job.describe();
        if let Some(session) = &mut self.session {
            tally::carry(&mut session.progress, &job.shown, &progress);
            job.shown = progress.clone();
            self.actions.push(Action::Progress(None, session.progress.clone()));
        }
        self.actions.push(Action::Progress(Some(id), progress));
        let failure = match &job.state {
            JobState::New | JobState::Running | JobState::Killed => return,
            JobState::Succeeded => None,
            JobState::Failed(why) => Some(why.clone()),
        };
        if !std::mem::replace(&mut job.is_announced, true) {
            self.actions.push(Action::JobOver(id, failure));
        }
    }
}
