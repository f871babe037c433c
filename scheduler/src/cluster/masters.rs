//! A master's calls, and what it is told.

use heddle_proto::{
    ApplicationId, Cause, ContainerId,
    audit::Decider,
    v1::{self, master_event::Kind},
};

use super::{
    Answer, Cluster, Container, FinalStatus, MasterCall, Outcome, Output, Program, Refusal, Spec,
    Unsigned, Verdict, asks::Asks, timers::Timer,
};

const MAX_REASON: usize = 1024;
const MAX_DIAGNOSTICS: usize = 4096;

impl Cluster {
    pub(super) fn serve_master(
        &mut self,
        id: ApplicationId,
        caller: Option<ContainerId>,
        call: MasterCall,
    ) -> Result<(), Refusal> {
        let application =
            self.application(id).ok_or_else(|| Refusal::Unknown(format!("{id} is not live")))?;
        let Some(options) = application.request.kind.master() else {
            return Err(Refusal::Untimely(format!("{id} was not submitted with a master")));
        };
        if caller.is_some_and(|caller| application.container != Some(caller)) {
            return Err(Refusal::Denied(format!("only its present master may speak for {id}")));
        }
        let own = application.container.and_then(|own| self.container(own));
        if let Some(outcome) = &application.outcome {
            let is_repeat = outcome.by_master && matches!(call, MasterCall::Finish { .. });
            return if is_repeat {
                Ok(())
            } else {
                Err(Refusal::Untimely(format!("{id} is ending")))
            };
        }
        if !options.unmanaged && own.is_none_or(|own| own.stop.is_some()) {
            return Err(Refusal::Untimely(format!("{id} has no master running")));
        }
        match call {
            MasterCall::Register(believed) => self.register_master(id, believed),
            MasterCall::Allocate { asks, progress } => self.allocate(id, asks, progress)?,
            MasterCall::Start(container, spec) => self.start_container(id, container, spec)?,
            MasterCall::Stop { container, reason } => self.stop_container(id, container, reason)?,
            MasterCall::Finish { status, diagnostics } => self.judge(id, status, diagnostics)?,
        }
        Ok(())
    }

    fn register_master(&mut self, id: ApplicationId, mut believed: Vec<ContainerId>) {
        self.forget_master(id);
        self.timers.cancel(&Timer::Master(id));
        let Some(live) = self.applications.get_mut(&id) else { return };
        live.master = Some(Asks::default());
        let attempt = live.application.attempts.last().map_or(1, |attempt| attempt.number);
        live.application.begun = true;
        let last = live.application.attempts.last_mut();
        let is_first = last.is_some_and(|it| !std::mem::replace(&mut it.registered, true));
        live.warnings.retain(|_, notice| notice.deadline_micros > self.now.0);
        let warnings: Vec<_> = live.warnings.values().cloned().collect();
        if is_first {
            self.store(id);
        }
        let held = self.containers_of(id).filter(|container| self.concerns_master(container.id));
        let containers = held.map(|container| self.grant(container)).collect();
        let maximum = Some(self.rm.largest().into());
        let message = Kind::Registered(v1::Registered { attempt, maximum, containers });
        self.tell_master(id, message.into());
        for notice in warnings {
            self.tell_master(id, Kind::Preempting(notice).into());
        }
        believed.retain(|it| it.application == id && self.container(*it).is_none());
        believed.sort();
        believed.dedup();
        self.effects.answer = Answer::Ended(believed);
    }

    pub(super) fn master_left(&mut self, id: ApplicationId) {
        let is_ending = self.application(id).is_some_and(|it| it.outcome.is_some());
        if self.forget_master(id) && !is_ending {
            self.await_master(id);
        }
    }

    fn start_container(
        &mut self,
        id: ApplicationId,
        container: ContainerId,
        spec: Spec,
    ) -> Result<(), Refusal> {
        let Some(held) = self.container(container).filter(|_| container.application == id) else {
            let why = format!("{container} is not a live grant of {id}: it has ended or expired");
            return Err(Refusal::Unknown(why));
        };
        match &held.program {
            None => {
                self.check_bulk(&self.applications[&id].application.request.submitter, [&spec])?;
                self.start(container, Program::Given(spec), None);
                Ok(())
            }
            Some(Program::Given(started)) if *started == spec => Ok(()),
            Some(_) => Err(Refusal::Denied(format!("the token of {container} has been used"))),
        }
    }

    fn stop_container(
        &mut self,
        id: ApplicationId,
        container: ContainerId,
        rule: String,
    ) -> Result<(), Refusal> {
        check_length("the reason", &rule, MAX_REASON)?;
        if container.application != id {
            return Err(Refusal::Denied(format!("{container} does not belong to {id}")));
        }
        let cause = match self.container(container).map(|held| &held.program) {
            None => return Ok(()),
            Some(None) => Cause::Released,
            Some(Some(Program::Own)) => {
                return Err(Refusal::Invalid(format!(
                    "{container} is the master: finish, and exit"
                )));
            }
            Some(Some(_)) => Cause::MasterRequest,
        };
        self.stop(container, Verdict { cause, by: Decider::Master, rule });
        Ok(())
    }

    fn judge(
        &mut self,
        id: ApplicationId,
        status: v1::FinalStatus,
        diagnostics: String,
    ) -> Result<(), Refusal> {
        check_length("the diagnostics", &diagnostics, MAX_DIAGNOSTICS)?;
        let status = match status {
            v1::FinalStatus::Succeeded => FinalStatus::Succeeded,
            v1::FinalStatus::Failed => FinalStatus::Failed,
            v1::FinalStatus::Killed => FinalStatus::Killed,
            v1::FinalStatus::Unspecified => {
                return Err(Refusal::Invalid("give a status: succeeded, failed or killed".into()));
            }
        };
        self.conclude(id, Outcome { status, by_master: true, diagnostics });
        self.await_master(id);
        Ok(())
    }

    /// Hands a new container to the master that asked for it.
    pub(super) fn offer(&mut self, id: ContainerId) {
        self.timers.set(Timer::Grant(id), self.config.masters.grant_timeout.0);
        let Some(container) = self.containers.get(&id) else { return };
        let message = Kind::Granted(self.grant(container));
        let live = self.applications.get_mut(&id.application);
        if let Some(asks) = live.and_then(|live| live.master.as_mut()) {
            asks.count_grant(container.ask);
        }
        self.tell_master(id.application, message.into());
    }

    pub(super) fn expire_grant(&mut self, id: ContainerId) {
        let rule =
            format!("its master did not start it within {}", self.config.masters.grant_timeout);
        self.stop(id, Verdict::new(Cause::Released, rule));
    }

    fn grant(&self, container: &Container) -> v1::Grant {
        let expires = self.timers.left(&Timer::Grant(container.id)).map(|left| self.now + left);
        v1::Grant {
            container: container.id.to_string(),
            node: container.node().to_string(),
            resources: Some(container.size.into()),
            ask: container.ask,
            token: String::new(),
            expires_micros: expires.unwrap_or_default().0,
        }
    }

    /// Whether the present master is told of a container, which is neither its own nor the
    /// remains of an earlier attempt.
    pub(super) fn concerns_master(&self, id: ContainerId) -> bool {
        let Some(application) = self.application(id.application) else { return false };
        let keeps = application.request.kind.master().is_some_and(|it| it.keep_containers);
        let is_recent = application.attempts.last().is_some_and(|it| it.number == id.attempt);
        application.container != Some(id) && (keeps || is_recent)
    }

    /// A master without a stream catches up when it registers.
    pub(super) fn tell_master(&mut self, id: ApplicationId, event: Unsigned<Kind>) {
        if self.applications.get(&id).is_some_and(|live| live.master.is_some()) {
            self.effects.outputs.push(Output::Master(id, event));
        }
    }
}

fn check_length(what: &str, text: &str, most: usize) -> Result<(), Refusal> {
    if text.len() <= most {
        return Ok(());
    }
    Err(Refusal::Invalid(format!("{what} may have at most {most} bytes")))
}
