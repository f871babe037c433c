//! What a pool hears of its containers: grants, reports and lost links.

use heddle_proto::{ApplicationId, Cause, ContainerId, Resources, v1};
use prost::Message;

use super::{
    Action, Pool, Site, Survivor,
    job::{Lane, TaskState, Turn},
    matching::RequestId,
    signature::Signature,
    warm::{Handed, Life, Link, Warm},
};

impl Pool {
    pub fn granted(&mut self, id: ContainerId, ask: u32, site: Site, size: Resources) {
        let node = site.node.clone();
        self.containers.insert(id, Warm::new(node.clone(), size));
        self.matcher.granted(id, RequestId(ask), site, size);
        self.stirred.insert(id);
        let Some(&(job_id, Lane { vertex, memory, turn })) = self.lanes.get(&RequestId(ask)) else {
            return;
        };
        let is_beside_original =
            self.matcher.request(RequestId(ask)).is_some_and(|it| it.siblings.contains(&node));
        let Some(job) = self.job(job_id) else { return };
        // The resource manager offers that node only if no other could ever do.
        if let (Turn::Copy(index), true) = (turn, is_beside_original) {
            job.call_off_copy(index);
        }
        // Defaults and rounding depend on the nodes, so a grant is the best word on a vertex's size.
        if memory.is_none() && job.vertices[vertex].shape.size != size {
            job.vertices[vertex].shape.size = size;
            self.revise_requests(job_id);
        }
    }

    pub fn adopt(&mut self, survivor: Survivor) {
        let Survivor { container: id, node, spec, max_tasks, place, stopping } = survivor;
        let life = if stopping { Life::Stopped } else { Life::Usable };
        let warm = Warm::new(node.clone(), spec.resources.into());
        let warm =
            Warm { launched: true, max_tasks, link: Link::Away, life, unheard: true, ..warm };
        self.containers.insert(id, warm);
        self.unheard += 1;
        if !stopping {
            let signature = Signature::new(&spec, max_tasks, &place);
            // Only a session's containers are given files after their launch.
            let signature = if self.session.is_some() { signature.unsure() } else { signature };
            self.matcher.adopt(id, Site { node, rack: String::new() }, signature);
        }
    }

    /// Its node is no longer connected.
    pub fn unreachable(&mut self, id: ContainerId) {
        match self.containers.get_mut(&id) {
            Some(warm) if warm.launched => {
                warm.link = Link::Away;
                self.matcher.withhold(id, None);
            }
            _ => self.want_back(id, "its node was not connected".into()),
        }
    }

    /// Its node has connected anew, so anything that was sent either way may have been lost.
    pub fn rejoined(&mut self, id: ContainerId, rack: &str) {
        if self.containers.get(&id).is_some_and(|warm| warm.launched) {
            self.matcher.withhold(id, Some(rack));
            self.recall(id);
        }
    }

    /// It is released as soon as it is between tasks.
    pub fn want_back(&mut self, id: ContainerId, reason: String) {
        let Some(warm) = self.containers.get_mut(&id).filter(|it| it.life == Life::Usable) else {
            return;
        };
        warm.life = Life::Wanted(reason);
        if warm.queue.len() > 1 && warm.link == Link::Open {
            self.recall(id);
        }
        self.matcher.forget(id);
        self.tend(id, false);
    }

    pub fn report(&mut self, id: ContainerId, report: v1::TaskReport) {
        let name = id.to_string();
        let mut progressed = false;
        for end in report.ends {
            progressed |= self.task_ended(id, &name, end).is_some();
        }
        // An answer that nobody waits for is older than what has been assigned since.
        if report.recalled && self.containers.get(&id).is_some_and(|it| it.link == Link::Recalled) {
            self.answered(id, report.running);
        }
        report.beat.inspect(|beat| _ = self.beat(id, beat));
        self.tend(id, progressed && self.unheard == 0);
        self.acknowledge(id);
    }

    fn beat(&mut self, id: ContainerId, beat: &v1::TaskBeat) -> Option<()> {
        let (warm, of) = (self.containers.get_mut(&id)?, beat.id.as_ref()?);
        let position = warm.position(of.job.parse().ok()?, of.index, of.attempt)?;
        warm.queue[position].attempt.beat(beat, self.now);
        Some(())
    }

    /// `None` unless it is a success that was not known.
    fn task_ended(&mut self, id: ContainerId, name: &str, end: v1::TaskEnd) -> Option<()> {
        let position = self.find(id, end.id.as_ref());
        let warm = self.containers.get_mut(&id)?;
        warm.ran = warm.ran.max(end.number);
        warm.unacknowledged += end.encoded_len();
        if end.failed {
            warm.life = Life::Failed(Box::new(end));
            self.matcher.forget(id);
            return None;
        }
        // An end that overtook a lost one must not acknowledge that one.
        if position? == 0 && !warm.unheard {
            warm.accepted = warm.accepted.max(end.number);
        }
        let handed = self.unqueue(id, position?)?;
        self.end_race(&handed);
        let result = self.begin_result(id, name.into(), &handed);
        let job = self.jobs.get_mut(&handed.job)?;
        job.succeed(result, end);
        if job.distrust.clear(&self.containers[&id].node) {
            self.revise_requests(handed.job);
        }
        Some(())
    }

    /// If a task has a second attempt out, that one has lost, whatever its node may still report.
    fn end_race(&mut self, Handed { job, attempt: winner, .. }: &Handed) -> Option<()> {
        let own = self.jobs.get(job)?;
        if own.vertices[winner.vertex].state_of(winner.index) != TaskState::Racing {
            return None;
        }
        let task = own.name_task(winner.vertex, winner.index);
        let (id, position) = self.holder_of(*job, winner.vertex, winner.index)?;
        self.kill(id, format!("attempt {} of {task} finished first", winner.number));
        let loser = self.unqueue(id, position)?;
        let result = v1::TaskResult {
            outcome: v1::TaskOutcome::Killed.into(),
            end: Some(self.jobs[job].bare_end(winner.index, loser.attempt.number)),
            cause: Cause::MasterRequest.to_string(),
            exit_status: Cause::MasterRequest.status().map_or(0, |status| status.0),
            ..self.begin_result(id, id.to_string(), &loser)
        };
        self.jobs.get_mut(job)?.accept(result);
        Some(())
    }

    /// What is known of an attempt, however it ends.
    pub(super) fn begin_result(
        &self,
        id: ContainerId,
        container: String,
        handed: &Handed,
    ) -> v1::TaskResult {
        v1::TaskResult {
            container,
            kind: handed.attempt.kind.into(),
            node: self.containers[&id].node.to_string(),
            assigned_micros: self.time_of_day(handed.at),
            ..Default::default()
        }
    }

    pub(super) fn find(
        &mut self,
        id: ContainerId,
        attempt: Option<&v1::AttemptId>,
    ) -> Option<usize> {
        let v1::AttemptId { job, index, attempt } = attempt?;
        self.claim(id, job.parse().ok()?, *index, Some(*attempt))
    }

    /// The container has dropped its queue, and sent every end.
    fn answered(&mut self, id: ContainerId, running: Option<v1::AttemptId>) -> Option<()> {
        let warm = self.containers.get_mut(&id)?;
        warm.link = Link::Open;
        self.unheard -= usize::from(std::mem::take(&mut warm.unheard));
        let in_hand = match &warm.life {
            Life::Failed(end) => end.id.clone(),
            _ => {
                warm.accepted = warm.ran;
                running
            }
        };
        let kept = self.find(id, in_hand.as_ref());
        for position in (0..self.containers[&id].queue.len()).rev().filter(|it| Some(*it) != kept) {
            let Handed { job, attempt, .. } = self.unqueue(id, position)?;
            self.jobs.get_mut(&job)?.put_back(attempt);
        }
        let stray = in_hand.filter(|_| kept.is_none() && !self.containers[&id].is_ending())?;
        if stray.job.parse().is_ok_and(|job: ApplicationId| self.jobs.contains_key(&job)) {
            self.kill(id, "it held a task that had gone to another container".into());
        } else {
            self.matcher.forget(id);
            self.containers.get_mut(&id)?.life = Life::Stopped;
            self.actions.push(Action::Abandon(id));
        }
        Some(())
    }
}
