//! The folders and sockets by which a node reaches its scheduler, and is reached.

use std::{
    fs::{self, DirBuilder},
    io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::{
            fs::{DirBuilderExt, FileTypeExt},
            net::UnixListener,
        },
    },
    path::{Path, PathBuf},
};

use heddle_proto::{NodeName, daemon::Dir, trust::Address};
use nix::{
    sys::stat::{Mode, umask},
    unistd::geteuid,
};

use super::identity::{IdentityFiles, give};
use crate::{
    Config,
    error::{Context, OsError, OsResult},
};

/// In the state directory: what the node remembers of its schedulers.
pub const MEMORY: &str = "link";

/// What the executor opens while it has the privilege, and holds open for its agents.
#[derive(Default)]
pub struct Access {
    pub(super) routes: Vec<Route>,
    sockets: Vec<Dir>,
    /// The node's own socket, if it dials over TLS. Callers queue there while an agent is replaced.
    pub(crate) relay: Option<UnixListener>,
    /// Otherwise, where it serves partitions to this machine's other nodes, beside the scheduler.
    pub(crate) shuffle: Option<(PathBuf, io::Result<UnixListener>)>,
}

#[derive(Clone)]
pub struct Route {
    pub written: Address,
    /// The same, by a path that the agent can pass.
    pub reach: Address,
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
