//! What a scheduler's process does whether or not it leads, and one term of leading.

use std::{future, io, path::PathBuf, time::Duration};

use heddle_proto::{
    Timestamp,
    daemon::{config::Source, metrics::Exporter, notify},
};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::watch,
};

use crate::{
    Config, Error,
    reload::{Outcome, Reloader, Requests},
    roster::Roster,
    service::{Listeners, Service},
    store::{Commits, Store, StoreError, Writer},
};

/// Runs `work` in a runtime of its own, so that no task outlives it.
pub fn in_runtime<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(32)
        .build()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_timeout(Duration::from_secs(1));
    outcome
}

pub fn store_path(config: &Config) -> PathBuf {
    config.state_dir.join("store.redb")
}

pub fn unusable(config: &Config) -> impl Fn(StoreError) -> Error + use<> {
    let path = store_path(config);
    move |error| Error::Store { path: path.clone(), error }
}

/// All that leads a cluster, built anew from the store each time.
pub struct Term {
    /// The settings that it was built with.
    config: Config,
    service: Service,
    writer: Closing,
    commits: Commits,
    epoch: u32,
    applications: usize,
}

/// However a term ends, its committing thread does.
struct Closing(Writer);

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Term {
    /// It blocks.
    pub fn begin(
        config: Config,
        store: Store,
        reloader: Reloader,
        roster: watch::Receiver<Roster>,
    ) -> Result<Self, Error> {
        let past = store.restart(Timestamp::now()).map_err(unusable(&config))?;
        let (epoch, applications) = (past.epoch, past.live.len());
        let (writer, commits) = Writer::new(store.clone());
        let service = Service::new(&config, past, store, writer.clone(), reloader, roster)?;
        Ok(Self { config, service, writer: Closing(writer), commits, epoch, applications })
    }
}

pub struct Process<'a> {
    pub settings: Settings<'a>,
    pub reloader: Reloader,
    exporter: Exporter,
    pages: axum::Router,
    stop: Stop,
}

pub struct Settings<'a> {
    pub current: Config,
    source: &'a Source,
    hangup: Signal,
    requests: Requests,
}

struct Stop {
    terminate: Signal,
    interrupt: Signal,
    reason: Option<&'static str>,
}

impl<'a> Process<'a> {
    /// It is made in a runtime, and goes on hearing its signals in later ones.
    pub fn new(source: &'a Source, current: Config, pages: axum::Router) -> io::Result<Self> {
        let (reloader, requests) = Reloader::new();
        let exporter = Exporter::start(current.metrics.as_ref().map(|it| it.open()).transpose()?)?;
        Ok(Self {
            settings: Settings { current, source, hangup: signal(SignalKind::hangup())?, requests },
            reloader,
            exporter,
            pages,
            stop: Stop {
                terminate: signal(SignalKind::terminate())?,
                interrupt: signal(SignalKind::interrupt())?,
                reason: None,
            },
        })
    }

    /// Serves until it is told to stop, it has been idle for long enough, or the store fails.
    pub async fn lead(&mut self, term: Term) -> Result<(), Error> {
        let Term { config, service, writer, commits, epoch, applications } = term;
        if config != self.settings.current {
            service.reconfigure(self.settings.current.clone()).map_err(Error::Setting)?;
        }
        let listeners = Listeners::bind(&config)?;
        notify::ready();
        tracing::info!(socket = %config.socket.display(), epoch, applications, "scheduler started");

        let mut committing = tokio::task::spawn_blocking(|| commits.run());
        let serving = service.clone().serve(listeners, self.pages.clone());
        let stopped = async {
            tokio::select! {
                served = serving => served.map(|()| "its socket closed"),
                () = service.keep_time() => Ok("idle"),
                never = self.settings.keep_reloading(Some(&service)) => never,
                // It shares the one thread with every call, and waits for the store, so a hang in
                // either shows.
                never = keep_pulsing(async || service.pulse().await) => never,
                never = self.exporter.attend(
                    async || Ok(service.pulse().await),
                    |sheet| service.measure(sheet),
                ) => never,
                reason = self.stop.asked() => Ok(reason),
            }
        };
        let (reason, committed) = tokio::select! {
            committed = &mut committing => (Ok("the store failed"), committed),
            reason = stopped => {
                notify::stopping();
                drop(writer);
                (reason, committing.await)
            }
        };
        tracing::info!(reason = reason?, "scheduler stopped");
        committed.map_err(io::Error::other)?.map_err(unusable(&config))
    }

    /// Waits for `work` while it does not lead. With `None`, it has been told to stop.
    #[cfg(feature = "etcd")]
    pub async fn wait<T>(&mut self, status: &str, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            done = work => Some(done),
            never = self.settings.keep_reloading(None) => never,
            never = keep_pulsing(async || status.to_owned()) => never,
            never = self.exporter.attend(
                async || Err(status.to_owned()),
                |sheet| crate::metrics::of_process(sheet, false),
            ) => never,
            reason = self.stop.asked() => {
                notify::stopping();
                tracing::info!(reason, "scheduler stopped");
                None
            }
        }
    }

    #[cfg(feature = "etcd")]
    pub fn is_stopping(&self) -> bool {
        self.stop.reason.is_some()
    }
}

impl Stop {
    async fn asked(&mut self) -> &'static str {
        let reason = tokio::select! {
            _ = self.terminate.recv() => "SIGTERM",
            _ = self.interrupt.recv() => "SIGINT",
        };
        self.reason.get_or_insert(reason)
    }
}

async fn keep_pulsing<T>(status: impl AsyncFn() -> String) -> T {
    while let Some(pace) = notify::pace() {
        notify::alive(&status().await);
        tokio::time::sleep(pace).await;
    }
    future::pending().await
}

impl Settings<'_> {
    async fn keep_reloading<T>(&mut self, service: Option<&Service>) -> T {
        loop {
            let asker = tokio::select! {
                Some(asker) = self.requests.recv() => Some(asker),
                _ = self.hangup.recv() => None,
            };
            notify::reloading();
            let outcome =
                self.reload(service).map_err(|fault| format!("the old settings stay: {fault}"));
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

    fn reload(&mut self, service: Option<&Service>) -> Outcome {
        let new = self.source.reload(&self.current, |key| Config::NEEDS_RESTART.contains(&key));
        let new = new.map_err(|error| error.to_string())?;
        if let Some(fault) = new.written.fault().or_else(|| new.now.fault()) {
            return Err(fault);
        }
        service.map_or(Ok(()), |service| service.reconfigure(new.now.clone()))?;
        self.current = new.now;
        Ok(new.needs_restart)
    }
}
