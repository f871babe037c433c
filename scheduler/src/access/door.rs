//! Accepts connections, and learns who is behind each.

use std::{
    future::pending,
    io,
    net::IpAddr,
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll},
    time::Duration,
};

use heddle_proto::{Timestamp, trust::peer};
use nix::sys::resource::{Resource, getrlimit};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream, UnixListener, UnixStream},
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::{Sleep, sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tonic::transport::server::Connected;

use super::{
    Access,
    identity::{Connection, Proof},
    limits::{Party, Seat},
};

/// How long a handshake may take, and then how long the first sound token may.
const PATIENCE: Duration = Duration::from_secs(10);
/// Time in which the calls on a connection are told that its certificate has expired.
const LAST_WORDS: Duration = Duration::from_secs(1);
const MAX_HANDSHAKES: usize = 1024;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub struct Door {
    access: Arc<Access>,
    descriptors: u32,
    handshakes: Semaphore,
    /// The network never takes the descriptors that the socket and the store need.
    remote_room: Arc<Semaphore>,
}

/// A stream, with what is known of its other end.
pub struct Admitted<S> {
    stream: S,
    connection: Arc<Connection>,
    /// When it is closed, unless it has shown a token by then.
    deadline: Option<Pin<Box<Sleep>>>,
    _counted: (Seat, Option<OwnedSemaphorePermit>),
}

impl Door {
    pub fn new(access: Arc<Access>) -> io::Result<Self> {
        let descriptors = getrlimit(Resource::RLIMIT_NOFILE)?.0.min(1 << 24) as u32;
        let remote_room = Semaphore::new(descriptors as usize / 4 * 3).into();
        Ok(Self { access, descriptors, handshakes: Semaphore::new(MAX_HANDSHAKES), remote_room })
    }

    pub async fn keep_admitting_local<T>(
        &self,
        listener: &UnixListener,
        to: mpsc::Sender<Admitted<UnixStream>>,
    ) -> T {
        loop {
            let Some((stream, _)) = outlast(listener.accept().await).await else { continue };
            let Ok(party) = stream.peer_cred().map(|peer| Party::Uid(peer.uid())) else { continue };
            let Some(seat) = self.seat(&party) else { continue };
            let proof = peer::identify(&stream)
                .map_or_else(|why| Proof::Unsound(why.to_string()), Proof::Kernel);
            let connection = Arc::new(Connection { party, proof, has_shown_token: false.into() });
            let _ = to
                .send(Admitted { stream, connection, deadline: None, _counted: (seat, None) })
                .await;
        }
    }

    pub async fn keep_admitting_remote<T>(
        self: &Arc<Self>,
        listener: Option<&TcpListener>,
        to: mpsc::Sender<Admitted<TlsStream<TcpStream>>>,
    ) -> T {
        let Some(listener) = listener else { return pending().await };
        loop {
            let room = self.remote_room.clone().acquire_owned().await.ok();
            let Some((stream, from)) = outlast(listener.accept().await).await else { continue };
            let party = Party::Host(IpAddr::to_canonical(&from.ip()));
            let Some(seat) = self.seat(&party) else { continue };
            let (door, to) = (self.clone(), to.clone());
            tokio::spawn(async move {
                let shaken = timeout(PATIENCE, door.shake_hands(stream, &seat)).await;
                let (stream, proof) = match shaken.unwrap_or_else(|late| Err(late.into())) {
                    Ok(shaken) => shaken,
                    Err(error) => return tracing::debug!(%from, %error, "a handshake failed"),
                };
                let stay = match &proof {
                    Proof::Certificate(shown) => shown.expires.since(Timestamp::now()) + LAST_WORDS,
                    _ => PATIENCE,
                };
                let deadline = Some(Box::pin(sleep(stay)));
                let connection =
                    Arc::new(Connection { party, proof, has_shown_token: false.into() });
                let _ = to
                    .send(Admitted { stream, connection, deadline, _counted: (seat, room) })
                    .await;
            });
        }
    }

    /// Counts a new connection, unless its party has too many.
    fn seat(&self, party: &Party) -> Option<Seat> {
        let most = match party {
            Party::Uid(uid) if self.access.is_owner(*uid) => 0,
            _ => self.access.policy().limits.max_connections.min(self.descriptors / 2),
        };
        let seat = self.access.seats.take(party.clone(), most);
        if seat.is_none() {
            let refusal = format!("it has {most} connections already: see limits.max_connections");
            self.access.witness(party, "").refused(&refusal);
        }
        seat
    }

    async fn shake_hands(
        &self,
        stream: TcpStream,
        seat: &Seat,
    ) -> io::Result<(TlsStream<TcpStream>, Proof)> {
        stream.set_nodelay(true)?;
        // One that says nothing takes no turn.
        stream.peek(&mut [0]).await?;
        let _turns = (seat.0.turns.acquire().await, self.handshakes.acquire().await);
        let material = self.access.authority.material().map_err(io::Error::other)?;
        let stream = TlsAcceptor::from(material.tls.clone()).accept(stream).await?;
        let proof = match stream.get_ref().1.peer_certificates() {
            Some([own, above @ ..]) => {
                material.verify(own, above).map_or_else(Proof::Unsound, Proof::Certificate)
            }
            _ => Proof::Nothing,
        };
        Ok((stream, proof))
    }
}

/// Accepting fails for want of descriptors, which trying again at once would not mend.
pub async fn outlast<T>(accepted: io::Result<T>) -> Option<T> {
    if let Err(error) = &accepted {
        tracing::warn!(%error, "cannot accept a connection");
        sleep(PAUSE_AFTER_ERROR).await;
    }
    accepted.ok()
}

impl<S: Unpin> Admitted<S> {
    fn in_time(&mut self, context: &mut Context) -> io::Result<Pin<&mut S>> {
        if self.connection.has_shown_token.load(Relaxed) {
            self.deadline = None;
        }
        if self.deadline.as_mut().is_some_and(|deadline| deadline.as_mut().poll(context).is_ready())
        {
            return Err(io::ErrorKind::TimedOut.into());
        }
        Ok(Pin::new(&mut self.stream))
    }
}

impl<S> Connected for Admitted<S> {
    type ConnectInfo = Arc<Connection>;

    fn connect_info(&self) -> Arc<Connection> {
        self.connection.clone()
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Admitted<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        into: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.in_time(context)?.poll_read(context, into)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Admitted<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.in_time(context)?.poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.in_time(context)?.poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.in_time(context)?.poll_shutdown(context)
    }
}
