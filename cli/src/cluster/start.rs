//! Bringing up whichever of the local cluster's daemons are down.

use std::{collections::BTreeMap, fs::File, thread, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use heddle_proto::v1::{self, NodeState};
use tokio::time::{sleep, timeout};

use super::{
    Cluster, Shape,
    daemon::{Member, Spawned},
};
use crate::{console, link::Link, report};

/// Generous, because loading the probes under emulation is slow.
const TIME_TO_START: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(5);

/// What must be up for a command to go ahead. If it is not, everything is started.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Scheduler,
    Everything,
}

impl Cluster {
    pub async fn ensure(&self, need: Need) -> Result<()> {
        let _lock = self.lock().await?;
        if need == Need::Scheduler && self.is_up(Member::Scheduler)? {
            return Ok(());
        }
        self.restore(&self.saved_shape()?.unwrap_or_default()).await
    }

    /// Restarts what has died, unless the cluster was stopped on purpose.
    pub async fn revive(&self) -> Result<()> {
        let _lock = self.lock().await?;
        self.restore(&self.saved_shape()?.context("the local cluster was stopped")?).await
    }

    /// With no shape asked for, the saved one stands.
    pub async fn start(&self, asked: Option<Shape>) -> Result<()> {
        let _lock = self.lock().await?;
        let saved = self.saved_shape()?.unwrap_or_default();
        let shape = asked.unwrap_or_else(|| saved.clone());
        shape.check()?;
        ensure!(
            shape == saved || self.daemons()?.is_empty(),
            "the local cluster in {} is already running with different settings: \
             `heddle local stop` it first",
            self.home.display()
        );
        let host = self.bring_up(&shape).await?;
        self.is_first_telling();
        report::weakness(&host).inspect(|weakness| console::note(weakness));
        Ok(())
    }

    async fn restore(&self, shape: &Shape) -> Result<()> {
        if !self.is_whole(shape)? {
            let host = self.bring_up(shape).await?;
            let weakness = report::weakness(&host).filter(|_| self.is_first_telling());
            weakness.inspect(|weakness| console::note(weakness));
        }
        Ok(())
    }

    pub fn is_whole(&self, shape: &Shape) -> Result<bool> {
        shape.members().try_fold(true, |whole, member| Ok(whole && self.is_up(member)?))
    }

    /// True once for each home.
    fn is_first_telling(&self) -> bool {
        File::create_new(self.home.join("told-mode")).is_ok()
    }

    /// Returns what the nodes can enforce, once they have all joined. If they never do, it ends
    /// what it started. The caller holds the lock.
    pub(super) async fn bring_up(&self, shape: &Shape) -> Result<v1::Host> {
        let mut spawned = BTreeMap::new();
        let late = |_| {
            let home = self.home.display();
            anyhow!(
                "the local cluster was not ready after {TIME_TO_START:?}: see the logs in {home}"
            )
        };
        let ready = timeout(TIME_TO_START, self.converge(shape, &mut spawned)).await;
        let ready = ready.map_err(late).flatten().and_then(|host| {
            self.save_shape(shape)?;
            Ok(host)
        });
        for mut daemon in spawned.into_values() {
            if ready.is_ok() {
                // Otherwise a daemon that died would stay a zombie for as long as we run.
                thread::Builder::new().spawn(move || daemon.child.wait())?;
            } else if let Err(error) = daemon.terminate() {
                console::note(format_args!("cannot stop a daemon of the failed cluster: {error}"));
            }
        }
        ready
    }

    /// Looks afresh each time round, because a daemon that was up may have been about to exit.
    async fn converge(
        &self,
        shape: &Shape,
        spawned: &mut BTreeMap<Member, Spawned>,
    ) -> Result<v1::Host> {
        loop {
            let mut all_up = true;
            for member in shape.members() {
                if self.is_up(member)? {
                    continue;
                }
                all_up = false;
                if let Some(daemon) = spawned.get_mut(&member) {
                    match daemon.child.try_wait()? {
                        None => continue,
                        Some(status) if status.success() => {}
                        Some(status) => {
                            bail!("the local {member} failed: {}", daemon.last_words(status)?)
                        }
                    }
                }
                spawned.insert(member, self.spawn(shape, member)?);
            }
            if all_up && let Some(host) = self.host_if_ready(shape).await {
                return Ok(host);
            }
            sleep(PAUSE).await;
        }
    }

    async fn host_if_ready(&self, shape: &Shape) -> Option<v1::Host> {
        let link = Link::dial(&self.socket()).await.ok()?;
        let nodes = link.stub().list_nodes(v1::ListNodesRequest {}).await.ok()?.into_inner().nodes;
        let joined = |member: Member| {
            let node = nodes.iter().find(|node| node.name == member.to_string())?;
            // One that is drained or set aside has joined too, though it takes no work.
            let away = [NodeState::Disconnected, NodeState::Lost, NodeState::Shutdown];
            (node.host.is_some() && !away.contains(&node.state())).then_some(node)
        };
        let joined: Vec<_> =
            (1..=shape.nodes).map(Member::Node).map(joined).collect::<Option<_>>()?;
        // The nodes share a machine, and so their troubles.
        let unhealthy = joined.iter().find(|node| node.state() == NodeState::Unhealthy);
        if let Some(health) = unhealthy.and_then(|node| report::health(node)) {
            console::note(format_args!(
                "{health}. To change its settings: `heddle local stop`, and then \
                 `heddle local start --agent-config FILE`"
            ));
        }
        joined.last()?.host.clone()
    }
}
