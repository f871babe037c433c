//! The entries that are on disk, and the leases that keep them there.

use std::{
    collections::BTreeSet,
    sync::{
        Arc, Mutex, MutexGuard, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use heddle_proto::{Bytes, Timestamp};
use tokio::sync::Notify;

use crate::{
    ipc::executor::{Place, Scope},
    localize::{
        integrity::Hash,
        ledger::{Account, Key, Ledger, Number, Owner},
        store::{Found, Record, Slot, Store},
    },
    threads::lock,
};

/// As in YARN.
const FIRST_NUMBER: Number = 10;

pub struct Stock {
    pub store: Store,
    ledger: Mutex<Ledger<Arc<Entry>>>,
    next_number: AtomicU64,
    /// Raised when the ledger has something to delete.
    pub surplus: Notify,
    pub suspects: Mutex<BTreeSet<Number>>,
    pub suspicion: Notify,
}

pub struct Entry {
    pub slot: Slot,
    pub record: Record,
    pub damage: OnceLock<String>,
    /// When it was last known to be sound.
    pub verified: Mutex<Timestamp>,
}

/// Keeps an entry from being deleted, until it is dropped.
pub struct Lease {
    stock: Arc<Stock>,
    pub(super) entry: Arc<Entry>,
}

impl Stock {
    /// Leftovers are entered too, as withdrawn: an adopted container may still be using one.
    pub fn load(store: Store, target: Bytes) -> Self {
        let mut found = store.scan();
        found.sort_by_key(|found| found.slot.number);
        let next = found.last().map_or(FIRST_NUMBER, |last| last.slot.number.saturating_add(1));
        let mut ledger = Ledger::new(target);
        for Found { slot, record, last_used } in found {
            ledger.insert(slot.number, account(slot, record.unwrap_or_default(), last_used));
        }
        Self {
            store,
            ledger: Mutex::new(ledger),
            next_number: next.into(),
            surplus: Notify::new(),
            suspects: Mutex::default(),
            suspicion: Notify::new(),
        }
    }

    /// No lease may be dropped while it is held.
    pub fn ledger(&self) -> MutexGuard<'_, Ledger<Arc<Entry>>> {
        lock(&self.ledger)
    }

    pub fn next_number(&self) -> Number {
        self.next_number.fetch_add(1, Relaxed)
    }

    pub fn find(self: &Arc<Self>, key: &Key, version: Hash) -> Option<Lease> {
        self.change(|ledger| self.hold(ledger.find(key, version)?, ledger))
    }

    pub fn lease(self: &Arc<Self>, slot: &Slot) -> Option<Lease> {
        self.change(|ledger| {
            ledger.get(slot.number).filter(|account| account.item.slot == *slot)?;
            self.hold(slot.number, ledger)
        })
    }

    pub fn admit(self: &Arc<Self>, slot: Slot, record: Record) -> Lease {
        let (number, mut account) = (slot.number, account(slot, record, Timestamp::now()));
        let entry = Arc::clone(&account.item);
        account.references = 1;
        self.change(|ledger| ledger.insert(number, account));
        Lease { stock: Arc::clone(self), entry }
    }

    /// Looks at an entry's root, and withdraws the entry if it is damaged. Blocks.
    pub fn glance(&self, entry: &Entry) -> bool {
        self.judge(entry, self.store.glance(&entry.slot, &entry.record))
    }

    /// The same, for every byte. `pace` hears of each piece that is read.
    pub fn verify(&self, entry: &Entry, pace: &mut dyn FnMut(u64)) {
        // A leftover has no record to be held to.
        if entry.damage.get().is_none() && !entry.record.name.is_empty() {
            self.judge(entry, self.store.verify(&entry.slot, &entry.record, pace));
        }
        *lock(&entry.verified) = Timestamp::now();
    }

    /// For an entry that the ledger has given up. Blocks.
    pub fn delete(&self, entry: &Entry) {
        if let Err(error) = self.store.delete(&entry.slot) {
            let path = self.store.path(&entry.slot, &entry.record);
            tracing::warn!("cannot delete the cache entry {path:?}: {error}");
        }
    }

    fn judge(&self, entry: &Entry, finding: Result<(), String>) -> bool {
        let Err(damage) = finding else { return true };
        // In one step, so that nobody is given an entry that is shown as damaged.
        let is_news = self.change(|ledger| {
            // One that was deleted while it was being read is not damaged.
            let is_known = ledger.get(entry.slot.number).is_some();
            ledger.withdraw(entry.slot.number);
            is_known && entry.damage.set(damage.clone()).is_ok()
        });
        if is_news {
            let path = self.store.path(&entry.slot, &entry.record);
            tracing::warn!("the cache entry {path:?} is damaged, and is withdrawn: {damage:?}");
            if let Err(error) = self.store.disown(&entry.slot) {
                tracing::warn!("cannot mark {path:?} as damaged: {error}");
            }
        }
        false
    }

    fn hold(self: &Arc<Self>, number: Number, ledger: &mut Ledger<Arc<Entry>>) -> Option<Lease> {
        ledger.hold(number);
        Some(Lease { stock: Arc::clone(self), entry: Arc::clone(&ledger.get(number)?.item) })
    }

    fn change<T>(&self, change: impl FnOnce(&mut Ledger<Arc<Entry>>) -> T) -> T {
        let mut ledger = self.ledger();
        let result = change(&mut ledger);
        if ledger.has_surplus() {
            self.surplus.notify_one();
        }
        result
    }
}

fn account(slot: Slot, record: Record, last_used: Timestamp) -> Account<Arc<Entry>> {
    let (owner, size, offer) =
        (slot.owner.clone(), Bytes(record.digest.disk_bytes()), record.offer);
    let entry = Entry { verified: record.fetched.into(), slot, record, damage: OnceLock::new() };
    Account::new(Arc::new(entry), owner, size, offer, last_used)
}

impl Lease {
    pub fn place(&self) -> Place {
        let Entry { slot, record, .. } = &*self.entry;
        let scope = match slot.owner {
            Owner::Public => Scope::Public,
            Owner::User(_) => Scope::Private,
            Owner::Application(..) => Scope::Application,
        };
        Place { disk: slot.disk, scope, number: slot.number, name: record.name.clone() }
    }

    /// Lets go of an entry whose container failed, and has it verified in the background.
    pub fn suspect(self) {
        lock(&self.stock.suspects).insert(self.entry.slot.number);
        self.stock.suspicion.notify_one();
    }
}

impl Clone for Lease {
    fn clone(&self) -> Self {
        self.stock.ledger().hold(self.entry.slot.number);
        Self { stock: Arc::clone(&self.stock), entry: Arc::clone(&self.entry) }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.stock.change(|ledger| ledger.release(self.entry.slot.number, Timestamp::now()));
    }
}
