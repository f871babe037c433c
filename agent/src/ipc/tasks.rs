//! What the agent and the keeper of a warm container say of its tasks.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use heddle_proto::{ApplicationId, Bytes, Span, text};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{
    executor::Secret,
    keeper::{Program, Unstarted},
    walk::raw_path,
};
use crate::parcel::{Consignment, Outlet};

/// A job, an index and an attempt.
pub type TaskId = (ApplicationId, u64, u32);

/// How a warm container begins.
#[derive(Serialize, Deserialize)]
pub struct Warm {
    /// 0 means no limit.
    pub max_tasks: u64,
    pub max_pids: u64,
    pub virtual_limit: Option<Bytes>,
    /// Passing a limit does not end it.
    pub observe_only: bool,
    /// Each is a `NAME=value` that holds for every task.
    pub variables: Vec<ByteBuf>,
    pub first: Option<Batch>,
}

#[derive(Serialize, Deserialize)]
pub struct Batch {
    pub job: Job,
    pub tasks: Vec<Task>,
}

/// What some tasks have in common. It is never stored.
#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub id: ApplicationId,
    pub vertex: String,
    /// Empty for a worker's tasks.
    pub program: Program,
    /// Each `{}` in the command stands for the item. A shell's line names a variable instead.
    pub takes_item: bool,
    /// The command as it was submitted, for the record.
    pub shown: Vec<String>,
    pub timeout: Option<Span>,
    pub outputs: Vec<String>,
    pub secrets: Vec<Secret>,
    /// The names of all its resources.
    pub names: Vec<OsString>,
    /// Those of its files that the container was not born with.
    pub added: Vec<Added>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<ApplicationId>,
    /// How long a worker's task may go without a report.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub silence: Option<Span>,
    /// `None` for a job with no vertices.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wiring: Option<Wiring>,
}

/// A vertex's place in its job, and where its data goes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Wiring {
    pub first_index: u64,
    pub tasks: u64,
    /// The application that its partitions are filed under.
    pub owner: ApplicationId,
    pub outlets: Vec<Outlet>,
    /// Where its tasks write them, if it has outlets.
    #[serde(with = "raw_path")]
    pub outputs: PathBuf,
}

impl Job {
    /// The task's place in its vertex.
    pub fn place_of(&self, task: &Task) -> u64 {
        task.index.saturating_sub(self.wiring.as_ref().map_or(0, |wiring| wiring.first_index))
    }

    pub fn outlets(&self) -> &[Outlet] {
        self.wiring.as_ref().map_or(&[], |wiring| &wiring.outlets)
    }

    /// What the task owes to other vertices, if anything.
    pub fn consignment(&self, task: &Task) -> Option<Consignment> {
        let Wiring { owner, outlets, .. } = self.wiring.as_ref()?;
        let (owner, index, attempt) = (*owner, task.index, task.attempt);
        (!outlets.is_empty()).then(|| Consignment {
            owner,
            index,
            attempt,
            outlets: outlets.clone(),
        })
    }

    /// Its `outputs`, with the task's item standing for itself in place of each `{}`.
    pub fn globs(&self, task: &Task) -> Vec<String> {
        let fill = |glob: &String| {
            // Cut where it would fill more than any path, and so could match none.
            let longest = libc::PATH_MAX as usize / glob.matches("{}").count().max(1) + 2;
            let item = text::shorten(&String::from_utf8_lossy(&task.item), longest);
            glob.replace("{}", &globset::escape(&item).replace('\\', r"\\"))
        };
        self.outputs.iter().map(fill).collect()
    }
}

#[derive(Serialize, Deserialize)]
pub struct Task {
    pub index: u64,
    pub attempt: u32,
    pub item: ByteBuf,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inline: Vec<Inline>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub added: Vec<Added>,
    /// The agent could not get it ready, so it fails when its turn comes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setback: Option<Box<Unstarted>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Box<Inputs>>,
}

/// The partitions that the agent has fetched for a task.
#[derive(Serialize, Deserialize)]
pub struct Inputs {
    #[serde(with = "raw_path")]
    pub path: PathBuf,
    pub size: Bytes,
    pub took: Duration,
}

#[derive(Serialize, Deserialize)]
pub struct Inline {
    pub name: OsString,
    pub data: ByteBuf,
    pub executable: bool,
}

/// A file of the agent's that the container can read, and its name in the work directory.
#[derive(Clone, Serialize, Deserialize)]
pub struct Added {
    pub name: OsString,
    #[serde(with = "raw_path")]
    pub path: PathBuf,
}

/// Names one of the scheduler's streams, so that an answer is never taken for a later recall's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Session(pub u64);

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct News {
    /// Each is an encoded `TaskEnd`. They are in order, and begin again on each connection.
    pub ends: Vec<ByteBuf>,
    /// Answers a recall, with the task in hand.
    pub recalled: Option<(Session, Option<TaskId>)>,
}

/// How the task in hand is getting on.
#[derive(Debug, Serialize, Deserialize)]
pub struct Beat {
    pub task: TaskId,
    pub running: Duration,
    pub progress: f64,
}

/// What a task made that is too large for the keeper, which waits until the agent has stored it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bulk {
    /// The task's place among the container's.
    pub number: u64,
    /// For its results. Empty if they need no help.
    pub globs: Vec<String>,
    #[serde(default)]
    pub partitions: Option<Consignment>,
}

/// What of a [`Bulk`] could not be stored, and why.
#[derive(Serialize, Deserialize)]
pub enum Loss {
    Results(String),
    Partitions(String),
}
