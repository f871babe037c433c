//! The leader's duties to etcd: its store's changes go there, and snapshots keep that short.

use std::{convert::Infallible, sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, oneshot},
    time::sleep,
};

use super::{
    Trouble,
    keys::{Head, Leader},
    parts,
    replica::{Mandate, Replica},
    seat::Seat,
    settings::Failover,
};
use crate::{
    depot::Snapshots,
    store::{Journal, Store},
};

const LOOK_AROUND: Duration = Duration::from_millis(250);
const SNAPSHOT_RETRY: Duration = Duration::from_secs(30);

struct Append {
    after: u64,
    entry: Vec<u8>,
    position: oneshot::Sender<u64>,
}

impl Journal for mpsc::Sender<Append> {
    fn append(&self, after: u64, entry: Vec<u8>) -> Option<u64> {
        let (position, appended) = oneshot::channel();
        self.blocking_send(Append { after, entry, position }).ok()?;
        appended.blocking_recv().ok()
    }
}

struct Office<'a> {
    seat: &'a Seat<'a>,
    replica: &'a Replica,
    leader: Leader,
    settings: &'a Failover,
}

/// Gives the store to lead with, and the duties that must run for it to take any change. They end
/// when the term has.
pub fn assume<'a>(
    seat: &'a Seat<'a>,
    replica: &'a Replica,
    Mandate { leader, head, end }: Mandate,
    settings: &'a Failover,
) -> (Store, impl Future<Output = Trouble> + 'a) {
    let (journal, appends) = mpsc::channel::<Append>(1);
    let duties = async move {
        let office = Office { seat, replica, leader, settings };
        let Err(trouble) = tokio::select! {
            biased;
            trouble = seat.keep() => Err(trouble),
            ended = office.keep_appending(appends, end) => ended,
            ended = office.keep_looking() => ended,
            ended = office.keep_snapshots(head) => ended,
        };
        trouble
    };
    (replica.store.journaled(Arc::new(journal)), duties)
}

impl Office<'_> {
    async fn keep_appending(
        &self,
        mut appends: mpsc::Receiver<Append>,
        mut end: u64,
    ) -> Result<Infallible, Trouble> {
        let mut mark = self.replica.store.mark()?;
        while let Some(Append { after, entry, position }) = appends.recv().await {
            if after != mark.position {
                return Err("its store failed to take a change that the journal has".into());
            }
            for part in parts::split(&entry) {
                end += 1;
                self.seat.keys.put_part(self.leader, (mark.journal, end), part).await?;
            }
            mark.position = end;
            let _ = position.send(end);
        }
        std::future::pending().await
    }

    async fn keep_looking(&self) -> Result<Infallible, Trouble> {
        while self.seat.roll().await?.leader == Some(self.leader) {
            sleep(LOOK_AROUND).await;
        }
        Err("etcd no longer has it as the leader".into())
    }

    async fn keep_snapshots(&self, mut head: Head) -> Result<Infallible, Trouble> {
        let snapshots = Snapshots::new(&self.replica.config, head.snapshot.identity)?;
        loop {
            sleep(LOOK_AROUND).await;
            let grown = self.replica.store.mark()?.weight.saturating_sub(head.snapshot.mark.weight);
            if grown > self.settings.snapshot_after.0
                && let Err(trouble) = self.snapshot(&snapshots, &mut head).await
            {
                tracing::warn!("cannot make a snapshot, so the journal in etcd grows: {trouble}");
                sleep(SNAPSHOT_RETRY).await;
            }
        }
    }

    /// The parts since the last snapshot stay, so that a standby a little behind needs no new one.
    async fn snapshot(&self, snapshots: &Snapshots, head: &mut Head) -> Result<(), Trouble> {
        let snapshot = snapshots.take(&self.replica.store).await?;
        // Listed before a write that only the leader can make, so none of them is a successor's.
        let old = snapshots.all_but(&snapshot).await?;
        let new = Head { snapshot, floor: head.snapshot.mark.position };
        let revision = self.seat.keys.put_head(self.leader, &new).await?;
        if self.settings.compact {
            self.seat.keys.etcd.compact(revision).await;
        }
        tracing::info!(position = new.snapshot.mark.position, floor = new.floor, "made a snapshot");
        *head = new;
        for blob in old {
            snapshots.remove(blob).await?;
        }
        Ok(())
    }
}
