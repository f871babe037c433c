//! What a warm container's record says of its tasks. These field names are a stored format.

use serde::{Deserialize, Serialize};

use crate::{ApplicationId, Bytes};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tasks {
    /// How many it started.
    pub count: u64,
    /// In the order that they ran. Of more than 2,000 runs, the first and last 1,000 are kept.
    pub ran: Vec<TaskRun>,
    /// The task that it ended on, which `cause` then speaks of. `None` if it ended between tasks.
    pub interrupted: Option<Attempt>,
    /// The first 16 tasks that left something behind, and the last.
    pub dirtied: Vec<Dirt>,
    /// The most memory that any of them held.
    pub peak_bytes: Bytes,
}

/// Tasks of one job with consecutive indexes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskRun {
    pub job: ApplicationId,
    pub first: u64,
    pub count: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub job: ApplicationId,
    pub index: u64,
    pub attempt: u32,
    /// A command's item, cut short. A worker's payload is never recorded.
    pub item: Option<String>,
    /// In a graph, its vertex and its index there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vertex: Option<(String, u64)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dirt {
    pub task: Attempt,
    /// Such as "2 processes, and /tmp/lock".
    pub left: String,
    /// It could not be cleaned away, so the container was retired.
    pub retired: bool,
}
