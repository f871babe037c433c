//! The node's one stream to whichever scheduler leads.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use heddle_proto::{
    Cause, Timestamp,
    audit::Decider,
    text,
    v1::{
        self, node_link_client::NodeLinkClient, node_message::Kind as Out,
        scheduler_message::Kind as In,
    },
};
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::{Code, Status, Streaming};

use super::{Setup, admission::Admission, calls::Calls, fence::Fence, report};
use crate::{container::Node, ipc::keeper::Decision, uplink::Uplink};

pub type Outbox = mpsc::Sender<Out>;

const FIRST_RETRY: Duration = Duration::from_millis(5);
const SLOWEST_RETRY: Duration = Duration::from_millis(500);
/// Only an operator's act ends a refusal, and each one is audited.
const RETRY_WHEN_REFUSED: Duration = Duration::from_secs(2);
const TIME_FOR_WELCOME: Duration = Duration::from_secs(30);
const MAX_MESSAGE: usize = 64 << 20;
const EPOCHS: &str = "epochs";

/// Tries each address in turn. Returns only if `exit_when_alone` says so.
pub async fn stay_connected(
    node: &Arc<Node>,
    setup: &Setup,
    uplink: &Uplink,
    is_linked: &AtomicBool,
) {
    let mut admission = Admission::load(&uplink.memory);
    let mut fence = Fence::load(&uplink.memory.join(EPOCHS));
    let addresses = uplink.addresses();
    let mut complaints = vec![String::new(); addresses.len()];
    let (mut route, mut retry, mut alone_since) = (0, FIRST_RETRY, Instant::now());
    loop {
        let address = addresses[route];
        let mut recertified = uplink.recertified.subscribe();
        let opened = Session::open(node, setup, uplink, route).await;
        let status = match opened {
            Err(status) => status,
            Ok(session) => match session.check(node, uplink, &mut fence).await {
                Err(status) => status,
                Ok(()) => {
                    tracing::info!("joined the scheduler at {address}");
                    uplink.welcomed_by(route);
                    is_linked.store(true, Relaxed);
                    complaints.fill(String::new());
                    let Err(status) = tokio::select! {
                        ended = session.run(node, &mut admission) => ended,
                        _ = recertified.changed() => continue,
                    };
                    (retry, alone_since) = (FIRST_RETRY, Instant::now());
                    status
                }
            },
        };
        is_linked.store(false, Relaxed);
        if status.message() != complaints[route] {
            complaints[route] = status.message().to_owned();
            tracing::warn!(
                "no link to the scheduler at {address}: {}",
                text::line(status.message())
            );
        }
        let patience = setup.config.exit_when_alone;
        if node.registry.count() > 0 {
            alone_since = Instant::now();
        } else if patience.is_some_and(|patience| alone_since.elapsed() >= patience.0) {
            return tracing::info!("exiting, with neither a scheduler nor a container");
        }
        route = (route + 1) % addresses.len();
        if route == 0 {
            let is_refused =
                matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied);
            sleep(if is_refused { RETRY_WHEN_REFUSED } else { retry }).await;
            retry = (retry + retry / 2).min(SLOWEST_RETRY);
        }
    }
}

struct Session {
    inbound: Streaming<v1::SchedulerMessage>,
    outbox: Outbox,
    welcome: v1::Welcome,
}

pub fn closed<E>(_: E) -> Status {
    Status::unavailable("it closed the stream")
}

fn introduction(setup: &Setup, services: BTreeMap<String, String>) -> v1::Register {
    v1::Register {
        name: setup.name.to_string(),
        capacity: Some(setup.capacity.into()),
        host: Some(setup.host.clone()),
        version: env!("CARGO_PKG_VERSION").into(),
        protocol: v1::PROTOCOL,
        oldest_protocol: v1::OLDEST_PROTOCOL,
        rack: setup.config.rack.to_string(),
        labels: setup.config.labels.iter().map(ToString::to_string).collect(),
        counts: setup.config.counts().into_iter().collect(),
        services,
    }
}

fn check_protocol(chosen: u32) -> Result<(), Status> {
    let (oldest, newest) = (v1::OLDEST_PROTOCOL, v1::PROTOCOL);
    if (oldest..=newest).contains(&chosen) {
        return Ok(());
    }
    let behind = if chosen < oldest { "the scheduler" } else { "this node" };
    Err(Status::failed_precondition(format!(
        "it speaks protocol {chosen}, and this node {oldest} to {newest}: upgrade {behind}"
    )))
}

impl Session {
    async fn open(
        node: &Node,
        setup: &Setup,
        uplink: &Uplink,
        route: usize,
    ) -> Result<Self, Status> {
        let client = NodeLinkClient::new(uplink.dial(route).await?);
        let mut client = client.max_decoding_message_size(MAX_MESSAGE);
        let (outbox, outbound) = mpsc::channel(64);
        let services = node.services.listen(uplink.addresses()[route]).await;
        outbox.send(Out::Register(introduction(setup, services))).await.map_err(closed)?;
        let outbound =
            ReceiverStream::new(outbound).map(|kind| v1::NodeMessage { kind: Some(kind) });
        let greet = async {
            let mut inbound = client.join(outbound).await?.into_inner();
            let first = inbound.message().await?.and_then(|message| message.kind);
            match first {
                Some(In::Welcome(welcome)) => Ok(Self { inbound, outbox, welcome }),
                _ => Err(Status::unavailable("it did not welcome this node")),
            }
        };
        let late = |_| Status::unavailable("it did not answer in time");
        timeout(TIME_FOR_WELCOME, greet).await.map_err(late)?
    }

    /// Whether this scheduler may be obeyed. If so, no earlier one may be from now on.
    async fn check(
        &self,
        node: &Arc<Node>,
        uplink: &Uplink,
        fence: &mut Fence,
    ) -> Result<(), Status> {
        check_protocol(self.welcome.protocol)?;
        let raised = fence.admit(self.welcome.store, self.welcome.epoch);
        let raised = raised.map_err(|deposed| Status::unavailable(deposed.to_string()))?;
        if raised != *fence {
            *fence = raised.clone();
            let file = uplink.memory.join(EPOCHS);
            // A node with a full disk must still report, and hear of kills.
            if let Err(error) = node.on_disk(move |_| raised.save(&file)).await {
                tracing::error!("cannot note the scheduler's epoch: {error}");
            }
        }
        Ok(())
    }

    async fn run(self, node: &Arc<Node>, admission: &mut Admission) -> Result<Infallible, Status> {
        let Self { inbound, outbox, mut welcome } = self;
        admission.keys = welcome.keys.take().unwrap_or_default();
        let pause = Duration::from_micros(welcome.heartbeat_micros).max(Duration::from_millis(10));
        let beat = async {
            loop {
                sleep(pause).await;
                outbox.send(Out::Heartbeat(v1::Heartbeat {})).await.map_err(closed)?;
            }
        };
        tokio::select! {
            biased;
            result = obey(node, admission, inbound, &outbox) => result,
            result = report::health(node, &outbox) => result,
            result = report::containers(node, &welcome, &outbox) => result,
            result = beat => result,
        }
    }
}

async fn obey(
    node: &Arc<Node>,
    admission: &mut Admission,
    mut inbound: Streaming<v1::SchedulerMessage>,
    outbox: &Outbox,
) -> Result<Infallible, Status> {
    let mut calls = Calls::default();
    loop {
        match inbound.message().await?.ok_or(()).map_err(closed)?.kind {
            Some(In::Launch(launch)) => admission.consider(node, launch).await,
            Some(In::Stop(order)) => stop(node, order),
            Some(In::Assign(tasks)) => node.registry.assign(tasks),
            Some(In::Recall(container)) => node.registry.recall(&container),
            Some(In::Ended(ended)) => node.services.stop_applications(&ended.ids),
            Some(In::Keys(keys)) => admission.keys = keys,
            Some(In::Call(call)) => calls.answer(node, call, outbox).await,
            Some(In::Welcome(_)) | None => {}
        }
    }
}

fn stop(node: &Node, order: v1::Stop) {
    let Ok(container) = order.container.parse() else { return };
    // A newer scheduler may know more causes, and the container must stop all the same.
    let cause = order.cause.parse().unwrap_or(Cause::ApplicationFinished);
    let by = match order.user {
        _ if cause == Cause::MasterRequest => Decider::Master,
        name if name.is_empty() => Decider::Scheduler,
        name => Decider::User { name },
    };
    node.registry.stop(container, Decision { cause, by, rule: order.rule, at: Timestamp::now() });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_foreign_protocol_is_refused_with_what_to_upgrade() {
        let advice = |chosen| check_protocol(chosen).unwrap_err().message().to_owned();
        assert!(check_protocol(v1::PROTOCOL).is_ok());
        assert!(advice(v1::OLDEST_PROTOCOL - 1).ends_with("upgrade the scheduler"));
        assert!(advice(v1::PROTOCOL + 1).ends_with("upgrade this node"));
    }
}
