//! What goes into the core, and what comes out.

use std::sync::Arc;

use heddle_proto::{ApplicationId, Bytes, NodeName, audit::Sealed, v1};

use super::{Application, Kill, Request};
use crate::rm::TooLarge;

#[derive(Debug)]
pub enum Event {
    Submit(Request, Arc<v1::ContainerSpec>),
    Renew(ApplicationId),
    Kill(ApplicationId, Kill),
    Node(NodeName, Report),
    Tick,
}

/// What is heard from a node's current stream.
#[derive(Debug)]
pub enum Report {
    Register(v1::Register),
    Record(Arc<Sealed>),
    Inventory(Vec<v1::ContainerStatus>),
    Status(v1::ContainerStatus),
    Health(v1::Health),
    Heartbeat,
    Disconnected,
}

#[derive(Debug, Default)]
pub struct Effects {
    /// To be committed together.
    pub writes: Vec<Write>,
    pub outputs: Vec<Output>,
}

#[derive(Debug)]
pub enum Write {
    /// A new application.
    Submitted(Application, Arc<v1::ContainerSpec>),
    Changed(Application),
    /// A change that its node would report again, so no output waits for it.
    Noted(Application),
    /// A record from a node's chain, or with `None` from the scheduler's own.
    Record(Option<NodeName>, Arc<Sealed>),
}

#[derive(Debug)]
pub enum Output {
    Send(NodeName, v1::scheduler_message::Kind),
    /// The node is lost: close its stream.
    Dismiss(NodeName),
    /// Let clients see an application as it now is, with its record if it has ended.
    Show(Application, Option<Arc<Sealed>>),
}

/// Why a well-formed submission is not accepted.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    TooLarge(TooLarge),
    #[error(
        "you already have {0} live applications, which is the scheduler's max_live_per_user: \
         wait for some to end"
    )]
    TooMany(usize),
    #[error(
        "the commands and environments of your live applications would pass {0} in all: \
         wait for some to end"
    )]
    Bulky(Bytes),
}
