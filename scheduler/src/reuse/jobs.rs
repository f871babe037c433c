//! Jobs come to a pool, are given tasks, show their progress, and go.

use std::{collections::BTreeMap, mem::take, time::Duration};

use heddle_proto::{ApplicationId, Bytes, ContainerId, NodeName, Resources, v1};

use super::{
    Action, History, Plan, Pool, TaskRefusal, Timer,
    job::Job,
    matching::{Request, RequestId},
    tally,
    warm::Life,
};

/// How long a job avoids nodes after the last launch that one of them failed.
const AVOID: Duration = Duration::from_secs(30);

impl Pool {
    /// After a restart, the surviving containers come first.
    pub fn add_job(&mut self, plan: Plan, history: History) {
        let (id, mut job) = (plan.id, Job::new(plan));
        history.tasks.iter().for_each(|request| job.book.add(request));
        history.results.iter().for_each(|result| job.book.replay(result));
        job.book.progress.containers = history.progress.containers;
        job.book.progress.reuse_lost = history.progress.reuse_lost;
        job.shown = job.book.progress.clone();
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
        let book = &mut self.job(id).ok_or(TaskRefusal::Closed)?.book;
        let Some(news) = book.news(request, settings.max_tasks)? else { return Ok(None) };
        let adds = !news.tasks.is_empty() || news.range.is_some();
        if adds && book.bytes() > settings.max_waiting_size.times(2.0) {
            return Err(TaskRefusal::Full(book.bytes()));
        }
        book.add(&news);
        Ok(Some(news))
    }

    /// Whether whoever adds tasks to the job should be made to wait.
    pub fn is_backlogged(&self, id: ApplicationId) -> bool {
        let most = self.matcher.settings.max_waiting_size;
        self.jobs.get(&id).is_some_and(|job| job.book.bytes() > most)
    }

    /// The memory that the waiting tasks of one job take, or those of all.
    pub fn waiting_size(&self, only: Option<ApplicationId>) -> Bytes {
        let jobs = only.map_or(self.jobs.range(..), |id| self.jobs.range(id..=id));
        Bytes(jobs.map(|(_, job)| job.book.bytes().0).sum())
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
        let Some(job) = self.jobs.get(&id) else { return Vec::new() };
        let out = job.engaged.keys().flat_map(|container| &self.containers[container].queue);
        let out =
            out.filter(|it| it.job == id).flat_map(|it| it.attempt.task.local_resources.clone());
        job.book.files().chain(out).collect()
    }

    /// The containers that hold a job's tasks.
    pub fn engaged(&self, id: ApplicationId) -> Vec<ContainerId> {
        self.jobs.get(&id).iter().flat_map(|job| job.engaged.keys()).copied().collect()
    }

    pub fn jobs(&self) -> Vec<ApplicationId> {
        self.jobs.keys().copied().collect()
    }

    /// Ends a job, whose open tasks count as cancelled. The caller stops the containers that hold any.
    pub fn remove_job(&mut self, id: ApplicationId) {
        let files = self.files(id);
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.is_over = true;
        job.book.unneeded.extend(files);
        job.book.progress.cancelled += job.book.open();
        job.book.progress.assigned = 0;
        if let Some(sum) = self.session.as_mut().map(|session| &mut session.progress) {
            let own = &job.book.progress;
            own.failures.iter().for_each(|it| tally::add(&mut sum.failures, &it.what, it.count));
            own.reuse_lost
                .iter()
                .for_each(|it| tally::add(&mut sum.reuse_lost, &it.what, it.count));
        }
        self.show(id);

        let Some(job) = self.jobs.remove(&id) else { return };
        for &request in job.requests.values() {
            self.lanes.remove(&request);
            let withdrawn = self.matcher.remove(request);
            self.actions.extend(withdrawn.map(|withdrawn| ask(&job, request, &withdrawn, 0)));
        }
        for container in job.engaged.keys() {
            self.matcher.forget(*container);
            if let Some(warm) = self.containers.get_mut(container) {
                warm.queue.retain(|handed| handed.job != id);
                warm.life = Life::Stopped;
            }
        }
        self.jobless_since = self.jobs.is_empty().then_some(self.now);
    }

    /// Why a job's tasks do not run, unless that is for want of room.
    pub fn waiting_for(&self, id: ApplicationId) -> Option<String> {
        let book = &self.jobs.get(&id)?.book;
        match self.unheard {
            0 => (book.open() == 0 && !book.progress.closed).then(|| "tasks to be added".into()),
            count => Some(format!("{count} of the containers from before a restart to report")),
        }
    }

    pub(super) fn update_requests(&mut self, id: ApplicationId) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let new: Vec<_> = job.book.lanes().filter(|it| !job.requests.contains_key(it)).collect();
        for lane in new {
            let request = RequestId(self.next_request);
            self.next_request = self.next_request.wrapping_add(1);
            self.lanes.insert(request, (id, lane));
            self.matcher.put(request, job.request(lane));
            job.requests.insert(lane, request);
        }
        let goes_on = job.ending().is_none();
        let emptied =
            self.recalls.iter().filter(|it| *it.1 == id && !job.engaged.contains_key(it.0));
        for (request, count) in job.demand(emptied.count() as u64) {
            self.matcher.want(request, if goes_on { count } else { 0 });
        }
    }

    pub(super) fn revise_requests(&mut self, id: ApplicationId) {
        let Some(job) = self.jobs.get(&id) else { return };
        job.requests
            .iter()
            .for_each(|(lane, request)| self.matcher.put(*request, job.request(*lane)));
    }

    pub(super) fn ask(&mut self, id: RequestId, count: u32) {
        let job = self.lanes.get(&id).and_then(|(job, _)| self.jobs.get(job));
        if let (Some(job), Some(request)) = (job, self.matcher.request(id)) {
            self.actions.push(ask(job, id, request, count));
        }
    }

    /// Steers a job away from a node that failed to launch its task.
    pub(super) fn avoid(&mut self, id: ApplicationId, node: &NodeName) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        if !job.avoid.contains(node) {
            job.avoid.push(node.clone());
        }
        self.timers.remove(&(job.pardon, Timer::Pardon(id)));
        job.pardon = self.now + AVOID;
        self.timers.insert((job.pardon, Timer::Pardon(id)));
        self.revise_requests(id);
    }

    pub(super) fn pardon(&mut self, id: ApplicationId) {
        if self.jobs.get_mut(&id).is_some_and(|job| !take(&mut job.avoid).is_empty()) {
            self.revise_requests(id);
        }
    }

    /// Counts something that cost a request's job a warm container.
    pub(super) fn note_loss(&mut self, request: RequestId, what: &str) {
        if let Some(job) = self.lanes.get(&request).map(|lane| lane.0).and_then(|id| self.job(id)) {
            tally::add(&mut job.book.progress.reuse_lost, what, 1);
        }
    }

    /// Tells of a job's new results, its progress and its end.
    pub(super) fn show(&mut self, id: ApplicationId) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let book = &mut job.book;
        if !book.unsaved.is_empty() {
            let (first, results) = (book.saved, take(&mut book.unsaved));
            book.saved += results.len() as u64;
            self.actions.push(Action::Results { job: id, first, results });
        }
        if !book.unneeded.is_empty() {
            self.actions.push(Action::Unneeded(id, take(&mut book.unneeded)));
        }
        if let Some(session) = &mut self.session {
            tally::carry(&mut session.progress, &job.shown, &book.progress);
            job.shown = book.progress.clone();
            self.actions.push(Action::Progress(None, session.progress.clone()));
        }
        self.actions.push(Action::Progress(Some(id), book.progress.clone()));
        if let Some(failure) = job.ending().filter(|_| !job.is_over) {
            job.is_over = true;
            self.actions.push(Action::JobOver(id, failure));
        }
    }
}

fn ask(job: &Job, id: RequestId, request: &Request, count: u32) -> Action {
    let lane = job.requests.iter().find(|(_, own)| **own == id).and_then(|(lane, _)| *lane);
    let size = Resources { memory: lane.unwrap_or(job.plan.asked.memory), ..job.plan.asked };
    let ask = v1::Ask {
        id: id.0,
        count,
        received: 0,
        resources: Some(size.into()),
        counts: job.plan.spec.counts.clone(),
        priority: request.priority,
        place: Some(request.place.clone()),
    };
    Action::Ask(ask, request.avoid.clone())
}
