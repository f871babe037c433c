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

use super::{
    Feed, Reply, Result, Service, calls::Link, checks, invalid, outlet::Outlet, quoted, require,
};
use crate::{access, cluster::Report, store::Thing};

/// How many heartbeats in a row a node misses before it is lost.
const HEARTBEATS: u64 = 5;
const MAX_LABELS: usize = 64;

type Inbox = Streaming<v1::NodeMessage>;

#[tonic::async_trait]
impl NodeLink for Service {
    type JoinStream = ReceiverStream<Result<v1::SchedulerMessage>>;
    type DownloadStream = ReceiverStream<Result<v1::Chunk>>;
    type WatchOutputsStream = ReceiverStream<Result<v1::WatchOutputsResponse>>;

    async fn join(&self, request: Request<Inbox>) -> Reply<Self::JoinStream> {
        let (caller, mut inbox) = (access::node(&request)?, request.into_inner());
        // Read before answering, so that a refusal is this call's status, and is audited.
        let Some(Kind::Register(register)) = inbox.message().await?.and_then(|it| it.kind) else {
            return Err(invalid("a node's first message must be Register"));
        };
        let node: NodeName = register.name.parse().map_err(invalid)?;
        caller.check_is(&node)?;
        let protocol = agree_on_protocol(&register)?;
        check_offer(&register).map_err(invalid)?;
        let (outlet, outbox) = Outlet::new();
        let (service, link) = (self.clone(), Arc::new(Link::new(outlet)));
        tracing::info!(%node, capacity = %Resources::from(register.capacity), "node connected");
        self.hub.connect(&node, link.clone(), register)?;
        tokio::spawn(async move {
            let outcome = tokio::select! {
                outcome = service.converse(&node, &link, protocol, inbox) => outcome,
                () = link.outlet.closed() => Ok(()),
            };
            tracing::info!(%node, "node disconnected");
            service.hub.hear(&node, &link, Report::Disconnected);
            link.outlet.close(outcome.err().unwrap_or_else(|| Status::aborted("the stream ended")));
        });
        Ok(Response::new(outbox))
    }

    async fn download(&self, request: Request<v1::DownloadRequest>) -> Reply<Self::DownloadStream> {
        let caller = access::node(&request)?;
        let v1::DownloadRequest { container, sha256 } = request.into_inner();
        let container = container.parse().map_err(invalid)?;
        let allowed = self.hub.inspect(|cluster| {
            let node = cluster.container(container)?.node();
            Some((node.clone(), cluster.uploader(node, container, &sha256)?.clone()))
        });
        let (node, submitter) = allowed.ok_or_else(|| {
            Status::permission_denied(format!("{container} is not live, or names no such upload"))
        })?;
        caller.check_is(&node)?;
        let upload = Thing::Upload { submitter, sha256 };
        Ok(Feed::spawn(|feed| self.clone().feed_upload(upload, feed)))
    }

    async fn deposit(
        &self,
        request: Request<Streaming<v1::DepositRequest>>,
    ) -> Reply<v1::DepositResponse> {
        self.take_deposit(&access::node(&request)?, request.into_inner()).await?;
        Ok(Response::new(v1::DepositResponse {}))
    }

    async fn watch_outputs(
        &self,
        request: Request<v1::WatchOutputsRequest>,
    ) -> Reply<Self::WatchOutputsStream> {
        let log = self.find_sites(&access::node(&request)?, request.get_ref())?;
        Ok(Feed::spawn(|feed| self.clone().feed_sites(log, feed)))
    }
}

fn agree_on_protocol(register: &v1::Register) -> Result<u32> {
    let v1::Register { name, version, protocol: newest, oldest_protocol: oldest, .. } = register;
    let agreed = v1::PROTOCOL.min(*newest);
    if agreed >= v1::OLDEST_PROTOCOL.max(*oldest) {
        return Ok(agreed);
    }
    let older = if *newest < v1::OLDEST_PROTOCOL { name } else { "the scheduler" };
    Err(Status::failed_precondition(format!(
        "{name} (Heddle {}) speaks protocols {oldest} to {newest}, and the scheduler (Heddle {}) \
         {} to {}: upgrade {older}",
        quoted(version.as_bytes()),
        env!("CARGO_PKG_VERSION"),
        v1::OLDEST_PROTOCOL,
        v1::PROTOCOL,
    )))
}

fn check_offer(register: &v1::Register) -> Result<(), String> {
    let capacity = Resources::from(register.capacity);
    require(capacity.memory.0 > 0 && capacity.cpus.0 > 0, || {
        format!("{} offers {capacity}, and must offer some of each", register.name)
    })?;
    checks::words("racks", Some(&register.rack).into_iter().filter(|it| !it.is_empty()), 1)?;
    checks::words("labels", register.labels.iter(), MAX_LABELS)?;
    checks::words("services", register.services.keys(), MAX_LABELS)?;
    checks::words("services' addresses", register.services.values(), MAX_LABELS)?;
    checks::counts(&register.counts)
}

impl Service {
    async fn converse(
        &self,
        node: &NodeName,
        link: &Arc<Link>,
        protocol: u32,
        mut inbox: Inbox,
    ) -> Result<()> {
        let heads = self.heads(node).await?;
        let timeout = self.hub.inspect(|cluster| cluster.config().node_timeout);
        link.send(scheduler_message::Kind::Welcome(v1::Welcome {
            heads,
            heartbeat_micros: timeout.as_micros() / HEARTBEATS,
            protocol,
            keys: Some(self.hub.keys.public()),
            store: self.lineage,
            epoch: self.epoch,
        }));
        let mut has_said_what_it_holds = false;
        while let Some(message) = inbox.message().await? {
            let report = match message.kind {
                Some(Kind::Register(_)) => return Err(invalid("a node registers only once")),
                Some(Kind::Record(line)) => open_record(node, &line),
                Some(Kind::Inventory(inventory)) => Some(Report::Inventory(inventory.containers)),
                Some(Kind::Status(status)) => Some(Report::Status(status)),
                Some(Kind::Tasks(report)) => Some(Report::Tasks(report)),
                Some(Kind::OutputsLost(lost)) => Some(Report::OutputsLost(lost)),
                Some(Kind::Holding(holding)) => {
                    let held: Vec<_> =
                        holding.ids.iter().filter_map(|id| id.parse().ok()).collect();
                    self.name_the_ended(link, held.clone()).await?;
                    // A later list could be older than a task's end that came before it.
                    let is_first = !std::mem::replace(&mut has_said_what_it_holds, true);
                    is_first.then_some(Report::Holding(held))
                }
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
