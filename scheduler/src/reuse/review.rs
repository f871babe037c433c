//! A regular look at each running graph: for stragglers to copy, and for producers that starve
//! while their consumers sit in containers.

use std::{cmp::Reverse, time::Duration};

use heddle_proto::{ApplicationId, ContainerId};

use super::{
    Pool, Timer,
    job::{AttemptState, Demand, Job, TaskState, Turn},
    warm::Link,
};

/// Each look makes room for one in so many of the containers that a starving vertex wants.
const PREEMPT_PART: u64 = 10;
/// Nothing is copied until one in so many of a vertex's tasks has succeeded.
const SAMPLE_PART: u64 = 20;
/// A vertex may have this many copies, or 1% of its tasks, or 10% of those that run.
const MIN_COPIES: u64 = 10;

impl Pool {
    pub(super) fn plan_review(&mut self, id: ApplicationId) -> Option<()> {
        let job = self.jobs.get_mut(&id).filter(|job| !job.is_watched)?;
        let mut busy = job.vertices.iter().filter(|vertex| !vertex.engaged.is_empty());
        busy.find(|vertex| vertex.options.speculate || !vertex.sources.is_empty())?;
        job.is_watched = true;
        let due = self.now.saturating_add(self.matcher.settings.review_every.0);
        self.timers.insert((due, Timer::Review(id)));
        Some(())
    }

    pub(super) fn review(&mut self, id: ApplicationId) -> Option<()> {
        self.jobs.get_mut(&id)?.is_watched = false;
        self.stale.insert(id);
        if self.unheard > 0 {
            return None;
        }
        self.preempt(id);
        for at in 0..self.jobs[&id].vertices.len() {
            if let Some(container) = self.straggler(&self.jobs[&id], at) {
                let attempt = &mut self.containers.get_mut(&container)?.queue.front_mut()?.attempt;
                attempt.copied = true;
                self.jobs.get_mut(&id)?.ask_for_copy(attempt.index);
            }
        }
        Some(())
    }

    /// The container whose task would gain most from a copy, if the vertex may have another.
    fn straggler(&self, job: &Job, at: usize) -> Option<ContainerId> {
        let vertex = Some(&job.vertices[at]).filter(|it| it.options.speculate)?;
        let is_sampled = vertex.succeeded >= vertex.count().div_ceil(SAMPLE_PART);
        let others_wait = vertex.queue.lanes().any(|(lane, _)| !matches!(lane.turn, Turn::Copy(_)));
        if !is_sampled || others_wait || self.survey.nodes < 2 {
            return None;
        }
        let states = vertex.touched.values().map(|task| task.state);
        let copies = states.filter(|it| matches!(it, TaskState::Straggling | TaskState::Racing));
        let most = MIN_COPIES.max(vertex.count() / 100).max(vertex.engaged.len() as u64 / 10);
        let afresh = vertex.pace.mean().filter(|_| (copies.count() as u64) < most)?;
        let gain = |id: &ContainerId| {
            let handed = self.containers[id].queue.front()?;
            let attempt =
                Some(&handed.attempt).filter(|it| handed.job == job.plan.id && !it.copied)?;
            let is_alone = vertex.state_of(attempt.index) == TaskState::Running;
            Some((attempt.time_left(self.now).filter(|left| is_alone && *left > afresh)?, *id))
        };
        vertex.engaged.keys().filter_map(gain).max().map(|(_, id)| id)
    }

    fn preempt(&mut self, id: ApplicationId) -> Option<()> {
        // An idle container is used or given up before anything is killed.
        let job = self.jobs.get(&id).filter(|_| self.matcher.any_idle().is_none())?;
        let demands = self.demand(job);
        let (at, victims) = (0..demands.len()).find_map(|at| {
            let victims = self.victims(job, at, &demands).filter(|victims| !victims.is_empty());
            Some((at, victims?))
        })?;
        let name = &job.vertices[at].options.name;
        let rule = format!("preempted while it waited for inputs, since {name} had no room to run");
        victims.into_iter().for_each(|container| self.kill(container, rule.clone()));
        Some(())
    }

    /// The newest of the containers that wait for a starving vertex, and keep it from running.
    fn victims(&self, job: &Job, at: usize, demands: &[Demand]) -> Option<Vec<ContainerId>> {
        let (vertex, settings) = (&job.vertices[at], &self.matcher.settings);
        let &(lane, _) = demands[at].lanes.first()?;
        let waited = self.now.saturating_sub(vertex.hungry_since?);
        // The room may be there only in pieces, or on nodes that will not do.
        let has_room = vertex.size(lane).fits_in(self.survey.headroom);
        if has_room && waited < settings.preempt_anyway_after.0 {
            return None;
        }
        let original = match lane.turn {
            Turn::Copy(index) => self.holder_of(job.plan.id, at, index),
            Turn::First | Turn::Retry => None,
        };
        let useless = original.map(|(container, _)| &self.containers[&container].node);

        let wanted: u64 = demands[at].lanes.iter().map(|(_, count)| count).sum();
        let mut quota = wanted.div_ceil(PREEMPT_PART) as usize;
        let mut victims: Vec<Reverse<(Duration, ContainerId)>> = Vec::new();
        let downstream = job.downstream(|other| other == at);
        for below in (0..demands.len()).filter(|below| downstream[*below]) {
            // While some of its tasks run, consumers lose only what their ramp no longer allows.
            let mut most =
                if demands[at].is_stuck { usize::MAX } else { demands[below].excess as usize };
            let mut waiting = Vec::new();
            for &id in job.vertices[below].engaged.keys() {
                let warm = &self.containers[&id];
                let front = warm.queue.front().filter(|it| it.job == job.plan.id);
                let Some(front) = front.filter(|_| warm.link != Link::Away) else { continue };
                let attempt = &front.attempt;
                if attempt.state == AttemptState::Stopping {
                    (quota, most) = (quota.saturating_sub(1), most.saturating_sub(1));
                } else if attempt.state == AttemptState::Assigned
                    && job.lacks_inputs(attempt.vertex, attempt.index)
                    && useless != Some(&warm.node)
                {
                    waiting.push(Reverse((front.at, id)));
                }
            }
            waiting.sort_unstable();
            victims.extend(waiting.into_iter().take(most));
        }
        victims.sort_unstable();
        Some(victims.into_iter().take(quota).map(|Reverse((_, id))| id).collect())
    }
}
