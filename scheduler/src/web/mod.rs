//! The web port. It serves pages that it is given, which call the scheduler as their viewer.
//!
//! It has a thread of its own, so that drawing a page never delays a decision.

pub mod front;
mod loopback;
mod settings;
mod tls;

use std::{
    convert::Infallible,
    io,
    net::{self, SocketAddr},
    pin::pin,
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use axum::{Router, body::Body};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    runtime::{self, Handle},
    sync::{Semaphore, oneshot},
    task::spawn_blocking,
    time::timeout,
};

pub use settings::Web;

use crate::access::{Browser, Guard, outlast};
use front::Front;
use tls::Tls;

const MAX_CONNECTIONS: usize = 512;
const MAX_HEAD: usize = 64 << 10;
/// For a handshake, and for each request's head.
const PATIENCE: Duration = Duration::from_secs(10);
/// A connection is asked to end after this long, and is cut after as long again.
const STAY: Duration = Duration::from_secs(120);

/// It is served until this is dropped.
pub struct Port {
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

struct Server {
    front: Front,
    tls: Option<Tls>,
    guard: Guard,
    scheduler: Handle,
}

impl Port {
    /// To be called on the scheduler's thread.
    pub fn open(
        listener: net::TcpListener,
        web: &Web,
        guard: Guard,
        pages: Router,
    ) -> io::Result<Self> {
        let (address, has_tls) = (listener.local_addr()?, web.has_tls());
        let url = web.origin().map_or_else(|| usual_url(address, has_tls, &guard), Ok)?;
        guard.access.visits.url.get_or_init(|| url.clone());
        let server = Arc::new(Server {
            front: Front { origin: url, has_tls, port: address.port(), pages },
            tls: has_tls.then(|| Tls::new(web, &guard.access.authority)).transpose()?,
            guard,
            scheduler: Handle::current(),
        });
        let (stop, stopped) = oneshot::channel();
        let serve = move || {
            let mut runtime = runtime::Builder::new_current_thread();
            runtime.enable_io().enable_time().max_blocking_threads(2).build()?.block_on(async {
                listener.set_nonblocking(true)?;
                tokio::spawn(server.keep_accepting(TcpListener::from_std(listener)?));
                let _dropped = stopped.await;
                io::Result::Ok(())
            })
        };
        let thread = thread::Builder::new().name("web".into()).spawn(move || {
            serve().unwrap_or_else(|error| tracing::error!(%error, "cannot serve the web port"));
        })?;
        Ok(Self { running: Some((stop, thread)) })
    }
}

/// The next term needs the address, and the store.
impl Drop for Port {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

fn usual_url(address: SocketAddr, has_tls: bool, guard: &Guard) -> io::Result<String> {
    let scheme = if has_tls { "https" } else { "http" };
    if !address.ip().is_unspecified() {
        return Ok(format!("{scheme}://{address}"));
    }
    // The scheduler's own certificate is for the names that it advertises.
    let servers = guard.access.authority.servers();
    let host = match servers.first().and_then(|server| server.rsplit_once(':')) {
        Some((host, _)) => host.to_owned(),
        None => nix::unistd::gethostname()?.to_string_lossy().into(),
    };
    Ok(format!("{scheme}://{host}:{}", address.port()))
}

impl Server {
    async fn keep_accepting(self: Arc<Self>, listener: TcpListener) {
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(place) = room.clone().acquire_owned().await {
            let Some((stream, from)) = outlast(listener.accept().await).await else { continue };
            let server = self.clone();
            tokio::spawn(async move {
                if let Err(error) = server.admit(stream, from).await {
                    tracing::debug!(%from, %error, "a web connection failed");
                }
                drop(place);
            });
        }
    }

    async fn admit(self: Arc<Self>, stream: TcpStream, from: SocketAddr) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let (own, ip) = (stream.local_addr()?, from.ip().to_canonical());
        let uid = match ip.is_loopback() {
            true => spawn_blocking(move || loopback::owner(from, own)).await?,
            false => None,
        };
        let browser = Browser::admit(self.guard.clone(), self.scheduler.clone(), ip, uid);
        let browser = Arc::new(browser.ok_or_else(|| io::Error::other("it has too many"))?);
        match self.tls.as_ref().map(Tls::acceptor) {
            Some(tls) => self.serve(timeout(PATIENCE, tls.accept(stream)).await??, browser).await,
            None => self.serve(stream, browser).await,
        }
    }

    async fn serve<S>(self: Arc<Self>, stream: S, browser: Arc<Browser>) -> io::Result<()>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let service = tower::service_fn(move |request: http::Request<_>| {
            let (server, browser, request) =
                (self.clone(), browser.clone(), request.map(Body::new));
            async move { Ok::<_, Infallible>(server.front.answer(browser, request).await) }
        });
        let mut http = Builder::new(TokioExecutor::new()).http1_only();
        http.http1().timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(MAX_HEAD);
        let connection =
            http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service));
        let mut connection = pin!(connection);
        if let Ok(ended) = timeout(STAY, &mut connection).await {
            return ended.map_err(io::Error::other);
        }
        connection.as_mut().graceful_shutdown();
        timeout(STAY, connection).await?.map_err(io::Error::other)
    }
}
