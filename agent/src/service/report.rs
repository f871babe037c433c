//! What the node tells the scheduler without being asked.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use heddle_proto::{
    ContainerId,
    audit::{Chain, Head},
    daemon::Dir,
    v1::{self, node_message::Kind as Out},
};
use tokio::sync::broadcast;
use tonic::Status;

use super::link::{Outbox, closed};
use crate::{
    audit::Archive,
    container::{self, Event, Node},
};

/// In case the news of an application's end came before the last of its data.
const HOLDING_INTERVAL: Duration = Duration::from_secs(60);

pub async fn health(node: &Node, outbox: &Outbox) -> Result<Infallible, Status> {
    let mut reports = node.health.report();
    loop {
        let health = reports.borrow_and_update().clone();
        outbox.send(Out::Health(health)).await.map_err(closed)?;
        reports.changed().await.map_err(closed)?;
    }
}

/// Sends the records that the scheduler lacks, then the inventory, then each thing as it happens.
pub async fn containers(
    node: &Arc<Node>,
    welcome: &v1::Welcome,
    outbox: &Outbox,
) -> Result<Infallible, Status> {
    // A container that is missing from this list has a record that is already durable.
    let (mut live, unaccepted, events) = node.registry.subscribe();
    let mut sent = HashMap::new();
    for chain in Chain::BOTH {
        let durable = node.recorder.durable(chain);
        let (held, outbox) = (Head::from_wire(&welcome.heads, chain), outbox.clone());
        live =
            node.on_disk(move |state| catch_up(state, chain, &held, durable, &outbox, live)).await;
        sent.insert(chain, durable);
    }
    outbox
        .send(Out::Inventory(v1::Inventory { containers: live.into_values().collect() }))
        .await
        .map_err(closed)?;
    for report in unaccepted {
        outbox.send(Out::Tasks(report)).await.map_err(closed)?;
    }
    tokio::select! {
        result = follow(node, events, &sent, outbox) => result,
        result = holdings(node, outbox) => result,
        result = losses(node, outbox) => result,
        never = container::expire_reports(node) => match never {},
    }
}

/// The first also tells the scheduler what the node has lost.
async fn holdings(node: &Node, outbox: &Outbox) -> Result<Infallible, Status> {
    loop {
        let ids = node.services.applications();
        outbox.send(Out::Holding(v1::Applications { ids })).await.map_err(closed)?;
        tokio::time::sleep(HOLDING_INTERVAL).await;
    }
}

/// One that is missed is repeated by whoever still waits.
async fn losses(node: &Node, outbox: &Outbox) -> Result<Infallible, Status> {
    let mut losses = node.shuffle.losses();
    loop {
        if let Ok(lost) = losses.recv().await {
            outbox.send(Out::OutputsLost(lost)).await.map_err(closed)?;
        }
    }
}

/// Passes on each event, but for the records up to `sent`.
async fn follow(
    node: &Node,
    mut events: broadcast::Receiver<Event>,
    sent: &HashMap<Chain, u64>,
    outbox: &Outbox,
) -> Result<Infallible, Status> {
    loop {
        let message = match events.recv().await {
            Ok(Event::Changed(container)) => node.registry.status(container).map(Out::Status),
            Ok(Event::Tasks(report)) => Some(Out::Tasks((*report).clone())),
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
    state: &Dir,
    chain: Chain,
    held: &Head,
    durable: u64,
    outbox: &Outbox,
    mut live: HashMap<ContainerId, T>,
) -> HashMap<ContainerId, T> {
    let archive = Archive::new(&state.at("."));
    let ours = archive.read(chain, held.sequence.saturating_sub(1)).flatten().next();
    // Where the scheduler's head is not ours, somebody has been at the files. It gets all of them,
    // so that it loses no record and sees where the chain breaks.
    let after = if ours.is_some_and(|ours| ours.hash == held.hash) { held.sequence } else { 0 };
    for sealed in
        archive.read(chain, after).flatten().filter(|sealed| sealed.link.sequence <= durable)
    {
        live.remove(&sealed.record.container);
        let reports = container::last_reports(state, sealed.record.container);
        let mut messages = reports.into_iter().map(Out::Tasks).chain([Out::Record(sealed.line)]);
        if messages.any(|message| outbox.blocking_send(message).is_err()) {
            break;
        }
    }
    live
}
