//! The scheduler as a process: its directories, its socket, and its beginning and end.

use std::{
    fs::{self, DirBuilder, Permissions},
    io,
    os::unix::{
        fs::{DirBuilderExt, FileTypeExt, PermissionsExt},
        net::UnixStream,
    },
    path::{Path, PathBuf},
    time::Duration,
};

use heddle_proto::{
    Span, Timestamp,
    daemon::{Dir, LockError, Role},
};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::{
    net::UnixListener,
    signal::unix::{SignalKind, signal},
};

use crate::{
    Config,
    depot::DepotError,
    service::Service,
    store::{Store, StoreError, Writer},
};

const SHORTEST_TIMEOUT: Span = Span::millis(100);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} is too short: set it to {SHORTEST_TIMEOUT} or more")]
    TooShort(&'static str),
    #[error("cannot create {}: {error}", .path.display())]
    Directory { path: PathBuf, error: io::Error },
    #[error("cannot listen on {}: {error}", .path.display())]
    Listen { path: PathBuf, error: io::Error },
    #[error(transparent)]
    Lock(#[from] LockError),
    #[error("cannot use the store {}: {error}", .path.display())]
    Store { path: PathBuf, error: StoreError },
    #[error(transparent)]
    Depot(#[from] DepotError),
    #[error("cannot start the scheduler: {0}")]
    Start(#[from] io::Error),
}

/// Runs the scheduler until SIGTERM, SIGINT or its idle exit.
///
/// A store that can no longer be written ends it too, since nothing could be acknowledged.
/// Containers run on regardless.
pub fn run(config: Config) -> Result<(), Error> {
    for (setting, span) in [("lease", config.lease), ("node_timeout", config.node_timeout)] {
        if span < SHORTEST_TIMEOUT {
            return Err(Error::TooShort(setting));
        }
    }
    // Each attached client holds a connection.
    getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most))
        .map_err(io::Error::from)?;
    create_dir(config.socket.parent().unwrap_or(Path::new("")), 0o711)?;
    create_dir(&config.state_dir, 0o700)?;
    let _lock = Role::Scheduler.claim(&config.state_dir)?;

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(32)
        .build()?;
    let outcome = runtime.block_on(serve(&config));
    runtime.shutdown_timeout(Duration::from_secs(1));
    outcome
}

async fn serve(config: &Config) -> Result<(), Error> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    let path = config.state_dir.join("store.redb");
    let unusable = |error| Error::Store { path: path.clone(), error };
    let store = Store::open(&path, config).map_err(unusable)?;
    let past = store.restart(Timestamp::now()).map_err(unusable)?;
    let (epoch, applications) = (past.epoch, past.live.len());
    let (writer, commits) = Writer::new(store.clone());
    let service = Service::new(config, past, store, writer.clone())?;
    let (listener, _socket) = Socket::bind(&config.socket)
        .map_err(|error| Error::Listen { path: config.socket.clone(), error })?;
    tracing::info!(socket = %config.socket.display(), epoch, applications, "scheduler started");

    let mut committing = tokio::task::spawn_blocking(|| commits.run());
    let stopped = async {
        tokio::select! {
            served = service.clone().serve(listener) => served.map(|()| "its socket closed"),
            () = service.keep_time() => Ok("idle"),
            _ = terminate.recv() => Ok("SIGTERM"),
            _ = interrupt.recv() => Ok("SIGINT"),
        }
    };
    let (reason, committed) = tokio::select! {
        committed = &mut committing => (Ok("the store failed"), committed),
        reason = stopped => {
            writer.close();
            (reason, committing.await)
        }
    };
    tracing::info!(reason = reason?, "scheduler stopped");
    committed.map_err(io::Error::other)?.map_err(unusable)
}

/// Gives the mode only to a directory that it creates.
fn create_dir(path: &Path, mode: u32) -> Result<(), Error> {
    if path.as_os_str().is_empty() || path.is_dir() {
        return Ok(());
    }
    let created = DirBuilder::new().recursive(true).mode(0o755).create(path);
    created
        .and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode)))
        .map_err(|error| Error::Directory { path: path.into(), error })
}

/// The socket's name, which is removed when this is dropped.
struct Socket {
    _dir: Dir,
    reach: PathBuf,
}

impl Socket {
    fn bind(path: &Path) -> io::Result<(UnixListener, Self)> {
        let (dir, reach) = Dir::around(path)?;
        let is_socket = fs::symlink_metadata(&reach).is_ok_and(|file| file.file_type().is_socket());
        if is_socket && UnixStream::connect(&reach).is_err() {
            fs::remove_file(&reach)?;
        }
        let listener = UnixListener::bind(&reach)?;
        fs::set_permissions(&reach, Permissions::from_mode(0o666))?;
        Ok((listener, Self { _dir: dir, reach }))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.reach);
    }
}
