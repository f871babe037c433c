//! Ends a container whose logs or work directory have grown too large.
//!
//! The keeper holds stdout and stderr to the log limit as it writes them. A directory can only be
//! looked at now and then.

use std::{future, sync::Arc, time::Duration};

use heddle_proto::{Bytes, Cause};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep, sleep_until},
};

use super::{Node, seat::Seat};
use crate::{
    ipc::{journal::Plan, keeper::Decision},
    tenant_files::{Root, Walk},
};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// With only logs to watch, a node's looks are this far apart, however many containers it has.
const NODE_GAP: Duration = Duration::from_millis(250);

/// When the last such look began. Containers queue for it in the order that they fall due.
static LAST_LOOK: Mutex<Option<Instant>> = Mutex::const_new(None);

/// Holds a container to its limits for as long as `life` lasts.
pub async fn enforce<T>(
    node: &Arc<Node>,
    plan: &Plan,
    seat: Option<Seat>,
    life: impl Future<Output = T>,
) -> T {
    let watch = async {
        if let Some(seat) = seat {
            node.registry.stop(plan.container, await_breach(node, plan, seat).await);
        }
        future::pending().await
    };
    tokio::select! {
        biased;
        end = life => end,
        never = watch => never,
    }
}

async fn await_breach(node: &Arc<Node>, plan: &Plan, seat: Seat) -> Decision {
    let (started, mut took) = (Instant::now(), Duration::ZERO);
    // A warm container is first released. From then on, only the task in hand can be at fault.
    let mut inherited = plan.warm.is_none().then_some(Bytes(0));
    loop {
        sleep(pause(started.elapsed(), took)).await;
        if node.config.containers.work_dir_limit.is_none() {
            await_turn().await;
        }
        let looked = Instant::now();
        let (logs, limit) = (logs_size(node, plan, seat).await, plan.settings.log_limit_bytes);
        let breach =
            Box::pin(breach(node, plan, seat, logs.saturating_sub(inherited.unwrap_or(logs))));
        match (breach.await, inherited) {
            (Some(decision), Some(_)) => return decision,
            (breach, None) if breach.is_some() || logs > limit.times(0.5) => {
                let rule =
                    breach.map_or("its logs reached half of the node's limit".into(), |it| it.rule);
                node.registry.stop(plan.container, Decision::by_agent(Cause::Released, rule));
                inherited = Some(logs);
            }
            _ => {}
        }
        took = looked.elapsed();
    }
}

/// Older containers are looked at less often, and looking never takes a tenth of the time.
fn pause(age: Duration, last_look_took: Duration) -> Duration {
    (age / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE).max(last_look_took * 10)
}

async fn await_turn() {
    let mut last = LAST_LOOK.lock().await;
    if let Some(last) = *last {
        sleep_until(last + NODE_GAP).await;
    }
    *last = Some(Instant::now());
}

async fn breach(node: &Arc<Node>, plan: &Plan, seat: Seat, logs: Bytes) -> Option<Decision> {
    let limit = plan.settings.log_limit_bytes;
    if logs > limit {
        let rule = format!("its logs reached {logs}, beyond the node's log limit of {limit}");
        return Some(Decision::by_agent(Cause::LogLimit, rule));
    }
    let limit = node.config.containers.work_dir_limit?;
    let size = work_size(node, plan, seat, limit).await;
    (size > limit).then(|| {
        let rule = format!("its work directory passed the node's limit of {limit}");
        Decision::by_agent(Cause::DiskLimit, rule)
    })
}

/// Nothing, if the keeper's own count is the whole of it.
async fn logs_size(node: &Arc<Node>, plan: &Plan, seat: Seat) -> Bytes {
    let (disks, container) = (Arc::clone(&node.disks), plan.container);
    let own = node.logs.own_size(container).await;
    if own == Bytes(0) {
        return own;
    }
    let output = node.on_disk(move |_| seat.output_size(&disks, container)).await;
    own + output.stdout_bytes + output.stderr_bytes
}

/// The space that it takes on disk, with what lies beside it in `$LOCAL_DIRS`, counted only until
/// that is more than `enough`.
async fn work_size(node: &Arc<Node>, plan: &Plan, seat: Seat, enough: Bytes) -> Bytes {
    let root = Root::Scratch(seat.local, plan.container);
    let walk = Walk { root, globs: Vec::new(), public: false, open: false };
    let Ok(listing) = node.tenant_files.walk(&plan.user, walk).await else { return Bytes(0) };
    let count = move |_: &_| {
        let mut size = Bytes(0);
        for entry in listing.flatten() {
            size = size + Bytes(entry.disk_bytes);
            if size > enough {
                break;
            }
        }
        size
    };
    node.on_disk(count).await
}
