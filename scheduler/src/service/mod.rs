//! The gRPC services, and what joins them to the core and the store.
//!
//! Everything here shares one thread. A handler calls the core directly; only the disk and the
//! account database are reached through other threads.

mod access;
mod api;
mod attach;
mod audit;
mod board;
mod cache;
mod calls;
mod files;
mod hub;
mod idle;
mod link;
mod logs;
mod resources;
mod submit;
mod target;

use std::{
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use heddle_proto::{
    text,
    v1::{self, node_link_server::NodeLinkServer, scheduler_server::SchedulerServer},
};
use tokio::{net::UnixListener, sync::mpsc, time::MissedTickBehavior};
use tokio_stream::wrappers::{ReceiverStream, UnixListenerStream};
use tonic::Status;

use access::Gate;
use hub::Hub;
use submit::TokenLocks;

use crate::{
    Config,
    cluster::{Event, Past},
    depot::{Depot, DepotError},
    store::{Store, StoreError, Writer},
};

/// Above anything that fits on a command line, so that our own limit gives the clearer refusal.
const MAX_MESSAGE: usize = 8 << 20;

type Result<T, E = Status> = std::result::Result<T, E>;

#[derive(Clone)]
pub struct Service {
    config: Arc<Config>,
    hub: Arc<Hub>,
    gate: Arc<Gate>,
    tokens: Arc<TokenLocks>,
    store: Store,
    depot: Arc<Depot>,
}

impl Service {
    pub fn new(
        config: &Config,
        past: Past,
        store: Store,
        writer: Writer,
    ) -> Result<Self, DepotError> {
        let run = past.start;
        let hub = Arc::new(Hub::new(config, past, writer));
        let judge = hub.clone();
        let in_use = move |thing: &_| judge.inspect(|cluster| files::is_in_use(cluster, thing));
        Ok(Self {
            depot: Depot::new(config, store.clone(), run, in_use)?,
            config: Arc::new(config.clone()),
            hub,
            gate: Arc::new(Gate::new(config)),
            tokens: Arc::default(),
            store,
        })
    }

    pub async fn serve(self, listener: UnixListener) -> io::Result<()> {
        tokio::spawn(self.depot.clone().keep_expiring());
        tokio::spawn(self.depot.clone().keep_sweeping());
        let (health, health_service) = tonic_health::server::health_reporter();
        health.set_serving::<SchedulerServer<Self>>().await;
        health.set_serving::<NodeLinkServer<Self>>().await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(v1::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        tonic::transport::Server::builder()
            .add_service(health_service)
            .add_service(reflection().build_v1().map_err(io::Error::other)?)
            .add_service(reflection().build_v1alpha().map_err(io::Error::other)?)
            .add_service(SchedulerServer::new(self.clone()).max_decoding_message_size(MAX_MESSAGE))
            .add_service(NodeLinkServer::new(self).max_decoding_message_size(MAX_MESSAGE))
            .serve_with_incoming(UnixListenerStream::new(listener))
            .await
            .map_err(io::Error::other)
    }

    /// Gives the core its ticks. It returns when the scheduler has been idle for long enough.
    pub async fn keep_time(&self) {
        let mut ticks = tokio::time::interval(self.hub.inspect(|cluster| cluster.tick()));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let activity = &self.gate.activity;
        while self.config.exit_when_idle.is_none_or(|limit| activity.idle_for() < limit.0) {
            ticks.tick().await;
            if !self.hub.board.is_empty() {
                activity.touch();
            }
            self.hub.tell(Event::Tick);
        }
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

/// One call's panic must not take every later call with it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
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
    /// Runs `produce` until it returns or the client goes away. It holds `caller` until then.
    fn spawn<F>(
        caller: impl Send + 'static,
        produce: impl FnOnce(Self) -> F,
    ) -> ReceiverStream<Result<T>>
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
            drop(caller);
        });
        receiver.into()
    }

    async fn send(&self, message: T) -> Result<()> {
        self.0.send(Ok(message)).await.map_err(|_| Status::cancelled("the client has gone"))
    }
}
