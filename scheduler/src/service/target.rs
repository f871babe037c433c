//! Finds what a request's `target` names, if the caller may reach it.

use std::{sync::Arc, time::Duration};

use heddle_proto::{
    ApplicationId, ContainerId, NodeName,
    audit::{Record, Sealed},
    text,
};
use tokio::sync::watch;
use tonic::Status;

use super::{Result, Service, access::Caller, board::Shown, invalid};
use crate::cluster::Application;

#[derive(Clone, Copy)]
enum Target {
    Application(ApplicationId),
    Container(ContainerId),
}

impl Target {
    fn application(self) -> ApplicationId {
        match self {
            Self::Application(id) => id,
            Self::Container(container) => container.application,
        }
    }

    fn covers(self, container: ContainerId) -> bool {
        match self {
            Self::Application(id) => id == container.application,
            Self::Container(wanted) => wanted == container,
        }
    }

    fn unknown(self) -> Status {
        let id = match self {
            Self::Application(id) => id.to_string(),
            Self::Container(id) => id.to_string(),
        };
        Status::not_found(format!("{id} is unknown, or no longer kept: see `heddle ps --all`"))
    }
}

pub enum Found {
    Live(watch::Receiver<Shown>),
    /// At least one of the two is still kept.
    Ended(Option<Box<Application>>, Vec<Sealed>),
}

/// The one container that a target stands for, at one moment.
pub struct Subject {
    pub container: ContainerId,
    pub node: Option<NodeName>,
    pub has_started: bool,
    pub has_ended: bool,
    pub record: Option<Record>,
}

impl Found {
    pub fn now(&mut self) -> Result<Subject> {
        match self {
            Self::Live(shown) => {
                let now = shown.borrow_and_update();
                Subject::new(Some(&now.application), now.record.as_deref())
            }
            Self::Ended(application, records) => {
                Subject::new(application.as_deref(), records.last())
            }
        }
    }

    /// Waits for a change since [`Self::now`], but no longer than `most`.
    pub async fn pause(&mut self, most: Duration) {
        if let Self::Live(shown) = self {
            let _ = tokio::time::timeout(most, shown.changed()).await;
        }
    }
}

impl Subject {
    fn new(application: Option<&Application>, sealed: Option<&Sealed>) -> Result<Self> {
        match (sealed.map(|sealed| &sealed.record), application) {
            (Some(record), _) => Ok(Self {
                container: record.container,
                node: record.node.clone(),
                has_started: record.timeline.started.is_some(),
                has_ended: true,
                record: Some(record.clone()),
            }),
            (None, Some(application)) => Ok(Self {
                container: application.container,
                node: application.node().cloned(),
                has_started: application.started_on().is_some(),
                has_ended: application.end.is_some(),
                record: None,
            }),
            (None, None) => Err(Status::not_found("that application is no longer kept")),
        }
    }
}

impl Service {
    pub(super) async fn find(&self, caller: &Caller, target: &str) -> Result<Found> {
        let target = self.resolve(caller, target).await?;
        let id = target.application();
        let check = |application: &Application| {
            caller.check_application(application)?;
            target.covers(application.container).then_some(()).ok_or_else(|| target.unknown())
        };
        if let Some(shown) = self.hub.board.watch(id) {
            check(&shown.borrow().application)?;
            return Ok(Found::Live(shown));
        }
        let (application, mut records) =
            self.read(move |store| Ok((store.application(id)?, store.records_of(id)?))).await?;
        records.retain(|sealed| target.covers(sealed.record.container));
        match &application {
            Some(application) if application.end.is_some() => check(application)?,
            None if !records.is_empty() => {
                records.iter().try_for_each(|sealed| caller.check_record(&sealed.record))?;
            }
            _ => return Err(target.unknown()),
        }
        Ok(Found::Ended(application.map(Box::new), records))
    }

    /// The application's state now and from now on.
    pub(super) async fn watch(
        &self,
        caller: &Caller,
        target: &str,
    ) -> Result<watch::Receiver<Shown>> {
        match self.find(caller, target).await? {
            Found::Live(shown) => Ok(shown),
            Found::Ended(Some(application), mut records) => {
                let shown =
                    Shown { application: *application, record: records.pop().map(Arc::new) };
                Ok(watch::channel(shown).1)
            }
            Found::Ended(None, _) => Err(Status::not_found(
                "that application ended long ago, and only its record is kept: see `heddle why`",
            )),
        }
    }

    async fn resolve(&self, caller: &Caller, target: &str) -> Result<Target> {
        let target = target.trim();
        if target.eq_ignore_ascii_case("last") {
            let uid = caller.uid;
            let last = self.read(move |store| store.last(uid)).await?;
            let none = || Status::not_found("there is no last job: you have submitted nothing yet");
            return last.map(Target::Application).ok_or_else(none);
        }
        let container = |_| target.parse().map(Target::Container);
        target.parse().map(Target::Application).or_else(container).map_err(|_| {
            let given = text::line(&text::shorten(target, 100));
            invalid(format!("'{given}' is not an application id, a container id or `last`"))
        })
    }
}
