//! The console. Every page is drawn here, whole; the script only asks for it again.

mod charts;
mod frame;
mod pages;
mod parts;
#[cfg(test)]
mod tests;
mod visit;

use axum::{
    Router,
    http::header::CONTENT_TYPE,
    routing::{MethodRouter, get, post},
};
use tonic::Status;

use pages::{application, applications, audit, cluster, container, logs, nodes, queues};
use visit::Problem;

pub fn routes() -> Router {
    Router::new()
        .route("/", get(cluster::show))
        .route("/nodes", get(nodes::list))
        .route("/nodes/{name}", get(nodes::show))
        .route("/queues", get(queues::list))
        .route("/applications", get(applications::list))
        .route("/applications/{id}", get(application::show))
        .route("/applications/{id}/kill", post(application::kill))
        .route("/containers/{id}", get(container::show))
        .route("/containers/{id}/logs", get(logs::show))
        .route("/audit", get(audit::records))
        .route("/audit/acts", get(audit::acts))
        .route("/sign-in", get(async || frame::sign_in()))
        .route("/console.css", asset("text/css", include_str!("assets/console.css")))
        .route("/console.js", asset("text/javascript", include_str!("assets/console.js")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
        .fallback(async || Problem::from(Status::not_found("there is no such page")))
}

fn asset(kind: &'static str, text: &'static str) -> MethodRouter {
    get(async move || ([(CONTENT_TYPE, kind)], text))
}
