//! Where the node serves partitions, and to whom.

use std::{
    io,
    net::{self, IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket},
    os::unix,
    path::Path,
    sync::Arc,
    time::Duration,
};

use heddle_proto::trust::{Address, Tls};
use nix::unistd::{geteuid, gethostname};
use tokio::{
    net::{TcpListener, UnixListener},
    sync::{Semaphore, mpsc},
    time::{sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;

use super::{Settings, serve::serve, store::Store};
use crate::error::{Context, OsError, OsResult};

/// The same as YARN's.
const DEFAULT_PORT: u16 = 13562;
const HANDSHAKES: usize = 256;
const TIME_FOR_HANDSHAKE: Duration = Duration::from_secs(10);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Serves the other agents of this machine, which have the same uid.
pub fn on_socket(
    path: &Path,
    listener: &Result<unix::net::UnixListener, String>,
    store: Arc<Store>,
) -> OsResult<Address> {
    let action = format!("listen at {}", path.display());
    let listener = listener.as_ref().map_err(|fault| OsError::new(&action, fault))?;
    let listener = listener.try_clone().and_then(UnixListener::from_std).doing(action)?;
    let (admit, callers) = mpsc::channel(1);
    tokio::spawn(serve(store, ReceiverStream::new(callers)));
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _))
                    if stream.peer_cred().is_ok_and(|it| it.uid() == geteuid().as_raw()) =>
                {
                    let _ = admit.send(stream).await;
                }
                Ok(_) => {}
                Err(_) => sleep(ACCEPT_PAUSE).await,
            }
        }
    });
    Ok(Address::Unix(path.into()))
}

/// Serves whoever shows a node's certificate.
pub fn on_port(
    settings: &Settings,
    scheduler: &Address,
    tls: Tls,
    store: Arc<Store>,
) -> OsResult<Address> {
    tls.server_config().doing("use the node's certificate")?;
    let own = own_address(scheduler).doing("find this node's address")?;
    let (wanted, host) = choose(settings.listen, scheduler, own);
    let bind = || {
        let listener = net::TcpListener::bind(wanted)?;
        listener.set_nonblocking(true)?;
        io::Result::Ok((listener.local_addr()?.port(), TcpListener::from_std(listener)?))
    };
    let (port, listener) = bind().doing(format_args!("listen at {wanted} (shuffle.listen)"))?;

    let (admit, callers) = mpsc::channel(1);
    tokio::spawn(serve(store, ReceiverStream::new(callers)));
    tokio::spawn(async move {
        let handshakes = Arc::new(Semaphore::new(HANDSHAKES));
        while let Ok(turn) = Arc::clone(&handshakes).acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let (tls, admit) = (tls.clone(), admit.clone());
            tokio::spawn(async move {
                if let Ok(Ok(stream)) = timeout(TIME_FOR_HANDSHAKE, tls.accept_node(stream)).await {
                    let _ = admit.send(stream).await;
                }
                drop(turn);
            });
        }
    });
    Ok(settings.advertise.clone().unwrap_or(Address::Tcp { host, port }))
}

/// The address that this node reaches the scheduler from. Finding it sends nothing.
fn own_address(scheduler: &Address) -> io::Result<IpAddr> {
    let Address::Tcp { host, port } = scheduler else { return Ok(Ipv4Addr::LOCALHOST.into()) };
    let mut all: Vec<_> = (host.as_str(), *port).to_socket_addrs()?.collect();
    // A link-local address means nothing without its interface.
    all.sort_by_key(SocketAddr::is_ipv6);
    let route = |to: &SocketAddr| {
        let socket = UdpSocket::bind((any_like(to.ip()), 0))?;
        socket.connect(to).and_then(|()| socket.local_addr()).map(|own| own.ip())
    };
    all.iter().map(route).reduce(Result::or).ok_or(io::ErrorKind::NotFound)?
}

fn any_like(address: IpAddr) -> IpAddr {
    if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }
}

/// Where to bind, and by what name other nodes reach that.
fn choose(listen: Option<SocketAddr>, scheduler: &Address, own: IpAddr) -> (SocketAddr, String) {
    // The scheduler's machine often knows its own name as loopback, but the other nodes know better.
    let public_name = match scheduler {
        Address::Tcp { host, .. } if host == "localhost" || host.parse::<IpAddr>().is_ok() => None,
        Address::Tcp { host, .. } => Some(host.clone()).filter(|_| own.is_loopback()),
        Address::Unix(_) => gethostname().ok().and_then(|name| name.into_string().ok()),
    };
    let wanted = listen.unwrap_or_else(|| match public_name {
        Some(_) => (any_like(own), DEFAULT_PORT).into(),
        // The whole cluster is on this machine, where its nodes must not collide.
        None if own.is_loopback() => (own, 0).into(),
        None => (own, DEFAULT_PORT).into(),
    });
    let by_default = || public_name.unwrap_or_else(|| own.to_string());
    (wanted, if wanted.ip().is_unspecified() { by_default() } else { wanted.ip().to_string() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_listens_where_the_others_can_reach_it() {
        for (listen, scheduler, own, bound, host) in [
            ("", "head:8030", "10.0.0.7", "10.0.0.7:13562", "10.0.0.7"),
            ("", "[fd00::1]:8030", "fd00::7", "[fd00::7]:13562", "fd00::7"),
            ("", "head:8030", "127.0.0.1", "0.0.0.0:13562", "head"),
            ("", "127.0.0.1:8030", "127.0.0.1", "127.0.0.1:0", "127.0.0.1"),
            ("", "localhost:8030", "127.0.0.1", "127.0.0.1:0", "127.0.0.1"),
            ("0.0.0.0:9", "head:8030", "10.0.0.7", "0.0.0.0:9", "10.0.0.7"),
            ("10.9.0.7:9", "head:8030", "10.0.0.7", "10.9.0.7:9", "10.9.0.7"),
        ] {
            let chosen =
                choose(listen.parse().ok(), &scheduler.parse().unwrap(), own.parse().unwrap());
            assert_eq!(chosen, (bound.parse().unwrap(), host.into()), "{scheduler} from {own}");
        }
    }
}
