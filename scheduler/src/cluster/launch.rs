//! A container's way from its grant to its node.

use std::time::Duration;

use heddle_proto::{
    ContainerId,
    v1::{self, ContainerState, scheduler_message},
};

use super::{Cluster, Container, Output, Program, Spec, Unsigned, Write, timers::Timer};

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
    pub(super) fn remove(&mut self, id: ContainerId) -> Option<Container> {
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
}
