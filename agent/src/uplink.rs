//! The way to the scheduler that the node's stream, its transfers and its relay all take.

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::{
            fs::{DirBuilderExt, FileTypeExt, MetadataExt, OpenOptionsExt, fchown},
            net::UnixListener,
        },
    },
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use heddle_proto::{
    NodeName,
    daemon::Dir,
    trust::{Address, Anchor, Certificate, Identity, Tls, pem},
    v1,
};
use nix::{
    sys::stat::{Mode, umask},
    unistd::geteuid,
};
use tokio::sync::watch;
use tonic::{Status, transport::Channel};

use crate::{
    Config,
    error::{Context, OsError, OsResult},
};

/// In the state directory: what the node remembers of its schedulers.
const MEMORY: &str = "link";

/// The PEM files by which a node and its scheduler know each other.
#[derive(Clone)]
pub struct IdentityFiles {
    pub authority: PathBuf,
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl IdentityFiles {
    /// In the state directory.
    pub const FOLDER: &str = "identity";

    pub fn within(folder: &Path) -> Self {
        let [authority, certificate, key] =
            ["authority.pem", "certificate.pem", "key.pem"].map(|name| folder.join(name));
        Self { authority, certificate, key }
    }

    pub fn tls(self) -> Tls {
        let identity = Identity { certificate: self.certificate, key: self.key };
        Tls { anchor: Some(Anchor::File(self.authority)), identity: Some(identity) }
    }

    /// Saves what the scheduler issued, unless it could only lock the node out.
    pub fn install(&self, issued: &v1::EnrollResponse) -> io::Result<Certificate> {
        let unsound = || io::Error::other("the scheduler sent no sound certificate");
        let chain = pem::parse_certificates(&issued.certificate_pem).ok_or_else(unsound)?;
        let certificate = Certificate::parse(&chain[0]).map_err(|_| unsound())?;
        pem::parse_certificates(&issued.authority_pem).ok_or_else(unsound)?;
        pem::write(&self.authority, &issued.authority_pem, 0o644)?;
        pem::write(&self.certificate, &issued.certificate_pem, 0o644)?;
        Ok(certificate)
    }

    /// Gives the folder, and each of the files that is there, to the agent's uid.
    pub fn hand_over(folder: &Path, uid: u32) -> io::Result<()> {
        let Self { authority, certificate, key } = Self::within(folder);
        [folder, &authority, &certificate, &key].into_iter().try_for_each(|path| give(path, uid))
    }
}

/// The agent can write in these folders, so no link there is followed, and no file that has a
/// second name is given away.
fn give(path: &Path, uid: u32) -> io::Result<()> {
    let file =
        File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path);
    let file = match file {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ELOOP)) => {
            return Ok(());
        }
        file => file?,
    };
    let found = file.metadata()?;
    let is_ours = found.is_dir() || found.is_file() && found.nlink() == 1;
    if is_ours { fchown(&file, Some(uid), Some(uid)) } else { Ok(()) }
}

/// What the executor opens while it has the privilege, and holds open for its agents.
#[derive(Default)]
pub struct Access {
    routes: Vec<Route>,
    sockets: Vec<Dir>,
    /// The node's own socket, if it dials over TLS. Callers queue there while an agent is replaced.
    pub(crate) relay: Option<UnixListener>,
    /// Otherwise, where it serves partitions to this machine's other nodes, beside the scheduler.
    pub(crate) shuffle: Option<(PathBuf, io::Result<UnixListener>)>,
}

#[derive(Clone)]
struct Route {
    written: Address,
    /// The same, by a path that the agent can pass.
    reach: Address,
}

impl Access {
    /// The process must have only one thread.
    pub fn open(config: &Config, name: &NodeName) -> OsResult<Self> {
        let [memory, identity] =
            [MEMORY, IdentityFiles::FOLDER].map(|name| config.state_dir.join(name));
        let prepare = || {
            for folder in [&memory, &identity] {
                DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            }
            if geteuid().is_root() {
                give(&memory, config.agent_uid)?;
                IdentityFiles::hand_over(&identity, config.agent_uid)?;
            }
            io::Result::Ok(())
        };
        prepare().doing(format_args!("prepare {}", config.state_dir.display()))?;

        let mut access = Self::default();
        for written in config.scheduler.0.iter().cloned() {
            let reach = if let Address::Unix(socket) = &written {
                let (dir, reach) = Dir::around(socket)
                    .doing(format_args!("open the folder of {}", socket.display()))?;
                access.sockets.push(dir);
                Address::Unix(reach)
            } else {
                written.clone()
            };
            access.routes.push(Route { written, reach });
        }
        if access.routes.is_empty() {
            return Err(OsError::new("reach a scheduler", "the setting `scheduler` names none"));
        }
        if access.sockets.len() < access.routes.len() {
            let socket = &config.socket;
            access.relay =
                Some(listen(socket).doing(format_args!("listen at {}", socket.display()))?);
        }
        if let ([Address::Unix(scheduler)], None) = (&config.scheduler.0[..], config.shuffle.listen)
        {
            let socket = scheduler.with_file_name(format!("{name}.shuffle"));
            let listener = listen(&socket);
            access.shuffle = Some((socket, listener));
        }
        Ok(access)
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let listeners = self.relay.iter().chain(self.shuffle.iter().flat_map(|(_, it)| it));
        self.sockets.iter().map(AsFd::as_fd).chain(listeners.map(AsFd::as_fd))
    }
}

fn listen(socket: &Path) -> io::Result<UnixListener> {
    fs::create_dir_all(socket.parent().unwrap_or(socket))?;
    let (_dir, reach) = Dir::around(socket)?;
    if fs::symlink_metadata(&reach).is_ok_and(|file| file.file_type().is_socket()) {
        fs::remove_file(&reach)?;
    }
    // The folder may be the scheduler's user's, who could swap a link in ahead of a chmod.
    let usual = umask(Mode::from_bits_truncate(0o111));
    let listener = UnixListener::bind(&reach);
    umask(usual);
    listener.and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
}

/// Which scheduler leads, as far as the node knows. A connection from an earlier one is stale.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Contact {
    pub route: usize,
    welcomes: u64,
}

pub struct Uplink {
    routes: Vec<Route>,
    pub identity: IdentityFiles,
    /// The folder for what must outlast this agent.
    pub memory: PathBuf,
    /// Told of each new certificate. The scheduler cuts a call when the one that it was made with
    /// expires, and that must not look like a refusal.
    pub recertified: watch::Sender<()>,
    contact: Mutex<Contact>,
}

impl Uplink {
    /// It works for as long as `state` is open.
    pub fn new(access: &Access, state: &Dir) -> Arc<Self> {
        Arc::new(Self {
            routes: access.routes.clone(),
            identity: IdentityFiles::within(&state.at(IdentityFiles::FOLDER)),
            memory: state.at(MEMORY),
            recertified: watch::Sender::default(),
            contact: Mutex::default(),
        })
    }

    #[cfg(test)]
    pub fn nowhere() -> Arc<Self> {
        let none = Address::Unix("/dev/null".into());
        let routes = vec![Route { written: none.clone(), reach: none }];
        let state = Dir::unusable("/".as_ref()).unwrap();
        Self::new(&Access { routes, ..Access::default() }, &state)
    }

    pub fn addresses(&self) -> Vec<&Address> {
        self.routes.iter().map(|route| &route.written).collect()
    }

    pub fn contact(&self) -> Contact {
        *self.contact.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn welcomed_by(&self, route: usize) {
        let mut contact = self.contact.lock().unwrap_or_else(PoisonError::into_inner);
        *contact = Contact { route, welcomes: contact.welcomes + 1 };
    }

    /// A new connection to one of [`Uplink::addresses`].
    pub async fn dial(&self, route: usize) -> Result<Channel, Status> {
        let (address, tls) = (&self.routes[route].reach, self.identity.clone().tls());
        let dialled = address.dial_among(self.routes.len(), &tls).await;
        dialled.map_err(|error| Status::unavailable(error.why))
    }

    /// A new connection to another node.
    pub async fn dial_node(&self, node: &NodeName, address: &Address) -> Result<Channel, Status> {
        let reach = match (address, &self.routes[0].reach) {
            (Address::Tcp { .. }, _) => address.clone(),
            (Address::Unix(socket), Address::Unix(scheduler)) => {
                Address::Unix(scheduler.with_file_name(socket.file_name().unwrap_or_default()))
            }
            _ => return Err(Status::unavailable("it has not joined over TLS, as this node has")),
        };
        let dialled = reach.dial_node(node, &self.identity.clone().tls()).await;
        dialled.map_err(|error| Status::unavailable(error.why))
    }

    /// A new connection to the scheduler that last welcomed this node.
    pub async fn dial_leader(&self) -> Result<(Contact, Channel), Status> {
        let contact = self.contact();
        let channel = self.dial(contact.route).await.map_err(|status| {
            let (address, why) = (&self.routes[contact.route].written, status.message());
            Status::unavailable(format!("the scheduler at {address} does not answer: {why}"))
        })?;
        Ok((contact, channel))
    }
}
