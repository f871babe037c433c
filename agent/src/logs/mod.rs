//! Serves containers' logs while they are on this node, and hands them over to the scheduler.
//!
//! A container is held in memory while it runs and while its logs are on their way. All that
//! stays for longer is found again on disk, by this agent or a later one.

mod config;
pub mod ledger;
mod parts;
mod shelf;
mod ship;
mod sweep;

use std::{
    collections::{HashMap, hash_map::Entry},
    io::ErrorKind,
    sync::{Arc, Mutex},
    time::Duration,
};

pub use config::Settings;
use heddle_proto::{Bytes, ContainerId, Timestamp, UserName, v1};
use ledger::Ledger;
use shelf::Shelf;
use ship::Setback;
use tokio::{
    sync::{Notify, SetOnce},
    time::{sleep, timeout},
};

use crate::{
    audit::Archive,
    depot::Depot,
    dirs::{Disk, Disks},
    tenant_files::TenantFiles,
    threads::{Shares, lock},
};

/// For each user. Each holds a part in memory, plain and compressed.
const SHIPPERS: usize = 4;
/// More than one, because a helper that was cut short looks like a file that cannot be read.
const MAX_REFUSALS: u8 = 3;
/// Whoever follows a job reads its last bytes just after its end, and they are nearest here.
const LINGER: Duration = Duration::from_secs(1);

type Held = Mutex<HashMap<ContainerId, Arc<Tracked>>>;

pub struct Logs {
    disks: Arc<Disks>,
    settings: Settings,
    files: TenantFiles,
    depot: Depot,
    audit: Arc<Archive>,
    held: Arc<Held>,
    shippers: Shares,
    /// An ended container's logs have been left to the sweeper.
    setback: Notify,
}

struct Tracked {
    shelf: Arc<Shelf>,
    user: UserName,
    ended: SetOnce<()>,
}

/// The sole right to send and remove a container's logs.
struct Claim {
    held: Arc<Held>,
    tracked: Arc<Tracked>,
}

impl Drop for Claim {
    fn drop(&mut self) {
        lock(&self.held).remove(&self.tracked.shelf.container);
    }
}

/// Where an ended container's logs stand.
enum Fate {
    Shipped,
    /// They are to be sent later.
    Owed(Setback),
    /// They stay until they expire.
    Kept,
}

impl Logs {
    pub fn start(
        disks: Arc<Disks>,
        settings: Settings,
        files: TenantFiles,
        depot: Depot,
        audit: Arc<Archive>,
    ) -> Arc<Self> {
        let (held, shippers, setback) = (Arc::default(), Shares::new(SHIPPERS), Notify::new());
        let logs = Arc::new(Self { disks, settings, files, depot, audit, held, shippers, setback });
        tokio::spawn(sweep::run(Arc::clone(&logs)));
        logs
    }

    /// At launch or adoption. [`Self::finish`] must follow.
    pub fn track(self: &Arc<Self>, disk: Disk, container: ContainerId, user: UserName) {
        if let Some(claim) = self.claim(&self.shelf(disk, container), user) {
            tokio::spawn(Arc::clone(self).accompany(claim));
        }
    }

    /// Nothing more will be written to its logs.
    pub fn finish(&self, container: ContainerId) {
        if let Some(tracked) = self.tracked(container) {
            let _ = tracked.ended.set(());
        }
    }

    /// Whether no logs are being written, sent or removed.
    pub fn is_idle(&self) -> bool {
        lock(&self.held).is_empty()
    }

    /// Those that are still on this node.
    pub async fn list(&self, container: ContainerId) -> v1::LogFiles {
        let mut logs = Vec::new();
        for (shelf, user) in self.places(container).await {
            logs.extend(shelf.contents(user.as_ref()).await.unwrap_or_default().logs);
        }
        let file = |(name, mark): (_, parts::Mark)| v1::LogFile {
            container: container.to_string(),
            name,
            size_bytes: mark.size,
        };
        v1::LogFiles { files: logs.into_iter().map(file).collect() }
    }

    /// The next piece of a log, which is short only at its present end.
    pub async fn read(
        &self,
        container: ContainerId,
        name: &[u8],
        offset: u64,
    ) -> Result<Vec<u8>, String> {
        let is_live = self.tracked(container).is_some_and(|it| !it.ended.initialized());
        let piece = move |file| parts::read(&file, offset, v1::MAX_PIECE as u64);
        let mut why = "its node does not have that log".to_owned();
        for (shelf, user) in self.places(container).await {
            match shelf.open(user.as_ref(), name, piece).await {
                Ok(data) => return Ok(data),
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    why = format!("its node cannot read that log: {error}");
                }
                // Its files are not made yet.
                Err(_) if is_live && shelf::stream(name).is_some() => return Ok(Vec::new()),
                Err(_) => {}
            }
        }
        Err(why)
    }

    /// The size of a live container's own log directory. While that is empty, it costs a `stat`.
    pub async fn own_size(&self, container: ContainerId) -> Bytes {
        let Some(tracked) = self.tracked(container) else { return Bytes(0) };
        tracked.shelf.own_size(&tracked.user).await
    }

    async fn accompany(self: Arc<Self>, claim: Claim) {
        let Tracked { shelf, user, ended } = &*claim.tracked;
        let (container, mut known) = (shelf.container, None);
        let recall = async || shelf.ledger().await.unwrap_or_else(|| Ledger::new(user.clone()));
        while timeout(self.settings.roll_interval.0, ended.wait()).await.is_err() {
            let mut ledger = if let Some(ledger) = known { ledger } else { recall().await };
            self.roll(shelf, &mut ledger).await;
            known = Some(ledger);
        }
        if !shelf.prune().await {
            let mut ledger = if let Some(ledger) = known { ledger } else { recall().await };
            ledger.ended.get_or_insert_with(Timestamp::now);
            shelf.note(&ledger).await;
            match self.settle(shelf, &mut ledger).await {
                Fate::Shipped => {}
                Fate::Kept => return,
                Fate::Owed(why) => {
                    tracing::warn!(%container, "its logs will be sent later: {why}");
                    drop(claim);
                    return self.setback.notify_one();
                }
            }
        }
        sleep(LINGER).await;
        shelf.remove().await;
    }

    async fn roll(&self, shelf: &Arc<Shelf>, ledger: &mut Ledger) {
        if self.settings.aggregate {
            let before = ledger.clone();
            if let Err(why) = self.ship(shelf, ledger).await {
                tracing::info!(container = %shelf.container, "its logs so far were not all sent: {why}");
            }
            if *ledger != before {
                shelf.note(ledger).await;
            }
        }
    }

    async fn settle(&self, shelf: &Arc<Shelf>, ledger: &mut Ledger) -> Fate {
        if ledger.refusals >= MAX_REFUSALS || !self.settings.aggregate {
            return Fate::Kept;
        }
        let Err(why) = self.ship(shelf, ledger).await else { return Fate::Shipped };
        ledger.refusals += u8::from(matches!(why, Setback::Refused(_)));
        shelf.note(ledger).await;
        if ledger.refusals < MAX_REFUSALS {
            return Fate::Owed(why);
        }
        let (container, keep) = (shelf.container, self.settings.keep);
        tracing::warn!(%container, "its logs stay on this node, for {keep}: {why}");
        Fate::Kept
    }

    fn claim(&self, shelf: &Arc<Shelf>, user: UserName) -> Option<Claim> {
        let mut held = lock(&self.held);
        let Entry::Vacant(place) = held.entry(shelf.container) else { return None };
        let tracked = Arc::new(Tracked { shelf: Arc::clone(shelf), user, ended: SetOnce::new() });
        Some(Claim { held: Arc::clone(&self.held), tracked: Arc::clone(place.insert(tracked)) })
    }

    fn tracked(&self, container: ContainerId) -> Option<Arc<Tracked>> {
        lock(&self.held).get(&container).cloned()
    }

    fn shelf(&self, disk: Disk, container: ContainerId) -> Arc<Shelf> {
        Arc::new(Shelf::new(Arc::clone(&self.disks), self.files.clone(), disk, container))
    }

    /// Where a container's logs may be, and whose they are if that is known.
    async fn places(&self, container: ContainerId) -> Vec<(Arc<Shelf>, Option<UserName>)> {
        if let Some(tracked) = self.tracked(container) {
            return vec![(Arc::clone(&tracked.shelf), Some(tracked.user.clone()))];
        }
        let mut places = Vec::new();
        for index in 0..self.disks.logs.len() {
            let shelf = self.shelf(Disk(index), container);
            let user = shelf.ledger().await.map(|ledger| ledger.user);
            places.push((shelf, user));
        }
        places
    }
}
