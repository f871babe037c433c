//! Heddle's console and YARN's REST API, as clients of the scheduler.
//!
//! Each handler takes a [`heddle_proto::Viewer`], so it knows and may do only what its caller does.

mod console;
mod yarn;

#[cfg(feature = "fuzz")]
pub use yarn::fuzz;

/// All that the scheduler's web port serves.
pub fn routes() -> axum::Router {
    console::routes().merge(yarn::routes())
}
