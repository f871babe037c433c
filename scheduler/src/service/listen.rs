//! The Unix socket and the TLS listener, and the one server behind both. Also opens the web port.

use std::{
    fs::{self, Permissions},
    io,
    net::SocketAddr,
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use heddle_proto::{
    daemon::Dir,
    v1::{
        self, administration_server::AdministrationServer, enrollment_server::EnrollmentServer,
        masters_server::MastersServer, node_link_server::NodeLinkServer,
        scheduler_server::SchedulerServer,
    },
};
use tokio::{
    net::{TcpListener, TcpSocket, UnixListener},
    sync::mpsc,
};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::{service::Routes, transport::Server};

use super::Service;
use crate::{
    Config,
    access::{Door, Guard},
    web::Port,
};

/// Above anything that fits on a command line, so that our own limit gives the clearer refusal.
const MAX_MESSAGE: usize = 8 << 20;
const MAX_ENROLLMENT: usize = 64 << 10;
/// What a call that is being slowed may have unread. A connection's window is far larger, so that
/// such calls hold up no others that a node relays beside them.
const CALL_WINDOW: u32 = 256 << 10;
const CONNECTION_WINDOW: u32 = 1 << 30;
const MAX_CALLS_ON_CONNECTION: u32 = 1 << 16;
const PING_AFTER: Duration = Duration::from_secs(20);
const BACKLOG: u32 = 4096;

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {error}")]
pub struct ListenError {
    address: String,
    error: io::Error,
}

pub struct Listeners {
    pub unix: UnixListener,
    tcp: Option<TcpListener>,
    web: Option<TcpListener>,
    _name: SocketName,
}

impl Listeners {
    pub fn bind(config: &Config) -> Result<Self, ListenError> {
        let bind = |address: SocketAddr| {
            let listen = || {
                let socket =
                    if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
                socket.set_reuseaddr(true)?;
                socket.bind(address)?;
                socket.listen(BACKLOG)
            };
            listen().map_err(|error| ListenError { address: address.to_string(), error })
        };
        let tcp = config.listen.map(bind).transpose()?;
        let web = config.web.listen.map(bind).transpose()?;
        let (unix, _name) = SocketName::bind(&config.socket)
            .map_err(|error| ListenError { address: config.socket.display().to_string(), error })?;
        Ok(Self { unix, tcp, web, _name })
    }
}

impl Service {
    pub async fn serve(self, listeners: Listeners, pages: axum::Router) -> io::Result<()> {
        tokio::spawn(self.depot.clone().keep_expiring());
        tokio::spawn(self.depot.clone().keep_sweeping());
        let guard = Guard { access: self.access.clone(), routes: self.routes().await? };
        let open =
            |it: TcpListener| Port::open(it.into_std()?, &self.config.web, guard.clone(), pages);
        let _web = listeners.web.map(open).transpose()?;
        let server = || {
            Server::builder()
                .initial_stream_window_size(CALL_WINDOW)
                .initial_connection_window_size(CONNECTION_WINDOW)
                .max_concurrent_streams(MAX_CALLS_ON_CONNECTION)
        };
        let door = Arc::new(Door::new(self.access.clone())?);
        let (local, locals) = mpsc::channel(1);
        let (remote, remotes) = mpsc::channel(1);
        let locals = ReceiverStream::new(locals).map(io::Result::Ok);
        let remotes = ReceiverStream::new(remotes).map(io::Result::Ok);
        // A local client that is stopped answers no ping, but has not gone.
        let pinging = server().http2_keepalive_interval(Some(PING_AFTER));
        let served = tokio::select! {
            served = server().serve_with_incoming(guard.clone(), locals) => served,
            served = pinging.serve_with_incoming(guard, remotes) => served,
            never = door.keep_admitting_local(&listeners.unix, local) => never,
            never = door.keep_admitting_remote(listeners.tcp.as_ref(), remote) => never,
            never = self.keep_authority() => never,
        };
        served.map_err(io::Error::other)
    }

    async fn routes(&self) -> io::Result<Routes> {
        let (health, health_service) = tonic_health::server::health_reporter();
        health.set_serving::<SchedulerServer<Self>>().await;
        health.set_serving::<NodeLinkServer<Self>>().await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(v1::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        Ok(Routes::new(health_service)
            .add_service(reflection().build_v1().map_err(io::Error::other)?)
            .add_service(reflection().build_v1alpha().map_err(io::Error::other)?)
            .add_service(SchedulerServer::new(self.clone()).max_decoding_message_size(MAX_MESSAGE))
            .add_service(MastersServer::new(self.clone()).max_decoding_message_size(MAX_MESSAGE))
            .add_service(NodeLinkServer::new(self.clone()).max_decoding_message_size(MAX_MESSAGE))
            .add_service(AdministrationServer::new(self.clone()))
            .add_service(
                EnrollmentServer::new(self.clone()).max_decoding_message_size(MAX_ENROLLMENT),
            )
            .prepare())
    }
}

/// It is removed when this is dropped.
struct SocketName {
    _dir: Dir,
    reach: PathBuf,
}

impl SocketName {
    fn bind(path: &Path) -> io::Result<(UnixListener, Self)> {
        let (dir, reach) = Dir::around(path)?;
        let is_socket = fs::symlink_metadata(&reach).is_ok_and(|file| file.file_type().is_socket());
        if is_socket && std::os::unix::net::UnixStream::connect(&reach).is_err() {
            fs::remove_file(&reach)?;
        }
        let listener = UnixListener::bind(&reach)?;
        fs::set_permissions(&reach, Permissions::from_mode(0o666))?;
        Ok((listener, Self { _dir: dir, reach }))
    }
}

impl Drop for SocketName {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.reach);
    }
}
