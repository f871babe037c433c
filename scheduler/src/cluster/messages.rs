//! What goes into the core, and what comes out.

use std::{collections::BTreeMap, sync::Arc};

use heddle_proto::{
    ApplicationId, ContainerId, NodeName, Span, Timestamp, UserName,
    audit::{Chain, Head, Sealed},
    v1::{self, master_event, scheduler_message},
};
use serde::{Deserialize, Serialize};

use super::{Application, Container, Drain, Kill, Request, Spec, Wire, wire};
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
    pub tasks: Vec<v1::AddTasksRequest>,
    pub results: Vec<v1::TaskResult>,
    pub handed: Vec<(u64, ContainerId)>,
}

#[derive(Debug)]
pub enum Event {
    /// A session or an unmanaged master has an empty spec. Answered with [`Answer::Submitted`].
    Submit(Request, Spec),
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
    /// Once it has an `end`, its spec, `Tasks` and `Handed` can go.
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

/// A message whose tokens are still to be made, since the core holds no key.
#[derive(Debug)]
pub struct Unsigned<M> {
    pub(super) message: M,
    /// A launch's, with its expiry. A grant says all that its token needs.
    pub(super) claim: Option<(v1::ContainerClaim, Timestamp)>,
}

impl<M> From<M> for Unsigned<M> {
    fn from(message: M) -> Self {
        Self { message, claim: None }
    }
}

impl Unsigned<scheduler_message::Kind> {
    pub fn sign(
        mut self,
        sign: impl Fn(v1::ContainerClaim, Timestamp) -> String,
    ) -> scheduler_message::Kind {
        if let scheduler_message::Kind::Launch(launch) = &mut self.message
            && let Some((claim, expires)) = self.claim
        {
            launch.token = sign(claim, expires);
        }
        self.message
    }
}

impl Unsigned<master_event::Kind> {
    pub fn sign(mut self, sign: impl Fn(&str, Timestamp) -> String) -> master_event::Kind {
        let grants = match &mut self.message {
            master_event::Kind::Granted(grant) => std::slice::from_mut(grant),
            master_event::Kind::Registered(registered) => &mut registered.containers,
            _ => &mut [],
        };
        for grant in grants.iter_mut().filter(|grant| grant.expires_micros != 0) {
            grant.token = sign(&grant.container, Timestamp(grant.expires_micros));
        }
        self.message
    }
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
