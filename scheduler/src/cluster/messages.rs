//! What goes into the core, and what comes out.

use std::{collections::BTreeMap, sync::Arc};

use heddle_proto::{
    ApplicationId, ContainerId, NodeName, Span, UserName,
    audit::{Chain, Head, Sealed},
    v1::{self, master_event, scheduler_message},
};
use serde::{Deserialize, Serialize};

use super::{Application, Container, Drain, Kill, Request, Spec, Unsigned, Wire, wire};
use crate::Config;

/// What one run of the scheduler takes over from those before it.
#[derive(Clone, Default)]
pub struct Past {
    /// This run's start in milliseconds, later than that of any other.
    pub start: u64,
    pub epoch: u32,
    /// The applications that have not ended, oldest first.
    pub live: Vec<(Application, Spec)>,
    pub containers: Vec<Container>,
    pub drains: Vec<(NodeName, Drain)>,
    /// What has been written of each live job.
    pub jobs: BTreeMap<ApplicationId, JobPast>,
    /// The newest records that the scheduler wrote itself.
    pub heads: BTreeMap<Chain, Head>,
}

/// Each part is in the order that it was written.
#[derive(Clone, Default)]
pub struct JobPast {
    /// One for each vertex.
    pub specs: Vec<Spec>,
    pub tasks: Vec<v1::AddTasksRequest>,
    pub results: Vec<v1::TaskResult>,
    pub handed: Vec<(u64, ContainerId)>,
}

/// What a job with vertices is submitted with, besides its request.
#[derive(Debug, Default)]
pub struct Graph {
    /// One for each vertex.
    pub specs: Vec<Spec>,
    pub heritage: Option<Heritage>,
}

/// What a job takes over from the one that it resumes.
#[derive(Debug)]
pub struct Heritage {
    pub from: ApplicationId,
    /// The first job of their line.
    pub origin: ApplicationId,
    /// Nodes may still have its partitions.
    pub has_partitions: bool,
    /// Without their bytes.
    pub results: Vec<v1::TaskResult>,
}

#[derive(Debug)]
pub enum Event {
    /// A session or an unmanaged master has an empty spec. Answered with [`Answer::Submitted`].
    Submit(Request, Spec),
    /// Answered in the same way.
    SubmitGraph(Request, Graph),
    /// Answered with [`Answer::Reserved`].
    Reserve(UserName),
    Renew(ApplicationId),
    Kill(ApplicationId, Kill),
    AddTasks(ApplicationId, v1::AddTasksRequest),
    /// Answered with [`Answer::Cancelled`].
    CancelTasks(ApplicationId, Vec<u64>),
    /// `caller` is the container that the call came from, if any.
    Master {
        application: ApplicationId,
        caller: Option<ContainerId>,
        call: MasterCall,
    },
    /// The master's newest stream has closed.
    MasterLeft(ApplicationId),
    Node(NodeName, Report),
    /// Without a timeout, the node's containers go on until they end.
    Drain {
        node: NodeName,
        by: UserName,
        timeout: Option<Span>,
    },
    /// Undoes a drain or a quarantine.
    Resume(NodeName),
    Reconfigure(Arc<Config>),
    Tick,
}

#[derive(Debug)]
pub enum MasterCall {
    /// A stream has opened, and replaces any other. These are the containers that the master
    /// believes to be live. Answered with [`Answer::Ended`].
    Register(Vec<ContainerId>),
    Allocate {
        asks: Vec<v1::Ask>,
        progress: Option<f64>,
    },
    /// The spec has been checked, and so has the token.
    Start(ContainerId, Spec),
    Stop {
        container: ContainerId,
        reason: String,
    },
    Finish {
        status: v1::FinalStatus,
        diagnostics: String,
    },
}

/// What is heard from a node's current stream.
#[derive(Debug)]
pub enum Report {
    Register(v1::Register),
    Record(Arc<Sealed>),
    Inventory(Vec<v1::ContainerStatus>),
    Status(v1::ContainerStatus),
    Health(v1::Health),
    Tasks(v1::TaskReport),
    OutputsLost(v1::OutputsLost),
    /// The applications that it had data of when it joined.
    Holding(Vec<ApplicationId>),
    Heartbeat,
    Disconnected,
}

#[derive(Debug, Default)]
pub struct Effects {
    /// To be committed together, in order.
    pub writes: Vec<Write>,
    pub outputs: Vec<Output>,
    /// For whoever sent the event. Like an output, it waits for the writes.
    pub answer: Answer,
}

#[derive(Debug, Default, PartialEq)]
pub enum Answer {
    #[default]
    Done,
    Submitted(ApplicationId),
    Reserved(ApplicationId),
    /// The tasks that will never start.
    Cancelled(Vec<u64>),
    /// The master is owed these containers' records, which only the store has.
    Ended(Vec<ContainerId>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Write {
    /// A new application.
    Submitted(Application, Spec),
    /// Once it has an `end`, its spec, `Specs`, `Tasks` and `Handed` can go.
    Changed(Application),
    /// A live container, new or changed.
    Container(Container),
    /// A change that its node would report again, so no output waits for it.
    Noted(Container),
    /// A container that never started leaves its node, with no record, to be placed anew.
    Unplaced(ContainerId),
    Record {
        /// `None` for the scheduler's own chain.
        author: Option<NodeName>,
        #[serde(with = "wire::line")]
        sealed: Arc<Sealed>,
        /// It ends a live container, so it is the first to stand for that, and the row goes.
        /// Otherwise it is a repeat, a stranger's, or a late word on one that was given up.
        ends: bool,
    },
    /// `None` when the node resumes.
    Drain(NodeName, Option<Drain>),
    /// Those of a new job's vertices.
    Specs(ApplicationId, Vec<Spec>),
    /// The results that a new job has so far are copies, without their bytes, of another's.
    Resumed { job: ApplicationId, from: ApplicationId },
    /// More of a job's tasks, which begin where the last left off. There may be none, with `close`.
    Tasks(ApplicationId, Wire<v1::AddTasksRequest>),
    /// More of a job's results, after the `first` that it has.
    Results { job: ApplicationId, first: u64, results: Vec<Wire<v1::TaskResult>> },
    /// Tasks that must never run twice are going to a container.
    Handed { job: ApplicationId, container: ContainerId, indexes: Vec<u64> },
}

#[derive(Debug)]
pub enum Output {
    Send(NodeName, Unsigned<scheduler_message::Kind>),
    /// The node is lost: close its stream.
    Dismiss(NodeName),
    /// For the stream that the application's master has open now.
    Master(ApplicationId, Unsigned<master_event::Kind>),
    /// The attempt is over: close that stream, after what has been sent to it.
    DismissMaster(ApplicationId),
    /// Let clients see an application as it now is. If it has ended, this has the record of its
    /// own container, where it had one.
    Show(Application, Option<Arc<Sealed>>),
}

/// Why a well-formed event is turned down. It has changed nothing.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    /// INVALID_ARGUMENT: it could never be served.
    #[error("{0}")]
    Invalid(String),
    /// PERMISSION_DENIED
    #[error("{0}")]
    Denied(String),
    /// NOT_FOUND
    #[error("{0}")]
    Unknown(String),
    /// FAILED_PRECONDITION: it does not suit the state that things are in.
    #[error("{0}")]
    Untimely(String),
    /// RESOURCE_EXHAUSTED
    #[error("{0}")]
    Full(String),
}

impl Refusal {
    /// Says which vertex it is about, in the form that clients look for.
    pub(super) fn of_vertex(mut self, name: &str) -> Self {
        let (Self::Invalid(why)
        | Self::Denied(why)
        | Self::Unknown(why)
        | Self::Untimely(why)
        | Self::Full(why)) = &mut self;
        *why = format!("vertex {name}: {why}");
        self
    }
}
