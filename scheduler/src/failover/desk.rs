//! A standby's socket. It says who leads and takes reloads, and sends every other call away.

use std::{convert::Infallible, io, sync::Arc, time::Duration};

use heddle_proto::{Timestamp, v1};
use nix::unistd::geteuid;
use tokio::{
    net::UnixStream,
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::sleep,
};
use tonic::{Status, body::Body, server::Grpc, transport::Server};
use tonic_prost::ProstCodec;
use tower::service_fn;

use crate::{
    Config,
    reload::Reloader,
    roster::Roster,
    service::{ListenError, Listeners},
};

/// Nobody may use up the descriptors that a takeover needs. The scheduler's own uid is not counted.
const MAX_GUESTS: usize = 256;
const MAX_CALLS: u32 = 16;
const MAX_MESSAGE: usize = 1024;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub struct Desk {
    listeners: Listeners,
    seats: Arc<Semaphore>,
    is_private: bool,
    roster: watch::Receiver<Roster>,
    reloader: Reloader,
}

struct Visit {
    /// `None` for root and the scheduler's own uid.
    guest: Option<OwnedSemaphorePermit>,
    is_private: bool,
    roster: watch::Receiver<Roster>,
    reloader: Reloader,
}

impl Desk {
    pub fn open(
        config: &Config,
        roster: watch::Receiver<Roster>,
        reloader: Reloader,
    ) -> Result<Self, ListenError> {
        Ok(Self {
            listeners: Listeners::bind(&Config { listen: None, ..config.clone() })?,
            seats: Arc::new(Semaphore::new(MAX_GUESTS)),
            is_private: config.private,
            roster,
            reloader,
        })
    }

    pub async fn serve_during<T>(&self, work: impl Future<Output = T>) -> T {
        let serve = async {
            loop {
                match self.listeners.unix.accept().await {
                    Ok((stream, _)) => self.admit(stream).await.unwrap_or_default(),
                    Err(_) => sleep(ACCEPT_RETRY).await,
                }
            }
        };
        tokio::select! {
            done = work => done,
            never = serve => never,
        }
    }

    async fn admit(&self, stream: UnixStream) -> Option<()> {
        let is_guest = ![0, geteuid().as_raw()].contains(&stream.peer_cred().ok()?.uid());
        let visit = Arc::new(Visit {
            guest: is_guest.then(|| self.seats.clone().try_acquire_owned()).transpose().ok()?,
            is_private: self.is_private,
            roster: self.roster.clone(),
            reloader: self.reloader.clone(),
        });
        let service = service_fn(move |request: http::Request<Body>| {
            let visit = visit.clone();
            async move { Ok::<_, Infallible>(visit.answer(request).await) }
        });
        // This returns at once, and the connection goes on in a task that holds the service.
        let server = Server::builder().max_concurrent_streams(MAX_CALLS);
        server.serve_with_incoming(service, tokio_stream::once(io::Result::Ok(stream))).await.ok()
    }
}

impl Visit {
    async fn answer(&self, request: http::Request<Body>) -> http::Response<Body> {
        let Roster { leader, standbys } = self.roster.borrow().clone();
        let is_guest = self.guest.is_some();
        let whereabouts = match request.uri().path() {
            _ if is_guest && self.is_private => "ask the leader".into(),
            "/heddle.v1.Scheduler/GetCluster" => {
                let cluster = v1::GetClusterResponse {
                    leader,
                    standbys,
                    version: env!("CARGO_PKG_VERSION").into(),
                    clock_micros: Timestamp::now().0,
                    ..Default::default()
                };
                return reply::<v1::GetClusterRequest, _>(request, Ok(cluster)).await;
            }
            "/heddle.v1.Administration/Reload" if !is_guest => {
                let outcome = self.reloader.reload().await.map_err(Status::failed_precondition);
                let outcome = outcome.map(|needs_restart| v1::ReloadResponse { needs_restart });
                return reply::<v1::ReloadRequest, _>(request, outcome).await;
            }
            _ if leader.is_empty() => "there is no leader for now".into(),
            _ => format!("the leader is at {leader}"),
        };
        Status::unavailable(format!("it is a standby: {whereabouts}")).into_http()
    }
}

async fn reply<Question, Answer>(
    request: http::Request<Body>,
    answer: Result<Answer, Status>,
) -> http::Response<Body>
where
    Question: prost::Message + Default + Send + 'static,
    Answer: prost::Message + Clone + Send + 'static,
{
    let service = service_fn(move |_: tonic::Request<Question>| {
        std::future::ready(answer.clone().map(tonic::Response::new))
    });
    let codec = ProstCodec::<Answer, Question>::default();
    Grpc::new(codec).max_decoding_message_size(MAX_MESSAGE).unary(service, request).await
}
