//! A live container, from its grant to its record. Its field names are a stored format.

use std::collections::BTreeMap;

use heddle_proto::{
    ApplicationId, Cause, ContainerId, NodeName, Resources, Timestamp,
    audit::Decider,
    v1::{self, ContainerState},
};
use serde::{Deserialize, Serialize};

use super::Spec;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Container {
    pub id: ContainerId,
    /// The session that it has been recycled to, unless that is the one which its id names.
    pub holder: Option<ApplicationId>,
    /// The ask that it was granted for.
    pub ask: u32,
    pub size: Resources,
    pub counts: BTreeMap<String, u64>,
    pub tags: Vec<String>,
    /// Whoever asked for it named no memory limit.
    pub default_memory: bool,
    pub placement: Placement,
    /// `None` while it is only a grant, which its node knows nothing of.
    pub program: Option<Program>,
    /// The first decision to end it. Only a harsher one than `released` replaces that.
    pub stop: Option<Verdict>,
}

/// What a container has been told to run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Program {
    /// Its application's spec: it is the only container, or the master.
    Own,
    /// What the master started in it.
    Given(Spec),
    /// Task after task, up to so many. 0 means no limit.
    Warm { spec: Spec, max_tasks: u32 },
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

/// The scheduler's part in a container's end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub cause: Cause,
    pub by: Decider,
    pub rule: String,
}

impl Container {
    /// The application that it counts against, and ends with.
    pub fn owner(&self) -> ApplicationId {
        self.holder.unwrap_or(self.id.application)
    }

    pub fn node(&self) -> &NodeName {
        &self.placement.node
    }

    /// Its node, once that has reported that the command started.
    pub fn started_on(&self) -> Option<&NodeName> {
        self.placement.started.map(|_| self.node())
    }

    pub fn is_warm(&self) -> bool {
        matches!(self.program, Some(Program::Warm { .. }))
    }

    /// Its spec, unless that is its application's.
    pub fn spec(&self) -> Option<&Spec> {
        match self.program.as_ref()? {
            Program::Own => None,
            Program::Given(spec) | Program::Warm { spec, .. } => Some(spec),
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

impl Verdict {
    /// One that the scheduler reached by itself.
    pub fn new(cause: Cause, rule: impl Into<String>) -> Self {
        Self { cause, by: Decider::Scheduler, rule: rule.into() }
    }
}
