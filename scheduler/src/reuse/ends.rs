//! A container has ended, and each of its tasks is judged or given back.

use heddle_proto::{
    ApplicationId, Cause,
    audit::{Record, Tasks},
    v1,
};

use super::{
    Pool,
    job::{AttemptState, Fate, is_launch_failure},
    warm::{Handed, Life},
};

impl Pool {
    pub fn ended(&mut self, record: &Record) {
        let id = record.container;
        let Some(warm) = self.containers.get_mut(&id) else { return };
        let (node, request) = (warm.node.clone(), warm.request);
        self.unheard -= usize::from(warm.unheard);
        let life = std::mem::replace(&mut warm.life, Life::Stopped);
        if let Some(request) = request.filter(|_| life != Life::Stopped) {
            self.note_loss(request, &loss(record));
        }

        let mut end = if let Life::Failed(end) = life { Some(*end) } else { None };
        let tasks = record.tasks.as_ref();
        let named = self.find(id, end.as_ref().and_then(|end| end.id.as_ref())).or_else(|| {
            end = None;
            let attempt = tasks?.interrupted.as_ref()?;
            self.claim(id, attempt.job, attempt.index, Some(attempt.attempt))
        });
        let was_taken = is_taken(record.cause);
        // Where no task is named, the first answers for a container that got nothing done.
        let first = match tasks {
            _ if was_taken || named.is_some() => None,
            Some(tasks) => (tasks.count == 0).then_some(Fate::Stillborn),
            None => Some(Fate::Failed),
        };
        for position in 0..self.containers[&id].queue.len() {
            let Some(handed) = self.unqueue(id, 0) else { continue };
            let result = self.begin_result(id, id.to_string(), &handed);
            let Handed { job: job_id, attempt, .. } = handed;
            let Some(job) = self.jobs.get_mut(&job_id) else { continue };
            let is_named = named == Some(position);
            let fate = match first {
                Some(fate) if position == 0 => fate,
                _ if is_named && !was_taken => Fate::Failed,
                _ if attempt.state == AttemptState::Stopping => Fate::Lost,
                _ if is_named || may_have_run(record, job_id, attempt.index) => Fate::Lost,
                _ => {
                    job.put_back(attempt);
                    continue;
                }
            };
            let result = v1::TaskResult { end: end.take_if(|_| is_named), ..result };
            if let Some(blame) = job.judge(attempt, result, fate, record) {
                self.blame(job_id, &node, blame);
            }
        }
        self.matcher.forget(id);
        self.containers.remove(&id);
    }
}

/// Whether the container was taken from its task, which did nothing wrong.
fn is_taken(cause: Cause) -> bool {
    use Cause::{ApplicationFinished, MasterRequest, NodeLost, Preempted, Released};
    matches!(cause, NodeLost | Preempted | Released | ApplicationFinished | MasterRequest)
}

fn may_have_run(record: &Record, job: ApplicationId, index: u64) -> bool {
    match &record.tasks {
        _ if record.cause == Cause::NodeLost => true,
        Some(Tasks { ran, .. }) => ran.iter().any(|run| {
            run.job == job && index.checked_sub(run.first).is_some_and(|nth| nth < run.count)
        }),
        None => !is_launch_failure(record.cause),
    }
}

/// Why a container that the pool would have kept is gone.
fn loss(record: &Record) -> String {
    let interrupted = record.tasks.as_ref().is_some_and(|tasks| tasks.interrupted.is_some());
    match (record.cause, &record.rule) {
        (Cause::Released, Some(rule)) => rule.clone(),
        (cause, _) if interrupted && !is_taken(cause) => "a task failed in the container".into(),
        (cause, _) => format!("the container ended as {cause}"),
    }
}
