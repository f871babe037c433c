//! The gRPC services, and what joins them to the core and the store.
//!
//! Everything here shares one thread. A handler calls the core directly; only the disk and the
//! account database are reached through other threads.

mod admin;
mod api;
mod attach;
mod audit;
mod backup;
mod board;
mod cache;
mod calls;
pub mod checks;
mod containers;
mod enroll;
mod files;
mod hub;
mod link;
mod listen;
mod listing;
mod logs;
mod masters;
mod outlet;
mod outputs;
mod resume;
mod sites;
mod submit;
mod target;
mod tasks;
mod usage;

use std::sync::Arc;

use heddle_proto::{Timestamp, daemon::metrics::Sheet, text};
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Status};

use board::Board;
use hub::Hub;
pub use listen::{ListenError, Listeners};
use sites::Sites;
use submit::TokenLocks;

use crate::{
    Config, Error,
    access::Access,
    authority::Authority,
    cluster::{Cluster, Event, Past},
    depot::Depot,
    reload::Reloader,
    roster::Roster,
    store::{Store, StoreError, Writer},
    sync::lock,
};

/// How many of an application's live containers are named, and how many of its records.
const MAX_EXPLAINED: usize = 100;

type Result<T, E = Status> = std::result::Result<T, E>;
type Reply<T> = Result<Response<T>>;

#[derive(Clone)]
pub struct Service {
    /// As it was at the start. The core has the latest.
    config: Arc<Config>,
    hub: Arc<Hub>,
    access: Arc<Access>,
    tokens: Arc<TokenLocks>,
    /// Held while a job that resumes another is being accepted.
    resuming: Arc<tokio::sync::Mutex<()>>,
    store: Store,
    depot: Arc<Depot>,
    reloader: Reloader,
    roster: watch::Receiver<Roster>,
    lineage: u64,
    epoch: u32,
}

impl Service {
    pub fn new(
        config: &Config,
        past: Past,
        store: Store,
        writer: Writer,
        reloader: Reloader,
        roster: watch::Receiver<Roster>,
    ) -> Result<Self, Error> {
        let (run, epoch, lineage) = (past.start, past.epoch, store.lineage()?);
        let (board, sites) = (Board::default(), Sites::default());
        for (application, _) in &past.live {
            board.add(application.clone());
            sites.open(application);
        }
        past.jobs.iter().for_each(|(job, past)| sites.add(*job, past.results.iter()));
        let cluster = Cluster::new(config, past, Timestamp::now());
        let authority = Arc::new(Authority::open(config, &store)?);
        let hub = Arc::new(Hub::new(cluster, board, sites, writer, authority.keys.clone()));
        let judge = hub.clone();
        let in_use = move |thing: &_| judge.inspect(|cluster| files::is_in_use(cluster, thing));
        Ok(Self {
            depot: Depot::new(config, store.clone(), run, in_use)?,
            access: Access::new(config, &store, authority, hub.clone())?,
            config: Arc::new(config.clone()),
            hub,
            tokens: Arc::default(),
            resuming: Arc::default(),
            store,
            reloader,
            roster,
            lineage,
            epoch,
        })
    }

    /// Gives the core its ticks. It returns when the scheduler has been idle for long enough.
    pub async fn keep_time(&self) {
        let activity = &self.access.activity;
        while self.config.exit_when_idle.is_none_or(|limit| activity.idle_for() < limit.0) {
            self.hub.tick().await;
            if self.hub.board.count() > 0 {
                activity.touch();
            }
        }
    }

    /// Changes nothing if it fails.
    pub fn reconfigure(&self, config: Config) -> Result<(), String> {
        let config = Arc::new(config);
        self.hub.ask(Event::Reconfigure(config.clone())).map_err(|it| it.message().to_owned())?;
        self.access.reconfigure(&config);
        Ok(())
    }

    /// How things stand, once the store has shown that it still commits.
    pub async fn pulse(&self) -> String {
        let _ = self.hub.settled().await;
        let nodes = self.hub.inspect(|cluster| cluster.connected_nodes().count());
        format!("nodes: {nodes}, applications: {}", self.hub.board.count())
    }

    pub fn measure(&self, sheet: &mut Sheet) {
        self.hub.inspect(|cluster| crate::metrics::of_cluster(sheet, cluster, Timestamp::now()));
    }

    /// Where nodes and remote users are told to connect: here, and wherever a standby may lead.
    fn servers(&self) -> Vec<String> {
        let mut servers = self.access.authority.servers();
        servers.extend_from_slice(&self.roster.borrow().standbys);
        servers
    }

    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Store) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T> {
        let store = self.store.clone();
        let read = tokio::task::spawn_blocking(move || read(&store)).await.map_err(stopping)?;
        read.map_err(|error| {
            Status::internal(format!("cannot read the scheduler's store: {error}"))
        })
    }
}

fn stopping<E>(_: E) -> Status {
    Status::unavailable("the scheduler is stopping")
}

fn invalid(problem: impl ToString) -> Status {
    Status::invalid_argument(problem.to_string())
}

fn require(holds: bool, problem: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(problem()) }
}

/// A user's text, fit for a message.
fn quoted(bytes: &[u8]) -> String {
    format!("'{}'", text::line(&text::shorten(&String::from_utf8_lossy(bytes), 100)))
}

/// Parses a field that may be left empty.
fn optional<T: std::str::FromStr<Err: ToString>>(field: &str) -> Result<Option<T>> {
    (!field.is_empty()).then(|| field.parse()).transpose().map_err(invalid)
}

/// The sending half of a streamed response. Sending waits for a slow client.
struct Feed<T>(mpsc::Sender<Result<T>>);

impl<T: Send + 'static> Feed<T> {
    /// Runs `produce` until it returns or the client goes away.
    fn spawn<F>(produce: impl FnOnce(Self) -> F) -> Response<ReceiverStream<Result<T>>>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (sender, receiver) = mpsc::channel(2);
        let producing = produce(Self(sender.clone()));
        tokio::spawn(async move {
            tokio::select! {
                outcome = producing => if let Err(status) = outcome {
                    let _ = sender.send(Err(status)).await;
                },
                () = sender.closed() => {}
            }
        });
        Response::new(receiver.into())
    }

    async fn send(&self, message: T) -> Result<()> {
        self.0.send(Ok(message)).await.map_err(|_| Status::cancelled("the client has gone"))
    }
}
