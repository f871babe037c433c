//! Hands tasks to containers, keeps their queues full, and takes back what would wait too long.

use std::time::Duration;

use heddle_proto::{ApplicationId, ContainerId, Span, v1};
use prost::Message;

use super::{
    Action, Pool, Timer,
    job::AttemptState,
    matching::RequestId,
    warm::{Handed, Life, Link},
};

/// A container's queue grows no further once its tasks are this large together.
const MAX_QUEUED_BYTES: usize = 1 << 20;
const MAX_UNACKNOWLEDGED: usize = 1 << 20;
/// With no container idle, a queued task is recalled after this many times `queue_ahead`.
const PATIENCE: u32 = 8;
/// How long a graph's worker may report nothing, unless its vertex says.
const SILENCE: Span = Span::secs(300);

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
        let job = self.jobs.get(&job).filter(|job| job.may_go_on(lane))?;
        let (vertex, held) = (&job.vertices[lane.vertex], warm.queue.len());
        // Whatever is queued on a node that is lost may have started, which some jobs pay for.
        let ahead = self.matcher.settings.queue_ahead.0;
        let depth = if job.plan.options.never_rerun { 1 } else { vertex.pace.depth(ahead) };
        let has_slot = vertex.engaged.contains_key(&id) || (held == 0 && vertex.free_slots() > 0);
        if held > depth / 2 || !has_slot || self.matcher.has_rival(id, request) {
            return None;
        }
        // Towards the end, each takes less, so that they finish together.
        let share = vertex.queue.count(lane).div_ceil(vertex.engaged.len() as u64 + 1);
        self.hand_out(id, request, share.min(warm.allowance()).min((depth - held) as u64))
    }

    fn hand_out(&mut self, id: ContainerId, request: RequestId, most: u64) -> Option<()> {
        let (job_id, lane) = *self.lanes.get(&request)?;
        self.job(job_id)?;
        let (job, warm) = (self.jobs.get_mut(&job_id)?, self.containers.get_mut(&id)?);
        let mut bytes: usize = warm.queue.iter().map(|it| it.bytes).sum();
        let mut tasks = Vec::new();
        while (tasks.len() as u64) < most
            && bytes < MAX_QUEUED_BYTES
            && let Some(attempt) = job.take_next(lane, &warm.node)
        {
            let (index, task) = (attempt.index, job.body(attempt.index));
            if job.plan.options.never_rerun {
                self.actions.push(Action::Handed { job: job_id, index, container: id });
            }
            let size = task.encoded_len();
            bytes += size;
            tasks.push(v1::AssignedTask { index, attempt: attempt.number, task: Some(task) });
            warm.queue.push_back(Handed { job: job_id, attempt, bytes: size, at: self.now });
        }
        if tasks.is_empty() {
            return None;
        }
        let wiring = job.wiring(lane.vertex);
        let vertex = &mut job.vertices[lane.vertex];
        *vertex.engaged.entry(id).or_default() += tasks.len();
        (vertex.hungry_since, warm.unacknowledged) = (None, 0);
        let silence = vertex.options.silence_micros.unwrap_or(SILENCE.as_micros());
        let assign = v1::Assign {
            container: id.to_string(),
            job: job_id.to_string(),
            session: job.plan.options.session.clone(),
            vertex: vertex.options.name.clone(),
            spec: Some((*vertex.shape.spec).clone()),
            tasks,
            accepted: warm.accepted,
            wiring,
            silence_micros: if vertex.options.worker { silence } else { 0 },
        };
        self.actions.push(if std::mem::replace(&mut warm.launched, true) {
            Action::Assign(id, assign)
        } else {
            job.progress.containers += 1;
            warm.max_tasks = vertex.options.tasks_per_container;
            let (spec, max_tasks) = (vertex.launch_spec(warm.size).into(), warm.max_tasks);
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
        let attempt = job.claim(index, number)?;
        *job.vertices[attempt.vertex].engaged.entry(id).or_default() += 1;
        let handed = Handed { job: job_id, attempt, bytes: job.body(index).encoded_len(), at };
        self.matcher.withhold(id, None);
        self.containers.get_mut(&id)?.queue.push_front(handed);
        Some(0)
    }

    /// Takes a task from a container's queue. It must then go back to its job.
    pub(super) fn unqueue(&mut self, id: ContainerId, position: usize) -> Option<Handed> {
        let handed = self.containers.get_mut(&id)?.queue.remove(position)?;
        let engaged = &mut self.job(handed.job)?.vertices[handed.attempt.vertex].engaged;
        match engaged.get_mut(&id) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = engaged.remove(&id),
        }
        Some(handed)
    }

    /// The container that has an attempt of a task, and where in its queue.
    pub(super) fn holder_of(
        &self,
        job: ApplicationId,
        vertex: usize,
        index: u64,
    ) -> Option<(ContainerId, usize)> {
        let is_it = |handed: &Handed| (handed.job, handed.attempt.index) == (job, index);
        let mut engaged = self.jobs.get(&job)?.vertices[vertex].engaged.keys();
        engaged.find_map(|id| Some((*id, self.containers[id].queue.iter().position(is_it)?)))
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
        let (job, at) = (next.job, next.attempt.vertex);
        let has_slot = self.jobs.get(&job).is_some_and(|job| job.vertices[at].free_slots() > 0);
        let patience = if has_slot && self.matcher.any_idle().is_some() { 1 } else { PATIENCE };
        if self.now.saturating_sub(next.at) / patience >= self.matcher.settings.queue_ahead.0 {
            self.recalls.insert(id, (job, at));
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

    /// Unlike a release, this does not wait for the task in hand.
    pub(super) fn kill(&mut self, id: ContainerId, reason: String) {
        self.matcher.forget(id);
        let Some(warm) = self.containers.get_mut(&id) else { return };
        warm.queue.iter_mut().take(1).for_each(|it| it.attempt.state = AttemptState::Stopping);
        if !matches!(warm.life, Life::Failed(_)) {
            warm.life = Life::Stopped;
        }
        self.actions.push(Action::Kill(id, reason));
    }

    pub(super) fn release_idle(&mut self, reason: &str) {
        while let Some(id) = self.matcher.any_idle() {
            self.release(id, reason.into());
        }
    }
}
