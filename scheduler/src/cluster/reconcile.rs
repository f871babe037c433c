//! What a node says of its containers, and making the books agree with it.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
};

use heddle_proto::{
    ApplicationId, Cause, ContainerId, NodeName, Timestamp,
    audit::Sealed,
    v1::{self, ContainerState},
};

use super::{Cluster, Container, Program, Verdict, Write, nodes::Presence};
use crate::rm::{Booking, Size};

impl Cluster {
    /// A node's word counts only for the containers that it was told to start.
    fn is_launched_on(&self, name: &NodeName, id: ContainerId) -> bool {
        self.container(id).is_some_and(|it| it.node() == name && it.program.is_some())
    }

    pub(super) fn take_record(&mut self, name: &NodeName, sealed: Arc<Sealed>) {
        let id = sealed.record.container;
        let ends = self.is_launched_on(name, id);
        let author = Some(name.clone());
        self.effects.writes.push(Write::Record { author, sealed: sealed.clone(), ends });
        if ends {
            self.weigh_record(name, &sealed.record);
            self.end_container(sealed);
        } else {
            self.forget_strays(name, |stray| stray == id);
        }
    }

    pub(super) fn take_tasks(&mut self, name: &NodeName, report: v1::TaskReport) {
        let Ok(id) = report.container.parse() else { return };
        if self.is_launched_on(name, id) && self.container(id).is_some_and(|it| it.is_warm()) {
            if report.ends.iter().any(|end| !end.failed) {
                self.weigh(name, self.owner_of(id), true);
            }
            self.pool_report(id, report);
        }
    }

    pub(super) fn take_status(&mut self, name: &NodeName, status: v1::ContainerStatus) {
        let Ok(id) = status.container.parse() else { return };
        let is_launched = self.is_launched_on(name, id);
        let Some(container) = self.containers.get_mut(&id).filter(|_| is_launched) else { return };
        let placement = &mut container.placement;
        let just_started = placement.started.is_none() && status.started_micros != 0;
        if just_started {
            placement.started = Some(Timestamp(status.started_micros));
            placement.pid = status.pid;
        }
        let was_stuck = placement.state == ContainerState::Stuck;
        let is_stuck = status.state() == ContainerState::Stuck;
        placement.state = status.state();
        placement.stuck = status.stuck;
        placement.localization = status.localization;
        self.effects.writes.extend(just_started.then(|| Write::Noted(Container::clone(container))));

        let owner = container.owner();
        let Some(live) = self.applications.get_mut(&owner) else { return };
        live.application.stuck =
            live.application.stuck + u32::from(is_stuck) - u32::from(was_stuck);
        let is_own = container.program == Some(Program::Own);
        if is_own {
            live.application.placement = Some(container.placement.clone());
        }
        if is_own || is_stuck != was_stuck {
            self.show(owner);
        }
        if is_own && just_started {
            self.await_master(id.application);
        }
    }

    /// The records of whatever has ended on the node came before its inventory.
    pub(super) fn reconcile(&mut self, name: &NodeName, inventory: Vec<v1::ContainerStatus>) {
        self.change_node(name, |node| node.presence = Presence::Connected);
        let held: BTreeMap<ContainerId, _> = inventory
            .into_iter()
            .filter_map(|status| Some((status.container.parse().ok()?, status)))
            .collect();
        self.forget_strays(name, |stray| !held.contains_key(&stray));
        for id in self.containers_on(name) {
            if !held.contains_key(&id) && self.is_launched_on(name, id) {
                self.reconcile_missing(name, id);
            }
        }
        for (id, status) in held {
            if self.is_launched_on(name, id) {
                self.take_status(name, status);
                self.reconcile_held(id);
            } else {
                self.take_stray(name, id, &status);
            }
        }
        self.vacate_if_closed(name);
    }

    fn reconcile_missing(&mut self, name: &NodeName, id: ContainerId) {
        let Some(container) = self.container(id) else { return };
        let takes_work = self.nodes.get(name).is_some_and(|node| node.is_open());
        let verdict = match (&container.stop, container.started_on()) {
            (Some(verdict), None) => verdict.clone(),
            (Some(verdict), _) if verdict.cause != Cause::Released => verdict.clone(),
            (_, Some(_)) => Verdict::new(Cause::NodeLost, format!("{name} came back without it")),
            (None, None) if takes_work => {
                self.launch(id, None);
                return self.reconcile_held(id);
            }
            (None, None) if container.program == Some(Program::Own) => return self.unplace(id),
            (None, None) => Verdict::new(
                Cause::Released,
                format!("{name} stopped taking work before it started"),
            ),
        };
        self.give_up(id, verdict);
    }

    /// Repeats whatever may have been lost with the last stream.
    fn reconcile_held(&mut self, id: ContainerId) {
        let Some(container) = self.container(id) else { return };
        let (is_own, is_warm) = (container.program == Some(Program::Own), container.is_warm());
        if let Some(verdict) = container.stop.clone() {
            self.send_stop(&container.node().clone(), id, verdict);
        }
        if is_own {
            self.await_master(id.application);
        }
        if is_warm {
            self.pool_rejoined(id);
        }
    }

    /// Its room is taken until it has gone, but it is charged to nobody: its application was
    /// charged for whatever replaced it.
    fn take_stray(&mut self, name: &NodeName, id: ContainerId, status: &v1::ContainerStatus) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        if let Entry::Vacant(stray) = node.strays.entry(id) {
            self.strays_seen += 1;
            let application = ApplicationId { cluster: 0, sequence: 0 };
            let alias = ContainerId { application, attempt: 0, epoch: 0, number: self.strays_seen };
            let size = Size::from_wire(status.resources, &status.counts);
            self.rm.book(name, *stray.insert(alias), &Booking { size, ..Booking::default() });
        }
        let rule = format!("the scheduler had given it up by the time that {name} came back");
        self.send_stop(name, id, Verdict::new(Cause::NodeLost, rule));
    }

    pub(super) fn forget_strays(&mut self, name: &NodeName, gone: impl Fn(ContainerId) -> bool) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        for (_, alias) in node.strays.extract_if(.., |&id, _| gone(id)) {
            self.rm.release(alias);
        }
    }
}
