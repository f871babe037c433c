//! Keeps one user, or one address, from taking what the rest need.

use std::{
    collections::HashMap,
    fmt,
    net::IpAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use heddle_proto::UserName;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use crate::sync::lock;

/// How far ahead of its rate a caller may get.
const BURST: Duration = Duration::from_secs(2);
/// How many handshakes of one address, or large requests of one user, are under way at once.
const TURNS: usize = 32;

/// The `[limits]` table of the settings. 0 means no limit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub calls_per_second: u32,
    pub max_calls: u32,
    pub max_connections: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self { calls_per_second: 5000, max_calls: 32_768, max_connections: 16_384 }
    }
}

/// Calls are counted by user, and connections by where they come from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Party {
    User(UserName),
    Uid(u32),
    Host(IpAddr),
    /// On the web port, with the uid if that is known.
    Browser(IpAddr, Option<u32>),
}

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::User(name) => name.fmt(f),
            Self::Uid(uid) => write!(f, "uid {uid} on the socket"),
            Self::Host(address) => address.fmt(f),
            Self::Browser(_, Some(uid)) => write!(f, "uid {uid} on the web port"),
            Self::Browser(address, None) => write!(f, "{address} on the web port"),
        }
    }
}

/// What one party is using.
pub struct Usage {
    open: AtomicU32,
    /// When the calls so far would all have been made, at the permitted rate.
    paid_until: Mutex<Instant>,
    pub turns: Arc<Semaphore>,
}

/// One open call or connection.
pub struct Seat(pub Arc<Usage>);

#[derive(Default)]
pub struct Seats(Mutex<HashMap<Party, Arc<Usage>>>);

impl Seats {
    /// `None` if the party has `most` already.
    pub fn take(&self, party: Party, most: u32) -> Option<Seat> {
        let unused = || {
            let (paid_until, turns) = (Mutex::new(Instant::now()), Semaphore::new(TURNS).into());
            Arc::new(Usage { open: AtomicU32::new(0), paid_until, turns })
        };
        let usage = lock(&self.0).entry(party).or_insert_with(unused).clone();
        let before = usage.open.fetch_add(1, Relaxed);
        Some(Seat(usage)).filter(|_| most == 0 || before < most)
    }

    /// Forgets the parties that use nothing and owe nothing.
    pub fn sweep(&self, now: Instant) {
        lock(&self.0)
            .retain(|_, usage| usage.open.load(Relaxed) > 0 || now < *lock(&usage.paid_until));
    }
}

impl Seat {
    /// Counts a call, and says how long it must wait.
    pub fn delay(&self, per_second: u32, now: Instant) -> Duration {
        let mut paid_until = lock(&self.0.paid_until);
        // Calls that were given up while they waited must not add to the debt for ever.
        let owed = paid_until.saturating_duration_since(now).min(BURST * 10);
        let owed = owed + Duration::from_secs(1).checked_div(per_second).unwrap_or_default();
        *paid_until = now + owed;
        owed.saturating_sub(BURST)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_party_at_its_limit_is_refused_alone_and_only_for_now() {
        let seats = Seats::default();
        let take = |uid| seats.take(Party::Uid(uid), 2);
        let held = [take(1).unwrap(), take(1).unwrap()];
        seats.sweep(Instant::now());
        assert!(take(1).is_none() && take(2).is_some());
        drop(held);
        assert!(take(1).is_some());
        seats.sweep(Instant::now());
        assert!(lock(&seats.0).is_empty());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_burst_passes_and_the_rest_keep_to_the_rate(
            rate in 1..20u32,
            gaps in prop::collection::vec(0..100u64, 1..200),
        ) {
            let seat = Seats::default().take(Party::Uid(1), 0).unwrap();
            let start = Instant::now();
            let mut now = start;
            for (count, gap) in (1..).zip(gaps) {
                now += Duration::from_millis(gap);
                let delay = seat.delay(rate, now);
                prop_assert!(delay.is_zero() || count > 2 * rate);
                now += delay;
                prop_assert!(now - start + BURST >= Duration::from_secs(1) / rate * count);
            }
        }
    }
}
