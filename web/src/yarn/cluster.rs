//! The cluster as a whole, and its nodes.

use axum::{Json, extract::Path};
use heddle_proto::{
    Resources, Viewer,
    v1::{self, NodeState},
};
use serde_json::{Value, json};

use super::{
    Error, Result,
    filter::Parameters,
    given, known, queues,
    units::{Whole, millis, node_id},
};

const NODE_STATES: [&str; 8] = [
    "NEW",
    "RUNNING",
    "UNHEALTHY",
    "DECOMMISSIONING",
    "DECOMMISSIONED",
    "LOST",
    "REBOOTED",
    "SHUTDOWN",
];

pub async fn info(viewer: Viewer) -> Result {
    let cluster = about(&viewer).await?;
    Ok(Json(json!({ "clusterInfo": known(json!({
        "id": cluster.is_leader.then(|| millis(cluster.started_micros)),
        "startedOn": cluster.is_leader.then(|| millis(cluster.started_micros)),
        "state": "STARTED",
        "haState": if cluster.is_leader { "ACTIVE" } else { "STANDBY" },
        "resourceManagerVersion": cluster.version,
        "resourceManagerBuildVersion": format!("Heddle {}", cluster.version),
    }))})))
}

pub async fn metrics(viewer: Viewer) -> Result {
    let applications = about(&viewer).await?.applications.unwrap_or_default();
    let root = queues::all(&viewer).await?.into_iter().next().unwrap_or_default();
    let nodes = all_nodes(&viewer).await?;
    let count = |wanted| nodes.iter().filter(|node| state(node) == wanted).count();
    let mut metrics = json!({
        "appsSubmitted": applications.submitted,
        "appsCompleted": applications.finished,
        "appsPending": applications.accepted,
        "appsRunning": applications.running,
        "appsFailed": applications.failed,
        "appsKilled": applications.killed,
        "containersAllocated": root.containers,
        "containersPending": root.waiting_containers,
        "totalNodes": nodes.len(),
        "activeNodes": count("RUNNING"),
        "lostNodes": count("LOST"),
        "unhealthyNodes": count("UNHEALTHY"),
        "decommissioningNodes": count("DECOMMISSIONING"),
        "decommissionedNodes": count("DECOMMISSIONED"),
        "rebootedNodes": count("REBOOTED"),
        "shutdownNodes": count("SHUTDOWN"),
    });
    for (name, amount) in [
        ("total", Whole::down(root.ceiling)),
        ("available", Whole::down(Resources::from(root.ceiling).saturating_sub(root.used.into()))),
        ("allocated", Whole::up(queues::allocated(&root))),
        ("reserved", Whole::up(root.reserved)),
        ("pending", Whole::up(root.demand)),
    ] {
        metrics[format!("{name}MB")] = amount.mb.into();
        metrics[format!("{name}VirtualCores")] = amount.vcores.into();
    }
    Ok(Json(json!({ "clusterMetrics": metrics })))
}

pub async fn nodes(viewer: Viewer, parameters: Parameters) -> Result {
    let states = parameters.among(&["states", "state"], &NODE_STATES)?;
    let nodes = all_nodes(&viewer).await?;
    let wanted = nodes.iter().filter(|node| states.is_empty() || states.contains(&state(node)));
    Ok(Json(json!({ "nodes": { "node": wanted.map(describe).collect::<Vec<_>>() } })))
}

pub async fn node(viewer: Viewer, Path(id): Path<String>) -> Result {
    let name = id.rsplit_once(':').map_or(&*id, |(name, _port)| name);
    let node = all_nodes(&viewer).await?.into_iter().find(|node| node.name == name);
    let node = node.ok_or_else(|| Error::not_found(format!("there is no node {id}")))?;
    Ok(Json(json!({ "node": describe(&node) })))
}

async fn about(viewer: &Viewer) -> Result<v1::GetClusterResponse> {
    Ok(viewer.scheduler().get_cluster(v1::GetClusterRequest {}).await?.into_inner())
}

async fn all_nodes(viewer: &Viewer) -> Result<Vec<v1::Node>> {
    Ok(viewer.scheduler().list_nodes(v1::ListNodesRequest {}).await?.into_inner().nodes)
}

fn state(node: &v1::Node) -> &'static str {
    match node.state() {
        NodeState::Unspecified => "NEW",
        // In YARN too, a silent node is running until it is declared lost.
        NodeState::Running | NodeState::Disconnected => "RUNNING",
        NodeState::Unhealthy | NodeState::Quarantined => "UNHEALTHY",
        NodeState::Decommissioning => "DECOMMISSIONING",
        NodeState::Decommissioned => "DECOMMISSIONED",
        NodeState::Lost => "LOST",
        NodeState::Shutdown => "SHUTDOWN",
    }
}

fn describe(node: &v1::Node) -> Value {
    let takes_work = node.state() == NodeState::Running;
    let free = Resources::from(node.capacity).saturating_sub(node.allocated.into());
    let free = Whole::down(if takes_work { free } else { Resources::default() });
    let used = Whole::up(node.allocated);
    known(json!({
        "id": node_id(&node.name),
        "nodeHostName": node.name,
        "nodeHTTPAddress": "",
        "rack": given(&node.rack).unwrap_or("/default-rack"),
        "state": state(node),
        "healthReport": node.health_report,
        "version": given(&node.version),
        "numContainers": node.containers,
        "usedMemoryMB": used.mb,
        "availMemoryMB": free.mb,
        "usedVirtualCores": used.vcores,
        "availableVirtualCores": free.vcores,
        "usedResource": used.object(),
        "availableResource": free.object(),
        "totalResource": node.capacity.map(|_| Whole::down(node.capacity).object()),
        "nodeLabels": node.labels,
    }))
}
