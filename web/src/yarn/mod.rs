//! YARN's REST API for the resource manager: docs/reference/rest.md.
//!
//! What Heddle does not know is left out of an answer, and never made up.

mod applications;
mod attempts;
mod cluster;
mod error;
mod filter;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod lifecycle;
mod loose;
mod queues;
mod submission;
#[cfg(test)]
mod tests;
mod units;

use axum::{
    Json, Router,
    extract::Path,
    response::Redirect,
    routing::{any, get, post},
};
use error::Error;
use heddle_proto::ApplicationId;
use serde_json::Value;

const ROOT: &str = "/ws/v1/cluster";

type Result<T = Json<Value>> = std::result::Result<T, Error>;

pub fn routes() -> Router {
    let resources = [
        ("", get(cluster::info)),
        ("/info", get(cluster::info)),
        ("/metrics", get(cluster::metrics)),
        ("/nodes", get(cluster::nodes)),
        ("/nodes/{node}", get(cluster::node)),
        ("/scheduler", get(queues::scheduler)),
        ("/appstatistics", get(applications::statistics)),
        ("/apps", get(applications::list).post(lifecycle::submit)),
        ("/apps/new-application", post(lifecycle::reserve)),
        ("/apps/{id}", get(applications::one)),
        ("/apps/{id}/state", get(lifecycle::state).put(lifecycle::kill)),
        ("/apps/{id}/queue", get(lifecycle::queue).put(lifecycle::change)),
        ("/apps/{id}/priority", get(lifecycle::priority).put(lifecycle::change)),
        ("/apps/{id}/appattempts", get(attempts::list)),
        ("/apps/{id}/appattempts/{attempt}", get(attempts::one)),
        ("/apps/{id}/appattempts/{attempt}/containers", get(attempts::containers)),
        ("/apps/{id}/appattempts/{attempt}/containers/{container}", get(attempts::container)),
    ];
    let unserved =
        async || Error::not_found("Heddle serves no such resource: see docs/reference/rest.md");
    let mut router = Router::new()
        .route(&format!("{ROOT}/{{*rest}}"), any(unserved))
        // Clients find the active resource manager by asking for its pages.
        .route("/cluster", get(async || Redirect::temporary("/")))
        .route("/cluster/app/{id}", get(page));
    for (path, methods) in resources {
        let methods = methods.fallback(async || Error::wrong_method());
        router = router.route(&format!("{ROOT}{path}"), methods.clone());
        router = router.route(&format!("{ROOT}{path}/"), methods);
    }
    router
}

async fn page(Path(id): Path<String>) -> Result<Redirect> {
    Ok(Redirect::temporary(&application_page(&id.parse::<ApplicationId>()?.to_string())))
}

fn application_page(id: &str) -> String {
    format!("/applications/{id}")
}

fn logs_page(id: &str) -> String {
    format!("/containers/{id}/logs")
}

/// An object, less the fields that are null.
fn known(mut object: Value) -> Value {
    object.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, it| !it.is_null()));
    object
}

/// `None` for an empty field.
fn given(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}
