//! An application of one container. Its field names are a stored format.

use heddle_proto::{
    ApplicationId, Cause, ContainerId, ExitStatus, NodeName, Resources, Span, Timestamp, UserName,
    audit::Decider,
    v1::{self, ApplicationState, ContainerState},
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Application {
    pub container: ContainerId,
    pub request: Request,
    pub submitted: Timestamp,
    /// What was asked for, after defaults and rounding.
    pub size: Resources,
    pub placement: Option<Placement>,
    /// The first decision to end it. Later ones change nothing.
    pub kill: Option<Kill>,
    pub end: Option<End>,
}

/// A checked submission, less its `ContainerSpec`, which holds secrets and goes when it ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// The caller's uid.
    pub submitter: u32,
    pub token: Option<String>,
    /// Whom it runs as.
    pub user: UserName,
    pub name: String,
    pub queue: String,
    /// Zero stands for the default.
    pub asked: Resources,
    pub leased: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub node: NodeName,
    pub allocated: Timestamp,
    pub started: Option<Timestamp>,
    pub pid: u32,
    /// The node's last word. After a restart the node says it again.
    #[serde(skip)]
    pub state: ContainerState,
    #[serde(skip)]
    pub stuck: Vec<v1::StuckProcess>,
    #[serde(skip)]
    pub localization: Option<v1::Localization>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kill {
    User {
        name: UserName,
        reason: String,
    },
    /// A lease of this length ran out.
    Lease(Span),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub at: Timestamp,
    pub cause: Cause,
    pub exit_status: ExitStatus,
}

/// The scheduler's part in a container's end.
pub struct Verdict {
    pub cause: Cause,
    pub by: Option<UserName>,
    pub rule: String,
}

impl Application {
    pub fn id(&self) -> ApplicationId {
        self.container.application
    }

    pub fn node(&self) -> Option<&NodeName> {
        self.placement.as_ref().map(|placement| &placement.node)
    }

    /// Its node, once that has reported that the command started.
    pub fn started_on(&self) -> Option<&NodeName> {
        self.placement.as_ref()?.started.and(self.node())
    }

    pub fn is_stuck(&self) -> bool {
        self.placement.as_ref().is_some_and(|placement| placement.state == ContainerState::Stuck)
    }

    pub fn has_default_memory(&self) -> bool {
        self.request.asked.memory.0 == 0
    }

    fn state(&self) -> ApplicationState {
        match self.end.map(|end| (end.cause, end.exit_status)) {
            None if self.placement.is_none() => ApplicationState::Accepted,
            None => ApplicationState::Running,
            Some((Cause::Exited, ExitStatus(0))) => ApplicationState::Finished,
            Some((Cause::UserRequest | Cause::ApplicationFinished, _)) => ApplicationState::Killed,
            Some(_) => ApplicationState::Failed,
        }
    }

    pub(super) fn to_wire(&self) -> v1::Application {
        v1::Application {
            id: self.id().to_string(),
            name: self.request.name.clone(),
            user: self.request.user.to_string(),
            queue: self.request.queue.clone(),
            state: self.state().into(),
            resources: Some(self.size.into()),
            submitted_micros: self.submitted.0,
            ended_micros: self.end.map_or(0, |end| end.at.0),
            waiting_for: String::new(),
            node: self.node().map(NodeName::to_string).unwrap_or_default(),
            container: self.placement.as_ref().map(|placement| self.status(placement)),
            cause: self.end.map(|end| end.cause.to_string()).unwrap_or_default(),
            exit_status: self.end.map_or(0, |end| end.exit_status.0),
        }
    }

    fn status(&self, placement: &Placement) -> v1::ContainerStatus {
        let state = match placement.state {
            _ if self.end.is_some() => ContainerState::Done,
            ContainerState::Unspecified if placement.started.is_some() => ContainerState::Running,
            ContainerState::Unspecified => ContainerState::Starting,
            reported => reported,
        };
        v1::ContainerStatus {
            container: self.container.to_string(),
            state: state.into(),
            resources: Some(self.size.into()),
            started_micros: placement.started.unwrap_or_default().0,
            pid: placement.pid,
            stuck: placement.stuck.clone(),
            localization: placement.localization.filter(|_| state == ContainerState::Localizing),
        }
    }
}

impl Placement {
    pub fn new(node: NodeName, allocated: Timestamp) -> Self {
        let state = ContainerState::Unspecified;
        Self {
            node,
            allocated,
            started: None,
            pid: 0,
            state,
            stuck: Vec::new(),
            localization: None,
        }
    }
}

impl Kill {
    pub(super) fn verdict(&self) -> Verdict {
        match self {
            Self::User { name, reason } => {
                Verdict { cause: Cause::UserRequest, by: Some(name.clone()), rule: reason.clone() }
            }
            Self::Lease(length) => Verdict {
                cause: Cause::ApplicationFinished,
                by: None,
                rule: format!("its client did not renew the lease for {length}"),
            },
        }
    }
}

impl Verdict {
    pub fn node_lost(rule: impl Into<String>) -> Self {
        Self { cause: Cause::NodeLost, by: None, rule: rule.into() }
    }

    pub fn decider(&self) -> Decider {
        self.by.as_ref().map_or(Decider::Scheduler, |name| Decider::User { name: name.to_string() })
    }
}
