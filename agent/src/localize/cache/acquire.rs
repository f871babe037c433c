//! A container's request: each resource is checked at its source, then found or fetched.

use std::{
    sync::{Arc, Mutex, atomic::Ordering::Relaxed},
    time::Duration,
};

use heddle_proto::{resource::upload_in, text, v1};
use tokio::{task::JoinSet, time::timeout};

use super::{Cache, Inner, Lease, flight::Lookup};
use crate::{
    localize::{
        error::{Failure, LocalizeError},
        integrity::Version,
        order::{Order, Request},
        source::credentials::redact,
        transfer::Transfer,
    },
    threads::{blocking, lock},
};

const REPORT_EVERY: Duration = Duration::from_millis(200);
/// How often a source may turn out to have changed, before the request fails.
const RECHECKS: usize = 2;

/// The download that a resource waits for, if any, and its size, if that is known.
type Gauge = Mutex<Option<(Arc<Transfer>, Option<u64>)>>;

impl Cache {
    /// One lease for each resource, in order. Dropping it ends no download that others wait for.
    pub async fn acquire(
        &self,
        request: Request<'_>,
        progress: impl Fn(v1::Localization) + Send + Sync,
    ) -> Result<Vec<Lease>, LocalizeError> {
        let blame = |index: usize, failure| LocalizeError {
            resource: title(&request.resources[index]),
            failure,
        };
        let orders = request.resources.iter().enumerate().map(|(index, resource)| {
            Order::new(&request, resource).map_err(|failure| blame(index, failure))
        });
        let (mut tasks, mut gauges) = (JoinSet::new(), Vec::new());
        for (index, order) in orders.collect::<Result<Vec<_>, _>>()?.into_iter().enumerate() {
            let (inner, gauge) = (Arc::clone(&self.inner), Arc::<Gauge>::default());
            gauges.push(Arc::clone(&gauge));
            let task = async move { (index, inner.obtain(&Arc::new(order), &gauge).await) };
            tasks.spawn_on(task, &self.workers.handle);
        }

        let (mut leases, mut told) = (vec![None; gauges.len()], v1::Localization::default());
        while !tasks.is_empty() {
            if let Ok(Some(Ok((index, lease)))) = timeout(REPORT_EVERY, tasks.join_next()).await {
                leases[index] = Some(lease.map_err(|failure| blame(index, failure))?);
            } else if let now = measure(&gauges)
                && now != told
            {
                progress(now);
                told = now;
            }
        }
        let whole =
            |(index, lease): (_, Option<_>)| lease.ok_or_else(|| blame(index, Failure::Abandoned));
        leases.into_iter().enumerate().map(whole).collect()
    }
}

/// An upload's URL is Heddle's own, and means nothing to whoever gave a path.
fn title(resource: &v1::LocalResource) -> String {
    if upload_in(&resource.url).is_some() {
        text::line(&String::from_utf8_lossy(&resource.name))
    } else {
        redact(&resource.url)
    }
}

fn measure(gauges: &[Arc<Gauge>]) -> v1::Localization {
    let (mut done_bytes, mut total) = (0, Some(0u64));
    for (transfer, size) in gauges.iter().filter_map(|gauge| lock(gauge).clone()) {
        done_bytes += transfer.done();
        total = total.zip(size).map(|(total, size)| total.saturating_add(size));
    }
    v1::Localization { done_bytes, total_bytes: total.unwrap_or(0) }
}

impl Inner {
    async fn obtain(self: &Arc<Self>, order: &Arc<Order>, gauge: &Gauge) -> Result<Lease, Failure> {
        let mut rechecks = 0..RECHECKS;
        loop {
            let version = self.persist(|| self.check(order)).await?;
            match self.find_or_fetch(order, &version, gauge).await {
                Err(Failure::Outdated(_)) if rechecks.next().is_some() => {}
                Err(failure) => return Err(failure),
                Ok(lease) => return order.pins.check_size(lease.entry.record.size).map(|()| lease),
            }
        }
    }

    async fn check(self: &Arc<Self>, order: &Arc<Order>) -> Result<Version, Failure> {
        let _turn = self.checks.turn(&order.origin.user).await;
        let version = self.sources.check(&order.origin).await?;
        order.pins.admit(&version)?;
        self.limits.admit(version.size.unwrap_or(0), 0)?;
        Ok(version)
    }

    async fn find_or_fetch(
        self: &Arc<Self>,
        order: &Arc<Order>,
        version: &Version,
        gauge: &Gauge,
    ) -> Result<Lease, Failure> {
        let mut turn = None;
        loop {
            match self.look_up(order, version, turn.take()) {
                Lookup::Missing => turn = Some(self.downloads.turn(&order.origin.user).await),
                Lookup::Coming(seat) => {
                    *lock(gauge) =
                        Some((Arc::clone(&seat.transfer), version.size.or(order.pins.size)));
                    self.misses.fetch_add(1, Relaxed);
                    return seat.wait().await;
                }
                Lookup::Cached(lease) => {
                    let (stock, entry) = (Arc::clone(&self.stock), Arc::clone(&lease.entry));
                    if blocking(move || stock.glance(&entry)).await? {
                        self.hits.fetch_add(1, Relaxed);
                        return Ok(lease);
                    }
                }
            }
        }
    }
}
