//! An application's attempts, and their containers.

use std::collections::BTreeMap;

use axum::{Json, extract::Path};
use heddle_proto::{
    ApplicationId, ContainerId, Cpus, Resources, Viewer,
    audit::{Record, Sealed},
    v1::{self, ApplicationState},
};
use serde_json::{Value, json};

use super::{
    Error, Result, application_page,
    applications::find,
    filter::state,
    given, known, logs_page,
    units::{Whole, elapsed, millis, node_id},
};

const MAX_LIVE: u32 = 10_000;
const MAX_ENDED: u32 = 1000;

pub async fn list(viewer: Viewer, Path(id): Path<String>) -> Result {
    let application = find(&viewer, &id).await?;
    let describe = |attempt: &v1::MasterAttempt| {
        let container = given(&attempt.container);
        known(json!({
            "id": number(attempt),
            "appAttemptId": attempt.id,
            "appAttemptState": attempt_state(&application, attempt),
            "startTime": millis(attempt.started_micros),
            "finishedTime": millis(attempt.ended_micros),
            "containerId": container,
            "nodeId": given(&attempt.node).map(node_id),
            "nodeHttpAddress": "",
            "logsLink": container.map(|id| viewer.origin().to_owned() + &logs_page(id)),
        }))
    };
    let attempts: Vec<_> = attempts(&application)?.iter().map(describe).collect();
    Ok(Json(json!({ "appAttempts": { "appAttempt": attempts } })))
}

/// YARN gives this no envelope, and other names than in the list.
pub async fn one(viewer: Viewer, Path((id, attempt)): Path<(String, String)>) -> Result {
    let (application, attempt) = find_attempt(&viewer, &id, &attempt).await?;
    Ok(Json(known(json!({
        "appAttemptId": attempt.id,
        "appAttemptState": attempt_state(&application, &attempt),
        "host": given(&attempt.node),
        "trackingUrl": viewer.origin().to_owned() + &application_page(&application.id),
        "diagnosticsInfo": attempt.outcome,
        "amContainerId": given(&attempt.container),
        "startedTime": millis(attempt.started_micros),
        "finishedTime": millis(attempt.ended_micros),
    }))))
}

pub async fn containers(viewer: Viewer, Path((id, attempt)): Path<(String, String)>) -> Result {
    let (v1::Application { id, .. }, attempt) = find_attempt(&viewer, &id, &attempt).await?;
    let mut found = BTreeMap::new();
    // In this order, so that one that ends meanwhile is not missed.
    let (application, limit) = (id.clone(), MAX_LIVE);
    let request = v1::ListContainersRequest { application, limit, ..Default::default() };
    let listed = viewer.scheduler().list_containers(request).await?.into_inner().containers;
    for status in listed.iter().filter_map(|it| it.status.as_ref()) {
        found.insert(status.container.parse::<ContainerId>()?, live(status, viewer.origin()));
    }
    let filter = Some(v1::RecordFilter { application: id, ..Default::default() });
    let request = v1::ListRecordsRequest { filter, limit: MAX_ENDED, follow: false };
    let mut batches = viewer.scheduler().list_records(request).await?.into_inner();
    while let Some(batch) = batches.message().await? {
        for line in batch.records {
            let Sealed { record, .. } = Sealed::open(&line).map_err(Error::internal)?;
            found.insert(record.container, ended(&record, viewer.origin()));
        }
    }
    found.retain(|id, _| Some(id.attempt) == number(&attempt));
    Ok(Json(json!({ "container": found.into_values().collect::<Vec<_>>() })))
}

pub async fn container(
    viewer: Viewer,
    Path((id, attempt, container)): Path<(String, String, String)>,
) -> Result {
    let (_, attempt) = find_attempt(&viewer, &id, &attempt).await?;
    let container: ContainerId = container.parse()?;
    let missing = || Error::not_found(format!("{} has no {container}", attempt.id));
    if container.application != id.parse()? || Some(container.attempt) != number(&attempt) {
        return Err(missing());
    }
    let request = v1::ExplainRequest { target: container.to_string() };
    let known = viewer.scheduler().explain(request).await?.into_inner();
    Ok(Json(match known.records.last() {
        Some(line) => ended(&Sealed::open(line).map_err(Error::internal)?.record, viewer.origin()),
        None => live(known.containers.first().ok_or_else(missing)?, viewer.origin()),
    }))
}

async fn find_attempt(
    viewer: &Viewer,
    id: &str,
    wanted: &str,
) -> Result<(v1::Application, v1::MasterAttempt)> {
    let application = find(viewer, id).await?;
    let mut attempts = attempts(&application)?.into_iter();
    let attempt = attempts.find(|it| it.id == wanted || number(it) == wanted.parse().ok());
    let attempt =
        attempt.ok_or_else(|| Error::not_found(format!("{id} has no attempt {wanted}")))?;
    Ok((application, attempt))
}

/// An application with no master is its own only attempt.
fn attempts(application: &v1::Application) -> Result<Vec<v1::MasterAttempt>> {
    if !application.attempts.is_empty() {
        return Ok(application.attempts.clone());
    }
    let ApplicationId { cluster, sequence } = application.id.parse()?;
    Ok(vec![v1::MasterAttempt {
        id: format!("appattempt_{cluster}_{sequence:04}_000001"),
        container: application.container.clone().unwrap_or_default().container,
        node: application.node.clone(),
        started_micros: application.submitted_micros,
        ended_micros: application.ended_micros,
        outcome: application.diagnostics.clone(),
    }])
}

fn number(attempt: &v1::MasterAttempt) -> Option<u32> {
    attempt.id.rsplit('_').next()?.parse().ok()
}

fn attempt_state(application: &v1::Application, attempt: &v1::MasterAttempt) -> &'static str {
    match application.state() {
        _ if application.attempts.last().is_some_and(|last| last.id != attempt.id) => "FAILED",
        ApplicationState::Accepted if application.unmanaged => "LAUNCHED",
        ApplicationState::Accepted => "SCHEDULED",
        _ => state(application),
    }
}

fn live(status: &v1::ContainerStatus, origin: &str) -> Value {
    let is_new = status.started_micros == 0;
    let size = Whole::up(status.resources);
    known(json!({
        "containerId": status.container,
        "containerState": if is_new { "NEW" } else { "RUNNING" },
        "allocatedMB": size.mb,
        "allocatedVCores": size.vcores,
        "assignedNodeId": node_id(&status.node),
        "nodeId": node_id(&status.node),
        "startedTime": millis(status.started_micros),
        "finishedTime": 0,
        "elapsedTime": if is_new { 0 } else { elapsed(status.started_micros, 0) },
        "logUrl": origin.to_owned() + &logs_page(&status.container),
    }))
}

fn ended(record: &Record, origin: &str) -> Value {
    let cpus = record.settings.as_ref().map(|settings| settings.cpus);
    let size =
        Whole::up(Resources { memory: record.memory.limit_bytes, cpus: cpus.unwrap_or(Cpus(0)) });
    let node = record.node.as_ref().map(|node| node_id(node.as_str()));
    let started = record.timeline.started;
    known(json!({
        "containerId": record.container,
        "containerState": "COMPLETE",
        "containerExitStatus": record.exit_status.0,
        "diagnosticsInfo": heddle_report::reason(record),
        "allocatedMB": size.mb,
        "allocatedVCores": cpus.map(|_| size.vcores),
        "assignedNodeId": node,
        "nodeId": node,
        "startedTime": millis(started.unwrap_or_default().0),
        "finishedTime": millis(record.ended.0),
        "elapsedTime": started.map_or(0, |started| elapsed(started.0, record.ended.0)),
        "logUrl": origin.to_owned() + &logs_page(&record.container.to_string()),
    }))
}
