//! A container's processes: starting them, reaping them, ending them, and the facts of their end.
//!
//! The facts are the present task's. A plain container's command is its only task.

use std::{
    os::fd::BorrowedFd,
    time::{Duration, Instant},
};

use heddle_proto::{Bytes, Cause, ExitStatus, Moment, Signal, Span, Timestamp, audit::ProcessEnd};
use nix::unistd::Pid;
use rustix::process::{WaitOptions, waitpid};

use super::{
    census,
    evidence::{Usage, Witness},
    gauge::Gauge,
    kill::{KillSequence, Stage},
    launch::Launcher,
    output::Output,
};
use crate::{
    ipc::keeper::{Charter, Decision, Outcome, Phase, Program},
    sys::vfork,
};

pub struct Ward<'a> {
    pub gauge: Gauge<'a>,
    pub output: Output,
    pub outcome: Outcome,
    pub witness: Witness<'a>,
    pub localized: Moment,
    pub started: Moment,
    launcher: Launcher<'a>,
    sequence: KillSequence<'a>,
    grace: Duration,
    term_first: bool,
    /// Until it is reaped.
    first: Option<Pid>,
    /// The first process's pid on the node, once that has been needed.
    host_pid: Option<u32>,
    is_empty: bool,
    /// When the kill sequence begins by itself, and why.
    due: Option<(Instant, Decision)>,
}

impl<'a> Ward<'a> {
    pub fn new(
        charter: &Charter,
        limit: Bytes,
        launcher: Launcher<'a>,
        output: Output,
        witness: Witness<'a>,
    ) -> Self {
        let now = Moment::now();
        // A cgroup that was once killed can take no new process.
        let goes_on = charter.program.is_none();
        Self {
            gauge: Gauge::new(limit, witness.cgroup, witness.traces),
            sequence: KillSequence::new(charter.grace, witness.cgroup.filter(|_| !goes_on)),
            outcome: Outcome::default(),
            output,
            witness,
            localized: now,
            started: now,
            launcher,
            grace: charter.grace,
            term_first: charter.term_first,
            first: None,
            host_pid: None,
            is_empty: true,
            due: None,
        }
    }

    /// Forgets the last task. The first process stays, if it is a worker.
    pub fn begin_task(&mut self) {
        self.witness.begin_task(self.first);
        self.gauge.forget();
        self.output.begin_task();
        (self.started, self.outcome) = (Moment::now(), Outcome::default());
        self.sequence.stage = Stage::NotBegun;
    }

    pub fn start(&mut self, program: &Program, stdin: Option<BorrowedFd>, extra: &[BorrowedFd]) {
        (self.host_pid, self.is_empty) = (None, false);
        match self.launcher.start(program, stdin, extra) {
            Ok(pid) => self.first = Some(pid),
            Err(refusal) => {
                self.outcome.refusal = Some(refusal);
                self.reap();
            }
        }
    }

    pub fn host_pid(&mut self) -> u32 {
        let translate = || self.first.map_or(0, |pid| self.witness.host_pids.of(pid.as_raw()));
        *self.host_pid.get_or_insert_with(translate)
    }

    pub fn is_empty(&self) -> bool {
        self.is_empty
    }

    /// Nothing has ended it or is about to, though its first process may have exited.
    pub fn is_undecided(&self) -> bool {
        self.outcome.decision.is_none() && self.outcome.refusal.is_none()
    }

    pub fn is_alive(&self) -> bool {
        self.first.is_some() && self.is_undecided() && self.sequence.stage == Stage::NotBegun
    }

    pub fn exited_well(&self) -> bool {
        self.is_undecided() && self.outcome.process.map(ProcessEnd::status) == Some(ExitStatus(0))
    }

    pub fn usage(&self) -> Usage {
        self.witness.usage(&self.gauge, self.first)
    }

    pub fn set_timeout(&mut self, timeout: Option<Span>) {
        self.due = None;
        if let Some(timeout) = timeout {
            let rule = format!("it ran for its whole timeout of {timeout}");
            self.kill_after(timeout.0, Decision::by_agent(Cause::Timeout, rule));
        }
    }

    /// Unless it has ended by then, or something else is due sooner.
    pub fn kill_after(&mut self, patience: Duration, decision: Decision) {
        let Some(at) = Instant::now().checked_add(patience) else { return };
        if self.due.as_ref().is_none_or(|(due, _)| at < *due) {
            self.due = Some((at, decision));
        }
    }

    /// Decides now, but leaves it the grace to exit by itself before any signal.
    pub fn dismiss(&mut self, decision: Decision) {
        self.kill_after(self.grace, decision.clone());
        self.outcome.decision.get_or_insert(decision);
    }

    pub fn kill(&mut self, decision: Decision, hurry: bool) {
        if self.is_empty {
            return;
        }
        if self.sequence.stage == Stage::NotBegun {
            self.outcome.decision.get_or_insert(decision);
            self.capture();
        }
        if hurry {
            self.sequence.hurry(&mut self.outcome.timeline);
        } else {
            self.sequence.begin(self.first.filter(|_| self.term_first), &mut self.outcome.timeline);
        }
    }

    pub fn warn(&mut self, signal: Signal) {
        self.gauge.confirmed = None;
        // Without a reading of this task, the warning was meant for the last.
        if self.gauge.highest == Bytes(0) {
            return;
        }
        // Any other process would die of it.
        for member in census::take().iter().filter(|member| member.handles(signal)) {
            self.outcome.timeline.warned = Some(Timestamp::now());
            member.signal(signal.0);
        }
    }

    pub fn capture(&mut self) {
        self.witness.capture(&mut self.gauge, &mut self.outcome);
    }

    /// For when a child has ended or stopped.
    pub fn reap(&mut self) {
        loop {
            match vfork::next_ended() {
                Ok(Some((pid, is_clean))) => self.bury(pid, is_clean),
                Ok(None) => break,
                Err(_) => {
                    self.outcome.timeline.empty.get_or_insert_with(Timestamp::now);
                    return (self.is_empty, self.due) = (true, None);
                }
            }
        }
        self.end_if_halted();
        // What the command leaves behind goes the same way as a container that is killed.
        if self.first.is_none() && self.sequence.stage == Stage::NotBegun {
            self.capture();
            self.sequence.begin(None, &mut self.outcome.timeline);
        }
    }

    fn bury(&mut self, pid: Pid, is_clean: bool) {
        let is_first = self.first == Some(pid);
        // Translating a pid is slow beside a short task, and only a record needs it.
        if is_first && !(is_clean && self.is_undecided()) {
            self.host_pid();
        }
        let reaped = waitpid(rustix::process::Pid::from_raw(pid.as_raw()), WaitOptions::empty());
        if let (true, Ok(Some((_, status)))) = (is_first, reaped) {
            self.first = None;
            let end = ProcessEnd::new(self.host_pid.unwrap_or(0), status.as_raw());
            (self.outcome.process, self.outcome.timeline.exited) =
                (Some(end), Some(Timestamp::now()));
        }
    }

    /// Carries out the probes' verdict, which needs no agent. A child's stop tells us to look.
    pub fn end_if_halted(&mut self) {
        if !self.is_empty && self.gauge.meter().is_some_and(|meter| meter.halted) {
            if self.sequence.stage == Stage::NotBegun {
                self.capture();
            }
            self.sequence.hurry(&mut self.outcome.timeline);
        }
    }

    /// When [`Self::advance`] next has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        let step = self.sequence.deadline().filter(|_| !self.is_empty);
        step.into_iter().chain(self.due.as_ref().map(|(at, _)| *at)).min()
    }

    pub fn advance(&mut self) {
        if let Some((_, decision)) = self.due.take_if(|(at, _)| *at <= Instant::now()) {
            self.kill(Decision { at: Timestamp::now(), ..decision }, false);
        }
        if !self.is_empty {
            self.sequence.advance(&mut self.outcome.timeline);
        }
    }

    /// With `goes_on`, clearing away a task's leftovers is no news.
    pub fn phase(&mut self, goes_on: bool) -> Phase {
        match self.sequence.stage {
            Stage::Stuck if !self.is_empty => {
                let stuck = &mut self.outcome.evidence.outlasted_sigkill;
                if stuck.is_empty() {
                    *stuck = self.witness.list(census::take());
                }
                Phase::Stuck(stuck.clone())
            }
            Stage::NotBegun => Phase::Running,
            _ if goes_on && self.exited_well() => Phase::Running,
            _ => Phase::Killing,
        }
    }

    /// To be called once it is empty.
    pub fn conclude(self) -> Outcome {
        let Self { mut outcome, output, gauge, witness, localized, started, .. } = self;
        outcome.timeline.localized = Some(localized.time());
        outcome.timeline.started = Some(started.time());
        outcome.timeline.empty.get_or_insert_with(Timestamp::now);
        (outcome.output, outcome.evidence.stderr_tail) = output.finish();
        witness.conclude(gauge, &mut outcome);
        outcome
    }
}
