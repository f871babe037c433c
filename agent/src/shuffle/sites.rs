//! Where one vertex's partitions are, as the scheduler tells it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use heddle_proto::{
    ApplicationId, NodeName, text,
    trust::Address,
    v1::{self, node_link_client::NodeLinkClient},
};
use tokio::{
    runtime::Handle,
    sync::{Notify, watch},
    task::JoinSet,
    time::sleep,
};
use tonic::Status;

use crate::{depot, uplink::Uplink};

const MAX_MESSAGE: usize = 64 << 20;
const FIRST_RETRY: Duration = Duration::from_millis(20);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
pub struct Site {
    pub node: Arc<NodeName>,
    pub attempt: u32,
}

#[derive(Default)]
pub struct Table {
    /// By the producer's place in its vertex.
    sites: Vec<Option<Site>>,
    addresses: HashMap<Arc<NodeName>, Option<Address>>,
}

impl Table {
    pub fn site(&self, producer: u64) -> Option<&Site> {
        self.sites.get(producer as usize)?.as_ref()
    }

    pub fn address(&self, node: &NodeName) -> Option<Address> {
        self.addresses.get(node)?.clone()
    }

    pub fn learn(&mut self, wire: &v1::Wire, news: v1::WatchOutputsResponse) {
        for (node, address) in news.addresses {
            self.addresses.extend(node.parse().map(|node| (Arc::new(node), address.parse().ok())));
        }
        for v1::OutputSite { index, attempt, node } in news.sites {
            let place = index.checked_sub(wire.first_index).filter(|place| *place < wire.tasks);
            let Some(place) = place.map(|place| place as usize) else { continue };
            let node = node.parse().ok().map(|node| {
                let known = self.addresses.entry(Arc::new(node));
                let name = Arc::clone(known.key());
                known.or_default();
                name
            });
            self.sites.resize(self.sites.len().max(place + 1), None);
            self.sites[place] = node.map(|node| Site { node, attempt });
        }
    }
}

pub struct Sites {
    pub(super) wire: v1::Wire,
    /// It also seems to change when the stream breaks, so that whoever waits asks again.
    pub(super) table: watch::Sender<Table>,
    wanted: Arc<Notify>,
    _follower: JoinSet<()>,
}

impl Sites {
    pub(super) fn follow(
        job: ApplicationId,
        wire: &v1::Wire,
        uplink: Arc<Uplink>,
        workers: &Handle,
    ) -> Arc<Self> {
        let (table, wanted) = (watch::Sender::default(), Arc::<Notify>::default());
        let mut follower = JoinSet::new();
        follower.spawn_on(
            follow(job, wire.clone(), uplink, table.clone(), Arc::clone(&wanted)),
            workers,
        );
        Arc::new(Self { wire: wire.clone(), table, wanted, _follower: follower })
    }

    pub fn has(&self, producer: u64) -> bool {
        self.table.borrow().site(producer).is_some()
    }

    /// Has the stream opened if it is not. Nobody asks of a job that is over.
    pub(super) fn want(&self) {
        self.wanted.notify_one();
    }
}

async fn follow(
    job: ApplicationId,
    wire: v1::Wire,
    uplink: Arc<Uplink>,
    table: watch::Sender<Table>,
    wanted: Arc<Notify>,
) {
    let mut retry = FIRST_RETRY;
    loop {
        wanted.notified().await;
        let stream = async {
            let client = NodeLinkClient::new(uplink.dial_leader().await?.1);
            let request =
                v1::WatchOutputsRequest { job: job.to_string(), vertex: wire.vertex.clone() };
            let stream = client.max_decoding_message_size(MAX_MESSAGE).watch_outputs(request).await;
            let mut stream = stream?.into_inner();
            while let Some(news) = stream.message().await? {
                table.send_modify(|table| table.learn(&wire, news));
            }
            Ok::<_, Status>(())
        };
        let ended = stream.await;
        let slower = (retry * 2).min(SLOWEST_RETRY);
        if let Some(refusal) = ended.err().filter(|status| !depot::is_break(status))
            && retry < slower
            && slower == SLOWEST_RETRY
        {
            let why = text::line(refusal.message());
            tracing::warn!(%job, "cannot learn where its partitions are: {why}");
        }
        sleep(std::mem::replace(&mut retry, slower)).await;
        table.send_modify(|_| {});
    }
}
