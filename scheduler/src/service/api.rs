//! The `Scheduler` service. Each call begins by admitting its caller.

use heddle_proto::v1::{self, scheduler_server::Scheduler};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Streaming};

use super::{
    Feed, Result, Service,
    access::{self, Caller},
    attach::Attachment,
    audit, files, invalid, logs, optional, stopping,
    target::Found,
};
use crate::cluster::{Application, Event, Kill};

const MAX_REASON: usize = 1024;
const DEFAULT_PAGE: usize = 1000;
const MAX_PAGE: usize = 10_000;

type Reply<T> = Result<Response<T>>;

impl Service {
    async fn admit<T>(&self, request: Request<T>) -> Result<(Caller, T)> {
        let uid = access::peer(&request)?;
        Ok((self.gate.admit_client(uid).await?, request.into_inner()))
    }

    pub(super) fn describe(&self, application: &Application) -> v1::Application {
        self.hub.inspect(|cluster| cluster.describe(application))
    }
}

#[tonic::async_trait]
impl Scheduler for Service {
    type AttachStream = ReceiverStream<Result<v1::AttachResponse>>;
    type ListRecordsStream = ReceiverStream<Result<v1::ListRecordsResponse>>;
    type FetchResultsStream = ReceiverStream<Result<v1::FetchResultsResponse>>;
    type ReadLogStream = ReceiverStream<Result<v1::Chunk>>;

    async fn submit(&self, request: Request<v1::SubmitRequest>) -> Reply<v1::SubmitResponse> {
        let (caller, request) = self.admit(request).await?;
        self.accept(&caller, request).await.map(Response::new)
    }

    async fn attach(&self, request: Request<v1::AttachRequest>) -> Reply<Self::AttachStream> {
        let (caller, request) = self.admit(request).await?;
        let (service, shown) = (self.clone(), self.watch(&caller, &request.target).await?);
        Ok(Response::new(Feed::spawn(caller, |feed| {
            Attachment::new(service, shown, &request, feed).run()
        })))
    }

    async fn renew_lease(
        &self,
        request: Request<v1::RenewLeaseRequest>,
    ) -> Reply<v1::RenewLeaseResponse> {
        let (caller, request) = self.admit(request).await?;
        if let Found::Live(shown) = self.find(&caller, &request.target).await? {
            let id = shown.borrow().application.id();
            self.hub.tell(Event::Renew(id));
        }
        Ok(Response::new(v1::RenewLeaseResponse {}))
    }

    async fn write_stdin(
        &self,
        request: Request<v1::WriteStdinRequest>,
    ) -> Reply<v1::WriteStdinResponse> {
        let (caller, request) = self.admit(request).await?;
        let shown = self.watch(&caller, &request.target).await?;
        let closed = self.write_input(shown, request.input.unwrap_or_default()).await?;
        Ok(Response::new(v1::WriteStdinResponse { closed }))
    }

    async fn kill(&self, request: Request<v1::KillRequest>) -> Reply<v1::KillResponse> {
        let (caller, v1::KillRequest { target, reason }) = self.admit(request).await?;
        if reason.len() > MAX_REASON {
            return Err(invalid(format!("the reason is longer than {MAX_REASON} bytes")));
        }
        let mut shown = self.watch(&caller, &target).await?;
        let id = shown.borrow().application.id();
        self.hub.tell(Event::Kill(id, Kill::User { name: caller.name.clone(), reason }));
        let over =
            shown.wait_for(|now| now.application.end.is_some() || now.application.is_stuck());
        let application = over.await.map_err(stopping)?.application.clone();
        Ok(Response::new(v1::KillResponse { application: Some(self.describe(&application)) }))
    }

    async fn explain(&self, request: Request<v1::ExplainRequest>) -> Reply<v1::ExplainResponse> {
        let (caller, request) = self.admit(request).await?;
        let (application, records) = match self.find(&caller, &request.target).await? {
            Found::Live(shown) => {
                let now = shown.borrow().clone();
                (Some(now.application), now.record.iter().map(|it| it.line.clone()).collect())
            }
            Found::Ended(application, records) => {
                (application.map(|it| *it), records.into_iter().map(|it| it.line).collect())
            }
        };
        let application = application.map(|application| self.describe(&application));
        Ok(Response::new(v1::ExplainResponse { application, records }))
    }

    async fn list_applications(
        &self,
        request: Request<v1::ListApplicationsRequest>,
    ) -> Reply<v1::ListApplicationsResponse> {
        let (caller, request) = self.admit(request).await?;
        let before = optional(&request.before)?;
        let limit =
            if request.limit == 0 { DEFAULT_PAGE } else { MAX_PAGE.min(request.limit as usize) };
        let board = &self.hub.board;
        let wanted = move |application: &Application| caller.reaches(application);
        let applications = if request.all {
            let stored = self.read(move |store| store.applications(before, limit, wanted)).await?;
            stored.into_iter().map(|stored| board.get(stored.id()).unwrap_or(stored)).collect()
        } else {
            board.applications(before, limit, wanted)
        };
        let applications = applications.iter().map(|it| self.describe(it)).collect();
        Ok(Response::new(v1::ListApplicationsResponse { applications }))
    }

    async fn list_nodes(
        &self,
        request: Request<v1::ListNodesRequest>,
    ) -> Reply<v1::ListNodesResponse> {
        self.admit(request).await?;
        let nodes = self.hub.inspect(|cluster| cluster.nodes().collect());
        Ok(Response::new(v1::ListNodesResponse { nodes }))
    }

    async fn list_records(
        &self,
        request: Request<v1::ListRecordsRequest>,
    ) -> Reply<Self::ListRecordsStream> {
        let (caller, v1::ListRecordsRequest { filter, limit, follow }) =
            self.admit(request).await?;
        let mut filter = filter.unwrap_or_default();
        audit::normalize(&mut filter)?;
        caller.narrow(&mut filter)?;
        let service = self.clone();
        Ok(Response::new(Feed::spawn(caller, |feed| async move {
            service.feed_records(filter.into(), limit, follow, feed).await
        })))
    }

    async fn verify_audit(
        &self,
        request: Request<v1::VerifyAuditRequest>,
    ) -> Reply<v1::VerifyAuditResponse> {
        let (caller, request) = self.admit(request).await?;
        caller.check_may_verify()?;
        let nodes = self.verify(optional(&request.node)?).await?;
        Ok(Response::new(v1::VerifyAuditResponse { nodes }))
    }

    async fn upload(
        &self,
        request: Request<Streaming<v1::UploadRequest>>,
    ) -> Reply<v1::UploadResponse> {
        let (caller, messages) = self.admit(request).await?;
        self.take_upload(&caller, messages).await?;
        Ok(Response::new(v1::UploadResponse {}))
    }

    async fn fetch_results(
        &self,
        request: Request<v1::FetchResultsRequest>,
    ) -> Reply<Self::FetchResultsStream> {
        let (caller, request) = self.admit(request).await?;
        let subject = self.find(&caller, &request.target).await?.now()?;
        let reader = self.open_results(&subject, request.offset).await?;
        Ok(Response::new(Feed::spawn(caller, |feed| files::feed_results(reader, feed))))
    }

    async fn list_logs(&self, request: Request<v1::ListLogsRequest>) -> Reply<v1::LogFiles> {
        let (caller, request) = self.admit(request).await?;
        let subject = self.find(&caller, &request.target).await?.now()?;
        let files = self.logs_of(&subject).await?;
        Ok(Response::new(v1::LogFiles { files }))
    }

    async fn read_log(&self, request: Request<v1::ReadLogRequest>) -> Reply<Self::ReadLogStream> {
        let (caller, request) = self.admit(request).await?;
        logs::check_name(&request.name).map_err(invalid)?;
        let (service, found) = (self.clone(), self.find(&caller, &request.target).await?);
        Ok(Response::new(Feed::spawn(caller, |feed| service.feed_log(found, request, feed))))
    }

    async fn manage_cache(
        &self,
        request: Request<v1::ManageCacheRequest>,
    ) -> Reply<v1::ManageCacheResponse> {
        let (caller, request) = self.admit(request).await?;
        let mut command = request.command.unwrap_or_default();
        caller.narrow_cache(&mut command)?;
        let nodes = self.command_caches(optional(&request.node)?, command).await?;
        Ok(Response::new(v1::ManageCacheResponse { nodes }))
    }
}
