//! The scheduler as a process: its directories, its settings, and its beginning and end.

use std::{
    fs::{self, DirBuilder, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

use heddle_proto::daemon::{
    LockError, Role,
    config::{ConfigError, Source},
};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::{
    Config,
    authority::AuthorityError,
    depot::DepotError,
    process::{Process, Term, in_runtime, store_path, unusable},
    roster::Roster,
    service::ListenError,
    store::{Store, StoreError},
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("{0}")]
    Setting(String),
    #[error("cannot create {}: {error}", .path.display())]
    Directory { path: PathBuf, error: io::Error },
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error(transparent)]
    Lock(#[from] LockError),
    #[error("cannot use the store {}: {error}", .path.display())]
    Store { path: PathBuf, error: StoreError },
    #[error("cannot read the store: {0}")]
    Read(#[from] StoreError),
    #[error(transparent)]
    Authority(#[from] AuthorityError),
    #[error(transparent)]
    Depot(#[from] DepotError),
    #[error("cannot start the scheduler: {0}")]
    Start(#[from] io::Error),
}

/// Runs the scheduler until SIGTERM, SIGINT or its idle exit. Its web port, if any, serves `pages`.
///
/// A store that can no longer be written ends it too, since nothing could be acknowledged.
/// Containers run on regardless.
pub fn run(source: &Source, pages: axum::Router) -> Result<(), Error> {
    let config: Config = source.load()?;
    if let Some(fault) = config.fault() {
        return Err(Error::Setting(fault));
    }
    // Each attached client holds a connection.
    getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most))
        .map_err(io::Error::from)?;
    create_dir(config.socket.parent().unwrap_or(Path::new("")), 0o711)?;
    create_dir(&config.state_dir, 0o700)?;
    let _lock = Role::Scheduler.claim(&config.state_dir)?;

    let open = || Store::open(&store_path(&config), &config).map_err(unusable(&config));
    let hear_signals = async { Process::new(source, config.clone(), pages).map_err(Error::Start) };
    #[cfg(feature = "etcd")]
    if let Some(settings) = &config.failover {
        return crate::failover::rounds::run(&mut in_runtime(hear_signals)?, settings, open()?);
    }
    in_runtime(async {
        let mut process = hear_signals.await?;
        let (reloader, roster) = (process.reloader.clone(), Roster::alone(&config));
        process.lead(Term::begin(config.clone(), open()?, reloader, roster)?).await
    })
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
