//! The keeper's loop, until the container is empty and has no task left to run.

use std::{
    os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd},
    time::Instant,
};

use heddle_proto::audit::OutputSize;
use nix::{
    poll::{PollFd, PollFlags, ppoll},
    sys::{
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
    },
};

use super::{input::Input, link::Link, tasks::Series, ward::Ward};
use crate::{
    error::{Context, OsResult},
    ipc::{
        keeper::{Order, Outcome, Phase, Report, Status, VERSION},
        tasks::News,
    },
};

pub struct Keeper<'a> {
    ward: Ward<'a>,
    /// `None` in a plain container, which ends with its command.
    series: Option<Series<'a>>,
    input: Input,
    child_deaths: SignalFd,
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

/// The descriptors that ended a sleep. Trying all of them would cost a short task too much.
struct Ready(Vec<RawFd>);

impl Ready {
    fn has<'a>(&self, sources: impl IntoIterator<Item = BorrowedFd<'a>>) -> bool {
        sources.into_iter().any(|fd| self.0.contains(&fd.as_raw_fd()))
    }
}

impl<'a> Keeper<'a> {
    pub fn new(mut ward: Ward<'a>, series: Option<Series<'a>>, input: Input) -> OsResult<Self> {
        // SIGCHLD has been blocked ever since the executor.
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        let child_deaths = SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), flags);
        let child_deaths = child_deaths.doing("watch the command")?;
        let status = Status {
            version: VERSION,
            started: ward.started.time(),
            pid: ward.host_pid(),
            phase: Phase::Running,
            log_full: false,
            bulk: None,
        };
        Ok(Self { ward, series, input, child_deaths, status, told: Told::default() })
    }

    /// Also returns the ends of the tasks that the scheduler may not have.
    pub fn supervise(mut self, link: &mut Link) -> (Outcome, News) {
        let mut ready = Ready(Vec::new());
        loop {
            // Ends come first, so that no decision is credited with one that it did not cause.
            if ready.has([self.child_deaths.as_fd()]) {
                let _ = self.child_deaths.read_signal();
                self.ward.reap();
            }
            if let Some(series) = &mut self.series {
                series.settle(&mut self.ward, ready.has(series.descriptor()));
            }
            if ready.has(link.descriptors()) {
                self.listen(link);
            }
            if self.input.waiting_on().is_some()
                && let Some(progress) = self.input.write()
            {
                link.send(&Report::Input(progress));
            }
            self.ward.advance();
            let goes_on = self.series.as_mut().is_some_and(|it| it.proceed(&mut self.ward));
            if self.ward.is_empty() && !goes_on {
                break;
            }
            if ready.has(self.ward.output.descriptors()) {
                self.ward.output.attend();
            }
            self.report(link);
            ready = self.sleep(link);
        }
        match self.series {
            Some(series) => series.conclude(self.ward),
            None => (self.ward.conclude(), News::default()),
        }
    }

    fn sleep(&self, link: &Link) -> Ready {
        let series = self.series.as_ref();
        let readable = link.descriptors().chain([self.child_deaths.as_fd()]);
        let readable = readable.chain(self.ward.output.descriptors());
        let readable = readable.chain(series.and_then(Series::descriptor));
        let writable = [self.input.waiting_on(), series.and_then(Series::waiting_on)];
        let writable = writable.into_iter().flatten().map(|fd| PollFd::new(fd, PollFlags::POLLOUT));
        let mut watched: Vec<_> =
            readable.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).chain(writable).collect();
        let deadline = self.ward.deadline().into_iter().chain(series.and_then(Series::deadline));
        let timeout = deadline.min().map(|at| at.saturating_duration_since(Instant::now()).into());
        let _ = ppoll(&mut watched, timeout, None);
        let ready = watched.iter().filter(|fd| fd.any() == Some(true));
        Ready(ready.map(|fd| fd.as_fd().as_raw_fd()).collect())
    }

    /// All that an agent has ordered is obeyed before the next is heard.
    fn listen(&mut self, link: &mut Link) {
        if let Some(order) = link.receive() {
            self.obey(order).into_iter().for_each(|report| link.send(&report));
        } else if link.accept() {
            self.told = Told::default();
            self.series.iter_mut().for_each(Series::repeat_news);
            self.ward.end_if_halted();
        }
    }

    fn obey(&mut self, order: Order) -> Option<Report> {
        let Self { ward, series, .. } = self;
        match order {
            Order::Measure(question) => return Some(Report::Reading(ward.gauge.measure(question))),
            Order::Input { offset, data, end } => {
                return self.input.offer(offset, &data, end).map(Report::Input);
            }
            Order::Glance => return Some(Report::Glance(ward.witness.glance(&ward.gauge))),
            Order::AwaitOutput => self.told.awaits_output = true,
            Order::Spare => ward.capture(),
            Order::Warn(signal) => ward.warn(signal),
            Order::Kill { decision, hurry } => {
                series.iter_mut().for_each(|series| series.abort(ward, &decision));
                ward.kill(decision, hurry);
            }
            Order::Release(decision) => series.as_mut()?.end(decision),
            Order::Assign { accepted, batch } => {
                series.as_mut()?.assign(accepted, batch.map(|it| *it))
            }
            Order::Recall(session) => series.as_mut()?.recall(session),
            Order::Deposited { number, result } => series.as_mut()?.deposited(ward, number, result),
        }
        None
    }

    /// Tells the agent whatever it has not heard.
    fn report(&mut self, link: &mut Link) {
        self.status.log_full = self.ward.output.is_full();
        self.status.phase = self.ward.phase(self.series.is_some());
        self.status.bulk = self.series.as_ref().and_then(Series::bulk);
        if self.told.status.as_ref() != Some(&self.status) {
            link.send(&Report::Status(self.status.clone()));
            self.told.status = Some(self.status.clone());
        }
        let size = self.ward.output.size();
        if self.told.awaits_output && self.told.output != size {
            link.send(&Report::Output(size));
            (self.told.output, self.told.awaits_output) = (size, false);
        }
        self.series.iter_mut().for_each(|series| series.report(link));
    }
}
