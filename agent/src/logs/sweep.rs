//! Goes through the logs that ended containers have left: sends those that are owed, and removes
//! those that have expired.

use std::{
    collections::BTreeMap,
    fs::{self, DirEntry},
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use heddle_proto::{ContainerId, Timestamp, daemon::Dir};
use tokio::time::{sleep, timeout};

use super::{Fate, Logs, ledger::Ledger, shelf::Shelf};
use crate::{dirs::Disk, threads::blocking};

const FIRST_RETRY: Duration = Duration::from_millis(500);
const SLOWEST_RETRY: Duration = Duration::from_secs(60);
/// After this long, a container that nobody has asked us to track will never be adopted.
const ADOPTION: Duration = Duration::from_secs(600);

pub async fn run(logs: Arc<Logs>) {
    let period = (logs.settings.keep.0 / 4).clamp(FIRST_RETRY, Duration::from_secs(3600));
    let (started, mut retry) = (Instant::now(), FIRST_RETRY);
    loop {
        if sweep(&logs, started.elapsed() > ADOPTION).await {
            sleep(retry.min(period)).await;
            retry = (retry + retry / 4).min(SLOWEST_RETRY);
        } else {
            retry = FIRST_RETRY;
            let _ = timeout(period, logs.setback.notified()).await;
        }
    }
}

/// Returns whether any logs are still owed.
async fn sweep(logs: &Logs, orphans_too: bool) -> bool {
    let mut owing = false;
    for index in 0..logs.disks.logs.len() {
        let disks = Arc::clone(&logs.disks);
        let found = blocking(move || containers(&disks.logs[index])).await;
        for (container, touched) in found.unwrap_or_default() {
            if logs.tracked(container).is_some() {
                continue;
            }
            let shelf = logs.shelf(Disk(index), container);
            let ledger = recall(logs, &shelf).await;
            let noted = ledger.as_ref().and_then(|ledger| ledger.ended);
            let Some(ended) = noted.or(orphans_too.then_some(touched)) else { continue };
            let is_expired = Timestamp::now().since(ended) > logs.settings.keep.0;
            let Some(mut ledger) = ledger else {
                if is_expired {
                    shelf.remove().await;
                }
                continue;
            };
            let Some(claim) = logs.claim(&shelf, ledger.user.clone()) else { continue };
            let _ = claim.tracked.ended.set(());
            ledger.ended = Some(ended);
            match logs.settle(&shelf, &mut ledger).await {
                Fate::Shipped => shelf.remove().await,
                _ if is_expired => {
                    if logs.settings.aggregate {
                        tracing::warn!(%container, "its logs have expired before all were sent");
                    }
                    shelf.remove().await;
                }
                Fate::Owed(_) => owing = true,
                Fate::Kept => {}
            }
        }
    }
    owing
}

/// A full disk or a dying agent can keep a container's end out of its ledger, but not its record.
async fn recall(logs: &Logs, shelf: &Arc<Shelf>) -> Option<Ledger> {
    let ledger = shelf.ledger().await;
    if ledger.as_ref().is_some_and(|ledger| ledger.ended.is_some()) {
        return ledger;
    }
    let (audit, container) = (Arc::clone(&logs.audit), shelf.container);
    let Ok(Some(sealed)) = blocking(move || audit.find(container)).await else { return ledger };
    let mut ledger = ledger.unwrap_or_else(|| Ledger::new(sealed.record.user.clone()));
    ledger.ended = Some(sealed.record.ended);
    Some(ledger)
}

/// Each container that has anything in `dir`, and when that was last written.
fn containers(dir: &Dir) -> BTreeMap<ContainerId, Timestamp> {
    let entries = |path: &Path| fs::read_dir(path).into_iter().flatten().flatten();
    let owner = |entry: DirEntry| {
        let container = entry.path().file_stem()?.to_str()?.parse().ok()?;
        Some((container, Timestamp::from(entry.metadata().ok()?.modified().ok()?)))
    };
    let mut found = BTreeMap::new();
    let files = entries(&dir.at(".")).flat_map(|application| entries(&application.path()));
    for (container, touched) in files.filter_map(owner) {
        let latest = found.entry(container).or_insert(touched);
        *latest = touched.max(*latest);
    }
    found
}
