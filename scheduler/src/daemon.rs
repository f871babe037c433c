//! The scheduler as a process: its directories, its settings, and its beginning and end.

use std::{
    fs::{self, DirBuilder, Permissions},
    future, io,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use heddle_proto::{
    Timestamp,
    daemon::{
        LockError, Role,
        config::{ConfigError, Source},
        notify,
    },
};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::{
    Config,
    authority::AuthorityError,
    depot::DepotError,
    reload::{Outcome, Reloader, Requests},
    service::{ListenError, Listeners, Service},
    store::{Store, StoreError, Writer},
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

/// Runs the scheduler until SIGTERM, SIGINT or its idle exit.
///
/// A store that can no longer be written ends it too, since nothing could be acknowledged.
/// Containers run on regardless.
pub fn run(source: &Source) -> Result<(), Error> {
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

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(32)
        .build()?;
    let outcome = runtime.block_on(serve(source, &config));
    runtime.shutdown_timeout(Duration::from_secs(1));
    outcome
}

async fn serve(source: &Source, config: &Config) -> Result<(), Error> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let hangup = signal(SignalKind::hangup())?;

    let path = config.state_dir.join("store.redb");
    let unusable = |error| Error::Store { path: path.clone(), error };
    let store = Store::open(&path, config).map_err(unusable)?;
    let past = store.restart(Timestamp::now()).map_err(unusable)?;
    let (epoch, applications) = (past.epoch, past.live.len());
    let (writer, commits) = Writer::new(store.clone());
    let (reloader, requests) = Reloader::new();
    let service = Service::new(config, past, store, writer.clone(), reloader)?;
    let listeners = Listeners::bind(config)?;
    notify::ready();
    tracing::info!(socket = %config.socket.display(), epoch, applications, "scheduler started");

    let mut committing = tokio::task::spawn_blocking(|| commits.run());
    let stopped = async {
        tokio::select! {
            served = service.clone().serve(listeners) => served.map(|()| "its socket closed"),
            () = service.keep_time() => Ok("idle"),
            never = keep_reloading(source, config.clone(), &service, hangup, requests) => never,
            never = keep_pulsing(&service) => never,
            _ = terminate.recv() => Ok("SIGTERM"),
            _ = interrupt.recv() => Ok("SIGINT"),
        }
    };
    let (reason, committed) = tokio::select! {
        committed = &mut committing => (Ok("the store failed"), committed),
        reason = stopped => {
            notify::stopping();
            writer.close();
            (reason, committing.await)
        }
    };
    tracing::info!(reason = reason?, "scheduler stopped");
    committed.map_err(io::Error::other)?.map_err(unusable)
}

/// It shares the one thread with every call, and waits for the store, so a hang in either shows.
async fn keep_pulsing<T>(service: &Service) -> T {
    while let Some(pace) = notify::pace() {
        notify::alive(&service.pulse().await);
        tokio::time::sleep(pace).await;
    }
    future::pending().await
}

async fn keep_reloading<T>(
    source: &Source,
    mut current: Config,
    service: &Service,
    mut hangup: Signal,
    mut requests: Requests,
) -> T {
    loop {
        let asker = tokio::select! {
            Some(asker) = requests.recv() => Some(asker),
            _ = hangup.recv() => None,
        };
        notify::reloading();
        let outcome = reload(source, &mut current, service)
            .map_err(|fault| format!("the old settings stay: {fault}"));
        match &outcome {
            Ok(needs_restart) => tracing::info!(?needs_restart, "the settings were reloaded"),
            Err(refusal) => tracing::error!("{refusal}"),
        }
        notify::ready();
        if let Some(asker) = asker {
            let _gone = asker.send(outcome);
        }
    }
}

fn reload(source: &Source, current: &mut Config, service: &Service) -> Outcome {
    let new = source.reload(&*current, |key| Config::NEEDS_RESTART.contains(&key));
    let new = new.map_err(|error| error.to_string())?;
    if let Some(fault) = new.written.fault().or_else(|| new.now.fault()) {
        return Err(fault);
    }
    service.reconfigure(new.now.clone())?;
    *current = new.now;
    Ok(new.needs_restart)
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
