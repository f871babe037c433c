//! The node's socket. It passes calls on to the scheduler, with the kernel's word on who made them.

use std::{
    collections::HashMap,
    convert::Infallible,
    io,
    net::Shutdown,
    os::{fd::AsFd, unix::net},
    sync::Arc,
    time::Duration,
};

use heddle_proto::{
    trust::{
        AUTHORIZATION, RELAYED_CONTAINER, RELAYED_USER,
        peer::{self, Peer},
    },
    v1::{administration_server, masters_server, scheduler_server},
};
use http::{HeaderMap, HeaderValue, Request, Response};
use nix::unistd::{Uid, User};
use tokio::{
    net::{UnixListener, UnixStream},
    sync::{Mutex, OnceCell, OwnedSemaphorePermit, Semaphore, oneshot},
    time::sleep,
};
use tonic::{
    Status,
    body::Body,
    transport::{Channel, Server},
};
use tower::{ServiceExt, service_fn};

use crate::{
    threads::blocking,
    uplink::{Contact, Uplink},
};

const CONNECTIONS: usize = 1024;
const CONNECTIONS_PER_USER: usize = 64;
const CALLS_PER_CONNECTION: u32 = 32;
/// How much a caller can send ahead of what the scheduler has taken.
const WINDOW: u32 = 1 << 20;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// Never a service that would take the caller for the node itself.
const RELAYED: [&str; 6] = [
    scheduler_server::SERVICE_NAME,
    masters_server::SERVICE_NAME,
    administration_server::SERVICE_NAME,
    "grpc.health.v1.Health",
    "grpc.reflection.v1.ServerReflection",
    "grpc.reflection.v1alpha.ServerReflection",
];

/// A name service that hangs must not take the threads that launches need.
static LOOK_UPS: Semaphore = Semaphore::const_new(8);

pub fn start(
    listener: &net::UnixListener,
    uplink: Arc<Uplink>,
    is_gateway: bool,
) -> io::Result<()> {
    let listener = UnixListener::from_std(listener.try_clone()?)?;
    tokio::spawn(async move {
        let mut seats = Seats::default();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let Ok(peer) = peer::identify(&stream) else { continue };
            let Some(seat) = seats.take(peer.uid) else { continue };
            let (alive, gone) = oneshot::channel();
            let caller = Caller {
                peer,
                is_welcome: is_gateway || peer.container.is_some(),
                name: OnceCell::new(),
                uplink: Arc::clone(&uplink),
                upstream: Mutex::default(),
                _seat: seat,
                _alive: alive,
            };
            tokio::spawn(serve(stream, Arc::new(caller), gone));
        }
    });
    Ok(())
}

/// Bounds the connections of each uid, and of all together.
#[derive(Default)]
struct Seats(HashMap<u32, Arc<Semaphore>>);

impl Seats {
    fn take(&mut self, uid: u32) -> Option<OwnedSemaphorePermit> {
        let taken = |seats: &Arc<Semaphore>| CONNECTIONS_PER_USER - seats.available_permits();
        self.0.retain(|_, seats| taken(seats) > 0);
        if self.0.values().map(taken).sum::<usize>() >= CONNECTIONS {
            return None;
        }
        let seats =
            self.0.entry(uid).or_insert_with(|| Semaphore::new(CONNECTIONS_PER_USER).into());
        Arc::clone(seats).try_acquire_owned().ok()
    }
}

/// One connection to the socket. It has one of its own to the scheduler, so that a caller who stops
/// reading holds up nobody else.
struct Caller {
    peer: Peer,
    is_welcome: bool,
    name: OnceCell<String>,
    uplink: Arc<Uplink>,
    upstream: Mutex<Option<(Contact, Channel)>>,
    _seat: OwnedSemaphorePermit,
    _alive: oneshot::Sender<()>,
}

async fn serve(
    stream: UnixStream,
    caller: Arc<Caller>,
    gone: oneshot::Receiver<()>,
) -> io::Result<()> {
    let socket = net::UnixStream::from(stream.as_fd().try_clone_to_owned()?);
    let mut recertified = caller.uplink.recertified.subscribe();
    let service = service_fn(move |request| {
        let caller = Arc::clone(&caller);
        async move { Ok::<_, Infallible>(caller.relay(request).await.unwrap_or_else(Status::into_http)) }
    });
    // This returns at once, and the connection goes on in a task that holds the service.
    Server::builder()
        .max_concurrent_streams(CALLS_PER_CONNECTION)
        .initial_connection_window_size(WINDOW)
        .serve_with_incoming(service, tokio_stream::once(io::Result::Ok(stream)))
        .await
        .map_err(io::Error::other)?;
    tokio::select! {
        _ = gone => Ok(()),
        // Clients dial again when a connection breaks.
        _ = recertified.changed() => socket.shutdown(Shutdown::Both),
    }
}

impl Caller {
    async fn relay(&self, mut request: Request<Body>) -> Result<Response<Body>, Status> {
        if !self.is_welcome {
            return Err(Status::permission_denied(
                "this node is not a gateway: log in to one that is, or ask an administrator \
                 for a credential (`heddle credential`)",
            ));
        }
        if !is_relayed(request.uri().path()) {
            return Err(Status::permission_denied("a node's socket does not relay that call"));
        }
        // A container's uid may be from the pool, and then has no name.
        let name = if self.peer.is_placed_by_root {
            None
        } else {
            Some(self.name.get_or_try_init(|| account_name(self.peer.uid)).await?.as_str())
        };
        vouch(request.headers_mut(), name, self.peer)?;
        let response = self.upstream().await?.oneshot(request).await;
        response.map_err(|_| Status::unavailable("this node has lost the scheduler"))
    }

    async fn upstream(&self) -> Result<Channel, Status> {
        let mut held = self.upstream.lock().await;
        let current = match held.take().filter(|(contact, _)| *contact == self.uplink.contact()) {
            Some(current) => current,
            None => self.uplink.dial_leader().await?,
        };
        Ok(held.insert(current).1.clone())
    }
}

fn is_relayed(path: &str) -> bool {
    let service = path.strip_prefix('/').and_then(|path| path.rsplit_once('/'));
    service.is_some_and(|(service, _)| RELAYED.contains(&service))
}

/// Replaces whatever the caller says of themselves.
fn vouch(headers: &mut HeaderMap, name: Option<&str>, peer: Peer) -> Result<(), Status> {
    let value = |text: &str| {
        let unfit = |_| Status::unauthenticated("your account's name cannot be passed on");
        HeaderValue::from_bytes(text.as_bytes()).map_err(unfit)
    };
    for key in [AUTHORIZATION, RELAYED_USER, RELAYED_CONTAINER] {
        headers.remove(key);
    }
    if let Some(name) = name {
        headers.insert(RELAYED_USER, value(name)?);
    }
    if let Some(container) = peer.container {
        headers.insert(RELAYED_CONTAINER, value(&container.to_string())?);
    }
    Ok(())
}

/// A uid without an account goes by its number.
async fn account_name(uid: u32) -> Result<String, Status> {
    let turn = LOOK_UPS.acquire().await;
    let found = blocking(move || {
        let _turn = turn;
        User::from_uid(Uid::from_raw(uid))
    });
    match found.await {
        Ok(Ok(account)) => Ok(account.map_or_else(|| uid.to_string(), |account| account.name)),
        _ => Err(Status::unavailable(format!("this node cannot look up uid {uid}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_a_caller_claims_is_passed_on() {
        let mut headers = HeaderMap::new();
        for key in [AUTHORIZATION, RELAYED_USER, RELAYED_USER, RELAYED_CONTAINER] {
            headers.append(key, HeaderValue::from_static("root"));
        }
        let peer = Peer { uid: 1000, container: None, is_placed_by_root: false };
        vouch(&mut headers, Some("alice"), peer).unwrap();
        assert_eq!(
            (headers.len(), &headers[RELAYED_USER]),
            (1, &HeaderValue::from_static("alice"))
        );
        let container = "container_1_0001_01_000001".parse().ok();
        vouch(&mut headers, None, Peer { container, is_placed_by_root: true, ..peer }).unwrap();
        assert_eq!(headers.keys().collect::<Vec<_>>(), [RELAYED_CONTAINER]);
    }

    #[test]
    fn a_caller_cannot_speak_as_the_node() {
        assert!(is_relayed("/heddle.v1.Scheduler/Submit"));
        for path in [
            "/heddle.v1.NodeLink/Join",
            "/heddle.v1.Enrollment/Enroll",
            "/heddle.v1.Scheduler/../heddle.v1.NodeLink/Join",
            "",
        ] {
            assert!(!is_relayed(path), "{path}");
        }
    }

    #[test]
    fn one_user_cannot_take_every_seat() {
        let mut seats = Seats::default();
        let greedy: Vec<_> = std::iter::from_fn(|| seats.take(1)).collect();
        assert_eq!(greedy.len(), CONNECTIONS_PER_USER);
        let others: Vec<_> = (2..).map_while(|uid| seats.take(uid)).collect();
        assert_eq!(greedy.len() + others.len(), CONNECTIONS);
        drop(greedy);
        assert!(seats.take(1).is_some());
    }
}
