//! The `NodeLink` service: reads each node's stream for as long as it lasts, and moves its files.

use std::sync::Arc;

use heddle_proto::{
    NodeName, Resources,
    audit::Sealed,
    text,
    v1::{self, node_link_server::NodeLink, node_message::Kind, scheduler_message},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{Feed, Result, Service, access, calls::Link, invalid};
use crate::{cluster::Report, store::Thing};

/// How many heartbeats in a row a node misses before it is lost.
const HEARTBEATS: u64 = 5;

type Inbox = Streaming<v1::NodeMessage>;

#[tonic::async_trait]
impl NodeLink for Service {
    type JoinStream = ReceiverStream<Result<v1::SchedulerMessage>>;
    type DownloadStream = ReceiverStream<Result<v1::Chunk>>;

    async fn join(&self, request: Request<Inbox>) -> Result<Response<Self::JoinStream>> {
        self.gate.admit_node(access::peer(&request)?)?;
        let (link, outbox) = Link::new();
        let (service, link) = (self.clone(), Arc::new(link));
        tokio::spawn(async move {
            let outcome = service.serve_node(&link, request.into_inner()).await;
            link.close(outcome.err().unwrap_or_else(|| Status::aborted("the stream has ended")));
        });
        Ok(Response::new(outbox.into()))
    }

    async fn download(
        &self,
        request: Request<v1::DownloadRequest>,
    ) -> Result<Response<Self::DownloadStream>> {
        self.gate.admit_node(access::peer(&request)?)?;
        let v1::DownloadRequest { container, sha256 } = request.into_inner();
        let container = container.parse().map_err(invalid)?;
        let submitter =
            self.hub.inspect(|cluster| self.gate.admit_download(cluster, container, &sha256))?;
        let upload = Thing::Upload { submitter, sha256 };
        Ok(Response::new(Feed::spawn((), |feed| self.clone().feed_upload(upload, feed))))
    }

    async fn deposit(
        &self,
        request: Request<Streaming<v1::DepositRequest>>,
    ) -> Result<Response<v1::DepositResponse>> {
        self.gate.admit_node(access::peer(&request)?)?;
        self.take_deposit(request.into_inner()).await?;
        Ok(Response::new(v1::DepositResponse {}))
    }
}

impl Service {
    async fn serve_node(&self, link: &Arc<Link>, mut inbox: Inbox) -> Result<()> {
        let Some(v1::NodeMessage { kind: Some(Kind::Register(register)) }) =
            inbox.message().await?
        else {
            return Err(invalid("a node's first message must be Register"));
        };
        let node: NodeName = register.name.parse().map_err(invalid)?;
        let capacity = Resources::from(register.capacity);
        if capacity.memory.0 == 0 || capacity.cpus.0 == 0 {
            return Err(invalid(format!("{node} offers {capacity}, and must offer some of each")));
        }
        tracing::info!(%node, %capacity, "node connected");
        self.hub.connect(&node, link.clone(), register);
        let outcome = tokio::select! {
            outcome = self.converse(&node, link, inbox) => outcome,
            () = link.closed() => Ok(()),
        };
        tracing::info!(%node, "node disconnected");
        self.hub.hear(&node, link, Report::Disconnected);
        outcome
    }

    async fn converse(&self, node: &NodeName, link: &Arc<Link>, mut inbox: Inbox) -> Result<()> {
        let heads = self.heads(node).await?;
        let heartbeat_micros = self.config.node_timeout.as_micros() / HEARTBEATS;
        link.send(scheduler_message::Kind::Welcome(v1::Welcome { heads, heartbeat_micros }));
        while let Some(message) = inbox.message().await? {
            let report = match message.kind {
                Some(Kind::Register(_)) => return Err(invalid("a node registers only once")),
                Some(Kind::Record(line)) => open_record(node, &line),
                Some(Kind::Inventory(inventory)) => Some(Report::Inventory(inventory.containers)),
                Some(Kind::Status(status)) => Some(Report::Status(status)),
                Some(Kind::Health(health)) => {
                    if !health.report.is_empty() {
                        let report = text::shorten(&health.report, 200);
                        tracing::warn!(%node, health.unhealthy, report, "node ailing");
                    }
                    Some(Report::Health(health))
                }
                Some(Kind::Reply(reply)) => {
                    link.answer(reply);
                    None
                }
                Some(Kind::Heartbeat(_)) | None => None,
            };
            self.hub.hear(node, link, report.unwrap_or(Report::Heartbeat));
            self.hub.keep_pace().await?;
        }
        Ok(())
    }

    /// How far the node's chains are held, counting the records that are still being committed.
    pub(super) async fn heads(&self, node: &NodeName) -> Result<Vec<v1::ChainHead>> {
        self.hub.settled().await?;
        let node = node.clone();
        self.read(move |store| store.heads(&node)).await
    }
}

/// A record that is dropped here leaves a gap in its chain, which `VerifyAudit` reports.
fn open_record(node: &NodeName, line: &str) -> Option<Report> {
    let problem = match Sealed::open(line) {
        Ok(sealed) if sealed.record.node.as_ref() == Some(node) => {
            return Some(Report::Record(sealed.into()));
        }
        Ok(_) => "it names another node".to_owned(),
        Err(flaw) => text::shorten(&flaw.to_string(), 200),
    };
    tracing::warn!(%node, problem, "dropped a record");
    None
}
