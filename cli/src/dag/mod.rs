//! A job of several vertices, from this side: from its file to the wire, and back into words.

mod explain;
mod inputs;
mod plan;
mod words;

pub use explain::Explanation;
pub use heddle_report::dag::Listed;
pub use plan::Plan;
pub use words::{Filter, add_vertices, closing, finished, under_way, vertex_objects};
