//! Removes what has expired, and what a crash or a failed deletion has left behind.

use std::{sync::Arc, time::Duration};

use heddle_proto::Timestamp;
use tokio::time::sleep;

use super::{Depot, Result};
use crate::store::{Blob, Kind, Thing};

const KINDS: [Kind; 3] = [Kind::Uploads, Kind::Results, Kind::Logs];
const SWEEP_PERIOD: Duration = Duration::from_secs(86_400);
const SWEEP_RETRY: Duration = Duration::from_secs(600);

impl Depot {
    pub async fn keep_expiring(self: Arc<Self>) {
        let shortest = KINDS.map(|kind| self.allowance(kind).1.keep.0).into_iter().min();
        let period = (shortest.unwrap_or_default() / 4)
            .clamp(Duration::from_millis(100), Duration::from_secs(60));
        loop {
            if let Err(error) = self.expire(Timestamp::now()).await {
                tracing::warn!(%error, "cannot remove what has expired");
            }
            sleep(period).await;
        }
    }

    pub async fn keep_sweeping(self: Arc<Self>) {
        loop {
            let swept = self.sweep().await;
            let swept =
                swept.inspect_err(|error| tracing::warn!(%error, "cannot remove leftovers"));
            sleep(if swept.is_ok() { SWEEP_PERIOD } else { SWEEP_RETRY }).await;
        }
    }

    /// Drops something that is damaged, so that it can be sent again.
    pub async fn forget(self: &Arc<Self>, thing: Thing) -> Result<()> {
        let turn = self.turn.lock().await;
        let freed = self.blocking(move |depot| Ok(depot.store.remove_thing(&thing)?)).await?;
        drop(turn);
        self.discard(freed).await;
        Ok(())
    }

    pub(super) async fn expire(self: &Arc<Self>, now: Timestamp) -> Result<()> {
        for kind in KINDS {
            let cutoff = now - self.allowance(kind).1.keep.0;
            loop {
                let turn = self.turn.lock().await;
                let batch = self.blocking(move |depot| {
                    Ok(depot.store.expire_things(kind, cutoff, &depot.in_use, now)?)
                });
                let Some(freed) = batch.await? else { break };
                drop(turn);
                self.discard(freed).await;
            }
        }
        Ok(())
    }

    pub(super) async fn sweep(self: &Arc<Self>) -> Result<()> {
        self.sweep_among(self.local.run(|local| local.list(false)).await?).await?;
        let Some(archive) = &self.archive else { return Ok(()) };
        self.sweep_among(archive.list().await?).await
    }

    /// A blob is in the index before it stops arriving, so this order of looking misses none.
    async fn sweep_among(self: &Arc<Self>, mut blobs: Vec<Blob>) -> Result<()> {
        // A later run is that of a scheduler which has taken over from this one.
        blobs.retain(|&blob| blob.run <= self.arrivals.run && !self.arrivals.has(blob));
        let leftovers = self.blocking(|depot| Ok(depot.store.leftovers(blobs)?)).await?;
        self.discard(leftovers).await;
        Ok(())
    }

    /// Deletes blobs that the index does not name. After a failure, the rest wait for a sweep.
    pub(super) async fn discard(&self, mut blobs: Vec<Blob>) {
        // The local ones come first.
        blobs.sort();
        for blob in blobs {
            let removed = match &self.archive {
                Some(archive) if blob.archived => archive.remove(blob).await,
                None if blob.archived => Ok(()),
                _ => self.local.run(move |local| local.remove(blob)).await,
            };
            if let Err(error) = removed {
                return tracing::warn!(%error, "cannot delete from the depot");
            }
        }
    }
}
