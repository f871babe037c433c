//! The `Scheduler` service. Each call has been admitted already, and asks only what it may reach.

use heddle_proto::{
    ApplicationId, Timestamp,
    v1::{self, scheduler_server::Scheduler},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Streaming};

use super::{
    Feed, Reply, Result, Service, attach::Attachment, audit, checks, files, invalid, logs,
    optional, stopping, tasks,
};
use crate::{
    access::{self, Caller},
    cluster::{Answer, Event, Kill},
    rm::Size,
    roster::Roster,
};

const MAX_REASON: usize = 1024;

type Stream<T> = ReceiverStream<Result<T>>;

fn open<T>(request: Request<T>) -> Result<(Caller, T)> {
    Ok((access::caller(&request)?, request.into_inner()))
}

#[tonic::async_trait]
impl Scheduler for Service {
    type AttachStream = Stream<v1::AttachResponse>;
    type ListRecordsStream = Stream<v1::ListRecordsResponse>;
    type FetchResultsStream = Stream<v1::FetchResultsResponse>;
    type ReadLogStream = Stream<v1::Chunk>;
    type WatchTasksStream = Stream<v1::WatchTasksResponse>;

    async fn submit(&self, request: Request<v1::SubmitRequest>) -> Reply<v1::SubmitResponse> {
        let (caller, request) = open(request)?;
        self.accept(&caller, request).await.map(Response::new)
    }

    async fn reserve_application(
        &self,
        request: Request<v1::ReserveApplicationRequest>,
    ) -> Reply<v1::ReserveApplicationResponse> {
        self.reserve(access::caller(&request)?).map(Response::new)
    }

    async fn attach(&self, request: Request<v1::AttachRequest>) -> Reply<Self::AttachStream> {
        let (caller, request) = open(request)?;
        let shown = self.focus(&caller, &request.target).await?.shown()?;
        Ok(Feed::spawn(|feed| Attachment::new(self.clone(), shown, &request, feed).run()))
    }

    async fn renew_lease(
        &self,
        request: Request<v1::RenewLeaseRequest>,
    ) -> Reply<v1::RenewLeaseResponse> {
        let (caller, request) = open(request)?;
        let shown = self.find_whole(&caller, &request.target, Caller::check_modify).await?;
        let id = shown.borrow().application.id;
        self.hub.tell(Event::Renew(id));
        Ok(Response::new(v1::RenewLeaseResponse {}))
    }

    async fn write_stdin(
        &self,
        request: Request<v1::WriteStdinRequest>,
    ) -> Reply<v1::WriteStdinResponse> {
        let (caller, request) = open(request)?;
        let shown = self.focus(&caller, &request.target).await?.shown()?;
        caller.check_own(&shown.borrow().application)?;
        let closed = self.write_input(shown, request.input.unwrap_or_default()).await?;
        Ok(Response::new(v1::WriteStdinResponse { closed }))
    }

    async fn kill(&self, request: Request<v1::KillRequest>) -> Reply<v1::KillResponse> {
        let (caller, v1::KillRequest { target, reason }) = open(request)?;
        if reason.len() > MAX_REASON {
            return Err(invalid(format!("the reason is longer than {MAX_REASON} bytes")));
        }
        let mut shown = self.find_whole(&caller, &target, Caller::check_modify).await?;
        let id = shown.borrow().application.id;
        self.hub.tell(Event::Kill(id, Kill::User { name: caller.name.clone(), reason }));
        let over =
            shown.wait_for(|now| now.application.end.is_some() || now.application.is_stuck());
        let application = over.await.map_err(stopping)?.application.clone();
        Ok(Response::new(v1::KillResponse { application: Some(self.describe(&application)) }))
    }

    async fn explain(&self, request: Request<v1::ExplainRequest>) -> Reply<v1::ExplainResponse> {
        let (caller, request) = open(request)?;
        self.explain_found(self.find(&caller, &request.target).await?).await.map(Response::new)
    }

    async fn list_applications(
        &self,
        request: Request<v1::ListApplicationsRequest>,
    ) -> Reply<v1::ListApplicationsResponse> {
        let (caller, request) = open(request)?;
        let applications = self.list(caller, request).await?;
        Ok(Response::new(v1::ListApplicationsResponse { applications }))
    }

    async fn list_containers(
        &self,
        request: Request<v1::ListContainersRequest>,
    ) -> Reply<v1::ListContainersResponse> {
        let (caller, request) = open(request)?;
        self.live_containers(&caller, request).await.map(Response::new)
    }

    async fn report_usage(
        &self,
        request: Request<v1::ReportUsageRequest>,
    ) -> Reply<v1::ReportUsageResponse> {
        let (caller, request) = open(request)?;
        self.add_up_usage(&caller, request).await.map(Response::new)
    }

    async fn list_nodes(&self, _: Request<v1::ListNodesRequest>) -> Reply<v1::ListNodesResponse> {
        let nodes = self.hub.inspect(|cluster| cluster.nodes().collect());
        Ok(Response::new(v1::ListNodesResponse { nodes }))
    }

    async fn list_records(
        &self,
        request: Request<v1::ListRecordsRequest>,
    ) -> Reply<Self::ListRecordsStream> {
        let (caller, v1::ListRecordsRequest { filter, limit, follow }) = open(request)?;
        let mut filter = filter.unwrap_or_default();
        audit::normalize(&mut filter)?;
        let shown = match optional::<ApplicationId>(&filter.application)? {
            Some(id) => self.watch_application(id).await?,
            None => None,
        };
        if !shown.is_some_and(|shown| caller.may_view(&shown.borrow().application)) {
            caller.narrow(&mut filter)?;
        }
        let service = self.clone();
        Ok(Feed::spawn(|feed| async move {
            service.feed_records(filter.into(), limit, follow, feed).await
        }))
    }

    async fn verify_audit(
        &self,
        request: Request<v1::VerifyAuditRequest>,
    ) -> Reply<v1::VerifyAuditResponse> {
        let nodes = self.verify(optional(&request.get_ref().node)?).await?;
        Ok(Response::new(v1::VerifyAuditResponse { nodes }))
    }

    async fn upload(
        &self,
        request: Request<Streaming<v1::UploadRequest>>,
    ) -> Reply<v1::UploadResponse> {
        let (caller, messages) = open(request)?;
        self.take_upload(&caller, messages).await?;
        Ok(Response::new(v1::UploadResponse {}))
    }

    async fn fetch_results(
        &self,
        request: Request<v1::FetchResultsRequest>,
    ) -> Reply<Self::FetchResultsStream> {
        let (caller, v1::FetchResultsRequest { target, offset, task }) = open(request)?;
        let subject = self.focus(&caller, &target).await?.now()?;
        let reader = match task {
            0 => self.open_results(&subject, offset).await?,
            task => self.open_task_results(subject.container, task, offset).await?,
        };
        Ok(Feed::spawn(|feed| files::feed_results(reader, feed)))
    }

    async fn list_logs(&self, request: Request<v1::ListLogsRequest>) -> Reply<v1::LogFiles> {
        let (caller, request) = open(request)?;
        let subject = self.focus(&caller, &request.target).await?.now()?;
        Ok(Response::new(v1::LogFiles { files: self.logs_of(&subject).await? }))
    }

    async fn read_log(&self, request: Request<v1::ReadLogRequest>) -> Reply<Self::ReadLogStream> {
        let (caller, request) = open(request)?;
        logs::check_name(&request.name).map_err(invalid)?;
        let focus = self.focus(&caller, &request.target).await?;
        Ok(Feed::spawn(|feed| self.clone().feed_log(focus, request, feed)))
    }

    async fn manage_cache(
        &self,
        request: Request<v1::ManageCacheRequest>,
    ) -> Reply<v1::ManageCacheResponse> {
        let (caller, request) = open(request)?;
        let mut command = request.command.unwrap_or_default();
        caller.narrow_cache(&mut command)?;
        let nodes = self.command_caches(optional(&request.node)?, command).await?;
        Ok(Response::new(v1::ManageCacheResponse { nodes }))
    }

    async fn add_tasks(
        &self,
        request: Request<v1::AddTasksRequest>,
    ) -> Reply<v1::AddTasksResponse> {
        let (caller, request) = open(request)?;
        let shown = self.find_whole(&caller, &request.target, Caller::check_own).await?;
        let missing_uploads = self.take_tasks(shown, request).await?;
        Ok(Response::new(v1::AddTasksResponse { missing_uploads }))
    }

    async fn cancel_tasks(
        &self,
        request: Request<v1::CancelTasksRequest>,
    ) -> Reply<v1::CancelTasksResponse> {
        let (caller, v1::CancelTasksRequest { target, indexes }) = open(request)?;
        let shown = self.find_whole(&caller, &target, Caller::check_modify).await?;
        let job = shown.borrow().application.clone();
        tasks::check_is_job(&job)?;
        let cancelled = match self.hub.ask(Event::CancelTasks(job.id, indexes))? {
            Answer::Cancelled(indexes) => indexes,
            _ => Vec::new(),
        };
        self.hub.settled().await?;
        Ok(Response::new(v1::CancelTasksResponse { cancelled }))
    }

    async fn watch_tasks(
        &self,
        request: Request<v1::WatchTasksRequest>,
    ) -> Reply<Self::WatchTasksStream> {
        let (caller, request) = open(request)?;
        let shown = self.find_whole(&caller, &request.target, Caller::check_view).await?;
        tasks::check_is_job(&shown.borrow().application)?;
        Ok(Feed::spawn(|feed| self.clone().feed_tasks(shown, request, feed)))
    }

    async fn list_queues(
        &self,
        _: Request<v1::ListQueuesRequest>,
    ) -> Reply<v1::ListQueuesResponse> {
        let queues = self.hub.inspect(|cluster| cluster.rm().queues());
        Ok(Response::new(v1::ListQueuesResponse { queues }))
    }

    async fn fit(&self, request: Request<v1::FitRequest>) -> Reply<v1::FitResponse> {
        let v1::FitRequest { resources, counts } = request.into_inner();
        checks::counts(&counts).map_err(invalid)?;
        let asked = Size { resources: resources.into(), counts };
        Ok(Response::new(self.hub.inspect(|cluster| cluster.rm().fit(&asked))))
    }

    async fn sign_in(&self, request: Request<v1::SignInRequest>) -> Reply<v1::SignInResponse> {
        let (caller, request) = open(request)?;
        self.access.visits.begin(&caller, request.token).map(Response::new)
    }

    async fn get_cluster(
        &self,
        request: Request<v1::GetClusterRequest>,
    ) -> Reply<v1::GetClusterResponse> {
        let Roster { leader, standbys } = self.roster.borrow().clone();
        Ok(Response::new(v1::GetClusterResponse {
            is_leader: true,
            leader: self.access.authority.servers().into_iter().next().unwrap_or(leader),
            standbys,
            epoch: self.epoch,
            version: env!("CARGO_PKG_VERSION").into(),
            clock_micros: Timestamp::now().0,
            caller: access::caller(&request)?.to_string(),
            started_micros: self.hub.inspect(|cluster| cluster.started().0),
            applications: Some(self.hub.inspect(|cluster| cluster.counts())),
        }))
    }
}
