//! Applications, containers and nodes as clients see them.

use heddle_proto::{
    ApplicationId, ContainerId, NodeName, Resources,
    v1::{self, ContainerState},
};

use super::{Application, Attempt, Cluster, Container, FinalStatus, Placement, nodes::Presence};

impl Cluster {
    /// `application` may be a copy that is a little behind, or one that has ended.
    pub fn describe(&self, application: &Application) -> v1::Application {
        let Application { id, request, size, placement, end, outcome, .. } = application;
        let live = self.applications.get(id).filter(|_| end.is_none());
        let size =
            &if live.is_some() && placement.is_none() { self.size_for(request) } else { *size };
        let exit = end.and_then(|end| end.exit);
        let own = application.container.zip(placement.as_ref());
        let is_done =
            end.is_some() || application.attempts.last().is_some_and(|it| it.exit.is_some());
        let (held, bill) = self.account_of(application);
        v1::Application {
            id: id.to_string(),
            name: request.name.clone(),
            user: request.user.to_string(),
            queue: request.queue.clone(),
            state: application.state().into(),
            resources: Some((*size).into()),
            submitted_micros: application.submitted.0,
            ended_micros: end.map_or(0, |end| end.at.0),
            waiting_for: live.and_then(|_| self.waiting_for(application)).unwrap_or_default(),
            node: application.node().map(NodeName::to_string).unwrap_or_default(),
            container: own.map(|(own, placement)| v1::ContainerStatus {
                counts: request.counts.clone(),
                ..status(own, *size, placement, is_done.then_some(ContainerState::Done))
            }),
            cause: exit.map(|(cause, _)| cause.to_string()).unwrap_or_default(),
            exit_status: exit.map_or(0, |(_, status)| status.0),
            kind: request.kind.to_wire().into(),
            priority: request.priority,
            containers: live.map_or(0, |live| live.containers),
            job: application.job.as_deref().map(|progress| v1::JobProgress {
                edges: request.kind.graph().map(|it| it.edges.clone()).unwrap_or_default(),
                ..progress.clone()
            }),
            attempts: application.attempts.iter().map(|it| attempt(*id, it)).collect(),
            progress: application.progress,
            final_status: match application.final_status() {
                None => v1::FinalStatus::Unspecified,
                Some(FinalStatus::Succeeded) => v1::FinalStatus::Succeeded,
                Some(FinalStatus::Failed) => v1::FinalStatus::Failed,
                Some(FinalStatus::Killed) => v1::FinalStatus::Killed,
            }
            .into(),
            diagnostics: outcome.as_ref().map(|it| it.diagnostics.clone()).unwrap_or_default(),
            r#type: request.software.clone(),
            tags: request.tags.clone(),
            // A recycled container may be older than its session.
            launched_micros: bill.since.map_or(0, |since| since.max(application.submitted).0),
            allocated: Some(held.into()),
            memory_mib_seconds: bill.mib_seconds as u64,
            cpu_seconds: bill.cpu_seconds as u64,
            unmanaged: request.kind.master().is_some_and(|it| it.unmanaged),
        }
    }

    pub fn status(&self, container: &Container) -> v1::ContainerStatus {
        let Container { id, size, placement, program, .. } = container;
        let pool = container.is_warm().then(|| self.pool_of(*id)).flatten();
        v1::ContainerStatus {
            counts: container.counts.clone(),
            activity: pool.and_then(|pool| pool.activity(*id)).unwrap_or_default(),
            assigned_micros: pool.and_then(|pool| pool.assigned_micros(*id)).unwrap_or(0),
            ..status(*id, *size, placement, program.is_none().then_some(ContainerState::Allocated))
        }
    }

    pub fn nodes(&self) -> impl Iterator<Item = v1::Node> {
        self.nodes.keys().filter_map(|name| self.node(name))
    }

    pub fn node(&self, name: &NodeName) -> Option<v1::Node> {
        let node = self.nodes.get(name)?;
        let offer = node.offer.as_deref().cloned().unwrap_or_default();
        let allocated = self.rm.room(name).allocated;
        let drain = node.drain.as_ref().map(|drain| match drain.deadline {
            Some(deadline) => format!("drained by {}, with a deadline of {deadline}", drain.by),
            None => format!("drained by {}", drain.by),
        });
        let is_spared =
            node.silence.is_long && node.presence != Presence::Lost && self.is_in_outage();
        let notes = [
            Some(node.health.report.clone()).filter(|report| !report.is_empty()),
            drain,
            node.quarantine.clone(),
            is_spared.then(|| "most nodes are silent, so none is declared lost yet".into()),
        ];
        let (recent_exits, recent_failures) = node.recent.totals(self.timers.awake());
        Some(v1::Node {
            name: name.to_string(),
            state: node.state().into(),
            capacity: offer.capacity,
            allocated: Some(allocated.resources.into()),
            containers: (node.containers.len() + node.strays.len()) as u32,
            host: offer.host,
            version: offer.version,
            health_report: notes.into_iter().flatten().collect::<Vec<_>>().join("; "),
            rack: offer.rack,
            labels: offer.labels,
            counts: offer.counts,
            allocated_counts: allocated.counts,
            recent_exits,
            recent_failures,
        })
    }
}

/// `known` is a state that the scheduler knows better than the node.
fn status(
    id: ContainerId,
    size: Resources,
    placement: &Placement,
    known: Option<ContainerState>,
) -> v1::ContainerStatus {
    let state = known.unwrap_or(match placement.state {
        ContainerState::Unspecified if placement.started.is_some() => ContainerState::Running,
        ContainerState::Unspecified => ContainerState::Starting,
        reported => reported,
    });
    v1::ContainerStatus {
        container: id.to_string(),
        state: state.into(),
        resources: Some(size.into()),
        started_micros: placement.started.unwrap_or_default().0,
        pid: placement.pid,
        stuck: placement.stuck.clone(),
        localization: placement.localization.filter(|_| state == ContainerState::Localizing),
        node: placement.node.to_string(),
        ..Default::default()
    }
}

fn attempt(id: ApplicationId, attempt: &Attempt) -> v1::MasterAttempt {
    let (ended, outcome) = attempt.ended.clone().unwrap_or_default();
    v1::MasterAttempt {
        id: format!("appattempt_{}_{:04}_{:06}", id.cluster, id.sequence, attempt.number),
        container: attempt.container.map(|own| own.to_string()).unwrap_or_default(),
        started_micros: attempt.started.0,
        ended_micros: ended.0,
        outcome,
        node: attempt.node.as_ref().map(NodeName::to_string).unwrap_or_default(),
    }
}
