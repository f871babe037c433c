//! The agent's end of its line to the executor: it shows that it is alive, and hears when to leave.

use std::{future, time::Duration};

use heddle_proto::{Cause, Timestamp, audit::Decider};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::{
    container::Node,
    error::{Context, OsResult},
    ipc::{AsyncChannel, Channel, keeper::Decision},
};

/// How often a leaving node looks at what is left.
const LOOK: Duration = Duration::from_millis(50);
/// Logs that have not been sent by then wait on the disk for the next start.
const TIME_FOR_LOGS: Duration = Duration::from_secs(20);
/// The scheduler does not acknowledge records. One that misses this is sent at the next start.
const TIME_FOR_RECORDS: Duration = Duration::from_millis(500);

/// The first means that every container has been adopted.
#[derive(Serialize, Deserialize)]
pub struct Pulse {
    pub containers: usize,
}

/// Take no more work, end whatever is left after `patience`, and exit.
#[derive(Serialize, Deserialize)]
pub struct Leave {
    pub patience: Duration,
}

pub struct Lifeline {
    pub channel: Channel<Pulse, Leave>,
    /// With no watchdog to feed, one pulse is enough.
    pub pace: Option<Duration>,
}

impl Lifeline {
    /// Returns when the node has been drained. Run it on the thread that makes the decisions.
    pub async fn attend(self, node: &Node) -> OsResult<()> {
        let executor = AsyncChannel::new(self.channel).doing("watch the executor")?;
        let pulse = async {
            loop {
                let pulse = Pulse { containers: node.registry.count() };
                executor.send(&pulse, &[]).await.doing("reach the executor")?;
                match self.pace {
                    Some(pace) => sleep(pace).await,
                    None => future::pending().await,
                }
            }
        };
        let obey = async {
            let order = async || executor.receive().await.doing("hear the executor");
            let mut leave = order().await?;
            loop {
                leave = tokio::select! {
                    () = drain(node, leave.patience) => return Ok(()),
                    newer = order() => newer?,
                };
            }
        };
        tokio::select! {
            result = pulse => result,
            result = obey => result,
        }
    }
}

async fn drain(node: &Node, patience: Duration) {
    node.health.leave();
    tracing::info!("draining {} containers", node.registry.count());
    let _ = timeout(patience, until(|| node.registry.count() == 0)).await;
    // Again at each look, since a launch may have been on its way.
    until(|| end_all(node) == 0).await;
    let _ = timeout(TIME_FOR_LOGS, until(|| node.logs.is_idle())).await;
    sleep(TIME_FOR_RECORDS).await;
    until(|| end_all(node) == 0).await;
    tracing::info!("drained");
}

/// Starts each container's kill sequence, with its own grace. Returns how many there are.
fn end_all(node: &Node) -> usize {
    let live = node.registry.containers();
    for &container in &live {
        let rule = "its node was drained and stopped".into();
        let (cause, by, at) = (Cause::NodeLost, Decider::Agent, Timestamp::now());
        node.registry.stop(container, Decision { cause, by, rule, at });
    }
    live.len()
}

async fn until(holds: impl Fn() -> bool) {
    while !holds() {
        sleep(LOOK).await;
    }
}
