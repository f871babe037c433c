//! Applications: their accounts, the limits on how many run, and lifetimes.

use std::{cmp::Reverse, collections::BTreeSet};

use heddle_proto::{ApplicationId, ContainerId, Resources, Timestamp};
use smallvec::SmallVec;

use super::{
    Decision, Entry, ResourceManager,
    amount::Amount,
    slab::{AccountId, AppId, Slot, WishId},
    tree::{Level, ROOT, Ticket},
};

pub struct Application {
    pub entry: Entry,
    pub account: AccountId,
    pub state: State,
    /// Sorted by the ids of their asks.
    pub wishes: SmallVec<[(u32, WishId); 2]>,
    /// The asks that are waiting for locality, by priority.
    pub patient: BTreeSet<(u32, WishId)>,
    /// In no order. Each knows its place here.
    pub containers: Vec<Slot>,
    /// When it last gave up warm containers that it had a fair claim to.
    pub yielded: Option<Timestamp>,
    expires: Option<Timestamp>,
}

impl Application {
    pub fn wish(&self, ask: u32) -> Option<WishId> {
        let found = self.wishes.binary_search_by_key(&ask, |&(ask, _)| ask);
        found.ok().map(|at| self.wishes[at].1)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    /// It is judged at the next pass, so that those that already have containers come first.
    Arriving,
    /// By this account's limit on running applications.
    Held(AccountId),
    Running,
    /// It stays in the books until its last container is released.
    Removed,
}

impl ResourceManager {
    /// Enters an application that was admitted, now or before a restart.
    pub fn add(&mut self, entry: Entry) {
        let id = entry.next.application;
        if self.live(id).is_some() {
            return;
        }
        let queue = self.queue_at(&entry.queue);
        let user = self.tree.queues[queue].users.get(&entry.user).copied().unwrap_or_else(|| {
            let parent = Some(self.tree.queues[queue].account);
            let user = self.tree.open(parent, queue, Level::User(entry.user.clone()));
            self.tree.queues[queue].users.insert(entry.user.clone(), user);
            user
        });
        let (app, born) = (self.applications.next_id(), self.tick());
        let ticket = Ticket { app, priority: entry.priority, born, served: born, running: false };
        let account = self.tree.open(Some(user), queue, Level::Application(ticket));
        self.tree.update(account, |account| account.applications += 1);
        self.applications.insert(Application {
            entry,
            account,
            state: State::Arriving,
            wishes: SmallVec::new(),
            patient: BTreeSet::new(),
            containers: Vec::new(),
            yielded: None,
            expires: None,
        });
        self.ids.insert(id, app);
        self.arriving.insert(self.turn(app));
        self.set_lifetime(app);
    }

    /// Sets the id that an application's next grant gets.
    pub fn number_from(&mut self, next: ContainerId) {
        if let Some(app) = self.live(next.application) {
            self.applications[app].entry.next = next;
        }
    }

    /// Its containers stay charged to it until they are released.
    pub fn remove(&mut self, application: ApplicationId) {
        self.withdraw_all(application);
        let Some(app) = self.ids.remove(&application) else { return };
        let (account, was) = (self.applications[app].account, self.set_state(app, State::Removed));
        self.set_lifetime(app);
        self.tree.update(account, |account| {
            account.applications -= 1;
            account.running -= u32::from(was == State::Running);
        });
        for above in self.tree.path(account).collect::<Vec<_>>() {
            while !self.is_full(above)
                && let Some(&(.., next)) = self.tree[above].held.first()
            {
                self.try_to_start(next);
            }
        }
        self.forget_if_done(app);
    }

    /// Whether it may be given containers, which a limit on running applications can forbid.
    pub fn is_running(&self, application: ApplicationId) -> bool {
        self.live(application).is_some_and(|app| self.applications[app].state == State::Running)
    }

    /// What is free in the cluster and under an application's ceilings, however it is scattered.
    pub fn headroom(&self, application: ApplicationId) -> Resources {
        let Some(app) = self.live(application) else { return Resources::default() };
        let left = |account: AccountId, most: Amount| most - self.tree[account].books.used;
        let above = self.queues_above(self.applications[app].account);
        let ceilings = above.filter_map(|queue| Some(left(queue.account, queue.ceiling?)));
        let room = ceilings.fold(left(ROOT, self.nodes.total), |a, b| a.with(b, u64::min));
        // What the calculator does not count never runs out.
        let counted = self.dimensions.counted(Amount::UNLIMITED);
        room.with(counted, |room, counted| if counted > 0 { room } else { u64::from(u32::MAX) })
            .resources()
    }

    pub(super) fn forget_if_done(&mut self, app: AppId) {
        let Application { state, containers, .. } = &self.applications[app];
        if *state != State::Removed || !containers.is_empty() {
            return;
        }
        let Application { account, entry, .. } = self.applications.remove(app);
        let account = self.tree.close(account);
        if let Some(user) = account.parent.filter(|&user| self.tree[user].children.is_empty()) {
            self.tree.close(user);
            self.tree.queues[account.queue].users.remove(&entry.user);
        }
    }

    pub(super) fn live(&self, application: ApplicationId) -> Option<AppId> {
        self.ids.get(&application).copied()
    }

    pub(super) fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    pub(super) fn start_arrivals(&mut self) {
        while let Some(&(.., app)) = self.arriving.first() {
            self.try_to_start(app);
        }
    }

    fn try_to_start(&mut self, app: AppId) {
        let full = self.tree.path(self.applications[app].account).find(|&id| self.is_full(id));
        match full {
            Some(account) => _ = self.set_state(app, State::Held(account)),
            None => self.start(app),
        }
    }

    pub(super) fn start(&mut self, app: AppId) {
        if self.set_state(app, State::Running) != State::Running {
            self.tree.update(self.applications[app].account, |account| {
                account.running += 1;
                account.barred = 0;
                if let Level::Application(ticket) = &mut account.level {
                    ticket.running = true;
                }
            });
            self.worth_a_pass = true;
        }
    }

    pub(super) fn max_running(&self, id: AccountId) -> Option<u32> {
        let settings = &self.tree.queue_of(id).settings;
        match self.tree[id].level {
            Level::Queue => settings.max_running,
            Level::User(_) => settings.max_running_per_user,
            Level::Application(_) => None,
        }
    }

    pub(super) fn is_full(&self, id: AccountId) -> bool {
        self.max_running(id).is_some_and(|most| self.tree[id].running >= most)
    }

    /// Returns the state that it had.
    fn set_state(&mut self, app: AppId, state: State) -> State {
        let (was, turn) =
            (std::mem::replace(&mut self.applications[app].state, state), self.turn(app));
        for (state, present) in [(was, false), (state, true)] {
            let line = match state {
                State::Arriving => &mut self.arriving,
                State::Held(account) => &mut self.tree[account].held,
                State::Running | State::Removed => continue,
            };
            let _ = if present { line.insert(turn) } else { line.remove(&turn) };
        }
        was
    }

    fn turn(&self, app: AppId) -> (Reverse<i32>, u64, AppId) {
        let Application { entry, account, .. } = &self.applications[app];
        (Reverse(entry.priority), self.tree.ticket(*account).map_or(0, |ticket| ticket.born), app)
    }

    /// After the limits have changed. What runs goes on running.
    pub(super) fn reconsider_applications(&mut self) {
        for app in self.applications.ids() {
            self.set_lifetime(app);
            if let State::Held(_) = self.applications[app].state {
                self.set_state(app, State::Arriving);
            }
        }
    }

    fn set_lifetime(&mut self, app: AppId) {
        let Application { entry, account, state, expires, .. } = &mut self.applications[app];
        let lifetime = self.tree.queue_of(*account).settings.lifetime;
        let new =
            lifetime.filter(|_| *state != State::Removed).map(|span| entry.submitted + span.0);
        if new != *expires {
            std::mem::replace(expires, new).map(|old| self.lifetimes.remove(&(old, app)));
            self.lifetimes.extend(new.map(|at| (at, app)));
        }
    }

    pub(super) fn expire(&mut self) {
        while let Some(&(at, app)) = self.lifetimes.first().filter(|&&(at, _)| at <= self.now) {
            self.lifetimes.remove(&(at, app));
            let Application { entry, account, .. } = &self.applications[app];
            let lifetime = self.tree.queue_of(*account).settings.lifetime.unwrap_or_default();
            self.decisions.push(Decision::Expire {
                application: entry.next.application,
                reason: format!("queue {} lets an application live for {lifetime}", entry.queue),
            });
        }
    }
}
