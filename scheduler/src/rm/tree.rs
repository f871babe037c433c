//! The accounts of queues, of users in queues and of applications, and the order in which they are
//! served. Each account has a line of those of its children that wait; an application's holds asks.

use std::{
    cmp::Reverse,
    collections::BTreeSet,
    ops::{Index, IndexMut},
};

use heddle_proto::UserName;

use super::{
    amount::{Amount, MEMORY},
    lines::{Line, Lines, Mask, Rank},
    queues::Queue,
    settings::Order,
    slab::{AccountId, AppId, Id, QueueId, Slab, WishId},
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

/// Everything is of the account with all that is below it.
pub struct Account {
    pub parent: Option<AccountId>,
    /// The queue that it is, or is directly in.
    pub queue: QueueId,
    pub level: Level,
    pub line: Line,
    /// Classes that its limits are known to refuse.
    pub barred: Mask,
    pub books: Books,
    pub children: BTreeSet<AccountId>,
    pub applications: u32,
    pub running: u32,
    /// Applications that its limit on running ones holds back.
    pub held: BTreeSet<(Reverse<i32>, u64, AppId)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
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
    pub lines: Lines<'a'>,
    pub asks: Lines<'w'>,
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
            change(&mut self[id]);
            self.relist(id);
            next = self[id].parent;
        }
    }

    /// After a change that bears on every rank and limit.
    pub fn relist_all(&mut self, id: AccountId) {
        for child in self[id].children.clone() {
            self.relist_all(child);
        }
        self[id].barred = 0;
        self.relist(id);
    }

    pub fn relist(&mut self, id: AccountId) {
        if self.as_queue(id).is_some_and(|queue| queue.settings.user_minimum.is_some()) {
            self.divide_among_users(id);
        }
        let Some(parent) = self[id].parent else { return };
        let place = self.place(id);
        self.lines.set(&mut self.accounts[parent].line, id, place);
    }

    /// Where an account belongs in its parent's line.
    pub fn place(&self, id: AccountId) -> Option<(Rank, Mask)> {
        let account = &self[id];
        if account.line.is_empty() {
            return None;
        }
        let [tier, share] = self.standing(id, account.books.used);
        let is_fifo = self.queue_of(id).order() == Order::Fifo;
        let (rank, wants) = match account.level {
            Level::Application(ticket) if !ticket.running => return None,
            Level::Application(ticket) => {
                ([tier, share, ticket.served], self.asks.wants(account.line))
            }
            Level::User(_) => {
                let head = self.lines.rank(self.lines.head(account.line)?);
                let rank = if is_fifo { head } else { [share, head[0], head[2]] };
                (rank, self.lines.wants(account.line))
            }
            Level::Queue => ([tier, share, 0], self.lines.wants(account.line)),
        };
        Some((rank, wants & !account.barred))
    }

    /// How well off an account would be beside its siblings if it used this much. Lower is worse.
    pub fn standing(&self, id: AccountId, used: Amount) -> [u64; 2] {
        let order = self[id].parent.map(|parent| self.queue_of(parent).order()).unwrap_or_default();
        match self[id].level {
            Level::Queue => {
                let queue = self.queue_of(id);
                match used.ratio(queue.guarantee) {
                    ratio if ratio < 1.0 => [0, ratio.to_bits()],
                    _ => [1, self.share(used, order, queue.weight())],
                }
            }
            Level::User(_) => [0, self.share(used, order, 1.0)],
            Level::Application(Ticket { priority, born, .. }) => [
                i32::MAX.abs_diff(priority).into(),
                if order == Order::Fifo { born } else { self.share(used, order, 1.0) },
            ],
        }
    }

    /// A number that sorts by the largest share of the cluster, and then by the next.
    fn share(&self, used: Amount, order: Order, weight: f64) -> u64 {
        let shares =
            used.fractions(self.total).filter(|&(d, _)| order != Order::Fair || d == MEMORY);
        let (first, second) = shares.fold((0, 0), |(first, second), (_, share)| {
            let share = ((share / weight) as f32).to_bits();
            (first.max(share), second.max(first.min(share)))
        });
        u64::from(first) << 32 | u64::from(second)
    }

    /// The accepted ask in one of these classes whose turn it is.
    pub fn first(&self, mask: Mask, accept: &impl Fn(WishId) -> bool) -> Option<WishId> {
        self.first_below(ROOT, mask, accept).map(|(_, ask)| ask)
    }

    /// With its application's rank.
    fn first_below(
        &self,
        id: AccountId,
        mask: Mask,
        accept: &impl Fn(WishId) -> bool,
    ) -> Option<(Rank, WishId)> {
        let (line, mask) = (self[id].line, mask & !self[id].barred);
        if self.ticket(id).is_some() {
            return Some((
                self.lines.rank(id),
                self.asks.find(line, mask, &mut |ask| accept(ask))?,
            ));
        }
        // A user stands where their first application does, which may not be the one that fits.
        let merge = self.as_queue(id).is_some_and(Queue::is_fifo_leaf);
        let mut best: Option<(Rank, WishId)> = None;
        self.lines.find(line, mask, &mut |child| {
            if best.is_some_and(|(rank, _)| rank < self.lines.rank(child)) {
                return true;
            }
            best = best.into_iter().chain(self.first_below(child, mask, accept)).min();
            best.is_some() && !merge
        });
        best
    }

    /// Every ask of a running application, whether or not it is barred, in order.
    pub fn waiting(&self, id: AccountId, found: &mut Vec<WishId>) {
        match self.ticket(id) {
            Some(_) => self.asks.for_each(self[id].line, &mut |ask| found.push(ask)),
            None => self.lines.for_each(self[id].line, &mut |child| self.waiting(child, found)),
        }
    }

    /// The siblings at which the paths of two applications part.
    pub fn fork(&self, a: AccountId, b: AccountId) -> Option<(AccountId, AccountId)> {
        self.path(a).find_map(|a| {
            let b = self.path(b).find(|&b| self[b].parent == self[a].parent)?;
            Some((a, b)).filter(|_| a != b)
        })
    }

    /// Whether one waiting application's turn comes no later than another's.
    pub fn precedes(&self, a: AccountId, b: AccountId) -> bool {
        let by_age = self[a].queue == self[b].queue && self.queue_of(a).is_fifo_leaf();
        let (a, b) = self.fork(a, b).filter(|_| !by_age).unwrap_or((a, b));
        self.lines.rank(a) <= self.lines.rank(b)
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
