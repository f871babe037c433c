//! Applications, one by one and in lists.

use std::collections::BTreeMap;

use axum::{
    Json,
    extract::Path,
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use heddle_proto::{
    ApplicationId, Viewer,
    v1::{self, ApplicationState, FinalStatus},
};
use serde_json::{Value, json};

use super::{
    Error, Result, application_page,
    filter::{Filter, Parameters, STATES, final_status, software, state},
    known, logs_page, queues,
    units::{Whole, elapsed, millis, percent},
};

const PAGE: u32 = 1000;

pub async fn one(viewer: Viewer, Path(id): Path<String>) -> Result {
    let application = find(&viewer, &id).await?;
    let queues = queues::all(&viewer).await?;
    Ok(Json(json!({ "app": describe(&application, &queues, viewer.origin()) })))
}

pub async fn list(viewer: Viewer, parameters: Parameters) -> Result<Response> {
    let (filter, queues) = (Filter::new(&parameters)?, queues::all(&viewer).await?);
    // As text, a long list takes a fraction of the memory.
    let mut list = String::new();
    each(&viewer, &filter, |application| {
        list += if list.is_empty() { "" } else { "," };
        list += &describe(application, &queues, viewer.origin()).to_string();
    })
    .await?;
    let body = format!(r#"{{"apps":{{"app":[{list}]}}}}"#);
    Ok(([(CONTENT_TYPE, "application/json")], body).into_response())
}

pub async fn statistics(viewer: Viewer, parameters: Parameters) -> Result {
    let filter = Filter::new(&parameters)?;
    let states = if filter.states.is_empty() { &STATES[..] } else { &filter.states };
    let any = ["*".to_owned()];
    let types = if filter.types.is_empty() { &any[..] } else { &filter.types };
    let cells = states.iter().flat_map(|&state| types.iter().map(move |it| (state, it.clone())));
    let mut counts: BTreeMap<_, u64> = cells.map(|cell| (cell, 0)).collect();
    each(&viewer, &filter, |it| {
        let kind = if filter.types.is_empty() { "*".into() } else { software(it).to_lowercase() };
        *counts.entry((state(it), kind)).or_default() += 1;
    })
    .await?;
    let item = |((state, kind), count)| json!({ "state": state, "type": kind, "count": count });
    let items: Vec<_> = counts.into_iter().map(item).collect();
    Ok(Json(json!({ "appStatInfo": { "statItem": items } })))
}

pub async fn find(viewer: &Viewer, id: &str) -> Result<v1::Application> {
    let target = id.parse::<ApplicationId>()?.to_string();
    let known = viewer.scheduler().explain(v1::ExplainRequest { target }).await?.into_inner();
    known.application.ok_or_else(|| Error::not_found(format!("only the records of {id} are kept")))
}

/// Newest first.
async fn each(
    viewer: &Viewer,
    filter: &Filter,
    mut take: impl FnMut(&v1::Application),
) -> Result<()> {
    let mut request = v1::ListApplicationsRequest { limit: PAGE, ..filter.request() };
    let mut left = filter.limit;
    loop {
        let page = viewer.scheduler().list_applications(request.clone()).await?;
        let page = page.into_inner().applications;
        for application in page.iter().filter(|it| filter.admits(it)).take(left) {
            take(application);
            left -= 1;
        }
        match page.last() {
            Some(last) if left > 0 && page.len() == PAGE as usize => {
                request.before = last.id.clone()
            }
            _ => return Ok(()),
        }
    }
}

fn describe(it: &v1::Application, queues: &[v1::Queue], origin: &str) -> Value {
    let queue = queues.iter().find(|queue| queue.path == it.queue);
    let (held, has_ended) = (Whole::up(it.allocated), it.ended_micros > 0);
    let logs = it.container.as_ref().map(|own| origin.to_owned() + &logs_page(&own.container));
    known(json!({
        "id": it.id,
        "clusterId": it.id.parse::<ApplicationId>().ok().map(|id| id.cluster),
        "user": it.user,
        "name": it.name,
        "queue": it.queue,
        "state": state(it),
        "finalStatus": final_status(it),
        "progress": 100.0 * heddle_report::progress(it),
        "diagnostics": diagnostics(it),
        "trackingUI": if has_ended { "History" } else { "ApplicationMaster" },
        "trackingUrl": origin.to_owned() + &application_page(&it.id),
        "applicationType": software(it),
        "applicationTags": it.tags.join(","),
        "priority": it.priority,
        "unmanagedApplication": it.unmanaged,
        "startedTime": millis(it.submitted_micros),
        "launchTime": millis(it.launched_micros),
        "finishedTime": millis(it.ended_micros),
        "elapsedTime": elapsed(it.submitted_micros, it.ended_micros),
        "amContainerLogs": logs,
        "allocatedMB": held.mb,
        "allocatedVCores": held.vcores,
        "runningContainers": it.containers,
        "memorySeconds": it.memory_mib_seconds,
        "vcoreSeconds": it.cpu_seconds,
        "queueUsagePercentage": queue.and_then(|queue| percent(it.allocated, queue.guarantee)),
        "clusterUsagePercentage": queues.first().and_then(|all| percent(it.allocated, all.ceiling)),
    }))
}

/// From 0 to 1. In YARN, whatever has ended has come all the way.
/// Empty while all is well.
fn diagnostics(application: &v1::Application) -> String {
    let is_well = application.state() == ApplicationState::Running
        || application.final_status() == FinalStatus::Succeeded;
    if is_well || !application.diagnostics.is_empty() {
        return application.diagnostics.clone();
    }
    heddle_report::standing(application)
}
