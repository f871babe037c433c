//! A master's attempts: how each begins, how it is found to have failed, and what follows.

use heddle_proto::{ApplicationId, Cause, ContainerId, audit::Record};

use super::{Attempt, Cluster, FinalStatus, Outcome, Output, Verdict, timers::Timer};

/// Older attempts are forgotten, since those that use nothing up have no bound.
const ATTEMPTS_KEPT: usize = 32;

impl Cluster {
    pub(super) fn begin_attempt(&mut self, id: ApplicationId) {
        let Some(live) = self.applications.get_mut(&id) else { return };
        let application = &mut live.application;
        let Some(is_managed) = application.request.kind.master().map(|it| !it.unmanaged) else {
            return;
        };
        let last = application.attempts.last();
        let (number, failures) = last.map_or((1, 0), |last| (last.number + 1, last.failures));
        if application.attempts.len() == ATTEMPTS_KEPT {
            application.attempts.remove(0);
        }
        let attempt = Attempt { number, started: self.now, failures, ..Attempt::default() };
        application.attempts.push(attempt);
        let own = ContainerId { application: id, attempt: number, epoch: self.epoch, number: 1 };
        application.container = is_managed.then_some(own);
        application.placement = None;
        application.progress = 0.0;
        live.record = None;
        self.store(id);
        if is_managed { self.ask_for_own(id) } else { self.await_master(id) }
    }

    /// Gives a master that is running its time to open a stream, or after its verdict to exit.
    pub(super) fn await_master(&mut self, id: ApplicationId) {
        let Some(live) = self.applications.get(&id) else { return };
        let Some(options) = live.application.request.kind.master() else { return };
        let runs = options.unmanaged || live.application.started_on().is_some();
        if live.application.outcome.is_some() {
            self.timers.set(Timer::Master(id), self.config.masters.exit_timeout.0);
        } else if runs && live.master.is_none() && !live.application.master_is_plain() {
            self.timers.set(Timer::Master(id), self.config.masters.master_timeout.0);
        }
    }

    pub(super) fn master_is_overdue(&mut self, id: ApplicationId) {
        let Some(application) = self.application(id) else { return };
        let masters = &self.config.masters;
        let rule = format!("its master had no stream open for {}", masters.master_timeout);
        match (application.container, application.node()) {
            (None, _) => self.conclude(id, Outcome::new(FinalStatus::Failed, rule)),
            (Some(own), _) if application.outcome.is_some() => {
                let rule =
                    format!("it was still running {} after its verdict", masters.exit_timeout);
                self.stop(own, Verdict::new(Cause::ApplicationFinished, rule));
            }
            (Some(own), Some(node)) if self.is_connected(node) => {
                self.stop(own, Verdict::new(Cause::Timeout, rule));
            }
            // It is not to blame for its node's absence. Its time starts over if that returns.
            (Some(_), _) => {}
        }
    }

    /// The master's own container has ended.
    pub(super) fn end_attempt(&mut self, record: &Record) {
        let id = record.container.application;
        self.dismiss_master(id);
        let Some(live) = self.applications.get_mut(&id) else { return };
        let application = &mut live.application;
        let Some(options) = application.request.kind.master().copied() else { return };
        let is_plain = application.master_is_plain();
        let Some(attempt) = application.attempts.last_mut() else { return };
        let has_verdict = application.outcome.as_ref().is_some_and(|outcome| outcome.by_master);
        let how = phrase(record, has_verdict || is_plain);
        attempt.ended = Some((self.now, how.clone()));
        attempt.exit = Some((record.cause, record.exit_status));
        attempt.failures += u32::from(!has_verdict && uses_an_attempt(record.cause));
        let (number, failures) = (attempt.number, attempt.failures);
        let is_over = application.outcome.is_some();
        self.store(id);
        if is_over {
            return;
        }
        if is_plain && record.cause == Cause::Exited && record.succeeded() {
            return self.conclude(id, Outcome::new(FinalStatus::Succeeded, ""));
        }
        if failures >= self.config.masters.attempts_for(options.max_attempts) {
            let why = format!("its master has no attempt left: attempt {number} {how}");
            return self.conclude(id, Outcome::new(FinalStatus::Failed, why));
        }
        let rule = format!("its master's attempt {number} {how}");
        let doomed = self.containers_of(id).filter_map(|container| match container.program {
            None => Some((container.id, Cause::Released)),
            Some(_) if options.keep_containers => None,
            Some(_) => Some((container.id, Cause::ApplicationFinished)),
        });
        for (container, cause) in doomed.collect::<Vec<_>>() {
            self.stop(container, Verdict::new(cause, &rule));
        }
        self.begin_attempt(id);
    }

    /// Closes the master's stream, if it has one, and forgets what it asked for.
    pub(super) fn dismiss_master(&mut self, id: ApplicationId) {
        self.timers.cancel(&Timer::Master(id));
        if self.forget_master(id) {
            self.effects.outputs.push(Output::DismissMaster(id));
        }
    }
}

/// What the cluster did to a master is not held against it.
fn uses_an_attempt(cause: Cause) -> bool {
    use Cause::{DisksFailed, NodeLost, Preempted, Released, UserRequest};
    !matches!(cause, DisksFailed | NodeLost | Preempted | Released | UserRequest)
}

fn phrase(record: &Record, owes_no_verdict: bool) -> String {
    match (record.cause, &record.rule) {
        (Cause::Exited, _) if owes_no_verdict => format!("exited with {}", record.exit_status),
        (Cause::Exited, _) => format!("exited with {} and gave no verdict", record.exit_status),
        (cause, Some(rule)) => {
            format!("ended as {cause} ({})", heddle_proto::text::shorten(rule, 200))
        }
        (cause, None) => format!("ended as {cause}"),
    }
}
