//! The queue tree, as the Capacity Scheduler shows its own.

use std::collections::BTreeMap;

use axum::Json;
use heddle_proto::{
    Resources, Viewer,
    v1::{self, QueueState},
};
use serde_json::{Value, json};

use super::{
    Result, known,
    units::{Whole, percent},
};

pub async fn scheduler(viewer: Viewer) -> Result {
    let mut root = tree(&all(&viewer).await?);
    root["type"] = "capacityScheduler".into();
    Ok(Json(json!({ "scheduler": { "schedulerInfo": root } })))
}

/// The root first, and each parent before its children.
pub async fn all(viewer: &Viewer) -> Result<Vec<v1::Queue>> {
    Ok(viewer.scheduler().list_queues(v1::ListQueuesRequest {}).await?.into_inner().queues)
}

pub fn allocated(queue: &v1::Queue) -> Resources {
    Resources::from(queue.used).saturating_sub(queue.reserved.into())
}

pub fn tree(queues: &[v1::Queue]) -> Value {
    let Some(root) = queues.first() else { return json!({}) };
    let by_path: BTreeMap<_, _> = queues.iter().map(|queue| (&*queue.path, queue)).collect();
    let mut children = BTreeMap::<&str, Vec<Value>>::new();
    for queue in queues[1..].iter().rev() {
        let above = queue.path.rsplit_once('.').and_then(|(above, _)| by_path.get(above));
        let parent = above.copied().unwrap_or(root);
        let described = describe(queue, parent, root, children.remove(&*queue.path));
        children.entry(&parent.path).or_default().push(described);
    }
    describe(root, root, root, Some(children.remove(&*root.path).unwrap_or_default()))
}

/// `children` are last first.
fn describe(
    queue: &v1::Queue,
    parent: &v1::Queue,
    root: &v1::Queue,
    mut children: Option<Vec<Value>>,
) -> Value {
    children.iter_mut().for_each(|children| children.reverse());
    let absolute = |amount| percent(amount, root.ceiling).unwrap_or(0.0);
    // Use cannot be given as a share of no guarantee, unless there is no use.
    let used = percent(queue.used, queue.guarantee);
    let mut shares = known(json!({
        "capacity": percent(queue.guarantee, parent.guarantee).unwrap_or(0.0),
        "maxCapacity": percent(queue.ceiling, parent.ceiling).unwrap_or(0.0),
        "usedCapacity": used.or((absolute(queue.used) == 0.0).then_some(0.0)),
        "absoluteCapacity": absolute(queue.guarantee),
        "absoluteMaxCapacity": absolute(queue.ceiling),
        "absoluteUsedCapacity": absolute(queue.used),
    }));
    let is_leaf = children.is_none();
    let mut described = known(json!({
        "type": is_leaf.then_some("capacitySchedulerLeafQueueInfo"),
        "queueName": queue.path.rsplit('.').next(),
        "queuePath": if queue.path == root.path { "root".into() } else { format!("root.{}", queue.path) },
        "state": match queue.state() {
            QueueState::Running | QueueState::Unspecified => "RUNNING",
            QueueState::Draining => "DRAINING",
            QueueState::Stopped => "STOPPED",
        },
        "numApplications": queue.running_applications + queue.waiting_applications,
        "numActiveApplications": is_leaf.then_some(queue.running_applications),
        "numPendingApplications": is_leaf.then_some(queue.waiting_applications),
        "numContainers": is_leaf.then_some(queue.containers),
        "allocatedContainers": queue.containers,
        "pendingContainers": queue.waiting_containers,
        "resourcesUsed": Whole::up(queue.used).object(),
        "minEffectiveCapacity": Whole::down(queue.guarantee).object(),
        "maxEffectiveCapacity": Whole::down(queue.ceiling).object(),
        "queues": children.map(|children| json!({ "queue": children })),
    }));
    for (name, share) in shares.as_object().into_iter().flatten() {
        described[name] = share.clone();
    }
    shares["partitionName"] = "".into();
    described["capacities"] = json!({ "queueCapacitiesByPartition": [shares] });
    described
}
