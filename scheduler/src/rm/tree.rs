//! The accounts of queues, of users in queues and of applications. Each has a line of those of its
//! children that wait; an application's holds asks.

use std::{
    cmp::Reverse,
    collections::BTreeSet,
    ops::{Index, IndexMut},
};

use heddle_proto::UserName;

use super::{
    amount::Amount,
    lines::{Line, Mask, Rank},
    queues::Queue,
    slab::{AccountId, AppId, Id, QueueId, Slab},
};

pub const ROOT: AccountId = Id(0);

pub enum Level {
    Queue,
    User(UserName),
    Application(Ticket),
}

#[derive(Clone, Copy)]
pub struct Ticket {
    pub app: AppId,
    pub priority: i32,
    /// When it came, and when it was last served, on a clock that ticks at each of those.
    pub born: u64,
    pub served: u64,
    pub running: bool,
}

/// Everything is of the account with all that is below it. What every grant reads comes first.
#[repr(C)]
pub struct Account {
    pub parent: Option<AccountId>,
    /// The queue that it is, or is directly in.
    pub queue: QueueId,
    pub level: Level,
    /// Classes that its limits are known to refuse.
    pub barred: Mask,
    /// Where it stands in its parent's line.
    pub rank: Option<Rank>,
    pub line: Line,
    pub books: Books,
    pub children: BTreeSet<AccountId>,
    pub applications: u32,
    pub running: u32,
    /// Applications that its limit on running ones holds back.
    pub held: BTreeSet<(Reverse<i32>, u64, AppId)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct Books {
    pub containers: u32,
    pub warm: u32,
    pub idle: u32,
    pub used: Amount,
    pub reserved: Amount,
    /// The parts of `used` that have been asked to go, and that masters hold.
    pub leaving: Amount,
    pub masters: Amount,
}

#[derive(Default)]
pub struct Tree {
    pub accounts: Slab<'a', Account>,
    pub queues: Slab<'q', Queue>,
    /// What shares are fractions of.
    pub total: Amount,
    /// The smallest container.
    pub grain: Amount,
}

impl Tree {
    pub fn open(&mut self, parent: Option<AccountId>, queue: QueueId, level: Level) -> AccountId {
        let id = self.accounts.insert(Account {
            parent,
            queue,
            level,
            line: Line::default(),
            barred: 0,
            rank: None,
            books: Books::default(),
            children: BTreeSet::new(),
            applications: 0,
            running: 0,
            held: BTreeSet::new(),
        });
        if let Some(parent) = parent {
            self[parent].children.insert(id);
        }
        id
    }

    /// Of an account that holds nothing and waits for nothing.
    pub fn close(&mut self, id: AccountId) -> Account {
        let account = self.accounts.remove(id);
        if let Some(parent) = account.parent {
            self[parent].children.remove(&id);
        }
        account
    }

    /// From an account up to the root.
    pub fn path(&self, id: AccountId) -> impl Iterator<Item = AccountId> {
        std::iter::successors(Some(id), |&id| self[id].parent)
    }

    pub fn queue_of(&self, id: AccountId) -> &Queue {
        &self.queues[self[id].queue]
    }

    /// The queue whose own account this is.
    pub fn as_queue(&self, id: AccountId) -> Option<&Queue> {
        matches!(self[id].level, Level::Queue).then(|| self.queue_of(id))
    }

    pub fn ticket(&self, id: AccountId) -> Option<Ticket> {
        if let Level::Application(ticket) = self[id].level { Some(ticket) } else { None }
    }

    /// Changes an account and all those above it, and puts each in its new place.
    pub fn update(&mut self, id: AccountId, mut change: impl FnMut(&mut Account)) {
        let mut next = Some(id);
        while let Some(id) = next {
            next = self[id].parent;
            change(&mut self[id]);
            self.relist(id);
        }
    }

    /// After a change that bears on every rank and limit.
    pub fn relist_all(&mut self, id: AccountId) {
        let children = std::mem::take(&mut self[id].children);
        children.iter().for_each(|&child| self.relist_all(child));
        self[id].children = children;
        self[id].barred = 0;
        self.relist(id);
    }

    pub fn relist(&mut self, id: AccountId) {
        if self
            .as_queue(id)
            .is_some_and(|queue| queue.limits_users && queue.settings.user_minimum.is_some())
        {
            self.divide_among_users(id);
        }
        let Some(parent) = self[id].parent else { return };
        let place = self.place(id);
        let old = std::mem::replace(&mut self[id].rank, place.map(|(rank, _)| rank));
        self[parent].line.set(id, old, place);
    }
}

impl Index<AccountId> for Tree {
    type Output = Account;

    fn index(&self, id: AccountId) -> &Account {
        &self.accounts[id]
    }
}

impl IndexMut<AccountId> for Tree {
    fn index_mut(&mut self, id: AccountId) -> &mut Account {
        &mut self.accounts[id]
    }
}
