//! Hands tasks to containers, keeps their queues full, and takes back what would wait too long.

use std::time::Duration;

use heddle_proto::{ApplicationId, ContainerId, v1};
use prost::Message;

use super::{
    Action, Pool, Timer,
    matching::RequestId,
    warm::{Handed, Life, Link},
};

/// A container's queue grows no further once its tasks are this large together.
const MAX_QUEUED_BYTES: usize = 1 << 20;
const MAX_UNACKNOWLEDGED: usize = 1 << 20;
/// With no container idle, a queued task is recalled after this many times `queue_ahead`.
const PATIENCE: u32 = 8;

impl Pool {
    /// A container that has just been matched gets one task, so that every other can have one too.
    pub(super) fn begin(&mut self, id: ContainerId, request: RequestId) {
        let Some(warm) = self.containers.get_mut(&id) else { return };
        warm.request = Some(request);
        self.hand_out(id, request, 1);
    }

    /// Decides what a container does next. `progressed` means that a task has just succeeded in it.
    pub(super) fn tend(&mut self, id: ContainerId, progressed: bool) {
        if progressed {
            self.top_up(id);
        }
        self.stirred.insert(id);
        let Some(warm) = self.containers.get_mut(&id) else { return };
        match &warm.life {
            _ if !warm.queue.is_empty() || warm.unheard => {}
            Life::Usable | Life::Wanted(_) if warm.allowance() == 0 => {
                warm.life = Life::Spent;
                self.matcher.forget(id);
            }
            Life::Wanted(reason) => {
                let reason = reason.clone();
                warm.request.inspect(|request| self.note_loss(*request, &reason));
                self.release(id, reason);
            }
            Life::Usable if warm.link == Link::Open => self.matcher.free(id),
            _ => {}
        }
    }

    /// A job keeps a container for as long as it has tasks for it, and nobody comes before it.
    fn top_up(&mut self, id: ContainerId) -> Option<()> {
        let warm = self.containers.get(&id)?;
        let request =
            warm.request.filter(|_| warm.life == Life::Usable && warm.link == Link::Open)?;
        let (job, lane) = *self.lanes.get(&request)?;
        let job = self.jobs.get(&job)?;
        let (depth, held) = (job.depth(self.matcher.settings.queue_ahead.0), warm.queue.len());
        let has_slot = job.engaged.contains_key(&id) || (held == 0 && job.free_slots() > 0);
        if held > depth / 2 || !has_slot || self.matcher.has_rival(id, request) {
            return None;
        }
        // Towards the end, each takes less, so that they finish together.
        let share = job.book.waiting_in(lane).div_ceil(job.engaged.len() as u64 + 1);
        self.hand_out(id, request, share.min(warm.allowance()).min((depth - held) as u64))
    }

    fn hand_out(&mut self, id: ContainerId, request: RequestId, most: u64) -> Option<()> {
        let (job_id, lane) = *self.lanes.get(&request)?;
        self.job(job_id)?;
        let (job, warm) = (self.jobs.get_mut(&job_id)?, self.containers.get_mut(&id)?);
        let mut bytes: usize = warm.queue.iter().map(|it| it.attempt.task.encoded_len()).sum();
        let mut tasks = Vec::new();
        while (tasks.len() as u64) < most
            && bytes < MAX_QUEUED_BYTES
            && let Some(attempt) = job.book.take_next(lane)
        {
            let (index, task) = (attempt.index, attempt.task.clone());
            if job.plan.options.never_rerun {
                self.actions.push(Action::Handed { job: job_id, index, container: id });
            }
            bytes += task.encoded_len();
            tasks.push(v1::AssignedTask { index, attempt: attempt.number, task: Some(task) });
            warm.queue.push_back(Handed { job: job_id, attempt, at: self.now });
        }
        if tasks.is_empty() {
            return None;
        }
        *job.engaged.entry(id).or_default() += tasks.len();
        warm.unacknowledged = 0;
        let assign = v1::Assign {
            container: id.to_string(),
            job: job_id.to_string(),
            vertex: String::new(),
            spec: Some((*job.plan.spec).clone()),
            tasks,
            accepted: warm.accepted,
        };
        self.actions.push(if std::mem::replace(&mut warm.launched, true) {
            Action::Assign(id, assign)
        } else {
            job.book.progress.containers += 1;
            warm.max_tasks = job.plan.options.tasks_per_container;
            let (spec, max_tasks) = (job.launch_spec(warm.size).into(), warm.max_tasks);
            Action::Launch { container: id, spec, max_tasks, first: assign }
        });
        self.stirred.insert(id);
        self.watch(id)
    }

    /// A node keeps each end until it is accepted, which the next assignment would otherwise say.
    pub(super) fn acknowledge(&mut self, id: ContainerId) {
        let warm = self.containers.get_mut(&id).filter(|warm| warm.link == Link::Open);
        if let Some(warm) = warm.filter(|warm| warm.unacknowledged >= MAX_UNACKNOWLEDGED) {
            warm.unacknowledged = 0;
            let (container, accepted) = (id.to_string(), warm.accepted);
            let assign = v1::Assign { container, accepted, ..Default::default() };
            self.actions.push(Action::Assign(id, assign));
        }
    }

    /// Finds an attempt in a container's queue. If its task was thought to be waiting, as after a
    /// restart, it is put there first. Without a number, any attempt will do.
    pub(super) fn claim(
        &mut self,
        id: ContainerId,
        job_id: ApplicationId,
        index: u64,
        number: Option<u32>,
    ) -> Option<usize> {
        let warm = self.containers.get(&id)?;
        if let Some(position) = number.and_then(|number| warm.position(job_id, index, number)) {
            return Some(position);
        }
        let at = self.now;
        let job = self.job(job_id)?;
        let attempt = job.book.take(index)?;
        if number.is_some_and(|number| number != attempt.number) {
            job.book.put_back(attempt);
            return None;
        }
        *job.engaged.entry(id).or_default() += 1;
        self.matcher.withhold(id, None);
        self.containers.get_mut(&id)?.queue.push_front(Handed { job: job_id, attempt, at });
        Some(0)
    }

    /// Takes a task from a container's queue. It must then go back to its job's book.
    pub(super) fn unqueue(&mut self, id: ContainerId, position: usize) -> Option<Handed> {
        let handed = self.containers.get_mut(&id)?.queue.remove(position)?;
        let engaged = &mut self.job(handed.job)?.engaged;
        match engaged.get_mut(&id) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = engaged.remove(&id),
        }
        Some(handed)
    }

    fn watch(&mut self, id: ContainerId) -> Option<()> {
        self.containers.get_mut(&id).filter(|it| it.queue.len() > 1 && !it.watched)?.watched = true;
        let wait = self.matcher.settings.queue_ahead.0.max(Duration::from_millis(1));
        self.timers.insert((self.now.saturating_add(wait), Timer::Watch(id)));
        Some(())
    }

    /// Recalls a queue that has backed up: soon if an idle container could take its tasks.
    pub(super) fn look_at(&mut self, id: ContainerId) {
        let Some(warm) = self.containers.get_mut(&id) else { return };
        warm.watched = false;
        let Some(next) = warm.queue.get(1).filter(|_| warm.link == Link::Open) else { return };
        let has_slot = self.jobs.get(&next.job).is_some_and(|job| job.free_slots() > 0);
        let patience = if has_slot && self.matcher.any_idle().is_some() { 1 } else { PATIENCE };
        if self.now.saturating_sub(next.at) / patience >= self.matcher.settings.queue_ahead.0 {
            self.recalls.insert(id, next.job);
            self.recall(id);
        } else {
            self.watch(id);
        }
    }

    pub(super) fn recall(&mut self, id: ContainerId) {
        if let Some(warm) = self.containers.get_mut(&id).filter(|warm| warm.launched) {
            warm.link = Link::Recalled;
            self.actions.push(Action::Recall(id));
        }
    }

    pub(super) fn release(&mut self, id: ContainerId, reason: String) {
        self.matcher.forget(id);
        if let Some(warm) = self.containers.get_mut(&id) {
            warm.life = Life::Stopped;
            self.actions.push(Action::Release(id, reason));
        }
    }

    pub(super) fn release_idle(&mut self, reason: &str) {
        while let Some(id) = self.matcher.any_idle() {
            self.release(id, reason.into());
        }
    }
}
