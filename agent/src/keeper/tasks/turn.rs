//! One task's turn: its start, its end, its results, and whether the container may go on.

use std::{rc::Rc, time::Instant};

use heddle_proto::{
    Bytes, Cause, Timestamp,
    audit::{Attempt, Decider},
    text, v1,
};

use super::{
    Series, frame::Done, history::Left, outlets::Sealed, outputs::Collected, pulse::Pulse, queue,
    worker::Heard,
};
use crate::{
    ipc::{
        keeper::{Decision, Unstarted},
        tasks::{Beat, Bulk, Job, Loss, Task},
    },
    keeper::ward::Ward,
};

pub struct Turn {
    pub job: Rc<Job>,
    pub task: Task,
    /// While it runs, if anyone cares how it gets on.
    pub pulse: Option<Pulse>,
    /// What the agent is storing.
    pub bulk: Option<Bulk>,
    stage: Stage,
    end: v1::TaskEnd,
    left: Left,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Its worker is not ready yet.
    Waiting,
    Running,
    /// It could not be started.
    Refused,
    /// The agent is storing what it made.
    Depositing,
}

impl Turn {
    pub fn beat(&mut self) -> Option<Beat> {
        let (running, progress) = self.pulse.as_mut()?.beat(Instant::now())?;
        Some(Beat { task: (self.job.id, self.task.index, self.task.attempt), running, progress })
    }
}

fn failure(by: Decider, rule: String) -> Decision {
    Decision { cause: Cause::Exited, by, rule, at: Timestamp::now() }
}

fn partitions_lost(reason: &str) -> Decision {
    failure(Decider::Agent, format!("its partitions could not be kept: {reason}"))
}

impl Series<'_> {
    pub(super) fn begin(&mut self, ward: &mut Ward, job: Rc<Job>, task: Task) {
        let id =
            v1::AttemptId { job: job.id.to_string(), index: task.index, attempt: task.attempt };
        let (number, started_micros) = (self.history.tasks.count + 1, Timestamp::now().0);
        let mut end = v1::TaskEnd { id: Some(id), number, started_micros, ..Default::default() };
        if let Some(inputs) = &task.inputs {
            // What was fetched while the last task ran kept nobody waiting.
            let idle =
                self.idle_since.map_or(inputs.took, |at| Timestamp(started_micros).since(at));
            end.fetch_micros = inputs.took.min(idle).as_micros() as u64;
            end.input_bytes = inputs.size.0;
        }
        ward.set_timeout(job.timeout);
        let (stage, left) = (Stage::Waiting, Left::default());
        self.turn = Some(Turn { job, task, pulse: None, bulk: None, stage, end, left });
        if self.worker.as_ref().is_none_or(|worker| worker.is_ready()) {
            self.start(ward);
        }
    }

    fn start(&mut self, ward: &mut Ward) {
        let Some(Turn { job, task, pulse, stage, .. }) = &mut self.turn else { return };
        let last = self.last_job.replace(Rc::clone(job));
        let furnished = match task.setback.take() {
            Some(setback) => Err(*setback),
            None => {
                self.premises.furnish(job, task, self.worker.is_some()).map_err(Unstarted::from)
            }
        };
        ward.begin_task();
        ward.set_timeout(job.timeout);
        *stage = Stage::Running;
        let started = furnished.and_then(|files| match &mut self.worker {
            Some(worker) => {
                Ok(worker.assign(job, last.as_deref(), task, &files, &self.premises.secrets)?)
            }
            None => {
                ward.start(&queue::command(job, task, &self.terms.variables), None, &[]);
                Ok(())
            }
        });
        let Err(setback) = started else {
            let silence = job.silence.filter(|_| self.worker.is_some());
            return *pulse = Pulse::start(job.wiring.is_some(), silence);
        };
        *stage = Stage::Refused;
        let decision = match setback {
            Unstarted::Decided(decision) => decision,
            Unstarted::Refused(refusal) => {
                let rule = ward.outcome.refusal.insert(refusal).reason.clone();
                Decision::by_agent(Cause::LaunchFailed, rule)
            }
        };
        self.fail(ward, decision);
    }

    /// The task then ends once the container is empty.
    fn fail(&mut self, ward: &mut Ward, decision: Decision) {
        self.worker.iter_mut().for_each(|worker| worker.dismiss(ward, decision.clone()));
        ward.outcome.decision.get_or_insert(decision);
    }

    /// Acts on what the worker has said, and on the end of the task in hand.
    pub fn settle(&mut self, ward: &mut Ward, has_spoken: bool) {
        let stage = |series: &Self| series.turn.as_ref().map(|turn| turn.stage);
        // A worker's last words may come with its death.
        let mut listens = has_spoken || ward.is_empty();
        self.worker.iter_mut().for_each(|worker| worker.attend());
        while listens {
            let has_task = stage(self) == Some(Stage::Running);
            match self.worker.as_mut().and_then(|worker| worker.hear(ward, has_task)) {
                Some(Heard::Ready) if !ward.is_alive() => {}
                Some(Heard::Ready) => {
                    self.premises.adopt_contents();
                    self.start(ward);
                }
                Some(Heard::Progress(share)) => {
                    self.pulse().into_iter().for_each(|pulse| pulse.hear(share, Instant::now()));
                }
                Some(Heard::Done(done)) => self.on_done(ward, done),
                None => listens = false,
            }
        }
        if let Some(silence) = self.pulse().and_then(|pulse| pulse.lapse(Instant::now())) {
            let rule = format!("its worker reported nothing for {silence}");
            ward.kill(Decision::by_agent(Cause::Timeout, rule), false);
        }
        let Some(stage) = stage(self).filter(|&it| it != Stage::Depositing && ward.is_empty())
        else {
            return;
        };
        let Some(worker) = &self.worker else { return self.close(ward, ward.exited_well()) };
        if stage == Stage::Running && self.history.tasks.count > 0 && worker.left_task_unread() {
            // Whatever ended the worker, it was not this task.
            return self.turn = None;
        }
        let when =
            if worker.is_ready() { "in the middle of a task" } else { "before it was ready" };
        ward.outcome.untimely = Some(format!("its worker exited {when}"));
        self.close(ward, false);
    }

    fn pulse(&mut self) -> Option<&mut Pulse> {
        self.turn.as_mut()?.pulse.as_mut()
    }

    fn on_done(&mut self, ward: &mut Ward, done: Done) {
        let (Some(turn), Some(worker)) = (&mut self.turn, &mut self.worker) else { return };
        (turn.end.value, turn.pulse) = (done.value, None);
        if !done.ok {
            let rule = "its worker reported that the task failed";
            return self.fail(ward, failure(Decider::Program, rule.into()));
        }
        ward.set_timeout(None);
        turn.end.peak_bytes = worker.inspect(ward, done.cached, &mut turn.left).0;
        self.close(ward, true);
    }

    /// Takes the task's figures and its results.
    fn close(&mut self, ward: &mut Ward, seems_well: bool) {
        let Some(Turn { job, task, pulse, bulk, end, left, stage }) = &mut self.turn else {
            return;
        };
        *pulse = None;
        if *stage == Stage::Running {
            end.started_micros = ward.started.time().0;
        }
        let usage = ward.usage();
        if seems_well && usage.is_condemned && !ward.is_empty() {
            // The worker is being killed for what this task did.
            return ward.end_if_halted();
        }
        let [stdout, stderr] = ward.output.end_task();
        (end.stdout, end.stderr) = (Some(stdout), Some(stderr));
        (end.failed, end.ended_micros) = (!seems_well || usage.is_condemned, Timestamp::now().0);
        (end.peak_bytes, end.cpu_micros) = (end.peak_bytes.max(usage.peak.0), usage.cpu_micros);
        self.peak = self.peak.max(Bytes(end.peak_bytes));
        if self.worker.is_none() {
            left.note_processes(ward.outcome.evidence.process_count as usize);
        }
        let has_run = *stage == Stage::Running && ward.outcome.refusal.is_none();
        let collected = if has_run { self.premises.collect() } else { Collected::None };
        let mut rest = Bulk { number: end.number, globs: Vec::new(), partitions: None };
        match collected {
            Collected::Inline(archive) => end.results = archive,
            Collected::TooLarge => rest.globs = job.globs(task),
            Collected::None => {}
        }
        let (mut fault, lost) = (None, ward.output.lost_of_task());
        // Whoever reads a job's output must not take a part of it for the whole.
        if lost > Bytes(0) && !std::mem::replace(&mut end.failed, true) {
            let rule = format!("{lost} of its output could not be stored on its node");
            fault = Some(failure(Decider::Agent, rule));
        }
        if let Some(consignment) = job.consignment(task).filter(|_| !end.failed) {
            match self.premises.seal(&consignment) {
                Ok(Sealed::Stored(size)) => end.output_bytes = size.0,
                Ok(Sealed::TooLarge) => rest.partitions = Some(consignment),
                Err(reason) => (end.failed, fault) = (true, Some(partitions_lost(&reason))),
            }
        }
        let is_bulk = !rest.globs.is_empty() || rest.partitions.is_some();
        if is_bulk {
            (*stage, *bulk) = (Stage::Depositing, Some(rest));
        }
        if let Some(decision) = fault {
            self.fail(ward, decision);
        }
        // The agent's kill may be on its way, and must not meet the next task.
        let over_virtual = self.terms.virtual_limit.is_some_and(|it| ward.gauge.widest > it);
        if !self.terms.observe_only && (usage.proven > self.limit || over_virtual) {
            self.retire("a task passed its memory limit, and ended before it was stopped".into());
        }
        if !is_bulk {
            self.finish(ward);
        }
    }

    pub fn deposited(&mut self, ward: &mut Ward, number: u64, result: Result<Bytes, Loss>) {
        let is_meant = |turn: &&mut Turn| turn.bulk.is_some() && turn.end.number == number;
        let Some(turn) = self.turn.as_mut().filter(is_meant) else { return };
        let has_results = turn.bulk.as_ref().is_some_and(|bulk| !bulk.globs.is_empty());
        turn.end.results_deposited = has_results && !matches!(result, Err(Loss::Results(_)));
        let decision = match result {
            Ok(size) => {
                turn.end.output_bytes += size.0;
                return self.finish(ward);
            }
            Err(Loss::Partitions(reason)) => partitions_lost(&reason),
            Err(Loss::Results(reason)) => {
                let reason = ward.outcome.results_lost.insert(reason);
                failure(Decider::Agent, format!("its results could not be kept: {reason}"))
            }
        };
        if !std::mem::replace(&mut turn.end.failed, true) {
            self.fail(ward, decision);
        }
        self.finish(ward);
    }

    /// Cleans up, and reports the task's end.
    fn finish(&mut self, ward: &Ward) {
        let Some(Turn { job, task, mut end, mut left, .. }) = self.turn.take() else { return };
        let attempt = || Attempt {
            job: job.id,
            index: task.index,
            attempt: task.attempt,
            item: self.worker.is_none().then(|| text::words([&task.item], 200).concat()),
            vertex: job.wiring.as_ref().map(|_| (job.vertex.clone(), job.place_of(&task))),
        };
        self.history.ran(job.id, task.index);
        let max_tasks = self.terms.max_tasks;
        let is_last = end.failed || self.ending.is_some() || end.number == max_tasks;
        if end.failed {
            self.history.tasks.interrupted = Some(attempt());
        } else {
            if !is_last {
                self.premises.clean(&mut left);
            }
            if let Some(phrase) = left.phrase() {
                self.history.dirtied(attempt(), phrase.clone(), left.is_lasting);
                end.left = phrase;
            }
        }
        let reason = if end.failed {
            Some("a task failed".into())
        } else if end.number == max_tasks {
            Some(format!("it reached its limit of {max_tasks} on tasks"))
        } else if left.is_lasting {
            Some("a task left something that cannot be cleaned away".into())
        } else {
            ward.output.is_half_full().then(|| "its logs reached half of the node's limit".into())
        };
        reason.into_iter().for_each(|reason| self.retire(reason));
        if !self.ends.push(&end) {
            self.retire("it held too many results that the scheduler had not accepted".into());
        }
        (self.last_job, self.idle_since) = (Some(job), Some(Timestamp(end.ended_micros)));
    }
}
