//! The node's cache, as the rest of the agent sees it.

mod acquire;
mod fetch;
mod flight;
mod manage;
mod stock;
#[cfg(test)]
mod tests;
mod upkeep;

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use flight::Flights;
use heddle_proto::{ApplicationId, UserName, daemon::metrics::Sheet};
pub use stock::Lease;
use stock::Stock;

use super::{
    Settings,
    ledger::Owner,
    source::Sources,
    store::{Slot, Store},
    unpack::Limits,
};
use crate::{
    depot::Depot,
    dirs::Disks,
    error::{Context, OsResult},
    health::Health,
    ipc::executor::{Place, Scope},
    tenant_files::TenantFiles,
    threads::{Shares, Workers},
};

const CHECKS_PER_USER: usize = 16;

pub struct Cache {
    inner: Arc<Inner>,
    workers: Workers,
}

/// What the workers' tasks share.
struct Inner {
    settings: Settings,
    limits: Limits,
    stock: Arc<Stock>,
    sources: Arc<Sources>,
    health: Arc<Health>,
    flights: Flights,
    checks: Shares,
    downloads: Shares,
    verifications: Shares,
    /// Resources that were on disk already, and those that had to be waited for.
    hits: AtomicU64,
    misses: AtomicU64,
}

impl Cache {
    /// Nothing is deleted before [`Cache::start_upkeep`].
    pub fn open(
        disks: Arc<Disks>,
        settings: Settings,
        health: Arc<Health>,
        files: TenantFiles,
        depot: Depot,
    ) -> OsResult<Arc<Self>> {
        let Settings { cache, fetch } = &settings;
        let limits = Limits { size: cache.max_unpacked_size, entries: cache.max_entries };
        let inner = Arc::new(Inner {
            limits,
            stock: Arc::new(Stock::load(Store::new(disks), cache.target_size)),
            sources: Arc::new(Sources::new(fetch.clone(), limits, files, depot)),
            health,
            flights: Flights::default(),
            checks: Shares::new(CHECKS_PER_USER),
            downloads: Shares::new(fetch.downloads_per_user.into()),
            verifications: Shares::new(1),
            hits: AtomicU64::new(0),
            misses: AtomicU64::new(0),
            settings,
        });
        Ok(Arc::new(Self {
            inner,
            workers: Workers::start("heddle-cache").doing("start the cache's threads")?,
        }))
    }

    /// Takes up a lease that an adopted container held under an earlier agent.
    pub fn resume(
        &self,
        user: &UserName,
        application: ApplicationId,
        place: &Place,
    ) -> Option<Lease> {
        let owner = match place.scope {
            Scope::Public => Owner::Public,
            Scope::Private => Owner::User(user.clone()),
            Scope::Application => Owner::Application(user.clone(), application),
        };
        self.inner.stock.lease(&Slot { disk: place.disk, owner, number: place.number })
    }

    /// Begins to evict, to scrub, and to delete what earlier agents left.
    pub fn start_upkeep(&self) {
        let _workers = self.workers.handle.enter();
        upkeep::start(&self.inner.stock, &self.inner.settings.cache);
    }

    pub fn write_to(&self, sheet: &mut Sheet) {
        let Inner { hits, misses, stock, .. } = &*self.inner;
        let lookups = [("hit", hits), ("miss", misses)];
        let lookups = lookups.map(|(result, count)| ([result.into()], count.load(Relaxed)));
        let help = "Resources that were on disk (`hit`), or had to be waited for (`miss`).";
        sheet.counters("agent_cache_lookups", help, ["result"], lookups);
        let size = stock.ledger().pooled().0 as f64;
        sheet.gauge("agent_cache_bytes", "The size of the public and private entries.", size);
    }

    /// Its entries' files go with its directory.
    pub fn end_application(&self, application: ApplicationId) {
        self.inner.flights.abandon(application);
        self.inner.stock.ledger().forget(application);
    }
}
