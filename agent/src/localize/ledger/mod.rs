//! The cache's bookkeeping: which entries there are, who uses them, and which go next. No I/O.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use heddle_proto::{ApplicationId, Bytes, Timestamp, UserName};

use super::integrity::Hash;

/// Whose cache an entry is in.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    Public,
    User(UserName),
    Application(UserName, ApplicationId),
}

/// What a request is for. One version of it at a time is on offer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub owner: Owner,
    /// The source, and what is done with it.
    pub recipe: Hash,
}

/// An entry's name on its node. It is not given out twice while the agent lives.
pub type Number = u64;

pub struct Account<T> {
    pub item: T,
    pub owner: Owner,
    pub size: Bytes,
    pub references: u32,
    pub last_used: Timestamp,
    /// Its recipe and version. Without them it is withdrawn, and goes once nobody uses it.
    offer: Option<(Hash, Hash)>,
}

pub struct Ledger<T> {
    target: Bytes,
    /// Of the public and private entries. An application's go with their application.
    pooled: Bytes,
    accounts: BTreeMap<Number, Account<T>>,
    offered: HashMap<Key, Number>,
    by_application: BTreeSet<(ApplicationId, Number)>,
    /// The unused entries that may go, in the order in which they do: the withdrawn (`None`), then
    /// the pooled by their last use.
    idle: BTreeSet<(Option<Timestamp>, Number)>,
}

impl Owner {
    pub fn user(&self) -> Option<&UserName> {
        match self {
            Self::Public => None,
            Self::User(user) | Self::Application(user, _) => Some(user),
        }
    }

    pub fn application(&self) -> Option<ApplicationId> {
        match self {
            Self::Application(_, application) => Some(*application),
            _ => None,
        }
    }
}

impl<T> Account<T> {
    /// Nobody uses it yet. `offer` is its recipe and version.
    pub fn new(
        item: T,
        owner: Owner,
        size: Bytes,
        offer: Option<(Hash, Hash)>,
        at: Timestamp,
    ) -> Self {
        Self { item, owner, size, references: 0, last_used: at, offer }
    }

    fn key(&self) -> Option<Key> {
        self.offer.map(|(recipe, _)| Key { owner: self.owner.clone(), recipe })
    }

    fn pooled_size(&self) -> Bytes {
        if self.owner.application().is_none() { self.size } else { Bytes(0) }
    }

    /// Its place in `idle`, if it has one.
    fn rank(&self) -> Option<Option<Timestamp>> {
        let may_go = self.offer.is_none() || self.owner.application().is_none();
        (self.references == 0 && may_go).then(|| self.offer.map(|_| self.last_used))
    }
}

impl<T> Ledger<T> {
    pub fn new(target: Bytes) -> Self {
        let (accounts, offered, by_application, idle) = Default::default();
        Self { target, pooled: Bytes(0), accounts, offered, by_application, idle }
    }

    pub fn pooled(&self) -> Bytes {
        self.pooled
    }

    pub fn get(&self, number: Number) -> Option<&Account<T>> {
        self.accounts.get(&number)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Number, &Account<T>)> {
        self.accounts.iter().map(|(&number, account)| (number, account))
    }

    pub fn find(&self, key: &Key, version: Hash) -> Option<Number> {
        let number = *self.offered.get(key)?;
        (self.get(number)?.offer == Some((key.recipe, version))).then_some(number)
    }

    /// Withdraws any other version of the same thing.
    pub fn insert(&mut self, number: Number, account: Account<T>) {
        self.remove(number);
        if let Some(key) = account.key() {
            if let Some(&earlier) = self.offered.get(&key) {
                self.withdraw(earlier);
            }
            self.offered.insert(key, number);
        }
        self.pooled = self.pooled + account.pooled_size();
        self.idle.extend(account.rank().map(|rank| (rank, number)));
        self.by_application.extend(account.owner.application().map(|id| (id, number)));
        self.accounts.insert(number, account);
    }

    pub fn hold(&mut self, number: Number) {
        self.change(number, |account| account.references += 1);
    }

    /// An entry that is no longer known is no error.
    pub fn release(&mut self, number: Number, now: Timestamp) {
        self.change(number, |account| {
            account.references = account.references.saturating_sub(1);
            account.last_used = now;
        });
    }

    pub fn withdraw(&mut self, number: Number) {
        if let Some(key) = self.get(number).and_then(Account::key) {
            self.offered.remove(&key);
            self.change(number, |account| account.offer = None);
        }
    }

    /// Whether `take_surplus` has anything to give.
    pub fn has_surplus(&self) -> bool {
        self.idle.first().is_some_and(|(rank, _)| rank.is_none() || self.pooled > self.target)
    }

    /// The next entry that should be deleted, which is forgotten.
    pub fn take_surplus(&mut self) -> Option<T> {
        let &(_, number) = self.idle.first().filter(|_| self.has_surplus())?;
        self.remove(number)
    }

    /// Forgets an entry, unless it is in use.
    pub fn evict(&mut self, number: Number) -> Option<T> {
        self.get(number).filter(|account| account.references == 0)?;
        self.remove(number)
    }

    pub fn forget(&mut self, application: ApplicationId) {
        let its_own = self.by_application.range((application, 0)..=(application, Number::MAX));
        for (_, number) in its_own.copied().collect::<Vec<_>>() {
            self.remove(number);
        }
    }

    fn remove(&mut self, number: Number) -> Option<T> {
        self.withdraw(number);
        let account = self.accounts.remove(&number)?;
        self.idle.remove(&(None, number));
        if let Some(application) = account.owner.application() {
            self.by_application.remove(&(application, number));
        }
        self.pooled = self.pooled.saturating_sub(account.pooled_size());
        Some(account.item)
    }

    fn change(&mut self, number: Number, change: impl FnOnce(&mut Account<T>)) {
        let Some(account) = self.accounts.get_mut(&number) else { return };
        if let Some(rank) = account.rank() {
            self.idle.remove(&(rank, number));
        }
        change(account);
        self.idle.extend(account.rank().map(|rank| (rank, number)));
    }
}
