//! What a pool is told, and what it answers.

use std::{sync::Arc, time::Duration};

use heddle_proto::{ApplicationId, Bytes, ContainerId, NodeName, Resources, v1};

use super::matching::Policy;

#[derive(Clone, Debug, PartialEq)]
pub struct Site {
    pub node: NodeName,
    pub rack: String,
}

#[derive(Clone, Debug, Default)]
pub struct Session {
    pub policy: Policy,
    /// `None` leaves it to the settings.
    pub timeout: Option<Duration>,
    /// As it was last stored.
    pub progress: v1::JobProgress,
}

/// A checked submission.
#[derive(Clone, Debug)]
pub struct Plan {
    pub id: ApplicationId,
    pub options: v1::JobOptions,
    /// One for each of the options' vertices. If those are none, one for the job as a whole.
    pub shapes: Vec<Shape>,
    /// Larger is more urgent.
    pub priority: i32,
}

/// What a vertex's tasks run, and in what.
#[derive(Clone, Debug)]
pub struct Shape {
    pub spec: Arc<v1::ContainerSpec>,
    /// Zero stands for the default.
    pub asked: Resources,
    /// After defaults and rounding.
    pub size: Resources,
    pub place: v1::Place,
    /// The racks of the nodes that it prefers.
    pub near: Vec<String>,
    /// The nodes that could not serve its partitions.
    pub unfit: Vec<NodeName>,
}

/// What a pool knows of the cluster around it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Survey {
    /// How many nodes take work.
    pub nodes: usize,
    /// How much more it could be granted now. Only a pool that has graphs looks at this.
    pub headroom: Resources,
    /// The time of day at which its clock read zero.
    pub epoch_micros: u64,
}

/// What the store kept of a live job, each part in the order that it was written.
#[derive(Clone, Debug, Default)]
pub struct History {
    pub tasks: Vec<v1::AddTasksRequest>,
    /// Output, values, archives and items may be left out.
    pub results: Vec<v1::TaskResult>,
    pub handed: Vec<(u64, ContainerId)>,
    /// As of its last launch, or later.
    pub progress: v1::JobProgress,
}

/// A container that was launched before the scheduler restarted.
#[derive(Clone, Debug)]
pub struct Survivor {
    pub container: ContainerId,
    pub node: NodeName,
    /// As it was launched.
    pub spec: Arc<v1::ContainerSpec>,
    pub max_tasks: u32,
    pub place: v1::Place,
    /// It has been told to stop.
    pub stopping: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Replaces the last ask with its id. A grant takes one from its count. The nodes are best avoided.
    Ask(v1::Ask, Vec<NodeName>),
    /// Start a granted container. If the launch must be sent again, that is without `first`, and
    /// a recall follows.
    Launch {
        container: ContainerId,
        spec: Arc<v1::ContainerSpec>,
        max_tasks: u32,
        first: v1::Assign,
    },
    Assign(ContainerId, v1::Assign),
    Recall(ContainerId),
    /// Give up a container, launched or not, for this reason. Its record must follow.
    Release(ContainerId, String),
    /// End a container at once, because it runs a task of a job that has ended.
    Abandon(ContainerId),
    /// End a container at once, for this reason, with the cause `master_request`.
    Kill(ContainerId, String),
    /// Whether a container is now without a task. It is granted as one that is not.
    Idle(ContainerId, bool),
    /// To be stored: a task that must never be rerun is about to go out.
    Handed {
        job: ApplicationId,
        index: u64,
        container: ContainerId,
    },
    /// To be stored. `first` is how many results the job had before.
    Results {
        job: ApplicationId,
        first: u64,
        results: Vec<v1::TaskResult>,
    },
    /// Tasks that had these files of their own are over.
    Unneeded(ApplicationId, Vec<v1::LocalResource>),
    /// With `None`, the session's.
    Progress(Option<ApplicationId>, v1::JobProgress),
    /// The job is over, and is to be removed. It failed if there is a reason.
    JobOver(ApplicationId, Option<String>),
    /// The session has had no job for as long as this says.
    SessionOver(String),
}

/// Why tasks are not added.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum TaskRefusal {
    #[error("the job takes no more tasks: submit another")]
    Closed,
    #[error("the job has {has} tasks, so these cannot begin at {first}: send those between first")]
    Gap { has: u64, first: u64 },
    #[error("a job may have {0} tasks, which is the scheduler's reuse.max_tasks: split it")]
    TooMany(u64),
    #[error("the range of items does not fit in 64 bits")]
    Range,
    #[error("the job already has {0} of waiting tasks: send these again when some have run")]
    Full(Bytes),
    #[error("the job's vertices have {0} tasks together: add exactly as many, and then close it")]
    Count(u64),
    #[error("a graph's items may take {0}, twice reuse.max_waiting_size: put them in files")]
    TooLarge(Bytes),
}
