//! The cache's background work: eviction, and the search for damage.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use heddle_proto::{Bytes, Timestamp};
use tokio::time::sleep;

use super::stock::{Entry, Stock};
use crate::{
    localize::config::CacheSettings,
    threads::{blocking, lock},
};

/// How often times of use are written down, and entries that are due are scrubbed.
const ROUND: Duration = Duration::from_secs(60);

pub fn start(stock: &Arc<Stock>, settings: &CacheSettings) {
    // An application that no adopted container belongs to may have ended unseen.
    let mut ledger = stock.ledger();
    let orphans =
        ledger.iter().filter(|(_, one)| one.references == 0 && one.owner.application().is_some());
    for number in orphans.map(|(number, _)| number).collect::<Vec<_>>() {
        ledger.withdraw(number);
    }
    tokio::spawn(evict(Arc::clone(stock)));
    tokio::spawn(examine_suspects(Arc::clone(stock)));
    tokio::spawn(scrub(Arc::clone(stock), settings.scrub_interval.0, settings.scrub_rate));
    tokio::spawn(note_uses(Arc::clone(stock)));
}

async fn evict(stock: Arc<Stock>) {
    let next = || stock.ledger().take_surplus();
    loop {
        match next() {
            Some(entry) => each(&stock, vec![entry], |stock, entry| stock.delete(entry)).await,
            None => stock.surplus.notified().await,
        }
    }
}

/// One at a time. An entry stays a suspect until its turn comes, so however many containers fail,
/// it has at most one reading under way and one waiting.
async fn examine_suspects(stock: Arc<Stock>) {
    loop {
        stock.suspicion.notified().await;
        let round = lock(&stock.suspects).clone();
        for number in round {
            lock(&stock.suspects).remove(&number);
            let entry = stock.ledger().get(number).map(|account| Arc::clone(&account.item));
            each(&stock, Vec::from_iter(entry), |stock, entry| stock.verify(entry, &mut |_| {}))
                .await;
        }
    }
}

async fn scrub(stock: Arc<Stock>, interval: Duration, rate: Bytes) {
    loop {
        sleep(interval.min(ROUND)).await;
        let now = Timestamp::now();
        let due = select(&stock, |entry, _| now.since(*lock(&entry.verified)) >= interval);
        each(&stock, due, move |stock, entry| {
            let (began, mut read) = (Instant::now(), 0);
            stock.verify(entry, &mut |bytes| {
                read += bytes;
                let allowed = Duration::from_secs_f64(read as f64 / rate.0 as f64);
                thread::sleep(allowed.saturating_sub(began.elapsed()));
            });
        })
        .await;
    }
}

/// A hit writes nothing, so a restart forgets the last round's uses and no more.
async fn note_uses(stock: Arc<Stock>) {
    let mut since = Timestamp::now();
    loop {
        sleep(ROUND).await;
        let now = Timestamp::now();
        let used = select(&stock, |_, last_used| last_used >= since);
        each(&stock, used, |stock, entry| {
            let last_used = stock.ledger().get(entry.slot.number).map(|account| account.last_used);
            let _only_a_hint = last_used.map(|time| stock.store.touch(&entry.slot, time));
        })
        .await;
        since = now;
    }
}

/// `wanted` is given each entry and its last use.
fn select(stock: &Stock, wanted: impl Fn(&Entry, Timestamp) -> bool) -> Vec<Arc<Entry>> {
    let ledger = stock.ledger();
    let chosen = ledger.iter().filter(|(_, account)| wanted(&account.item, account.last_used));
    chosen.map(|(_, account)| Arc::clone(&account.item)).collect()
}

/// Does `work`, which blocks, for one entry after another.
pub async fn each(
    stock: &Arc<Stock>,
    entries: Vec<Arc<Entry>>,
    work: impl Fn(&Stock, &Entry) + Send + 'static,
) {
    let stock = Arc::clone(stock);
    if !entries.is_empty()
        && let Err(failure) =
            blocking(move || entries.iter().for_each(|entry| work(&stock, entry))).await
    {
        tracing::error!("the cache's upkeep failed: {failure}");
    }
}
