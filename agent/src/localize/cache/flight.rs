//! Downloads that are under way. Each belongs to no request, and all that want it wait for it.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use heddle_proto::ApplicationId;
use tokio::{sync::watch, time::sleep};

use super::{Inner, Lease};
use crate::{
    localize::{
        error::Failure,
        integrity::{Hash, Version},
        ledger::Key,
        order::Order,
        transfer::Transfer,
    },
    threads::{Turn, lock},
};

/// How long a download goes on with nobody waiting, in case its job is started again.
const LINGER: Duration = Duration::from_secs(5);

/// The lease in it keeps the entry until the last waiter has taken its own.
type Outcome = Option<Result<Lease, Failure>>;

#[derive(Default)]
pub struct Flights {
    /// By what is fetched, and which version of it.
    under_way: Mutex<HashMap<(Key, Hash), Arc<Flight>>>,
    unshared: AtomicU64,
}

struct Flight {
    outcome: watch::Sender<Outcome>,
    transfer: Arc<Transfer>,
}

/// A waiter's place.
pub struct Seat {
    outcome: watch::Receiver<Outcome>,
    pub transfer: Arc<Transfer>,
}

pub enum Lookup {
    Cached(Lease),
    Coming(Seat),
    Missing,
}

impl Flights {
    pub fn abandon(&self, application: ApplicationId) {
        let flights = self.all();
        let its_own =
            flights.iter().filter(|((key, _), _)| key.owner.application() == Some(application));
        its_own.for_each(|(_, flight)| flight.transfer.abandoned.cancel());
    }

    #[cfg(test)]
    pub fn waiting(&self) -> usize {
        self.all().values().map(|flight| flight.outcome.receiver_count()).sum()
    }

    fn all(&self) -> MutexGuard<'_, HashMap<(Key, Hash), Arc<Flight>>> {
        lock(&self.under_way)
    }

    /// A version that cannot be told from the last is like no other: a download that is under way
    /// may have begun before the source changed.
    fn id(&self, order: &Order, version: &Version) -> (Key, Hash) {
        let unique = || Hash::of([self.unshared.fetch_add(1, Relaxed).to_string()]);
        (order.key.clone(), if order.pins.identify(version) { version.id() } else { unique() })
    }
}

impl Flight {
    fn seat(&self) -> Seat {
        Seat { outcome: self.outcome.subscribe(), transfer: Arc::clone(&self.transfer) }
    }
}

impl Seat {
    pub async fn wait(mut self) -> Result<Lease, Failure> {
        let outcome = self.outcome.wait_for(Option::is_some).await.ok();
        outcome.and_then(|outcome| outcome.clone()).unwrap_or(Err(Failure::Abandoned))
    }
}

impl Inner {
    /// Given a turn, it starts the download that is missing. Since a download exists only once it
    /// has its turn, nobody ever waits in another user's queue.
    pub(super) fn look_up(
        self: &Arc<Self>,
        order: &Arc<Order>,
        version: &Version,
        turn: Option<Turn>,
    ) -> Lookup {
        let id = self.flights.id(order, version);
        let mut flights = self.flights.all();
        if let Some(flight) = flights.get(&id) {
            return Lookup::Coming(flight.seat());
        }
        if let Some(lease) = self.stock.find(&id.0, id.1) {
            return Lookup::Cached(lease);
        }
        let Some(turn) = turn else { return Lookup::Missing };
        let flight =
            Arc::new(Flight { outcome: watch::Sender::new(None), transfer: Arc::default() });
        flights.insert(id.clone(), Arc::clone(&flight));
        let seat = flight.seat();
        let (inner, order, version) = (Arc::clone(self), Arc::clone(order), version.clone());
        tokio::spawn(async move {
            let _turn = turn;
            let mut fetch = std::pin::pin!(inner.fetch(&order, &version, &flight.transfer));
            let limit = inner.settings.fetch.total_timeout;
            let outcome = tokio::select! {
                outcome = &mut fetch => outcome,
                () = inner.deserted(&id, &flight) => fetch.await,
                () = sleep(limit.0) => {
                    flight.transfer.abandoned.cancel();
                    fetch.await.map_err(|_| Failure::Overdue(limit))
                }
            };
            // A failure is forgotten before anyone hears of it.
            inner.flights.all().retain(|_, other| !Arc::ptr_eq(other, &flight));
            flight.outcome.send_replace(Some(outcome));
        });
        Lookup::Coming(seat)
    }

    /// Gives a download up once nobody has waited for it for a while.
    async fn deserted(&self, id: &(Key, Hash), flight: &Flight) {
        loop {
            flight.outcome.closed().await;
            sleep(LINGER).await;
            let mut flights = self.flights.all();
            if flight.outcome.is_closed() {
                flights.remove(id);
                return flight.transfer.abandoned.cancel();
            }
        }
    }
}
