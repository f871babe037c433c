//! Runs jobs' tasks on warm containers. Free of I/O and clocks.
//!
//! A [`Pool`] is a master like any other. There is one for each session, and for each job without
//! one, so a container never passes between users. It is told what happens, and [`Pool::settle`]
//! answers with what to do. `matching` pairs requests with containers and holds idle ones, `job`
//! has the state of a job's vertices and tasks, and the rest joins the two.

mod ends;
mod feed;
mod graphs;
mod job;
mod jobs;
mod matching;
mod messages;
mod news;
mod recycle;
mod review;
mod settings;
mod signature;
mod tally;
#[cfg(test)]
mod tests;
mod wants;
mod warm;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use heddle_proto::{ApplicationId, ContainerId, Span};

use job::{Job, Lane};
pub use matching::Policy;
use matching::{Matcher, Move, RequestId};
pub use messages::{Action, History, Plan, Session, Shape, Site, Survey, Survivor, TaskRefusal};
pub use settings::Settings;
use warm::Warm;

pub struct Pool {
    /// Its progress is the sum of its jobs'.
    session: Option<Session>,
    matcher: Matcher,
    jobs: BTreeMap<ApplicationId, Job>,
    /// Those that have edges, and those of them whose wants depend on the headroom just now.
    graphs: BTreeSet<ApplicationId>,
    ramping: BTreeSet<ApplicationId>,
    lanes: BTreeMap<RequestId, (ApplicationId, Lane)>,
    next_request: u32,
    containers: BTreeMap<ContainerId, Warm>,
    /// Until every container from before a restart has said what it holds, nothing is handed out.
    unheard: usize,
    /// Jobs whose requests may be out of date, and those whose results and progress may be.
    stale: BTreeSet<ApplicationId>,
    unshown: BTreeSet<ApplicationId>,
    /// Containers whose backed-up queue was recalled. Each keeps its vertex's slot until it answers.
    recalls: BTreeMap<ContainerId, (ApplicationId, usize)>,
    /// Containers that may have become idle or busy.
    stirred: BTreeSet<ContainerId>,
    timers: BTreeSet<(Duration, Timer)>,
    jobless_since: Option<Duration>,
    survey: Survey,
    now: Duration,
    actions: Vec<Action>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    /// See whether the container's queue has backed up.
    Watch(ContainerId),
    /// Let the job try the nodes that it avoids.
    Pardon(ApplicationId),
    /// Look for a graph's stragglers and starving vertices.
    Review(ApplicationId),
}

impl Pool {
    /// Times are on any clock that never goes back.
    pub fn new(settings: Settings, session: Option<Session>, seed: u64, now: Duration) -> Self {
        let policy = session.as_ref().map(|session| session.policy).unwrap_or_default();
        Self {
            session,
            matcher: Matcher::new(settings, policy, seed),
            jobs: BTreeMap::new(),
            graphs: BTreeSet::new(),
            ramping: BTreeSet::new(),
            lanes: BTreeMap::new(),
            next_request: 0,
            containers: BTreeMap::new(),
            unheard: 0,
            stale: BTreeSet::new(),
            recalls: BTreeMap::new(),
            unshown: BTreeSet::new(),
            stirred: BTreeSet::new(),
            timers: BTreeSet::new(),
            jobless_since: Some(now),
            survey: Survey::default(),
            now,
            actions: Vec::new(),
        }
    }

    /// Gives the time, and the settings, for what it is told next.
    pub fn at(&mut self, now: Duration, settings: Settings) -> &mut Self {
        (self.now, self.matcher.settings) = (now, settings);
        self
    }

    /// What follows from all that it has been told, in order.
    pub fn settle(&mut self) -> Vec<Action> {
        while let Some(&(_, timer)) = self.timers.first().filter(|(due, _)| *due <= self.now) {
            self.timers.pop_first();
            match timer {
                Timer::Watch(container) => self.look_at(container),
                Timer::Pardon(job) => self.pardon(job),
                Timer::Review(job) => _ = self.review(job),
            }
        }
        let has_answered = |id: &ContainerId, _: &mut _| {
            self.containers.get(id).is_none_or(|it| it.link != warm::Link::Recalled)
        };
        self.stale.extend(self.recalls.extract_if(.., has_answered).map(|(_, (job, _))| job));
        loop {
            while let Some(job) = self.stale.pop_first() {
                self.update_requests(job);
            }
            let next = if self.unheard == 0 { self.matcher.next_move(self.now) } else { None };
            match next {
                Some(Move::Match(container, request)) => self.begin(container, request),
                Some(Move::Release { container, reason, failed }) => {
                    failed.inspect(|request| self.note_loss(*request, &reason));
                    self.release(container, reason);
                }
                Some(Move::Ask(request, count)) => self.ask(request, count),
                None => break,
            }
        }
        if self.session.is_none() && self.jobs.values().all(Job::is_sated) {
            self.release_idle("its job had no more tasks for it");
        }
        self.tell_idle();
        while let Some(job) = self.unshown.pop_first() {
            self.show(job);
        }
        if let Some((_, timeout)) = self.session_end().filter(|(due, _)| *due <= self.now) {
            self.jobless_since = None;
            self.actions.push(Action::SessionOver(format!("it had no job for {}", Span(timeout))));
        }
        std::mem::take(&mut self.actions)
    }

    /// When it must be settled again, even if nothing happens.
    pub fn next_wake(&self) -> Option<Duration> {
        let matcher = self.matcher.next_wake().filter(|_| self.unheard == 0);
        let own = self.timers.first().map(|(due, _)| *due);
        [matcher, own, self.session_end().map(|(due, _)| due)].into_iter().flatten().min()
    }

    /// How many tasks a container has run and what it is doing, in a phrase.
    pub fn activity(&self, container: ContainerId) -> Option<String> {
        let name = |id: ApplicationId, index: u64| {
            let graph = self.jobs.get(&id).filter(|job| job.is_graph());
            match graph.and_then(|job| Some(job.name_task(job.vertex_of(index)?, index))) {
                Some(task) => format!("{task} in {id}"),
                None => format!("task {index} of {id}"),
            }
        };
        self.containers.get(&container).map(|warm| warm.activity(name))
    }

    /// When a container was given the task that it has in hand.
    pub fn assigned_micros(&self, container: ContainerId) -> Option<u64> {
        let warm = self.containers.get(&container).filter(|warm| !warm.is_ending())?;
        Some(self.time_of_day(warm.queue.front()?.at))
    }

    /// When it will have been without a job for too long, and how long that is.
    fn session_end(&self) -> Option<(Duration, Duration)> {
        let timeout = self.session.as_ref()?.timeout;
        let timeout = timeout.unwrap_or(self.matcher.settings.session_timeout.0);
        Some((self.jobless_since?.saturating_add(timeout), timeout))
    }

    fn time_of_day(&self, time: Duration) -> u64 {
        self.survey.epoch_micros.saturating_add(time.as_micros() as u64)
    }

    /// A job that is about to change.
    fn job(&mut self, id: ApplicationId) -> Option<&mut Job> {
        let job = self.jobs.get_mut(&id)?;
        self.stale.insert(id);
        self.unshown.insert(id);
        Some(job)
    }

    fn tell_idle(&mut self) {
        while let Some(id) = self.stirred.pop_first() {
            let Some(warm) = self.containers.get_mut(&id).filter(|it| !it.is_ending()) else {
                continue;
            };
            let idle = warm.queue.is_empty() && !warm.unheard;
            if std::mem::replace(&mut warm.idle, idle) != idle {
                self.actions.push(Action::Idle(id, idle));
            }
        }
    }
}
