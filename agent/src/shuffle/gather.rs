//! Fetches partitions as they appear, from this node's own store or from other nodes.

use std::{
    collections::{BTreeMap, HashMap},
    future, io,
    sync::{Arc, Mutex},
    task::Poll,
    time::{Duration, Instant},
};

use heddle_proto::{
    ApplicationId, NodeName, text,
    trust::Address,
    v1::{self, shuffle_client::ShuffleClient},
};
use tokio::{
    sync::{OnceCell, Semaphore, broadcast, watch},
    task::JoinSet,
    time::{sleep, timeout},
};
use tonic::{Code, Status, transport::Channel};

use super::{
    Nest, Sites, Trouble, Want,
    agenda::{Agenda, Miss, Visit},
    nest::Delivery,
    sites::{Site, Table},
    store::Store,
};
use crate::{
    threads::{blocking, lock},
    uplink::Uplink,
};

const VISITS_PER_ERRAND: usize = 4;
const VISITS_PER_NODE: usize = 32;
/// A node that answers pings but sends nothing for this long has a disk that hangs.
const STALL: Duration = Duration::from_secs(120);
/// With more than a few to wait for, news is left to gather for a moment, so that requests are few.
const FEW: usize = 16;
const MOMENT: Duration = Duration::from_millis(20);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// A fetch for some tasks of one vertex.
pub struct Errand {
    pub job: ApplicationId,
    pub owner: ApplicationId,
    pub secret: Vec<u8>,
    pub consumer: String,
    pub sources: Vec<Arc<Sites>>,
    pub nests: Vec<Arc<Nest>>,
}

pub struct Fetcher {
    pub losses: broadcast::Sender<v1::OutputsLost>,
    node: NodeName,
    patience: Duration,
    store: Arc<Store>,
    uplink: Arc<Uplink>,
    lines: Mutex<HashMap<Arc<NodeName>, Arc<OnceCell<Channel>>>>,
    turns: Semaphore,
}

/// Why a visit ended early.
enum Halt {
    Theirs(Status),
    Ours(Trouble),
}

impl From<Status> for Halt {
    fn from(status: Status) -> Self {
        Self::Theirs(status)
    }
}

impl Errand {
    /// A producer's index in its job.
    fn index_of(&self, want: &Want) -> u64 {
        self.sources[want.source].wire.first_index + want.producer
    }
}

impl Fetcher {
    pub fn new(node: NodeName, patience: Duration, store: Arc<Store>, uplink: Arc<Uplink>) -> Self {
        let (losses, turns) = (broadcast::Sender::new(256), Semaphore::new(VISITS_PER_NODE));
        Self { losses, node, patience, store, uplink, lines: Mutex::default(), turns }
    }

    pub fn hang_up(&self) {
        lock(&self.lines).clear();
    }

    pub async fn gather(self: Arc<Self>, errand: Errand, wants: Vec<Want>) -> Result<(), Trouble> {
        let (errand, mut agenda) = (Arc::new(errand), Agenda::new(wants, self.patience));
        let mut news: Vec<_> = errand.sources.iter().map(|sites| sites.table.subscribe()).collect();
        while agenda.len() > 0 {
            let (visits, retry_at) = {
                let tables: Vec<_> = news.iter_mut().map(|it| it.borrow_and_update()).collect();
                agenda.take_due(|want| tables[want.source].site(want.producer), Instant::now())
            };
            if visits.is_empty() {
                errand.sources.iter().for_each(|sites| sites.want());
                let patience = retry_at.map_or(LONGEST_WAIT, |at| at - Instant::now());
                let _ = timeout(patience, any_change(&mut news)).await;
                if agenda.len() > FEW {
                    sleep(MOMENT).await;
                }
                continue;
            }
            let (mut visits, mut under_way) = (visits.into_iter(), JoinSet::new());
            loop {
                for visit in visits.by_ref().take(VISITS_PER_ERRAND - under_way.len()) {
                    under_way.spawn(Arc::clone(&self).visit(Arc::clone(&errand), visit));
                }
                let Some(ended) = under_way.join_next().await else { break };
                let (visit, misses) = ended.map_err(io::Error::other)??;
                self.put_back(&errand, visit, misses, &mut agenda);
            }
        }
        Ok(())
    }

    fn put_back(
        &self,
        errand: &Errand,
        visit: Visit,
        misses: Vec<Option<Miss>>,
        agenda: &mut Agenda,
    ) {
        let (Visit { node, items }, now) = (visit, Instant::now());
        let mut lost = BTreeMap::<_, BTreeMap<_, _>>::new();
        for ((item, attempt), miss) in items.into_iter().zip(misses) {
            let (Some(miss), index) = (miss, errand.index_of(&item.want)) else { continue };
            if agenda.missed(item, Site { node: Arc::clone(&node), attempt }, &miss, now) {
                let site = v1::OutputSite { index, attempt, node: node.to_string() };
                lost.entry((miss.is_certain, miss.reason)).or_default().insert(index, site);
            }
        }
        for ((certain, reason), sites) in lost {
            let (job, sites) = (errand.job.to_string(), sites.into_values().collect());
            tracing::warn!(%job, "cannot fetch from {node}: {reason}");
            let _ = self.losses.send(v1::OutputsLost { job, sites, reason, certain });
        }
    }

    /// Returns why each partition did not come, if it did not.
    async fn visit(
        self: Arc<Self>,
        errand: Arc<Errand>,
        visit: Visit,
    ) -> Result<(Visit, Vec<Option<Miss>>), Trouble> {
        let wants = || visit.items.iter().map(|(item, attempt)| (item.want, *attempt));
        let id = |(want, attempt): (Want, _)| v1::PartitionId {
            index: errand.index_of(&want),
            attempt,
            partition: want.partition,
        };
        let request = v1::FetchPartitionsRequest {
            owner: errand.owner.to_string(),
            secret: errand.secret.clone(),
            consumer: errand.consumer.clone(),
            partitions: wants().map(id).collect(),
        };
        let expected = wants().map(|(want, _)| (Arc::clone(&errand.nests[want.nest]), want));
        let delivery = Arc::new(Mutex::new(Delivery::new(expected.collect())));
        let ended = if *visit.node == self.node {
            self.read_here(request, &delivery).await
        } else {
            let address = |(want, _): (Want, _)| {
                errand.sources[want.source].table.borrow().address(&visit.node)
            };
            self.ask(&visit.node, wants().find_map(address), request, &delivery).await
        };
        let rest = match ended {
            Ok(()) => None,
            Err(Halt::Ours(trouble)) => return Err(trouble),
            Err(Halt::Theirs(status)) => {
                lock(&self.lines).remove(&visit.node);
                on_disk(&delivery, |delivery| Ok(delivery.abandon()?)).await?;
                let reason = text::line(&text::shorten(status.message(), 200));
                Some(Miss { reason, is_certain: status.code() == Code::NotFound })
            }
        };
        let outcomes = std::mem::take(&mut lock(&delivery).outcomes).into_iter();
        let mut misses: Vec<_> =
            outcomes.map(|it| it.err().map(|reason| Miss { reason, is_certain: true })).collect();
        misses.resize(visit.items.len(), rest);
        Ok((visit, misses))
    }

    async fn read_here(
        &self,
        request: v1::FetchPartitionsRequest,
        delivery: &Arc<Mutex<Delivery>>,
    ) -> Result<(), Halt> {
        let (reading, _turn) = (self.store.read(request)?, self.turns.acquire().await);
        // The copying stops if the errand is dropped.
        let wanted = Arc::new(());
        let is_wanted = Arc::downgrade(&wanted);
        let mut answers = reading.take_while(move |_| is_wanted.strong_count() > 0);
        let copy = move |delivery: &mut Delivery| answers.try_for_each(|it| delivery.take(it));
        on_disk(delivery, copy).await.map_err(Halt::Ours)
    }

    async fn ask(
        &self,
        node: &Arc<NodeName>,
        address: Option<Address>,
        request: v1::FetchPartitionsRequest,
        delivery: &Arc<Mutex<Delivery>>,
    ) -> Result<(), Halt> {
        let address = address.ok_or_else(|| Status::unavailable("it serves no partitions"))?;
        let line = Arc::clone(lock(&self.lines).entry(Arc::clone(node)).or_default());
        let channel = line.get_or_try_init(|| self.uplink.dial_node(node, &address)).await;
        let at =
            |status: Status| Status::unavailable(format!("at {address}: {}", status.message()));
        let mut client = ShuffleClient::new(channel.map_err(at)?.clone());
        let _turn = self.turns.acquire().await;
        let stalled = |_| Status::unavailable("it stopped sending");
        let mut answers =
            timeout(STALL, client.fetch_partitions(request)).await.map_err(stalled)??.into_inner();
        // Reading to the end spares the connection a reset.
        while let Some(answer) = timeout(STALL, answers.message()).await.map_err(stalled)?? {
            on_disk(delivery, |delivery| delivery.take(answer)).await.map_err(Halt::Ours)?;
        }
        if !lock(delivery).is_complete() {
            return Err(Status::unavailable("it broke off").into());
        }
        Ok(())
    }
}

async fn on_disk(
    delivery: &Arc<Mutex<Delivery>>,
    work: impl FnOnce(&mut Delivery) -> Result<(), Trouble> + Send + 'static,
) -> Result<(), Trouble> {
    let delivery = Arc::clone(delivery);
    blocking(move || work(&mut lock(&delivery))).await.map_err(io::Error::other)?
}

async fn any_change(tables: &mut [watch::Receiver<Table>]) {
    let mut changes: Vec<_> = tables.iter_mut().map(|table| Box::pin(table.changed())).collect();
    future::poll_fn(|context| {
        let has_changed = changes.iter_mut().any(|change| change.as_mut().poll(context).is_ready());
        if has_changed { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}
