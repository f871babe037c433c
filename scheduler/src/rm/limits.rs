//! What an account may not pass: ceilings, the masters' share and user limits.

use super::{
    Role,
    amount::{Amount, DIMENSIONS},
    classes::Shape,
    slab::AccountId,
    tree::{Level, Tree},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    Ceiling,
    Masters,
    /// A multiple of the queue's guarantee.
    UserFactor,
    /// An equal part among this many users.
    UserPart(u64),
}

/// A limit that refuses a container, with the numbers that it goes by.
#[derive(Clone, Copy)]
pub struct Limit {
    pub account: AccountId,
    pub rule: Rule,
    pub dimension: usize,
    pub held: u64,
    pub most: u64,
}

/// What each of a queue's waiting users may hold of the resource that they use most.
#[derive(Clone, Copy)]
pub struct Part {
    users: u64,
    dimension: usize,
    most: u64,
}

impl Tree {
    /// The nearest limit that refuses an application a container.
    pub fn limit_above(&self, application: AccountId, shape: &Shape) -> Option<Limit> {
        self.path(application).find_map(|account| self.limit(account, shape))
    }

    pub fn limit(&self, id: AccountId, shape: &Shape) -> Option<Limit> {
        match self[id].level {
            Level::Queue => self.masters_limit(id, shape).or_else(|| self.ceiling(id, shape)),
            Level::User(_) if !shape.claimant && self.queue_of(id).limits_users => {
                self.user_limit(id).filter(|_| !self.would_deadlock(id, shape))
            }
            _ => None,
        }
    }

    /// Masters that are given no container never end, so a user who holds nothing else may have one.
    fn would_deadlock(&self, user: AccountId, shape: &Shape) -> bool {
        let books = &self[user].books;
        shape.role != Role::Master && books.used + books.reserved == books.masters
    }

    fn ceiling(&self, id: AccountId, shape: &Shape) -> Option<Limit> {
        let (ceiling, books) = (self.queue_of(id).ceiling?, &self[id].books);
        let held = if shape.claimant { books.used } else { books.used + books.reserved };
        refusal(id, Rule::Ceiling, shape.need, held, ceiling)
    }

    /// One master may always start.
    pub fn masters_limit(&self, id: AccountId, shape: &Shape) -> Option<Limit> {
        let queue = self.as_queue(id).filter(|_| shape.role == Role::Master)?;
        let held = Some(self[id].books.masters).filter(|&held| held != Amount::NONE)?;
        let share = queue.settings.masters_share?;
        refusal(id, Rule::Masters, shape.need, held, Amount(queue.reach.0.map(|all| share.of(all))))
    }

    /// A user is refused only when already above the limit, so one container may overshoot it.
    fn user_limit(&self, id: AccountId) -> Option<Limit> {
        let (queue, books) = (self.queue_of(id), &self[id].books);
        let above = |rule, dimension: usize, most| {
            let held = books.used[dimension].saturating_add(books.reserved[dimension]);
            (held > most).then_some(Limit { account: id, rule, dimension, held, most })
        };
        let by_factor = queue.settings.user_limit_factor.and_then(|factor| {
            (0..DIMENSIONS).filter(|&d| queue.guarantee[d] > 0).find_map(|d| {
                let most = queue.guarantee[d].max(self.grain[d]) as f64 * factor;
                above(Rule::UserFactor, d, self.in_grains(d, most as u64))
            })
        });
        by_factor.or_else(|| {
            let Part { users, dimension, most } = queue.part?;
            above(Rule::UserPart(users), dimension, most)
        })
    }

    /// Works out the users' part anew, and lets in those who are no longer above it.
    pub(super) fn divide_among_users(&mut self, id: AccountId) {
        let mut users = Vec::new();
        self[id].line.for_each(&mut |user| users.push(user));
        users.retain(|&user| matches!(self[user].level, Level::User(_)));
        let held = |id: AccountId| self[id].books.used + self[id].books.reserved;
        let theirs: Amount = users.iter().map(|&user| held(user)).sum();
        let dominant = theirs.fractions(self.total).max_by(|a, b| a.1.total_cmp(&b.1));
        let queue = self.queue_of(id);
        let part = dominant.zip(queue.settings.user_minimum).and_then(|((d, _), minimum)| {
            let (count, grain) = (users.len() as u64, self.grain[d]);
            let equal = theirs[d].saturating_add(grain).checked_div(count)?;
            let (guarantee, all) = (queue.guarantee[d].max(grain), held(id)[d]);
            let whole = if all < guarantee { guarantee } else { all.saturating_add(grain) };
            let most = self.in_grains(d, equal.max(minimum.of(whole)));
            Some(Part { users: count, dimension: d, most })
        });
        self.queues[self.accounts[id].queue].part = part;
        for user in users {
            if self[user].barred != 0 && self.user_limit(user).is_none() {
                self[user].barred = 0;
                self.relist(user);
            }
        }
    }

    fn in_grains(&self, dimension: usize, quantity: u64) -> u64 {
        quantity.checked_next_multiple_of(self.grain[dimension]).unwrap_or(quantity)
    }
}

fn refusal(id: AccountId, rule: Rule, need: Amount, held: Amount, most: Amount) -> Option<Limit> {
    let dimension = need.lacking(most - held).next()?;
    Some(Limit { account: id, rule, dimension, held: held[dimension], most: most[dimension] })
}
