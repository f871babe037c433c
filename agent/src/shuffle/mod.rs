//! The shuffle: partitions stay on the node that wrote them, and consumers' agents come for them.
//!
//! | Module | Job |
//! |---|---|
//! | `store` | Keeps each application's [parcels](crate::parcel), and reads them for whoever knows its secret |
//! | `listen`, `serve` | Serves those to other nodes |
//! | `sites` | Follows where each producer's partitions are |
//! | `agenda` | Chooses what to ask whom, and when to call it lost, with no I/O |
//! | `gather` | Asks |
//! | `nest` | Checks what arrives, and makes it a task's files |
//!
//! All of it runs on threads of its own, so that no transfer delays a kill.

mod agenda;
mod config;
mod gather;
mod listen;
mod nest;
mod serve;
mod sites;
mod store;
#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    io,
    os::unix::net::UnixListener,
    path::PathBuf,
    sync::{Arc, Mutex, Weak},
};

use heddle_proto::{ApplicationId, Bytes, NodeName, UserName, trust::Address, v1};
use tokio::{sync::broadcast, task::JoinSet};

pub use self::{
    agenda::Want,
    config::Settings,
    gather::Errand,
    nest::{Nest, Trouble},
    sites::Sites,
};
use self::{gather::Fetcher, store::Store};
use crate::{
    auxiliary::Service,
    dirs::{Disk, Disks},
    error::{Context, OsResult},
    parcel::Consignment,
    tenant_files::Listing,
    threads::{Shares, Workers, blocking, lock},
    uplink::Uplink,
};

pub const NAME: &str = "shuffle";

pub struct Shuffle {
    settings: Settings,
    store: Arc<Store>,
    fetcher: Arc<Fetcher>,
    uplink: Arc<Uplink>,
    /// In place of a port, for a node that reaches its scheduler by a socket.
    socket: Option<(PathBuf, Result<UnixListener, String>)>,
    /// By job and vertex.
    watched: Mutex<HashMap<(ApplicationId, String), Weak<Sites>>>,
    /// Each takes a thread and a helper process.
    sealers: Shares,
    workers: Workers,
}

/// Whether it is fit to be part of a path.
pub fn is_vertex(name: &str) -> bool {
    let fits = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    (1..=64).contains(&name.len()) && name.bytes().all(fits)
}

impl Shuffle {
    pub fn open(
        node: NodeName,
        settings: &Settings,
        disks: &Arc<Disks>,
        uplink: &Arc<Uplink>,
        socket: Option<&(PathBuf, io::Result<UnixListener>)>,
    ) -> OsResult<Arc<Self>> {
        let store = Arc::new(Store::open(Arc::clone(disks), settings.max_size));
        let fetcher =
            Fetcher::new(node, settings.patience.0, Arc::clone(&store), Arc::clone(uplink));
        let own = |listener: &io::Result<UnixListener>| {
            listener.as_ref().map_err(ToString::to_string)?.try_clone().map_err(|it| it.to_string())
        };
        Ok(Arc::new(Self {
            settings: settings.clone(),
            store,
            fetcher: Arc::new(fetcher),
            uplink: Arc::clone(uplink),
            socket: socket.map(|(path, listener)| (path.clone(), own(listener))),
            watched: Mutex::default(),
            sealers: Shares::new(4),
            workers: Workers::start("heddle-shuffle").doing("start the shuffle's threads")?,
        }))
    }

    pub fn holds(&self, owner: ApplicationId) -> bool {
        self.store.holding(owner).is_some()
    }

    /// Fails if the application has all that it may have here.
    pub fn check_room(&self, owner: ApplicationId) -> Result<(), String> {
        let _workers = self.workers.handle.enter();
        self.store.remeasure(owner);
        self.store.charge(owner, Bytes(0))
    }

    /// Stores a task's partitions, and returns their size. `listing` is of its outputs.
    pub async fn seal(
        &self,
        user: &UserName,
        disk: Disk,
        consignment: Consignment,
        listing: impl Future<Output = Result<Listing, String>>,
    ) -> Result<Bytes, String> {
        let turn = self.sealers.turn(user).await;
        let (listing, store) = (listing.await?, Arc::clone(&self.store));
        let seal = move || (store.seal(disk, &consignment, listing), turn).0;
        let sealing = {
            let _workers = self.workers.handle.enter();
            blocking(seal)
        };
        sealing.await.map_err(|error| error.to_string())?
    }

    /// Where the partitions that come by `wire` are. A node follows each vertex once.
    pub fn sites(&self, job: ApplicationId, wire: &v1::Wire) -> Arc<Sites> {
        let (mut watched, key) = (lock(&self.watched), (job, wire.vertex.clone()));
        watched.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let sites = Sites::follow(job, wire, Arc::clone(&self.uplink), &self.workers.handle);
            watched.retain(|_, sites| sites.strong_count() > 0);
            watched.insert(key, Arc::downgrade(&sites));
            sites
        })
    }

    /// Waits for as long as any producer has yet to run, or to run again. Dropping it ends that.
    pub async fn gather(&self, errand: Errand, wants: Vec<Want>) -> Result<(), Trouble> {
        if wants.is_empty() {
            return Ok(());
        }
        let mut task = JoinSet::new();
        task.spawn_on(Arc::clone(&self.fetcher).gather(errand, wants), &self.workers.handle);
        let ended = task.join_next().await.and_then(Result::ok);
        ended.unwrap_or_else(|| Err(io::Error::other("the fetch was cut short").into()))
    }

    /// What the scheduler should hear of.
    pub fn losses(&self) -> broadcast::Receiver<v1::OutputsLost> {
        self.fetcher.losses.subscribe()
    }
}

impl Service for Shuffle {
    fn name(&self) -> &'static str {
        NAME
    }

    fn listen(&self, scheduler: &Address) -> OsResult<Address> {
        let (_workers, store) = (self.workers.handle.enter(), Arc::clone(&self.store));
        match &self.socket {
            Some((path, listener)) => listen::on_socket(path, listener, store),
            None => listen::on_port(
                &self.settings,
                scheduler,
                self.uplink.identity.clone().tls(),
                store,
            ),
        }
    }

    fn start_application(&self, id: ApplicationId, secret: &[u8]) -> io::Result<()> {
        self.store.admit(id, secret)
    }

    fn stop_application(&self, id: ApplicationId) {
        self.store.remove(id);
        if self.store.applications().is_empty() {
            self.fetcher.hang_up();
        }
    }

    fn applications(&self) -> Vec<ApplicationId> {
        self.store.applications()
    }
}
