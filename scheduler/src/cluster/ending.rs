//! A container's way from the decision to end it to its one record.

use std::sync::Arc;

use heddle_proto::{
    Cause, ContainerId, NodeName, Resources,
    audit::{Chain, Decider, Gap, Job, Record, Sealed},
    v1::{self, ContainerState, master_event, scheduler_message},
};

use super::{Chore, Cluster, Container, Kind, Output, Spec, Verdict, Write, nodes::Presence};

impl Cluster {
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
