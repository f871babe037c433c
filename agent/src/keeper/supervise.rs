//! The keeper's loop, from the command's start until the container is empty.

use std::{fs::File, os::fd::AsFd, time::Instant};

use heddle_proto::{
    Bytes, Cause, Span, Timestamp,
    audit::{Decider, OutputSize, ProcessEnd},
};
use nix::{
    poll::{PollFd, PollFlags, ppoll},
    sys::{
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
    },
    unistd::Pid,
};
use rustix::process::{WaitOptions, wait};

use super::{
    census,
    evidence::Witness,
    gauge::Gauge,
    input::Input,
    kill::{KillSequence, Stage},
    link::Link,
    output::Output,
    task::{First, RefusalPipe},
};
use crate::{
    error::{Context, OsResult},
    ipc::keeper::{Decision, Order, Outcome, Phase, Report, Status, Task, VERSION},
};

pub struct Keeper<'a> {
    /// Until it is reaped.
    first: Option<Pid>,
    term_first: bool,
    timeout: Option<(Span, Instant)>,
    refusal: RefusalPipe,
    child_deaths: SignalFd,
    input: Input,
    output: Output,
    gauge: Gauge<'a>,
    witness: Witness<'a>,
    sequence: KillSequence<'a>,
    outcome: Outcome,
    status: Status,
    told: Told,
}

/// What the present agent has heard.
#[derive(Default)]
struct Told {
    status: Option<Status>,
    output: OutputSize,
    awaits_output: bool,
}

impl<'a> Keeper<'a> {
    pub fn new(
        task: &Task,
        first: First,
        files: [File; 2],
        limit: Bytes,
        witness: Witness<'a>,
        localized: Timestamp,
    ) -> OsResult<Self> {
        let mut outcome = Outcome::default();
        (outcome.timeline.localized, outcome.timeline.started) =
            (Some(localized), Some(first.started));
        let pid = witness.host_pids.of(first.pid.as_raw());
        // SIGCHLD has been blocked ever since the executor.
        let child_deaths = SignalFd::with_flags(
            &SigSet::from(Signal::SIGCHLD),
            SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC,
        );
        Ok(Self {
            first: Some(first.pid),
            term_first: task.term_first,
            timeout: task.timeout.map(|timeout| (timeout, Instant::now() + timeout.0)),
            refusal: first.refusal,
            child_deaths: child_deaths.doing("watch the command")?,
            input: Input::new(first.stdin).doing("feed the command")?,
            output: Output::start(first.output, files, task.log_limit)
                .doing("drain the command's output")?,
            gauge: Gauge::new(limit, witness.cgroup, witness.traces),
            sequence: KillSequence::new(task.grace, witness.cgroup),
            witness,
            outcome,
            status: Status {
                version: VERSION,
                started: first.started,
                pid,
                phase: Phase::Running,
                log_full: false,
            },
            told: Told::default(),
        })
    }

    pub fn supervise(mut self, link: &mut Link) -> Outcome {
        // Reaping comes first, so that no decision is credited with a death that it did not cause.
        while self.reap() {
            if link.accept() {
                self.told = Told::default();
                self.end_if_halted();
            }
            if let Some(report) = link.receive().and_then(|order| self.obey(order)) {
                link.send(&report);
            }
            if let Some(progress) =
                self.input.waiting_on().is_some().then(|| self.input.write()).flatten()
            {
                link.send(&Report::Input(progress));
            }
            if let Some((timeout, _)) = self.timeout.take_if(|(_, due)| *due <= Instant::now()) {
                let rule = format!("it ran for its whole timeout of {timeout}");
                self.kill(
                    Decision {
                        cause: Cause::Timeout,
                        by: Decider::Agent,
                        rule,
                        at: Timestamp::now(),
                    },
                    false,
                );
            }
            self.sequence.advance(&mut self.outcome.timeline);
            self.report(link);
            self.sleep(link);
        }
        let Self { mut outcome, refusal, output, gauge, witness, .. } = self;
        outcome.timeline.empty = Some(Timestamp::now());
        outcome.refusal = refusal.read();
        (outcome.output, outcome.evidence.stderr_tail) = output.finish();
        witness.conclude(gauge, &mut outcome);
        outcome
    }

    fn sleep(&self, link: &Link) {
        let readable = link.descriptors().chain([self.child_deaths.as_fd(), self.output.as_fd()]);
        let writable = self.input.waiting_on().map(|pipe| PollFd::new(pipe, PollFlags::POLLOUT));
        let mut watched: Vec<_> =
            readable.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).chain(writable).collect();
        let deadline =
            self.sequence.deadline().into_iter().chain(self.timeout.map(|(_, due)| due)).min();
        let timeout =
            deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()).into());
        let _ = ppoll(&mut watched, timeout, None);
    }

    /// Returns whether any process is left.
    fn reap(&mut self) -> bool {
        let has_news = matches!(self.child_deaths.read_signal(), Ok(Some(_)));
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status)))
                    if self.first.is_some_and(|first| first.as_raw() == pid.as_raw_pid()) =>
                {
                    self.first = None;
                    self.outcome.process = Some(ProcessEnd::new(self.status.pid, status.as_raw()));
                    self.outcome.timeline.exited = Some(Timestamp::now());
                }
                Ok(Some(_)) => {}
                Ok(None) => break,
                Err(_) => return false,
            }
        }
        if has_news {
            self.end_if_halted();
        }
        // What the command leaves behind goes the same way as a container that is killed.
        if self.first.is_none() && self.sequence.stage == Stage::NotBegun {
            self.capture();
            self.sequence.begin(None, &mut self.outcome.timeline);
        }
        true
    }

    /// Carries out the probes' verdict, which needs no agent. A child's stop tells us to look.
    fn end_if_halted(&mut self) {
        if self.gauge.meter().is_some_and(|meter| meter.halted) {
            if self.sequence.stage == Stage::NotBegun {
                self.capture();
            }
            self.sequence.hurry(&mut self.outcome.timeline);
        }
    }

    fn obey(&mut self, order: Order) -> Option<Report> {
        match order {
            Order::Measure(question) => return Some(Report::Reading(self.gauge.measure(question))),
            Order::Input { offset, data, end } => {
                return self.input.offer(offset, &data, end).map(Report::Input);
            }
            Order::AwaitOutput => self.told.awaits_output = true,
            Order::Kill { decision, hurry } => self.kill(decision, hurry),
            Order::Spare => self.capture(),
            Order::Warn(signal) => {
                self.gauge.confirmed = None;
                // Any other process would die of it.
                for member in census::take().iter().filter(|member| member.handles(signal)) {
                    self.outcome.timeline.warned = Some(Timestamp::now());
                    member.signal(signal.0);
                }
            }
        }
        None
    }

    fn kill(&mut self, decision: Decision, hurry: bool) {
        if self.sequence.stage == Stage::NotBegun {
            self.outcome.decision = Some(decision);
            self.capture();
        }
        if hurry {
            self.sequence.hurry(&mut self.outcome.timeline);
        } else {
            self.sequence.begin(self.first.filter(|_| self.term_first), &mut self.outcome.timeline);
        }
    }

    fn capture(&mut self) {
        self.witness.capture(&mut self.gauge, &mut self.outcome);
    }

    /// Tells the agent whatever it has not heard.
    fn report(&mut self, link: &mut Link) {
        let size = self.output.size();
        self.status.log_full = self.output.is_full();
        match (self.sequence.stage, &self.status.phase) {
            (Stage::NotBegun, _) | (Stage::Stuck, Phase::Stuck(_)) => {}
            (Stage::Grace { .. } | Stage::Killed { .. }, _) => self.status.phase = Phase::Killing,
            (Stage::Stuck, _) => {
                self.outcome.evidence.outlasted_sigkill = self.witness.list(census::take());
                self.status.phase = Phase::Stuck(self.outcome.evidence.outlasted_sigkill.clone());
            }
        }
        if self.told.status.as_ref() != Some(&self.status) {
            link.send(&Report::Status(self.status.clone()));
            self.told.status = Some(self.status.clone());
        }
        if self.told.awaits_output && self.told.output != size {
            link.send(&Report::Output(size));
            (self.told.output, self.told.awaits_output) = (size, false);
        }
    }
}
