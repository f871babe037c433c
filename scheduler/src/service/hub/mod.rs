//! Feeds the core its events, and carries out its effects once they are durable.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use heddle_proto::{ApplicationId, ContainerId, NodeName, Timestamp, v1};
use tokio::{
    sync::{Notify, oneshot, watch},
    time::{Instant, timeout_at},
};
use tonic::{Code, Status};

use super::{Result, board::Board, calls::Link, lock, outlet::Outlet, sites::Sites, stopping};
use crate::{
    authority::Keys,
    cluster::{Answer, Cluster, Effects, Event, MasterCall, Refusal, Report},
    store::{Change, Writer},
};

mod effects;
#[cfg(test)]
mod tests;

/// Nodes are not read while this many events wait for the store.
const MAX_BACKLOG: usize = 4096;

pub type MasterFeed = Outlet<v1::MasterEvent>;

pub struct Hub {
    cluster: Mutex<Cluster>,
    writer: Writer,
    pub keys: Arc<Keys>,
    /// Each node's current stream.
    links: Mutex<HashMap<NodeName, Arc<Link>>>,
    /// When each node's stream last broke.
    departures: Mutex<HashMap<NodeName, Instant>>,
    /// Each master's current stream.
    masters: Mutex<HashMap<ApplicationId, Arc<MasterFeed>>>,
    /// When the next tick is due, and a bell for when that comes forward.
    alarm: (Mutex<Instant>, Notify),
    pub board: Arc<Board>,
    pub sites: Arc<Sites>,
    /// Changes when a node begins to take calls, or is lost.
    pub node_news: watch::Sender<()>,
    /// Changes when a record has been stored.
    pub record_news: watch::Sender<()>,
    pub started: Instant,
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal {
            Refusal::Invalid(_) => Code::InvalidArgument,
            Refusal::Denied(_) => Code::PermissionDenied,
            Refusal::Unknown(_) => Code::NotFound,
            Refusal::Untimely(_) => Code::FailedPrecondition,
            Refusal::Full(_) => Code::ResourceExhausted,
        };
        Self::new(code, refusal.to_string())
    }
}

impl Hub {
    pub fn new(
        cluster: Cluster,
        board: Board,
        sites: Sites,
        writer: Writer,
        keys: Arc<Keys>,
    ) -> Self {
        let hub = Self {
            cluster: Mutex::new(cluster),
            writer,
            keys,
            links: Mutex::default(),
            departures: Mutex::default(),
            masters: Mutex::default(),
            alarm: (Mutex::new(Instant::now()), Notify::new()),
            board: board.into(),
            sites: sites.into(),
            node_news: watch::Sender::default(),
            record_news: watch::Sender::default(),
            started: Instant::now(),
        };
        hub.tell(Event::Tick);
        hub
    }

    pub fn inspect<T>(&self, look: impl FnOnce(&Cluster) -> T) -> T {
        look(&lock(&self.cluster))
    }

    /// No client may hear of the answer before [`Self::settled`].
    pub fn ask(&self, event: Event) -> Result<Answer> {
        self.handle(&mut lock(&self.cluster), event, || ())
    }

    /// For an event that cannot be refused.
    pub fn tell(&self, event: Event) {
        let _ = self.ask(event);
    }

    /// `accepted` runs before the event's effects are carried out, unless it is refused.
    ///
    /// Streams come and go only under the core's lock, or an old one's end could be taken for that
    /// of the one that has just replaced it.
    fn handle(
        &self,
        cluster: &mut Cluster,
        event: Event,
        accepted: impl FnOnce(),
    ) -> Result<Answer> {
        let Effects { writes, outputs, answer } = cluster.handle(Timestamp::now(), event)?;
        accepted();
        self.carry_out(writes, outputs);
        let (due, (alarm, bell)) = (Instant::now() + cluster.next_tick(), &self.alarm);
        if due < *lock(alarm) {
            *lock(alarm) = due;
            bell.notify_one();
        }
        Ok(answer)
    }

    /// Waits until the core wants a tick, and gives it that.
    pub async fn tick(&self) {
        let (alarm, bell) = &self.alarm;
        let due = || *lock(alarm);
        *lock(alarm) = Instant::now() + self.inspect(Cluster::next_tick);
        while timeout_at(due(), bell.notified()).await.is_ok() {}
        self.tell(Event::Tick);
    }

    /// Puts an entry on one of the store's shelves, or with `None` takes it off.
    pub fn shelve(&self, shelf: &'static str, key: String, value: Option<Vec<u8>>) {
        let change = Change::Shelve { shelf: shelf.into(), key, value: value.map(Into::into) };
        self.writer.commit(vec![change], || ());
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

    pub fn links(&self) -> Vec<(NodeName, Arc<Link>)> {
        lock(&self.links).clone().into_iter().collect()
    }

    /// Since when a node that is away has been so, as far as this run of the scheduler knows.
    pub fn away_since(&self, node: &NodeName) -> Instant {
        lock(&self.departures).get(node).copied().unwrap_or(self.started)
    }

    pub fn connect(&self, node: &NodeName, link: Arc<Link>, register: v1::Register) -> Result<()> {
        let replace = || {
            if let Some(old) = lock(&self.links).insert(node.clone(), link) {
                old.outlet.close(Status::aborted(format!("another stream has joined as {node}")));
            }
        };
        let event = Event::Node(node.clone(), Report::Register(register));
        self.handle(&mut lock(&self.cluster), event, replace).map(drop)
    }

    /// A stream that has been replaced or dismissed no longer speaks for its node.
    pub fn hear(&self, node: &NodeName, link: &Arc<Link>, report: Report) {
        let mut cluster = lock(&self.cluster);
        if self.link(node).is_some_and(|current| Arc::ptr_eq(&current, link)) {
            match report {
                Report::Disconnected => {
                    lock(&self.departures).insert(node.clone(), Instant::now());
                    lock(&self.links).remove(node);
                }
                Report::Inventory(_) => self.node_news.send_replace(()),
                _ => {}
            }
            let _ = self.handle(&mut cluster, Event::Node(node.clone(), report), || ());
        }
    }

    pub fn connect_master(
        &self,
        (application, caller): (ApplicationId, Option<ContainerId>),
        believed: Vec<ContainerId>,
        feed: Arc<MasterFeed>,
    ) -> Result<Answer> {
        let call = MasterCall::Register(believed);
        self.handle(&mut lock(&self.cluster), Event::Master { application, caller, call }, || {
            if let Some(old) = lock(&self.masters).insert(application, feed) {
                old.close(Status::aborted("its master has opened another stream"));
            }
        })
    }

    pub fn disconnect_master(&self, application: ApplicationId, feed: &Arc<MasterFeed>) {
        let mut cluster = lock(&self.cluster);
        let mut masters = lock(&self.masters);
        if masters.get(&application).is_some_and(|current| Arc::ptr_eq(current, feed)) {
            masters.remove(&application);
            drop(masters);
            let _ = self.handle(&mut cluster, Event::MasterLeft(application), || ());
        }
    }
}
