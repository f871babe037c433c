//! The `Masters` service.

use std::sync::Arc;

use heddle_proto::{
    ApplicationId, ContainerId, Timestamp,
    trust::token::TokenError,
    v1::{self, master_event, masters_server::Masters},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::{Reply, Result, Service, checks, hub::MasterFeed, invalid};
use crate::{
    access,
    cluster::{self, Answer, Event, MasterCall},
};

/// An application, and the container that its master calls from.
type Master = (ApplicationId, Option<ContainerId>);

#[tonic::async_trait]
impl Masters for Service {
    type RegisterMasterStream = ReceiverStream<Result<v1::MasterEvent>>;

    async fn register_master(
        &self,
        request: Request<v1::RegisterMasterRequest>,
    ) -> Reply<Self::RegisterMasterStream> {
        let id = request.get_ref().application.parse().map_err(invalid)?;
        let (master, _) = self.admit_master(&request, id).await?;
        let believed = request.get_ref().containers.iter().map(|id| id.parse().map_err(invalid));
        let (feed, events) = MasterFeed::new();
        let (service, feed) = (self.clone(), Arc::new(feed));
        let answer =
            self.hub.connect_master(master, believed.collect::<Result<_>>()?, feed.clone())?;
        tokio::spawn(async move {
            if let Answer::Ended(containers) = answer
                && let Err(status) = service.send_records(id, containers, &feed).await
            {
                feed.close(status);
            }
            feed.closed().await;
            service.hub.disconnect_master(id, &feed);
        });
        Ok(Response::new(events))
    }

    async fn allocate(&self, request: Request<v1::AllocateRequest>) -> Reply<v1::AllocateResponse> {
        let id = request.get_ref().application.parse().map_err(invalid)?;
        let (master, _) = self.admit_master(&request, id).await?;
        let v1::AllocateRequest { asks, progress, .. } = request.into_inner();
        asks.iter().flat_map(|ask| &ask.place).try_for_each(checks::place).map_err(invalid)?;
        self.obey(master, MasterCall::Allocate { asks, progress }).await?;
        Ok(Response::new(v1::AllocateResponse {}))
    }

    async fn start_container(
        &self,
        request: Request<v1::StartContainerRequest>,
    ) -> Reply<v1::StartContainerResponse> {
        let container: ContainerId = request.get_ref().container.parse().map_err(invalid)?;
        let ((application, caller), submission) =
            self.admit_master(&request, container.application).await?;
        let v1::StartContainerRequest { token, spec, .. } = request.into_inner();
        self.check_token(&token, container)?;
        let spec = checks::spec(spec).map_err(invalid)?;
        let claim = self.claim(&submission.submitter, &spec.local_resources).await?;
        if !claim.missing.is_empty() {
            return Ok(Response::new(v1::StartContainerResponse {
                missing_uploads: claim.missing,
            }));
        }
        let call = MasterCall::Start(container, spec.into());
        self.hub.ask(Event::Master { application, caller, call })?;
        drop(claim);
        self.hub.settled().await?;
        Ok(Response::new(v1::StartContainerResponse::default()))
    }

    async fn stop_container(
        &self,
        request: Request<v1::StopContainerRequest>,
    ) -> Reply<v1::StopContainerResponse> {
        let container: ContainerId = request.get_ref().container.parse().map_err(invalid)?;
        let (master, _) = self.admit_master(&request, container.application).await?;
        let reason = request.into_inner().reason;
        self.obey(master, MasterCall::Stop { container, reason }).await?;
        Ok(Response::new(v1::StopContainerResponse {}))
    }

    async fn finish_application(
        &self,
        request: Request<v1::FinishApplicationRequest>,
    ) -> Reply<v1::FinishApplicationResponse> {
        let id = request.get_ref().application.parse().map_err(invalid)?;
        let (master, _) = self.admit_master(&request, id).await?;
        let (status, diagnostics) = (request.get_ref().status(), request.into_inner().diagnostics);
        // A repeat may find that the first has already ended the application.
        if self.hub.inspect(|cluster| cluster.is_live(id)) {
            self.obey(master, MasterCall::Finish { status, diagnostics }).await?;
        }
        Ok(Response::new(v1::FinishApplicationResponse {}))
    }
}

impl Service {
    async fn admit_master<T>(
        &self,
        request: &Request<T>,
        id: ApplicationId,
    ) -> Result<(Master, Arc<cluster::Request>)> {
        let caller = access::caller(request)?;
        let shown = self.watch_application(id).await?;
        let unknown = || Status::not_found(format!("{id} is unknown, or no longer kept"));
        let application = shown.ok_or_else(unknown)?.borrow().application.clone();
        caller.check_master(&application)?;
        Ok(((id, caller.container), application.request))
    }

    async fn obey(&self, (application, caller): Master, call: MasterCall) -> Result<()> {
        self.hub.ask(Event::Master { application, caller, call })?;
        self.hub.settled().await
    }

    fn check_token(&self, token: &str, container: ContainerId) -> Result<()> {
        let checked = self.hub.keys.check_grant(token, &container.to_string(), Timestamp::now());
        // The core times grants on a clock that cannot be set, so one that it holds has not expired.
        let is_held = || self.hub.inspect(|cluster| cluster.container(container).is_some());
        if matches!(checked, Err(TokenError::Expired(_))) && is_held() {
            return Ok(());
        }
        checked.map_err(|why| {
            Status::permission_denied(format!("the token does not start {container}: {why}"))
        })
    }

    /// Tells a master of containers that ended while it was not listening.
    async fn send_records(
        &self,
        application: ApplicationId,
        containers: Vec<ContainerId>,
        feed: &MasterFeed,
    ) -> Result<()> {
        self.hub.settled().await?;
        let own = containers.into_iter().filter(move |id| id.application == application);
        let records = self.read(move |store| {
            own.filter_map(|id| store.record_of(id).transpose()).collect::<Result<Vec<_>, _>>()
        });
        for sealed in records.await? {
            feed.send(v1::MasterEvent { kind: Some(master_event::Kind::Completed(sealed.line)) });
        }
        Ok(())
    }
}
