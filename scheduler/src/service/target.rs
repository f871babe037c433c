//! Finds what a request's `target` names, if the caller may see it.

use std::{sync::Arc, time::Duration};

use heddle_proto::{
    ApplicationId, ContainerId, NodeName,
    audit::{Record, Sealed},
    text,
};
use tokio::{sync::watch, time::timeout};
use tonic::Status;

use super::{Result, Service, board::Shown, invalid};
use crate::{
    access::Caller,
    cluster::{Application, End, Placement},
};

/// How often a container is looked at that is not its application's own, and so not on the board.
const LOOK_PERIOD: Duration = Duration::from_millis(100);

pub enum Found {
    /// Its state now and from now on, and the container that the target named, if it did.
    Application(watch::Receiver<Shown>, Option<ContainerId>),
    /// The application is forgotten, and these are the newest of the records that outlive it.
    Records(Vec<Sealed>),
}

/// The one container that a target stands for.
pub enum Focus {
    /// As the own container of what is shown.
    Shown(watch::Receiver<Shown>),
    Record(Box<Record>),
}

/// That container at one moment.
pub struct Subject {
    pub container: ContainerId,
    pub node: Option<NodeName>,
    pub has_started: bool,
    pub has_ended: bool,
    pub record: Option<Record>,
}

impl Focus {
    pub fn shown(self) -> Result<watch::Receiver<Shown>> {
        if let Self::Shown(shown) = self { Ok(shown) } else { Err(forgotten()) }
    }

    pub fn now(&mut self) -> Result<Subject> {
        let Shown { application, record } = match self {
            Self::Shown(shown) => shown.borrow_and_update().clone(),
            Self::Record(record) => return Ok(Subject::ended(record)),
        };
        match (record, application.container) {
            (Some(sealed), _) => Ok(Subject::ended(&sealed.record)),
            (None, Some(container)) => Ok(Subject {
                container,
                node: application.node().cloned(),
                has_started: application.started_on().is_some(),
                has_ended: application.end.is_some(),
                record: None,
            }),
            (None, None) => Err(Status::failed_precondition(format!(
                "{0} has no container of its own: name one of those that `heddle why {0}` lists",
                application.id
            ))),
        }
    }

    /// Waits for a change since [`Self::now`], but no longer than `most`.
    pub async fn pause(&mut self, most: Duration) {
        if let Self::Shown(shown) = self {
            let _ = timeout(most, shown.changed()).await;
        }
    }
}

impl Subject {
    fn ended(record: &Record) -> Self {
        Self {
            container: record.container,
            node: record.node.clone(),
            has_started: record.timeline.started.is_some(),
            has_ended: true,
            record: Some(record.clone()),
        }
    }
}

fn forgotten() -> Status {
    Status::not_found(
        "that application ended long ago, and only records are kept: see `heddle why`",
    )
}

pub fn unknown(id: impl std::fmt::Display) -> Status {
    Status::not_found(format!("{id} is unknown, or no longer kept: see `heddle ps --all`"))
}

impl Service {
    pub(super) async fn find(&self, caller: &Caller, target: &str) -> Result<Found> {
        let (id, container) = self.resolve(caller, target).await?;
        if let Some(shown) = self.watch_application(id).await? {
            caller.check_view(&shown.borrow().application)?;
            return Ok(Found::Application(shown, container));
        }
        let records = self.records(id, container).await?;
        records.iter().try_for_each(|sealed| caller.check_record(&sealed.record, None))?;
        match container {
            _ if !records.is_empty() => Ok(Found::Records(records)),
            Some(container) => Err(unknown(container)),
            None => Err(unknown(id)),
        }
    }

    /// For a call that acts on a whole application, and must pass `check` for it.
    pub(super) async fn find_whole(
        &self,
        caller: &Caller,
        target: &str,
        check: fn(&Caller, &Application) -> Result<()>,
    ) -> Result<watch::Receiver<Shown>> {
        let Found::Application(shown, named) = self.find(caller, target).await? else {
            return Err(forgotten());
        };
        let application = shown.borrow().application.clone();
        check(caller, &application)?;
        match named.filter(|&named| application.container != Some(named)) {
            Some(named) => Err(Status::failed_precondition(format!(
                "{named} is not the whole of its application: name {}",
                application.id
            ))),
            None => Ok(shown),
        }
    }

    pub(super) async fn focus(&self, caller: &Caller, target: &str) -> Result<Focus> {
        let (shown, named) = match self.find(caller, target).await? {
            Found::Application(shown, named) => (shown, named),
            Found::Records(mut records) => {
                let sealed = records.pop().ok_or_else(forgotten)?;
                return Ok(Focus::Record(sealed.record.into()));
            }
        };
        let application = shown.borrow().application.clone();
        // A master's container may give way to the next attempt's.
        let is_only = application.request.kind.master().is_none();
        let Some(named) = named.filter(|&it| !is_only || application.container != Some(it)) else {
            return Ok(Focus::Shown(shown));
        };
        let (sender, receiver) = watch::channel(self.view(&application, named).await?);
        let service = self.clone();
        tokio::spawn(async move {
            while sender.borrow().record.is_none()
                && timeout(LOOK_PERIOD, sender.closed()).await.is_err()
                && let Ok(now) = service.view(&application, named).await
            {
                if now.application != sender.borrow().application {
                    sender.send_replace(now);
                }
            }
        });
        Ok(Focus::Shown(receiver))
    }

    /// An application as if this were its only container.
    async fn view(&self, of: &Application, id: ContainerId) -> Result<Shown> {
        let placement = self.hub.inspect(|it| Some(it.container(id)?.placement.clone()));
        let mut application =
            Application { container: Some(id), placement, end: None, ..of.clone() };
        if application.placement.is_some() {
            return Ok(Shown { application, record: None });
        }
        let sealed = self.records(of.id, Some(id)).await?.pop().ok_or_else(|| unknown(id))?;
        let Record { node, ended, cause, exit_status, .. } = sealed.record.clone();
        application.placement = node.map(|node| Placement::new(node, ended));
        application.end = Some(End { at: ended, exit: Some((cause, exit_status)) });
        Ok(Shown { application, record: Some(Arc::new(sealed)) })
    }

    /// One container's record, or the newest of an application's.
    pub(super) async fn records(
        &self,
        application: ApplicationId,
        only: Option<ContainerId>,
    ) -> Result<Vec<Sealed>> {
        self.hub.settled().await?;
        self.read(move |store| match only {
            Some(container) => store.record_of(container).map(Vec::from_iter),
            None => store.records_of(application, super::MAX_EXPLAINED),
        })
        .await
    }

    pub(super) async fn watch_application(
        &self,
        id: ApplicationId,
    ) -> Result<Option<watch::Receiver<Shown>>> {
        if let Some(shown) = self.hub.board.watch(id) {
            return Ok(Some(shown));
        }
        self.read(move |store| {
            let Some(application) = store.application(id)? else { return Ok(None) };
            let record = application.container.map(|own| store.record_of(own)).transpose()?;
            Ok(Some(
                watch::channel(Shown { application, record: record.flatten().map(Arc::new) }).1,
            ))
        })
        .await
    }

    pub(super) async fn resolve(
        &self,
        caller: &Caller,
        target: &str,
    ) -> Result<(ApplicationId, Option<ContainerId>)> {
        let target = target.trim();
        if target.eq_ignore_ascii_case("last") {
            let name = caller.name.clone();
            let last = self.read(move |store| store.last(&name)).await?;
            let none = || Status::not_found("there is no last job: you have submitted nothing yet");
            return last.map(|id| (id, None)).ok_or_else(none);
        }
        let owned = |id| (self.hub.inspect(|cluster| cluster.owner_of(id)), Some(id));
        let container = |_| target.parse::<ContainerId>().map(owned);
        target.parse().map(|id| (id, None)).or_else(container).map_err(|_| {
            let given = text::line(&text::shorten(target, 100));
            invalid(format!("'{given}' is not an application id, a container id or `last`"))
        })
    }
}
