//! An application of any kind. Its field names are a stored format.

use std::sync::Arc;

use heddle_proto::{
    ApplicationId, Cause, ContainerId, ExitStatus, NodeName, Resources, Span, Timestamp, UserName,
    audit::Record,
    v1::{self, ApplicationState},
};
use serde::{Deserialize, Serialize};

use super::{Bill, Kind, Placement, Request, Wire};

/// It is cheap to clone, and holds nothing that grows with its containers or tasks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Application {
    pub id: ApplicationId,
    pub request: Arc<Request>,
    pub submitted: Timestamp,
    /// What was asked for, after defaults and rounding.
    pub size: Resources,
    /// Its own container: its only one, or that of its managed master's latest attempt.
    pub container: Option<ContainerId>,
    /// Where that is, or last was.
    pub placement: Option<Placement>,
    /// It has been given a container, or its unmanaged master has registered.
    pub begun: bool,
    /// A master's, oldest first.
    pub attempts: Vec<Attempt>,
    /// A master's own estimate, from 0 to 1.
    pub progress: f64,
    /// For a job or a session. While that lives, the stored copy may be stale.
    pub job: Option<Wire<v1::JobProgress>>,
    /// For a job that resumes another, the first of their line.
    pub resumes: Option<ApplicationId>,
    /// The first decision to end it. It ends once its last container has.
    pub outcome: Option<Outcome>,
    pub end: Option<End>,
    /// For its containers that have ended.
    #[serde(default)]
    pub bill: Bill,
    /// How many of its containers have a process that outlasted SIGKILL.
    #[serde(skip)]
    pub stuck: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    /// From 1.
    pub number: u32,
    /// Set once it has been placed.
    pub container: Option<ContainerId>,
    #[serde(default)]
    pub node: Option<NodeName>,
    pub started: Timestamp,
    /// It has opened a stream at least once.
    #[serde(default)]
    pub registered: bool,
    /// When it ended, and how.
    pub ended: Option<(Timestamp, String)>,
    /// From its container's record.
    pub exit: Option<(Cause, ExitStatus)>,
    /// How many attempts have been used up, counting this one once it has ended.
    pub failures: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kill {
    User {
        name: UserName,
        reason: String,
    },
    /// A lease of this length ran out.
    Lease(Span),
    /// Its queue's limit on lifetimes was reached, as this phrase says.
    Lifetime(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub status: FinalStatus,
    /// Its master said so, which makes it FINISHED whatever the status.
    pub by_master: bool,
    pub diagnostics: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FinalStatus {
    Succeeded,
    Failed,
    Killed,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub at: Timestamp,
    /// From the record of its own container, if it had one.
    pub exit: Option<(Cause, ExitStatus)>,
}

impl Outcome {
    pub fn new(status: FinalStatus, diagnostics: impl Into<String>) -> Self {
        Self { status, by_master: false, diagnostics: diagnostics.into() }
    }
}

impl Application {
    pub fn new(id: ApplicationId, request: Request, size: Resources, now: Timestamp) -> Self {
        Self {
            id,
            request: request.into(),
            submitted: now,
            size,
            container: None,
            placement: None,
            begun: false,
            attempts: Vec::new(),
            progress: 0.0,
            job: None,
            resumes: None,
            outcome: None,
            end: None,
            bill: Bill::default(),
            stuck: 0,
        }
    }

    /// The node of its own container.
    pub fn node(&self) -> Option<&NodeName> {
        self.placement.as_ref().map(|placement| &placement.node)
    }

    /// That node, once it has reported that the command started.
    pub fn started_on(&self) -> Option<&NodeName> {
        self.placement.as_ref()?.started.and(self.node())
    }

    /// Whether its master need not register and has not, so that it is judged as any command is.
    pub fn master_is_plain(&self) -> bool {
        self.request.kind.master().is_some_and(|it| it.registration_optional && !it.unmanaged)
            && self.attempts.last().is_some_and(|attempt| !attempt.registered)
    }

    pub fn is_stuck(&self) -> bool {
        self.stuck > 0
    }

    /// For a job, the session whose containers it uses.
    pub fn session(&self) -> Option<ApplicationId> {
        if let Kind::Job(options) = &self.request.kind {
            options.session.parse().ok()
        } else {
            None
        }
    }

    /// The application that its partitions are filed under.
    pub fn origin(&self) -> ApplicationId {
        self.resumes.unwrap_or(self.id)
    }

    /// Whether nodes are to keep its partitions: while it lives, and then for resuming it.
    pub fn has_partitions(&self, now: Timestamp, resume_window: Span) -> bool {
        self.end.is_none_or(|end| {
            self.final_status() != Some(FinalStatus::Succeeded)
                && now.since(end.at) < resume_window.0
        })
    }

    /// Takes in a record that has come to stand for a container after this ended, as when a lost
    /// node returns with the truth. Returns whether that changed anything.
    pub fn correct(&mut self, record: &Record) -> bool {
        let is_own = self.container == Some(record.container);
        let exit = Some((record.cause, record.exit_status));
        let end = self.end.as_mut().filter(|_| is_own);
        end.is_some_and(|end| std::mem::replace(&mut end.exit, exit) != exit)
    }

    /// `None` until it has ended.
    pub fn final_status(&self) -> Option<FinalStatus> {
        Some(match (&self.request.kind, self.end?.exit) {
            (Kind::Container, Some((Cause::Exited, ExitStatus(0)))) => FinalStatus::Succeeded,
            (Kind::Container, Some((Cause::UserRequest | Cause::ApplicationFinished, _))) => {
                FinalStatus::Killed
            }
            (Kind::Container, _) => FinalStatus::Failed,
            _ => self.outcome.as_ref()?.status,
        })
    }

    pub fn state(&self) -> ApplicationState {
        let by_master = self.outcome.as_ref().is_some_and(|outcome| outcome.by_master);
        let waits = !self.begun || (self.container.is_some() && self.placement.is_none());
        match self.final_status() {
            None if waits => ApplicationState::Accepted,
            None => ApplicationState::Running,
            Some(FinalStatus::Succeeded) => ApplicationState::Finished,
            Some(_) if by_master => ApplicationState::Finished,
            Some(FinalStatus::Failed) => ApplicationState::Failed,
            Some(FinalStatus::Killed) => ApplicationState::Killed,
        }
    }
}
