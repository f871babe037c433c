//! Stores the results and the partitions that are too large for the keeper.

use heddle_proto::{
    Bytes,
    audit::Results,
    v1::{self, deposit_request::Kind},
};
use tokio::sync::mpsc;

use super::Feeder;
use crate::{
    container::finish::results_root,
    ipc::{
        keeper::Order,
        tasks::{Bulk, Loss},
    },
    parcel::Consignment,
    results,
    tenant_files::{Root, Walk},
};

impl Feeder<'_> {
    pub(super) async fn deposit(&self, keeper: &mpsc::Sender<Order>) -> Option<()> {
        let mut bulk = self.bulk.subscribe();
        bulk.mark_changed();
        loop {
            bulk.changed().await.ok()?;
            let Some(Bulk { number, globs, partitions }) = bulk.borrow_and_update().clone() else {
                continue;
            };
            let store = async {
                self.send_results(number, &globs).await.map_err(Loss::Results)?;
                let Some(partitions) = partitions else { return Ok(Bytes(0)) };
                self.seal(partitions).await.map_err(Loss::Partitions)
            };
            keeper.send(Order::Deposited { number, result: store.await }).await.ok()?;
        }
    }

    async fn send_results(&self, number: u64, globs: &[String]) -> Result<(), String> {
        if globs.is_empty() {
            return Ok(());
        }
        let Self { node, plan, .. } = self;
        let container = plan.container.to_string();
        let header = Kind::TaskResults(v1::TaskResults { container, number });
        let (files, depot, root) = (&node.tenant_files, &node.depot, results_root(plan, self.seat));
        let sent = results::collect(files, depot, &plan.user, header, root, globs).await;
        if let Results::Failed { reason } = sent { Err(reason) } else { Ok(()) }
    }

    async fn seal(&self, consignment: Consignment) -> Result<Bytes, String> {
        let Self { node, plan, .. } = self;
        let disk = self.seat.ok_or("its node no longer uses its disk")?.local;
        let root = Root::Outputs(disk, plan.container);
        let walk = Walk { root, globs: Vec::new(), public: false, open: true };
        let listing = node.tenant_files.walk(&plan.user, walk);
        let sealed = node.shuffle.seal(&plan.user, disk, consignment, listing).await;
        sealed.inspect_err(|_| node.health.check_soon())
    }
}
