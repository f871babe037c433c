//! An application's way from submission to its record.

use std::sync::Arc;

use heddle_proto::{
    ApplicationId, Bytes, ContainerId, NodeName,
    audit::{Gap, Job, Record, Sealed},
    v1::{self, scheduler_message::Kind},
};
use prost::Message;

use super::{
    Application, Cluster, Kill, Output, Refusal, Request, Write,
    application::{End, Placement, Verdict},
    timers::Timer,
};

/// The most memory that one submitter's commands and environments may take up here.
const MAX_HELD: Bytes = Bytes::mib(256);

pub struct Live {
    pub application: Application,
    pub spec: Arc<v1::ContainerSpec>,
}

/// One submitter's live applications.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Holdings {
    count: usize,
    bytes: usize,
}

impl Cluster {
    pub(super) fn submit(
        &mut self,
        request: Request,
        spec: Arc<v1::ContainerSpec>,
    ) -> Result<(), Refusal> {
        self.admit(&request, &spec)?;
        let id = self.next_application;
        self.next_application.sequence += 1;
        let application = Application {
            container: ContainerId { application: id, attempt: 1, epoch: self.epoch, number: 1 },
            submitted: self.now,
            size: self.rm.size_for(request.asked),
            request,
            placement: None,
            kill: None,
            end: None,
        };
        self.effects.writes.push(Write::Submitted(application.clone(), spec.clone()));
        self.effects.outputs.push(Output::Show(application.clone(), None));
        self.adopt(application, spec);
        Ok(())
    }

    fn admit(&self, request: &Request, spec: &v1::ContainerSpec) -> Result<(), Refusal> {
        if let Err(too_large) = self.rm.check(request.asked)
            && !self.expects_nodes()
        {
            return Err(Refusal::TooLarge(too_large));
        }
        let held = self.holdings.get(&request.submitter).copied().unwrap_or_default();
        if held.count >= self.config.applications.max_live_per_user {
            return Err(Refusal::TooMany(held.count));
        }
        if (held.bytes + spec.encoded_len()) as u64 > MAX_HELD.0 {
            return Err(Refusal::Bulky(MAX_HELD));
        }
        Ok(())
    }

    /// Enters a new or restored application in the books.
    pub(super) fn adopt(&mut self, application: Application, spec: Arc<v1::ContainerSpec>) {
        match application.node() {
            Some(node) => self.rm.book(node, application.container, application.size),
            None => self.rm.ask(application.container, application.size),
        }
        let held = self.holdings.entry(application.request.submitter).or_default();
        held.count += 1;
        held.bytes += spec.encoded_len();
        self.uploads.hold(application.request.submitter, &spec);
        let id = application.id();
        self.applications.insert(id, Live { application, spec });
        self.renew(id);
    }

    pub(super) fn renew(&mut self, id: ApplicationId) {
        if self.applications.get(&id).is_some_and(|live| live.application.request.leased) {
            self.timers.set(Timer::Lease(id), self.config.lease);
        }
    }

    /// Sizes what waits anew, since defaults and rounding depend on the nodes.
    pub(super) fn resize_waiting(&mut self) {
        for Live { application, .. } in self.applications.values_mut() {
            let size = self.rm.size_for(application.request.asked);
            if application.placement.is_none() && size != application.size {
                self.rm.withdraw(application.container, application.size);
                self.rm.ask(application.container, size);
                application.size = size;
                self.effects.outputs.push(Output::Show(application.clone(), None));
            }
        }
    }

    pub(super) fn assign(&mut self, id: ApplicationId, node: NodeName) {
        let Some(Live { application, .. }) = self.applications.get_mut(&id) else { return };
        application.placement = Some(Placement::new(node, self.now));
        self.effects.writes.push(Write::Changed(application.clone()));
        self.effects.outputs.push(Output::Show(application.clone(), None));
        self.launch(id);
    }

    /// Takes back a container that never started, so that it is placed anew.
    pub(super) fn requeue(&mut self, id: ApplicationId) {
        let Some(Live { application, .. }) = self.applications.get_mut(&id) else { return };
        let Some(placement) = application.placement.take() else { return };
        self.rm.release(&placement.node, application.container);
        application.size = self.rm.size_for(application.request.asked);
        self.rm.ask(application.container, application.size);
        self.effects.writes.push(Write::Changed(application.clone()));
        self.effects.outputs.push(Output::Show(application.clone(), None));
    }

    pub(super) fn launch(&mut self, id: ApplicationId) {
        let Some(Live { application, spec }) = self.applications.get(&id) else { return };
        let Some(placement) = &application.placement else { return };
        let resources = Some(application.size.into());
        let launch = v1::Launch {
            container: application.container.to_string(),
            user: application.request.user.to_string(),
            name: application.request.name.clone(),
            queue: application.request.queue.clone(),
            spec: Some(v1::ContainerSpec { resources, ..v1::ContainerSpec::clone(spec) }),
            default_memory: application.has_default_memory(),
            allocated_micros: placement.allocated.0,
        };
        self.effects.outputs.push(Output::Send(placement.node.clone(), Kind::Launch(launch)));
    }

    pub(super) fn kill(&mut self, id: ApplicationId, kill: Kill) {
        let Some(Live { application, .. }) = self.applications.get_mut(&id) else { return };
        if application.kill.is_some() {
            return;
        }
        let verdict = application.kill.insert(kill).verdict();
        let Some(node) = application.node().cloned() else { return self.give_up(id, verdict) };
        let container = application.container;
        self.effects.writes.push(Write::Changed(application.clone()));
        self.stop(&node, container, verdict);
    }

    /// A node that is away is told when it comes back.
    pub(super) fn stop(&mut self, node: &NodeName, container: ContainerId, verdict: Verdict) {
        let stop = v1::Stop {
            container: container.to_string(),
            cause: verdict.cause.to_string(),
            user: verdict.by.map(|name| name.to_string()).unwrap_or_default(),
            rule: verdict.rule,
        };
        if self.is_connected(node) {
            self.effects.outputs.push(Output::Send(node.clone(), Kind::Stop(stop)));
        }
    }

    /// Ends an application with a record of the scheduler's own.
    pub(super) fn give_up(&mut self, id: ApplicationId, verdict: Verdict) {
        let Some(Live { application, spec }) = self.applications.get(&id) else { return };
        let Application { container, request, size, .. } = application;
        let job = Job::new(&request.name, &request.queue, spec);
        let user = request.user.clone();
        let mut record = Record::new(*container, user, job, *size, verdict.cause, self.now);
        record.decided_by = verdict.decider();
        record.rule = Some(verdict.rule).filter(|rule| !rule.is_empty());
        record.memory.limit_is_default = application.has_default_memory();
        record.timeline.confirmed = Some(self.now);
        if let Some(placement) = &application.placement {
            record.node = Some(placement.node.clone());
            record.timeline.allocated = Some(placement.allocated);
            record.timeline.started = placement.started;
            record.gaps.push(Gap::NoReport);
        }
        // The store counts what it keeps of this chain, so a record vouches only for itself.
        let sealed = Arc::new(Sealed::new(record, &self.head, self.head.sequence + 1));
        self.head = sealed.head();
        self.effects.writes.push(Write::Record(None, sealed.clone()));
        self.end(id, sealed);
    }

    /// The one way in which an application leaves the books.
    pub(super) fn end(&mut self, id: ApplicationId, sealed: Arc<Sealed>) {
        let Some(Live { mut application, spec }) = self.applications.remove(&id) else { return };
        let record = &sealed.record;
        match &mut application.placement {
            None => self.rm.withdraw(application.container, application.size),
            Some(placement) => {
                self.rm.release(&placement.node, application.container);
                placement.started = record.timeline.started.or(placement.started);
                placement.pid = record.process.map_or(placement.pid, |process| process.pid);
                placement.stuck.clear();
            }
        }
        let held = self.holdings.entry(application.request.submitter).or_default();
        held.count -= 1;
        held.bytes -= spec.encoded_len();
        self.uploads.release(application.request.submitter, &spec);
        self.timers.cancel(Timer::Lease(id));
        application.end =
            Some(End { at: self.now, cause: record.cause, exit_status: record.exit_status });
        self.effects.writes.push(Write::Changed(application.clone()));
        self.effects.outputs.push(Output::Show(application, Some(sealed)));
    }
}
