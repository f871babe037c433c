//! Whose turn it is.

use super::{
    amount::{Amount, MEMORY},
    lines::{Mask, Rank},
    queues::Queue,
    settings::Order,
    slab::{AccountId, WishId},
    tree::{Account, Level, ROOT, Ticket, Tree},
};

impl Tree {
    /// Where an account belongs in its parent's line.
    pub fn place(&self, id: AccountId) -> Option<(Rank, Mask)> {
        let account = &self[id];
        if account.line.is_empty() {
            return None;
        }
        let [tier, share] = self.standing(id, account.books.used);
        let rank = match account.level {
            Level::Application(ticket) if !ticket.running => return None,
            Level::Application(ticket) => [tier, share, ticket.served],
            Level::User(_) => {
                let (_, head): (AccountId, _) = account.line.head()?;
                let is_fifo = self.queue_of(id).order == Order::Fifo;
                if is_fifo { head } else { [share, head[0], head[2]] }
            }
            Level::Queue => [tier, share, 0],
        };
        Some((rank, account.line.wants() & !account.barred))
    }

    /// How well off an account would be beside its siblings if it used this much. Lower is worse.
    pub fn standing(&self, id: AccountId, used: Amount) -> [u64; 2] {
        let order = self[id].parent.map(|parent| self.queue_of(parent).order).unwrap_or_default();
        match self[id].level {
            Level::Queue => {
                let queue = self.queue_of(id);
                match used.ratio(queue.guarantee) {
                    ratio if ratio < 1.0 => [0, ratio.to_bits()],
                    _ => [1, self.share(used, order, queue.weight)],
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
        self.first_within(ROOT, mask & !self[ROOT].barred, accept)
    }

    /// The same below one account, whatever that account's own limits bar.
    pub fn first_within(
        &self,
        id: AccountId,
        mask: Mask,
        accept: &impl Fn(WishId) -> bool,
    ) -> Option<WishId> {
        self.first_below(id, mask, accept).map(|(_, ask)| ask)
    }

    /// With its application's rank.
    fn first_below(
        &self,
        id: AccountId,
        mask: Mask,
        accept: &impl Fn(WishId) -> bool,
    ) -> Option<(Rank, WishId)> {
        let Account { line, rank, level, .. } = &self[id];
        if let Level::Application(_) = level {
            let ask = line.find(mask, &mut |ask, _| accept(ask).then_some(ask))?;
            return Some((rank.unwrap_or_default(), ask));
        }
        let below = |child| self.first_below(child, mask & !self[child].barred, accept);
        if !self.as_queue(id).is_some_and(Queue::is_fifo_leaf) {
            return line.find(mask, &mut |child, _| below(child));
        }
        // A user stands where their first application does, which may not be the one that fits.
        let mut best: Option<(Rank, WishId)> = None;
        line.find(mask, &mut |user, rank| {
            if best.is_some_and(|(best, _)| best < rank) {
                return Some(());
            }
            best = best.into_iter().chain(below(user)).min();
            None
        });
        best
    }

    /// Every ask of a running application, whether or not it is barred, in order.
    pub fn waiting(&self, id: AccountId, found: &mut Vec<WishId>) {
        match self.ticket(id) {
            Some(_) => self[id].line.for_each(&mut |ask| found.push(ask)),
            None => self[id].line.for_each(&mut |child| self.waiting(child, found)),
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
        self[a].rank <= self[b].rank
    }
}
