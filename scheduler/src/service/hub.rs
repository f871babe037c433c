//! Feeds the core its events, and carries out its effects once they are durable.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use heddle_proto::{ApplicationId, NodeName, Timestamp, v1};
use tokio::{
    sync::{oneshot, watch},
    time::Instant,
};
use tonic::Status;

use super::{
    Result,
    board::{Board, Shown},
    calls::Link,
    lock, stopping,
};
use crate::{
    Config,
    cluster::{Cluster, Effects, Event, Output, Past, Refusal, Report, Request, Write},
    store::Writer,
};

/// Nodes are not read while this many events wait for the store.
const MAX_BACKLOG: usize = 1024;

pub struct Hub {
    cluster: Mutex<Cluster>,
    writer: Writer,
    /// Each node's current stream.
    links: Mutex<HashMap<NodeName, Arc<Link>>>,
    /// When each node's stream last broke.
    departures: Mutex<HashMap<NodeName, Instant>>,
    pub board: Arc<Board>,
    /// Changes when a node begins to take calls, or is lost.
    pub node_news: watch::Sender<()>,
    /// Changes when a record has been stored.
    pub record_news: watch::Sender<()>,
    pub started: Instant,
}

impl Hub {
    pub fn new(config: &Config, past: Past, writer: Writer) -> Self {
        let board = Arc::<Board>::default();
        past.live.iter().for_each(|(application, _)| board.add(application.clone()));
        Self {
            cluster: Mutex::new(Cluster::new(config, past, Timestamp::now())),
            writer,
            links: Mutex::default(),
            departures: Mutex::default(),
            board,
            node_news: watch::Sender::default(),
            record_news: watch::Sender::default(),
            started: Instant::now(),
        }
    }

    pub fn inspect<T>(&self, look: impl FnOnce(&Cluster) -> T) -> T {
        look(&lock(&self.cluster))
    }

    pub fn submit(
        &self,
        request: Request,
        spec: v1::ContainerSpec,
    ) -> Result<ApplicationId, Refusal> {
        let mut cluster = lock(&self.cluster);
        let id = cluster.next_application();
        self.carry_out(cluster.handle(Timestamp::now(), Event::Submit(request, spec.into()))?);
        Ok(id)
    }

    /// For any event but a submission, which alone can be refused.
    pub fn tell(&self, event: Event) {
        self.carry_out(lock(&self.cluster).handle(Timestamp::now(), event).unwrap_or_default());
    }

    /// Waits until everything that has been decided so far is durable, and has been carried out.
    pub async fn settled(&self) -> Result<()> {
        let (done, waiting) = oneshot::channel();
        self.writer.commit(Vec::new(), move || done.send(()).unwrap_or_default());
        waiting.await.map_err(stopping)
    }

    pub async fn keep_pace(&self) -> Result<()> {
        if self.writer.backlog() < MAX_BACKLOG { Ok(()) } else { self.settled().await }
    }

    pub fn link(&self, node: &NodeName) -> Option<Arc<Link>> {
        lock(&self.links).get(node).cloned()
    }

    /// Since when a node that is away has been so, as far as this run of the scheduler knows.
    pub fn away_since(&self, node: &NodeName) -> Instant {
        lock(&self.departures).get(node).copied().unwrap_or(self.started)
    }

    pub fn connect(&self, node: &NodeName, link: Arc<Link>, register: v1::Register) {
        if let Some(old) = lock(&self.links).insert(node.clone(), link) {
            old.close(Status::aborted(format!("another stream has joined as {node}")));
        }
        self.tell(Event::Node(node.clone(), Report::Register(register)));
    }

    /// A stream that has been replaced or dismissed no longer speaks for its node.
    pub fn hear(&self, node: &NodeName, link: &Arc<Link>, report: Report) {
        if self.link(node).is_some_and(|current| Arc::ptr_eq(&current, link)) {
            match report {
                Report::Disconnected => {
                    lock(&self.departures).insert(node.clone(), Instant::now());
                    lock(&self.links).remove(node);
                }
                Report::Inventory(_) => self.node_news.send_replace(()),
                _ => {}
            }
            self.tell(Event::Node(node.clone(), report));
        }
    }

    fn carry_out(&self, Effects { writes, outputs }: Effects) {
        if writes.is_empty() && outputs.is_empty() {
            return;
        }
        let mut record_news = None;
        for write in &writes {
            match write {
                Write::Submitted(application, _) => self.board.add(application.clone()),
                Write::Record(..) => record_news = Some(self.record_news.clone()),
                Write::Changed(_) | Write::Noted(_) => {}
            }
        }
        // An order is bound now to the stream that it was meant for. A later stream gets what it
        // lacks from its own inventory.
        let (mut orders, mut shown) = (Vec::new(), Vec::new());
        for output in outputs {
            match output {
                Output::Send(node, order) => orders.extend(self.link(&node).zip(Some(order))),
                Output::Show(application, record) => shown.push(Shown { application, record }),
                Output::Dismiss(node) => self.dismiss(&node),
            }
        }
        let board = self.board.clone();
        self.writer.commit(writes, move || {
            orders.into_iter().for_each(|(link, order)| link.send(order));
            shown.into_iter().for_each(|shown| board.show(shown));
            record_news.inspect(|news| news.send_replace(()));
        });
    }

    fn dismiss(&self, node: &NodeName) {
        tracing::warn!(%node, "node lost");
        if let Some(link) = lock(&self.links).remove(node) {
            link.close(Status::aborted(format!("{node} was silent for too long")));
        }
        self.node_news.send_replace(());
    }
}
