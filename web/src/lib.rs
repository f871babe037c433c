//! Heddle's console and YARN's REST API, as clients of the scheduler.
//!
//! Each handler takes a [`Viewer`], so it knows and may do only what its caller does.

use axum::{Router, routing::get};
use heddle_proto::{Viewer, v1};

/// All that the scheduler's web listener serves.
pub fn routes() -> Router {
    Router::new().route("/", get(caller))
}

async fn caller(viewer: Viewer) -> String {
    match viewer.scheduler().get_cluster(v1::GetClusterRequest {}).await {
        Ok(cluster) => cluster.into_inner().caller,
        Err(status) => status.message().into(),
    }
}
