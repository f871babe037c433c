//! A container's way from its grant to its one record.

use std::{sync::Arc, time::Duration};

use heddle_proto::{
    Cause, ContainerId, NodeName, Resources,
    audit::{Chain, Decider, Gap, Job, Record, Sealed},
    v1::{self, ContainerState, master_event, scheduler_message},
};

use super::{
    Chore, Cluster, Container, Kind, Output, Program, Spec, Unsigned, Verdict, Write,
    nodes::Presence, timers::Timer,
};

/// A launch's token is used at once, so this need only cover a node's clock being wrong.
const TOKEN_LIFE: Duration = Duration::from_secs(600);

impl Cluster {
    /// Enters a new or restored container in the books, but for the resource manager's.
    pub(super) fn enter(&mut self, container: Container) {
        let Some(live) = self.applications.get_mut(&container.owner()) else { return };
        live.own(container.id);
        if live.application.container == Some(container.id) {
            live.application.placement = Some(container.placement.clone());
            live.application.size = container.size;
        }
        if let Some(spec) = container.spec() {
            let submitter = live.application.request.submitter.clone();
            self.hold(&submitter, spec);
        }
        if let Some(node) = self.nodes.get_mut(container.node()) {
            node.containers.insert(container.id);
        }
        self.containers.insert(container.id, container.into());
    }

    /// Takes a container out of all the books.
    fn remove(&mut self, id: ContainerId) -> Option<Container> {
        let container = *self.containers.remove(&id)?;
        self.rm.release(id);
        self.timers.cancel(&Timer::Grant(id));
        self.nodes.get_mut(container.node())?.containers.remove(&id);
        let live = self.applications.get_mut(&container.owner())?;
        live.disown(id);
        live.warnings.remove(&id);
        let submitter = live.application.request.submitter.clone();
        if container.placement.state == ContainerState::Stuck {
            live.application.stuck -= 1;
            self.show(container.owner());
        }
        if let Some(spec) = container.spec() {
            self.let_go(&submitter, spec);
        }
        Some(container)
    }

    /// Takes back an application's own container, which never started, to be placed anew.
    pub(super) fn unplace(&mut self, id: ContainerId) {
        self.remove(id);
        let Some(live) = self.applications.get_mut(&id.application) else { return };
        live.application.placement = None;
        self.effects.writes.push(Write::Unplaced(id));
        self.show(id.application);
        self.ask_for_own(id.application);
    }

    pub(super) fn launch_warm(
        &mut self,
        id: ContainerId,
        spec: Spec,
        max_tasks: u32,
        first: Option<v1::Assign>,
    ) {
        self.start(id, Program::Warm { spec, max_tasks }, first);
    }

    /// Uses up a grant.
    pub(super) fn start(&mut self, id: ContainerId, program: Program, first: Option<v1::Assign>) {
        let Some(container) = self.containers.get_mut(&id) else { return };
        if container.program.is_some() || container.stop.is_some() {
            return;
        }
        container.program = Some(program);
        if let Some(spec) = container.spec().cloned() {
            let submitter =
                self.applications[&id.application].application.request.submitter.clone();
            self.hold(&submitter, &spec);
        }
        self.timers.cancel(&Timer::Grant(id));
        self.unsaved.insert(id);
        self.launch(id, first);
    }

    /// A node that is away is sent it when its inventory shows that it lacks it.
    pub(super) fn launch(&mut self, id: ContainerId, first: Option<v1::Assign>) {
        let Some(container) = self.container(id).filter(|it| self.is_connected(it.node())) else {
            return;
        };
        let (Some(application), Some(spec)) =
            (self.application(container.owner()), self.spec_of(container))
        else {
            return;
        };
        let (request, resources) = (&application.request, Some(container.size.into()));
        let counts = container.counts.clone();
        let message = scheduler_message::Kind::Launch(v1::Launch {
            container: id.to_string(),
            user: request.user.to_string(),
            name: request.name.clone(),
            queue: request.queue.clone(),
            spec: Some(v1::ContainerSpec { resources, counts, ..v1::ContainerSpec::clone(spec) }),
            default_memory: container.default_memory,
            allocated_micros: container.placement.allocated.0,
            token: String::new(),
            warm: match container.program {
                Some(Program::Warm { max_tasks, .. }) => Some(v1::Warm { max_tasks, first }),
                _ => None,
            },
            master: request.kind.master().is_some() && application.container == Some(id),
        });
        let claim = Some((self.claim(container), self.now + TOKEN_LIFE));
        let output = Output::Send(container.node().clone(), Unsigned { message, claim });
        self.effects.outputs.push(output);
    }

    fn claim(&self, container: &Container) -> v1::ContainerClaim {
        let application = self.application(container.owner());
        v1::ContainerClaim {
            container: container.id.to_string(),
            user: application.map(|it| it.request.user.to_string()).unwrap_or_default(),
            node: container.node().to_string(),
            resources: Some(container.size.into()),
            counts: container.counts.clone(),
        }
    }

    /// Sends an order to a container's node, unless that is away.
    pub(super) fn order(&mut self, id: ContainerId, order: scheduler_message::Kind) {
        if let Some(node) =
            self.container(id).map(Container::node).filter(|it| self.is_connected(it))
        {
            self.effects.outputs.push(Output::Send(node.clone(), order.into()));
        }
    }

    /// Decides that a container is to end. It is still live when this returns.
    pub(super) fn stop(&mut self, id: ContainerId, verdict: Verdict) {
        let Some(container) = self.containers.get_mut(&id) else { return };
        // A warm container that is released finishes its task, which a kill does not wait for.
        let is_harsher = |earlier: &Verdict| {
            container.is_warm()
                && earlier.cause == Cause::Released
                && verdict.cause != Cause::Released
        };
        if !container.stop.as_ref().is_none_or(is_harsher) {
            return;
        }
        container.stop = Some(verdict.clone());
        let node = container.node().clone();
        if container.program.is_none() || self.nodes[&node].presence == Presence::Lost {
            return self.chores.push_back(Chore::GiveUp(id, verdict));
        }
        self.unsaved.insert(id);
        self.send_stop(&node, id, verdict);
    }

    /// A node that is away is told when it comes back.
    pub(super) fn send_stop(&mut self, node: &NodeName, id: ContainerId, verdict: Verdict) {
        let stop = v1::Stop {
            container: id.to_string(),
            cause: verdict.cause.to_string(),
            user: if let Decider::User { name } = verdict.by { name } else { String::new() },
            rule: verdict.rule,
        };
        if self.is_connected(node) {
            let order = scheduler_message::Kind::Stop(stop);
            self.effects.outputs.push(Output::Send(node.clone(), order.into()));
        }
    }

    /// Ends a container with a record of the scheduler's own.
    pub(super) fn give_up(&mut self, id: ContainerId, verdict: Verdict) {
        if let Some(sealed) = self
            .container(id)
            .map(|it| it.size)
            .and_then(|size| self.write_record(id, size, verdict))
        {
            self.end_container(sealed);
        }
    }

    /// Speaks for a container that its node cannot speak for, or that never had a node.
    pub(super) fn write_record(
        &mut self,
        id: ContainerId,
        size: Resources,
        verdict: Verdict,
    ) -> Option<Arc<Sealed>> {
        let (live, container) = (self.applications.get(&self.owner_of(id))?, self.container(id));
        let (request, no_spec) = (&live.application.request, Spec::default());
        let spec = container.map_or(Some(&live.spec), |it| self.spec_of(it)).unwrap_or(&no_spec);
        let job = Job::new(&request.name, &request.queue, spec);
        let mut record = Record::new(id, request.user.clone(), job, size, verdict.cause, self.now);
        record.decided_by = verdict.by;
        record.rule = Some(verdict.rule).filter(|rule| !rule.is_empty());
        record.memory.limit_is_default =
            container.map_or(request.asked.memory.0 == 0, |it| it.default_memory);
        record.timeline.confirmed = Some(self.now);
        if let Some(Container { placement, program, .. }) = container {
            record.node = Some(placement.node.clone());
            record.timeline.allocated = Some(placement.allocated);
            record.timeline.started = placement.started;
            record.gaps.extend(program.as_ref().map(|_| Gap::NoReport));
        }
        // The store counts what it keeps of these chains, so a record vouches only for itself.
        let head = self.heads.entry(Chain::of(&record)).or_default();
        let sealed = Arc::new(Sealed::new(record, head, head.sequence + 1));
        *head = sealed.head();
        self.effects.writes.push(Write::Record {
            author: None,
            sealed: sealed.clone(),
            ends: true,
        });
        Some(sealed)
    }

    /// The one way in which a container ends. Its record has been written.
    pub(super) fn end_container(&mut self, sealed: Arc<Sealed>) {
        let (record, id) = (&sealed.record, sealed.record.container);
        let concerns_master = self.concerns_master(id);
        let Some(container) = self.remove(id) else { return };
        let Some(live) = self.applications.get_mut(&container.owner()) else { return };
        live.application.bill.add(&container, self.now);
        let is_own = live.application.container == Some(id);
        if is_own && let Some(placement) = &mut live.application.placement {
            placement.started = record.timeline.started.or(placement.started);
            placement.pid = record.process.map_or(placement.pid, |process| process.pid);
            placement.state = ContainerState::Done;
            placement.stuck.clear();
            live.record = Some(sealed.clone());
        }
        let kind = live.application.request.kind.clone();
        if container.program.is_some() {
            self.store_counts(container.owner());
        }
        match kind {
            Kind::Container => return self.end(id.application),
            Kind::Job(_) | Kind::Session(_) => self.pool_ended(&container, record),
            Kind::Master(_) if is_own => self.end_attempt(record),
            Kind::Master(_) if concerns_master => {
                let completed = master_event::Kind::Completed(sealed.line.clone());
                self.tell_master(id.application, completed.into());
            }
            Kind::Master(_) => {}
        }
        self.end_if_empty(container.owner());
    }
}
