//! What was submitted. Its field names are a stored format.

use std::collections::BTreeMap;

use heddle_proto::{ApplicationId, Resources, UserName, v1};
use serde::{Deserialize, Serialize};

use super::Wire;
use crate::rm::Size;

/// A checked submission, less its `ContainerSpec`, which holds secrets and goes when it ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub submitter: UserName,
    pub by_administrator: bool,
    pub token: Option<String>,
    /// The id that it is to have.
    #[serde(default)]
    pub reserved: Option<ApplicationId>,
    /// Whom it runs as.
    pub user: UserName,
    /// That user's groups, for the queues' mappings and ACLs.
    pub groups: Vec<String>,
    pub view_acl: Vec<String>,
    pub modify_acl: Vec<String>,
    pub name: String,
    /// What kind of software it is.
    #[serde(default)]
    pub software: String,
    #[serde(default)]
    pub tags: Vec<String>,
    /// As given, even empty. On accepting it, the core puts the queue that it settled on here.
    pub queue: String,
    pub priority: i32,
    pub place: Wire<v1::Place>,
    /// Zero stands for the default.
    pub asked: Resources,
    pub counts: BTreeMap<String, u64>,
    pub leased: bool,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Container,
    /// On accepting it, the core puts the session's id in place of its name.
    Job(Wire<v1::JobOptions>),
    Session(Wire<v1::SessionOptions>),
    Master(Wire<v1::MasterOptions>),
}

impl Request {
    pub(super) fn size(&self) -> Size {
        Size::from_wire(Some(self.asked.into()), &self.counts)
    }

    /// A session and an unmanaged master describe no container.
    pub(super) fn has_size(&self) -> bool {
        !matches!(self.kind, Kind::Session(_)) && !self.kind.master().is_some_and(|it| it.unmanaged)
    }
}

impl Kind {
    pub fn to_wire(&self) -> v1::ApplicationKind {
        match self {
            Self::Container => v1::ApplicationKind::Container,
            Self::Job(_) => v1::ApplicationKind::Job,
            Self::Session(_) => v1::ApplicationKind::Session,
            Self::Master(_) => v1::ApplicationKind::Master,
        }
    }

    /// Whether its containers are warm ones.
    pub fn has_tasks(&self) -> bool {
        matches!(self, Self::Job(_) | Self::Session(_))
    }

    /// The options of a job that has vertices. Those are without their specs.
    pub fn graph(&self) -> Option<&v1::JobOptions> {
        let Self::Job(options) = self else { return None };
        (!options.vertices.is_empty()).then_some(options)
    }

    pub fn master(&self) -> Option<&v1::MasterOptions> {
        if let Self::Master(options) = self { Some(options) } else { None }
    }
}
