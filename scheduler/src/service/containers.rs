//! Lists live containers, and asks their nodes what they use.

use std::{collections::BTreeMap, time::Duration};

use futures_util::future::join_all;
use heddle_proto::{
    ApplicationId, NodeName,
    queue::is_within,
    v1::{self, ContainerState, call, reply},
};
use tokio::time::timeout;

use super::{Result, Service, listing::page_size, optional};
use crate::{
    access::Caller,
    cluster::{Application, Cluster, Refusal},
};

/// A node that is slow leaves a gap, and holds up nothing else.
const TIME_TO_MEASURE: Duration = Duration::from_secs(2);

impl Service {
    pub(super) async fn live_containers(
        &self,
        caller: &Caller,
        asked: v1::ListContainersRequest,
    ) -> Result<v1::ListContainersResponse> {
        let only = (optional(&asked.application)?, optional(&asked.node)?);
        let mut listed = self.hub.inspect(|cluster| list(cluster, caller, &asked, only))?;
        if asked.measure {
            self.measure_containers(&mut listed.containers).await;
        }
        Ok(listed)
    }

    async fn measure_containers(&self, containers: &mut [v1::LiveContainer]) {
        let mut by_node = BTreeMap::<NodeName, v1::Measure>::new();
        for status in containers.iter().flat_map(|it| &it.status) {
            if let (ContainerState::Running, Ok(node)) = (status.state(), status.node.parse()) {
                by_node.entry(node).or_default().containers.push(status.container.clone());
            }
        }
        let ask = async |(node, wanted): (NodeName, v1::Measure)| {
            let call = call::Kind::Measure(wanted);
            match timeout(TIME_TO_MEASURE, self.call_if_connected(&node, &call)).await {
                Ok(Some(Ok(reply::Kind::Measurements(it)))) => Some((node.to_string(), it)),
                _ => None,
            }
        };
        let answers = join_all(by_node.into_iter().map(ask)).await;
        let answers: BTreeMap<_, _> = answers.into_iter().flatten().collect();
        for v1::LiveContainer { status, measurement, .. } in containers {
            // A node's word counts only for its own containers.
            let said =
                |it: &v1::ContainerStatus| answers.get(&it.node)?.containers.get(&it.container);
            *measurement = status.as_ref().and_then(said).copied();
        }
    }
}

fn list(
    cluster: &Cluster,
    caller: &Caller,
    asked: &v1::ListContainersRequest,
    (id, node): (Option<ApplicationId>, Option<NodeName>),
) -> Result<v1::ListContainersResponse, Refusal> {
    let queue = if asked.queue.is_empty() { "root" } else { cluster.rm().path_of(&asked.queue)? };
    let wanted = |it: &&Application| {
        id.is_none_or(|id| id == it.id)
            && (asked.user.is_empty() || asked.user == it.request.user.as_str())
            && is_within(&it.request.queue, queue)
            && caller.may_view(it)
    };
    let mut listed = v1::ListContainersResponse::default();
    for Application { id, request, .. } in cluster.live_applications().rev().filter(wanted) {
        let all = cluster.containers_of(*id);
        for container in all.filter(|it| node.as_ref().is_none_or(|node| node == it.node())) {
            listed.total += 1;
            if listed.containers.len() < page_size(asked.limit) {
                listed.containers.push(v1::LiveContainer {
                    status: Some(cluster.status(container)),
                    application: id.to_string(),
                    name: request.name.clone(),
                    user: request.user.to_string(),
                    queue: request.queue.clone(),
                    measurement: None,
                });
            }
        }
    }
    Ok(listed)
}
