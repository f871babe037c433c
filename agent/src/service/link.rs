//! The node's one stream to the scheduler.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use heddle_proto::{
    Cause, ContainerId, Timestamp,
    audit::{Chain, Decider, Head},
    text,
    v1::{
        self, node_link_client::NodeLinkClient, node_message::Kind as Out,
        scheduler_message::Kind as In,
    },
};
use tokio::sync::{broadcast, mpsc};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::{Status, Streaming};

use super::{Setup, calls::Calls};
use crate::{
    audit::Archive,
    container::{self, Event, Node},
    ipc::keeper::Decision,
};

pub type Outbox = mpsc::Sender<Out>;

const FIRST_RETRY: Duration = Duration::from_millis(5);
const SLOWEST_RETRY: Duration = Duration::from_millis(500);

/// Returns only if `exit_when_alone` says so.
pub async fn stay_connected(node: &Arc<Node>, setup: &Setup) {
    let (mut retry, mut alone_since, mut last_complaint) =
        (FIRST_RETRY, Instant::now(), String::new());
    loop {
        let Err(status) = async {
            let session = Session::open(setup).await?;
            let Err(status) = session.run(node).await;
            (retry, alone_since, last_complaint) = (FIRST_RETRY, Instant::now(), String::new());
            Err::<Infallible, _>(status)
        }
        .await;
        if status.message() != last_complaint {
            last_complaint = status.message().to_owned();
            tracing::warn!(
                "no link to the scheduler at {}: {}",
                setup.config.scheduler.display(),
                text::line(&last_complaint)
            );
        }
        if node.registry.count() > 0 {
            alone_since = Instant::now();
        } else if setup
            .config
            .exit_when_alone
            .is_some_and(|patience| alone_since.elapsed() >= patience.0)
        {
            return tracing::info!("exiting, with neither a scheduler nor a container");
        }
        tokio::time::sleep(retry).await;
        retry = (retry + retry / 2).min(SLOWEST_RETRY);
    }
}

struct Session {
    inbound: Streaming<v1::SchedulerMessage>,
    outbox: Outbox,
    welcome: v1::Welcome,
}

fn closed<E>(_: E) -> Status {
    Status::unavailable("it closed the stream")
}

impl Session {
    async fn open(setup: &Setup) -> Result<Self, Status> {
        let client = NodeLinkClient::connect(format!("unix://{}", setup.scheduler.display())).await;
        let mut client = client.map_err(|_| Status::unavailable("nothing answers there"))?;
        let (outbox, outbound) = mpsc::channel(64);
        let register = v1::Register {
            name: setup.name.to_string(),
            capacity: Some(setup.capacity.into()),
            host: Some(setup.host.clone()),
            version: env!("CARGO_PKG_VERSION").into(),
        };
        outbox.send(Out::Register(register)).await.map_err(closed)?;
        let mut inbound = client
            .join(ReceiverStream::new(outbound).map(|kind| v1::NodeMessage { kind: Some(kind) }))
            .await?
            .into_inner();
        match inbound.message().await?.and_then(|message| message.kind) {
            Some(In::Welcome(welcome)) => Ok(Self { inbound, outbox, welcome }),
            _ => Err(Status::unavailable("it did not welcome this node")),
        }
    }

    async fn run(self, node: &Arc<Node>) -> Result<Infallible, Status> {
        tracing::info!("joined the scheduler");
        let Self { inbound, outbox, welcome } = self;
        let beat = async {
            loop {
                tokio::time::sleep(
                    Duration::from_micros(welcome.heartbeat_micros).max(Duration::from_millis(10)),
                )
                .await;
                outbox.send(Out::Heartbeat(v1::Heartbeat {})).await.map_err(closed)?;
            }
        };
        tokio::select! {
            biased;
            result = obey(node, inbound, &outbox) => result,
            result = report_health(node, &outbox) => result,
            result = report(node, &welcome, &outbox) => result,
            result = beat => result,
        }
    }
}

async fn obey(
    node: &Arc<Node>,
    mut inbound: Streaming<v1::SchedulerMessage>,
    outbox: &Outbox,
) -> Result<Infallible, Status> {
    let mut calls = Calls::default();
    loop {
        match inbound.message().await?.ok_or(()).map_err(closed)?.kind {
            Some(In::Launch(launch)) => container::launch(node, launch),
            Some(In::Stop(stop)) => {
                let by = if stop.user.is_empty() {
                    Decider::Scheduler
                } else {
                    Decider::User { name: stop.user }
                };
                // A newer scheduler may know more causes, and the container must stop all the same.
                let cause = stop.cause.parse().unwrap_or(Cause::ApplicationFinished);
                if let Ok(container) = stop.container.parse() {
                    node.registry.stop(
                        container,
                        Decision { cause, by, rule: stop.rule, at: Timestamp::now() },
                    );
                }
            }
            Some(In::Call(call)) => calls.answer(node, call, outbox).await,
            Some(In::Welcome(_)) | None => {}
        }
    }
}

async fn report_health(node: &Node, outbox: &Outbox) -> Result<Infallible, Status> {
    let mut reports = node.health.report();
    loop {
        let health = reports.borrow_and_update().clone();
        outbox.send(Out::Health(health)).await.map_err(closed)?;
        reports.changed().await.map_err(closed)?;
    }
}

/// Sends the records that the scheduler lacks, then the inventory, then each thing as it happens.
async fn report(
    node: &Arc<Node>,
    welcome: &v1::Welcome,
    outbox: &Outbox,
) -> Result<Infallible, Status> {
    // A container that is missing from this list has a record that is already durable.
    let (mut live, mut events) = node.registry.subscribe();
    let mut sent = HashMap::new();
    for chain in Chain::BOTH {
        let durable = node.recorder.durable(chain);
        let (held, outbox) = (Head::from_wire(&welcome.heads, chain), outbox.clone());
        live = node
            .on_disk(move |state| {
                catch_up(&Archive::new(&state.at(".")), chain, &held, durable, &outbox, live)
            })
            .await;
        sent.insert(chain, durable);
    }
    outbox
        .send(Out::Inventory(v1::Inventory { containers: live.into_values().collect() }))
        .await
        .map_err(closed)?;
    loop {
        let message = match events.recv().await {
            Ok(Event::Changed(container)) => node.registry.status(container).map(Out::Status),
            Ok(Event::Recorded(sealed)) => (Some(&sealed.link.sequence)
                > sent.get(&sealed.link.chain))
            .then(|| Out::Record(sealed.line.clone())),
            Err(broadcast::error::RecvError::Lagged(_)) => {
                return Err(Status::aborted("it fell behind, so this node starts over"));
            }
            Err(error) => return Err(closed(error)),
        };
        if let Some(message) = message {
            outbox.send(message).await.map_err(closed)?;
        }
    }
}

/// Sends a chain from after `held` up to `durable`. Returns `live`, less the containers so ended.
fn catch_up<T>(
    archive: &Archive,
    chain: Chain,
    held: &Head,
    durable: u64,
    outbox: &Outbox,
    mut live: HashMap<ContainerId, T>,
) -> HashMap<ContainerId, T> {
    let ours = archive.read(chain, held.sequence.saturating_sub(1)).flatten().next();
    // Where the scheduler's head is not ours, somebody has been at the files. It gets all of them,
    // so that it loses no record and sees where the chain breaks.
    let after = if ours.is_some_and(|ours| ours.hash == held.hash) { held.sequence } else { 0 };
    for sealed in
        archive.read(chain, after).flatten().filter(|sealed| sealed.link.sequence <= durable)
    {
        live.remove(&sealed.record.container);
        if outbox.blocking_send(Out::Record(sealed.line)).is_err() {
            break;
        }
    }
    live
}
