//! Keeps uploads, results and aggregated logs, within each user's quota and for a limited time.
//!
//! Bytes go into a blob with a fresh name, which is made durable and only then entered in the
//! store's index. Readers go by the index alone, so they see all of a blob or nothing. Removal
//! goes the other way round, and so a crash leaves at most a blob that nothing names.

mod archive;
mod directory;
mod intake;
mod reader;
#[cfg(feature = "etcd")]
mod snapshots;
#[cfg(test)]
mod tests;
mod upkeep;

use std::{collections::BTreeSet, fs, io, path::PathBuf, sync::Arc};

use futures_util::future::join_all;
use heddle_proto::{Bytes, Timestamp, UserName};
use tokio::sync::{Mutex, MutexGuard};

use archive::Archive;
use directory::Directory;
use intake::Arrivals;
pub use intake::Label;
pub use reader::Reader;
#[cfg(feature = "etcd")]
pub use snapshots::{Snapshot, Snapshots};

use crate::{
    Config,
    config::{self, Allowance},
    store::{Kind, Part, Store, StoreError, Thing},
};

#[derive(Debug, thiserror::Error)]
pub enum DepotError {
    #[error(
        "{owner}'s {kind} would pass {quota} even with the oldest removed: that is the \
         scheduler's depot.{kind}.quota"
    )]
    Quota { owner: UserName, kind: &'static str, quota: Bytes },
    #[error(
        "the scheduler's disk has no room: it keeps {0} free for state and audit, which is its \
         depot.reserve"
    )]
    Reserve(Bytes),
    /// The sender's fault.
    #[error("nothing was stored: {0}")]
    Refused(String),
    #[error("the scheduler's copy is damaged: {0}")]
    Damaged(io::Error),
    #[error("the scheduler cannot use {}: {error}", .path.display())]
    Directory { path: PathBuf, error: io::Error },
    /// What S3 answers can quote the operator's keys, so that goes to the log alone.
    #[error("the scheduler cannot use its S3 bucket: its own log says why")]
    Bucket,
    #[error("bad settings for the depot: {0}")]
    Settings(String),
    #[error("cannot use the scheduler's store: {0}")]
    Store(#[from] StoreError),
    #[error("the scheduler is stopping")]
    Stopping,
}

/// How many uploads are looked for in the archive at once.
const LOOK_UPS: usize = 16;

type Result<T, E = DepotError> = std::result::Result<T, E>;

pub struct Depot {
    settings: config::Depot,
    store: Store,
    local: Directory,
    /// Where logs go, if not to `local`.
    archive: Option<Arc<Archive>>,
    /// Everything goes there, since another scheduler may take over.
    shares_all: bool,
    arrivals: Arrivals,
    in_use: Box<dyn Fn(&Thing) -> bool + Send + Sync>,
    /// Held for each change to the index.
    turn: Mutex<()>,
}

/// While this is held, nothing is removed.
pub struct Claim<'a> {
    /// The uploads that are not here.
    pub missing: Vec<String>,
    _turn: Option<MutexGuard<'a, ()>>,
}

impl Depot {
    /// `run` differs for each start of the scheduler. What is `in_use` is never removed.
    pub fn new(
        config: &Config,
        store: Store,
        run: u64,
        in_use: impl Fn(&Thing) -> bool + Send + Sync + 'static,
    ) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            settings: config.depot.clone(),
            local: local_directory(config),
            archive: Archive::new(&config.depot, store.identity()?)?.map(Arc::new),
            shares_all: config.failover.is_some(),
            store,
            arrivals: Arrivals::new(run),
            in_use: Box::new(in_use),
            turn: Mutex::default(),
        }))
    }

    /// Renews a submitter's uploads, and keeps them until an application can.
    pub async fn claim(
        self: &Arc<Self>,
        submitter: UserName,
        hashes: BTreeSet<String>,
    ) -> Result<Claim<'_>> {
        if hashes.is_empty() {
            return Ok(Claim { missing: Vec::new(), _turn: None });
        }
        let _turn = Some(self.turn.lock().await);
        let found = self.blocking(move |depot| {
            let upload = |sha256: &String| Thing::Upload {
                submitter: submitter.clone(),
                sha256: sha256.clone(),
            };
            let uploads: Vec<_> = hashes.iter().map(upload).collect();
            let parts = depot.store.renew_things(&uploads, Timestamp::now())?;
            let is_whole = |part: &Part| {
                fs::metadata(depot.local.file(part.blob)).is_ok_and(|file| file.len() == part.size)
            };
            let (mut missing, mut archived) = (Vec::new(), Vec::new());
            for (sha256, part) in hashes.into_iter().zip(parts) {
                match part {
                    Some(part) if part.blob.archived => archived.push((sha256, part)),
                    Some(part) if is_whole(&part) => {}
                    _ => missing.push(sha256),
                }
            }
            Ok((missing, archived))
        });
        let (mut missing, archived) = found.await?;
        for some in archived.chunks(LOOK_UPS) {
            missing
                .extend(join_all(some.iter().map(|it| self.lacks(it))).await.into_iter().flatten());
        }
        Ok(Claim { missing, _turn })
    }

    async fn lacks(&self, (sha256, part): &(String, Part)) -> Option<String> {
        let Some(archive) = &self.archive else { return Some(sha256.clone()) };
        (archive.size(part.blob).await != Some(part.size)).then(|| sha256.clone())
    }

    /// A kind's name in the settings, and what they allow it.
    fn allowance(&self, kind: Kind) -> (&'static str, Allowance) {
        match kind {
            Kind::Uploads => ("uploads", self.settings.uploads),
            Kind::Results => ("results", self.settings.results),
            Kind::Logs => ("logs", self.settings.logs),
        }
    }

    fn archive(&self) -> Result<&Arc<Archive>> {
        let unset = "some are in a shared_dir or shared_s3, and neither is set any more";
        self.archive.as_ref().ok_or_else(|| DepotError::Settings(unset.into()))
    }

    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let depot = self.clone();
        tokio::task::spawn_blocking(move || work(&depot)).await.map_err(stopping)?
    }
}

fn local_directory(config: &Config) -> Directory {
    Directory::new(config.state_dir.join("depot"))
}

fn stopping<E>(_: E) -> DepotError {
    DepotError::Stopping
}
