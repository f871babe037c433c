//! Ending the local cluster so that no process or cgroup stays behind.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result};
use heddle_proto::v1;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{Cluster, VISIT_LOCK, daemon::Member};
use crate::{
    console,
    link::{Link, refusal},
    report,
};

const TIME_FOR_VISITORS: Duration = Duration::from_secs(2);

impl Cluster {
    /// Returns whether there was anything to stop.
    pub async fn stop(&self) -> Result<bool> {
        let _lock = self.lock().await?;
        let members = self.members_on_disk();
        let in_use =
            !self.daemons()?.is_empty() || members.iter().any(|&node| self.has_remains(node));
        let emptied = if in_use { self.empty().await } else { Ok(()) };
        self.forget_shape()?;
        self.members_on_disk().into_iter().try_for_each(|member| self.end(member))?;
        emptied.context("the daemons are stopped, but containers may remain")?;
        Ok(in_use)
    }

    /// Whether a node has containers or cgroups that only its own daemons can remove.
    fn has_remains(&self, node: Member) -> bool {
        let dir = self.state_dir(node);
        let cgroup = fs::read_to_string(dir.join("cgroup"));
        dir.join("nmPrivate").read_dir().is_ok_and(|mut containers| containers.next().is_some())
            || cgroup.is_ok_and(|cgroup| Path::new(&cgroup).exists())
    }

    async fn empty(&self) -> Result<()> {
        let shape = self.saved_shape().ok().flatten().unwrap_or_default();
        self.bring_up(&shape).await?;
        kill_all(&Link::dial(&self.socket()).await?).await?;
        let visitors = self.open(VISIT_LOCK)?;
        let gone = async {
            while visitors.try_lock().is_err() {
                sleep(Duration::from_millis(5)).await;
            }
        };
        // One that is still there has a blocked stdout, or follows the audit for ever.
        let _ = timeout(TIME_FOR_VISITORS, gone).await;
        Ok(())
    }
}

/// Kills them all at once, so that their graces overlap.
async fn kill_all(link: &Link) -> Result<()> {
    let mut before = String::new();
    let mut kills = JoinSet::new();
    loop {
        let request = v1::ListApplicationsRequest { before, ..Default::default() };
        let page = link.stub().list_applications(request).await.map_err(refusal)?.into_inner();
        let Some(oldest) = page.applications.last() else { break };
        before = oldest.id.clone();
        for application in page.applications {
            let reason = "the local cluster was stopped".into();
            let (mut stub, request) =
                (link.stub(), v1::KillRequest { target: application.id, reason });
            kills.spawn(async move { stub.kill(request).await });
        }
    }
    for killed in kills.join_all().await {
        let application = killed.map_err(refusal)?.into_inner().application.unwrap_or_default();
        report::stuck(&application).inspect(|stuck| console::note(stuck));
    }
    Ok(())
}
