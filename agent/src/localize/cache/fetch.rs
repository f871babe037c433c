//! One download, from its source to a durable entry.

use std::{sync::Arc, time::Duration};

use heddle_proto::Timestamp;
use tokio::time::sleep;

use super::{Inner, Lease};
use crate::{
    localize::{
        error::Failure,
        integrity::{Checked, Pins, Version},
        order::Order,
        pipe::stage,
        source::{Opened, credentials::redact},
        store::{Record, Slot},
        transfer::Transfer,
        unpack::Tree,
    },
    threads::blocking,
};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

impl Inner {
    pub(super) async fn fetch(
        &self,
        order: &Arc<Order>,
        version: &Version,
        transfer: &Arc<Transfer>,
    ) -> Result<Lease, Failure> {
        let slot = Slot {
            disk: order.disk,
            owner: order.key.owner.clone(),
            number: self.stock.next_number(),
        };
        let record = self.persist(|| self.attempt(&slot, order, version, transfer)).await;
        if let Err(Failure::Disk(_)) = record {
            self.health.check_soon();
        }
        let lease = self.stock.admit(slot, record?);
        // Its application may have ended meanwhile, and then nobody else would clear it away.
        transfer
            .still_wanted()
            .inspect_err(|_| self.stock.ledger().withdraw(lease.entry.slot.number))?;
        Ok(lease)
    }

    /// Tries again after a failure that may pass, with ever longer pauses.
    pub(super) async fn persist<T, F>(&self, attempt: impl Fn() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let mut pause = FIRST_PAUSE;
        for _ in 0..self.settings.fetch.retries {
            match attempt().await {
                Err(Failure::Interrupted(_)) => sleep(pause).await,
                result => return result,
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        attempt().await
    }

    async fn attempt(
        &self,
        slot: &Slot,
        order: &Arc<Order>,
        version: &Version,
        transfer: &Arc<Transfer>,
    ) -> Result<Record, Failure> {
        transfer.reach(0);
        transfer.still_wanted()?;
        let source = self.sources.open(&order.origin, version, transfer).await?;
        let (store, limits, slot) = (self.stock.store.clone(), self.limits, slot.clone());
        let (order, version, transfer) = (Arc::clone(order), version.clone(), Arc::clone(transfer));
        blocking(move || {
            transfer.still_wanted()?;
            store.create(&slot, |folder| {
                let tree = Tree::new(folder, &order.name, limits, Arc::clone(&transfer));
                fill(tree, source, &order, &version, &transfer)
            })
        })
        .await?
    }
}

fn fill(
    mut tree: Tree,
    source: Opened,
    order: &Order,
    version: &Version,
    transfer: &Arc<Transfer>,
) -> Result<Record, Failure> {
    // Each waiter checks the size that it declared for itself. The SHA-256 is the same for all.
    let pins = Pins { size: version.size, modified: None, sha256: order.pins.sha256 };
    match source {
        Opened::Directory(_) if pins.sha256.is_some() => {
            Err(Failure::Refused("it is a directory, which has no SHA-256".into()))
        }
        Opened::Directory(directory) => directory.copy(&mut tree, transfer),
        Opened::Bytes(bytes) => {
            let bytes = Checked::new(bytes, pins, tree.limits().size, Arc::clone(transfer));
            match pins.sha256 {
                // Hashing is as much work as unpacking, so it gets a thread of its own.
                Some(_) => order.format.unpack(Box::new(stage(bytes)?), &mut tree),
                None => order.format.unpack(Box::new(bytes), &mut tree),
            }
        }
    }?;
    Ok(Record {
        offer: pins.identify(version).then(|| (order.key.recipe, version.id())),
        url: redact(order.origin.url.as_str()),
        kind: order.kind.into(),
        name: order.name.clone(),
        size: transfer.done(),
        fetched: Timestamp::now(),
        digest: tree.seal()?,
        ..Record::default()
    })
}
