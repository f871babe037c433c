//! Tells nodes where partitions are, and which they need keep no longer.

use std::collections::{BTreeMap, BTreeSet};

use heddle_proto::{
    ApplicationId, Timestamp,
    v1::{self, scheduler_message},
};
use tokio::sync::watch;
use tonic::Status;

use super::{Feed, Result, Service, calls::Link, invalid, quoted, sites::Log, target::unknown};
use crate::access::NodeCaller;

/// The most sites in one message.
const PAGE: usize = 8192;

impl Service {
    /// Only a node that holds some of a job's tasks is told where its partitions are.
    pub(super) fn find_sites(
        &self,
        caller: &NodeCaller,
        request: &v1::WatchOutputsRequest,
    ) -> Result<watch::Receiver<Log>> {
        let job: ApplicationId = request.job.parse().map_err(invalid)?;
        self.hub.inspect(|cluster| {
            let application = cluster.application(job).ok_or_else(|| unknown(job))?;
            let is_caller = |node| caller.check_is(node).is_ok();
            let mut pool = cluster.containers_of(application.session().unwrap_or(job));
            let why = format!("that node holds no task of {job}");
            match cluster.nodes_of(job).any(is_caller) {
                true => Ok(()),
                // Its task may just have been recalled, which is no misdeed to be audited.
                false if pool.any(|it| is_caller(it.node())) => {
                    Err(Status::failed_precondition(why))
                }
                false => Err(Status::permission_denied(why)),
            }
        })?;
        self.hub.sites.watch(job, &request.vertex).ok_or_else(|| {
            let vertex = quoted(request.vertex.as_bytes());
            Status::not_found(format!("{job} has no vertex {vertex} that produces partitions"))
        })
    }

    pub(super) async fn feed_sites(
        self,
        mut log: watch::Receiver<Log>,
        feed: Feed<v1::WatchOutputsResponse>,
    ) -> Result<()> {
        let mut nodes = self.hub.node_news.subscribe();
        // Every node that has been named, with the address that was last given for it.
        let mut told = BTreeMap::<String, Option<String>>::new();
        let (mut sent, mut have_nodes_changed) = (0, false);
        loop {
            let sites: Vec<_> =
                log.borrow_and_update()[sent..].iter().take(PAGE).cloned().collect();
            let known = have_nodes_changed.then(|| told.keys().cloned().collect::<Vec<_>>());
            let named = sites.iter().map(|site| &site.node).filter(|node| !node.is_empty());
            let (named, mut addresses) = (BTreeSet::from_iter(named), BTreeMap::new());
            for (node, is_named) in named
                .into_iter()
                .map(|it| (it, true))
                .chain(known.iter().flatten().map(|it| (it, false)))
            {
                let address = self
                    .hub
                    .inspect(|cluster| cluster.shuffle_address(&node.parse().ok()?).cloned());
                let is_new = told.insert(node.clone(), address.clone()).flatten() != address;
                addresses
                    .extend(address.filter(|_| is_named || is_new).map(|it| (node.clone(), it)));
            }
            let is_behind = sites.len() == PAGE;
            if sent == 0 || !sites.is_empty() || !addresses.is_empty() {
                sent += sites.len();
                feed.send(v1::WatchOutputsResponse { sites, addresses }).await?;
            }
            have_nodes_changed = !is_behind
                && tokio::select! {
                    changed = log.changed() => if changed.is_ok() { false } else { return Ok(()) },
                    _ = nodes.changed() => true,
                };
        }
    }

    /// Answers a node that says whose data it holds.
    pub(super) async fn name_the_ended(&self, link: &Link, held: Vec<ApplicationId>) -> Result<()> {
        self.hub.settled().await?;
        let window = self.hub.inspect(|cluster| cluster.config().reuse.resume_window);
        let ids = self.read(move |store| {
            let (mut ids, now) = (Vec::new(), Timestamp::now());
            for origin in held {
                if !store.latest_of(origin)?.is_some_and(|it| it.has_partitions(now, window)) {
                    ids.push(origin.to_string());
                }
            }
            Ok(ids)
        });
        let ids = ids.await?;
        if !ids.is_empty() {
            link.send(scheduler_message::Kind::Ended(v1::Applications { ids }));
        }
        Ok(())
    }
}
