//! Submitting an application, asking how it stands, and killing it.

use std::time::Duration;

use axum::{
    Json,
    body::Bytes,
    extract::Path,
    http::{StatusCode, header::LOCATION},
    response::{IntoResponse, Response},
};
use heddle_proto::{Viewer, v1};
use serde::Deserialize;
use serde_json::json;

use super::{
    Error, ROOT, Result,
    applications::find,
    filter::{self, Parameters},
    loose,
    submission::Submission,
    units::Whole,
};

/// How long a kill may take before its caller is told to ask again.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
struct Wish {
    state: String,
    diagnostics: Option<String>,
}

pub async fn reserve(viewer: Viewer) -> Result {
    let reserved = viewer.scheduler().reserve_application(v1::ReserveApplicationRequest {}).await?;
    let v1::ReserveApplicationResponse { application, maximum } = reserved.into_inner();
    Ok(Json(json!({
        "application-id": application,
        "maximum-resource-capability": Whole::down(maximum).object(),
    })))
}

pub async fn submit(viewer: Viewer, parameters: Parameters, body: Bytes) -> Result<Response> {
    let mut request = loose::read::<Submission>(&body)?.request()?;
    // The scheduler lets only an administrator name another user.
    request.user = parameters.text("doAs").unwrap_or_default().into();
    let accepted = viewer.scheduler().submit(request).await?.into_inner();
    if let Some(upload) = accepted.missing_uploads.first() {
        return Err(Error::bad(format!("you have no upload {upload}")));
    }
    let location = format!("{}{ROOT}/apps/{}", viewer.origin(), accepted.application);
    Ok((StatusCode::ACCEPTED, [(LOCATION, location)]).into_response())
}

pub async fn state(viewer: Viewer, Path(id): Path<String>) -> Result {
    Ok(state_of(&find(&viewer, &id).await?))
}

pub async fn queue(viewer: Viewer, Path(id): Path<String>) -> Result {
    Ok(Json(json!({ "queue": find(&viewer, &id).await?.queue })))
}

pub async fn priority(viewer: Viewer, Path(id): Path<String>) -> Result {
    Ok(Json(json!({ "priority": find(&viewer, &id).await?.priority })))
}

pub async fn change(viewer: Viewer, Path(id): Path<String>) -> Result {
    find(&viewer, &id).await?;
    Err(Error::unsupported(
        "an application keeps the queue and priority that it was submitted with: submit it again",
    ))
}

pub async fn kill(viewer: Viewer, Path(id): Path<String>, body: Bytes) -> Result<Response> {
    let before = find(&viewer, &id).await?;
    let Wish { state, diagnostics } = loose::read(&body)?;
    if !state.eq_ignore_ascii_case("KILLED") {
        if state.eq_ignore_ascii_case(filter::state(&before)) {
            return Ok(state_of(&before).into_response());
        }
        return Err(Error::bad("the only state that can be set is KILLED"));
    }
    let request = v1::KillRequest { target: before.id, reason: diagnostics.unwrap_or_default() };
    let mut scheduler = viewer.scheduler();
    // In a task of its own, so that it goes through however long it has to wait.
    let killing = tokio::spawn(async move { scheduler.kill(request).await });
    if let Ok(outcome) = tokio::time::timeout(PATIENCE, killing).await {
        outcome.map_err(Error::internal)??;
    }
    let after = find(&viewer, &id).await?;
    if after.ended_micros > 0 {
        return Ok(state_of(&after).into_response());
    }
    let location = format!("{}{ROOT}/apps/{}/state", viewer.origin(), after.id);
    Ok((StatusCode::ACCEPTED, [(LOCATION, location)], state_of(&after)).into_response())
}

fn state_of(application: &v1::Application) -> Json<serde_json::Value> {
    Json(json!({ "state": filter::state(application) }))
}
