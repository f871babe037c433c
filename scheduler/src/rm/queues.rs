//! The queues: how settings become a tree, and what each queue's percentages come to.

use std::collections::{BTreeMap, BTreeSet};

use heddle_proto::UserName;

use super::{
    ResourceManager, Settings,
    amount::Amount,
    limits::Part,
    settings::{self, Calculator, Order, Portion, parent_of},
    slab::{AccountId, QueueId},
    tree::{self, Level},
};

/// What every grant reads comes first.
#[repr(C)]
pub struct Queue {
    pub account: AccountId,
    /// It has no queues below it, and so takes applications.
    pub leaf: bool,
    /// The settings do not have it. It is there for applications from before a restart.
    pub orphan: bool,
    // These three are worked out from `settings`.
    pub limits_users: bool,
    pub order: Order,
    pub weight: f64,
    pub guarantee: Amount,
    pub ceiling: Option<Amount>,
    /// The most that it could get, given the cluster and all the ceilings on the way.
    pub reach: Amount,
    pub part: Option<Part>,
    pub path: String,
    pub settings: settings::Queue,
    pub users: BTreeMap<UserName, AccountId>,
}

impl Queue {
    fn adopt(&mut self, settings: settings::Queue) {
        self.limits_users = settings.user_minimum.is_some() || settings.user_limit_factor.is_some();
        self.order = settings.order.unwrap_or_default();
        self.weight = settings.weight.unwrap_or(1.0);
        self.settings = settings;
    }

    pub fn is_fifo_leaf(&self) -> bool {
        self.leaf && self.order == Order::Fifo
    }
}

impl ResourceManager {
    /// Puts other settings in force, or says why not and changes nothing.
    pub fn reconfigure(&mut self, settings: &Settings) -> Result<(), String> {
        if let Some(fault) = settings.fault() {
            return Err(fault);
        }
        let outline = settings.outline();
        let kept: BTreeSet<_> = outline.iter().map(|(path, _)| path.as_str()).collect();
        let parents: BTreeSet<_> = kept.iter().map(|path| parent_of(path)).collect();
        for (_, queue) in self.tree.queues.iter() {
            let (path, live) = (&queue.path, self.tree[queue.account].applications);
            let stays = kept.contains(&**path) && !parents.contains(&**path);
            if queue.leaf && !queue.orphan && live > 0 && !stays {
                return Err(format!(
                    "queue {path} is busy, so it can be neither dropped nor divided: set \
                     `draining = true` on it, and wait for its applications ({live}) to end"
                ));
            }
        }
        if *settings != self.settings {
            self.configure(settings);
        }
        Ok(())
    }

    pub(super) fn configure(&mut self, settings: &Settings) {
        self.claims.ids().into_iter().for_each(|claim| self.unclaim(claim));
        self.settings = settings.clone();
        self.dimensions.ignore_cpus = settings.sizes.calculator == Calculator::Memory;
        self.nodes.configure(&settings.placement.exclusive_labels, self.dimensions.ignore_cpus);

        for (_, queue) in self.tree.queues.iter_mut() {
            (queue.orphan, queue.part) = (true, None);
            queue.adopt(orphan_settings());
        }
        for (path, settings) in settings.outline() {
            let id = self.queue_at(&path);
            let queue = &mut self.tree.queues[id];
            (queue.orphan, queue.leaf) = (false, true);
            queue.adopt(settings);
            let parent = self.queue_at(parent_of(&path));
            self.tree.queues[parent].leaf = false;
        }
        // Children sort after their parents.
        for id in self.paths.values().rev().copied().collect::<Vec<_>>() {
            let Queue { orphan, account, .. } = self.tree.queues[id];
            if orphan && self.tree[account].children.is_empty() {
                self.tree.close(account);
                self.paths.remove(&self.tree.queues.remove(id).path);
            }
        }
        self.classes.reopen(|_| true);
        self.resized = true;
        self.reconsider_applications();
        self.apportion();
    }

    /// The queue with this path, which is made as an orphan if there is none.
    pub(super) fn queue_at(&mut self, path: &str) -> QueueId {
        if let Some(&id) = self.paths.get(path) {
            return id;
        }
        let parent = (path != settings::ROOT).then(|| self.queue_at(parent_of(path)));
        let parent = parent.map(|parent| self.tree.queues[parent].account);
        let id = self.tree.queues.next_id();
        let account = self.tree.open(parent, id, Level::Queue);
        self.paths.insert(path.into(), id);
        self.tree.queues.insert(Queue {
            path: path.into(),
            account,
            settings: orphan_settings(),
            leaf: true,
            orphan: true,
            limits_users: false,
            order: Order::default(),
            weight: 1.0,
            users: BTreeMap::new(),
            guarantee: Amount::NONE,
            ceiling: None,
            reach: self.tree.total,
            part: None,
        })
    }

    /// Works out guarantees and ceilings for the cluster as it now is, and ranks everyone anew.
    pub(super) fn apportion(&mut self) {
        let total = self.dimensions.counted(self.nodes.total);
        (self.tree.total, self.tree.grain) = (total, self.grain());
        self.apportion_below(tree::ROOT, total, total);
        self.tree.relist_all(tree::ROOT);
        self.worth_a_pass = true;
    }

    fn apportion_below(&mut self, id: AccountId, guaranteed: Amount, reach: Amount) {
        let Some(Queue { settings, .. }) = self.tree.as_queue(id) else { return };
        let resolve = |portion: &Portion, whole: Amount, unset| match portion {
            Portion::OfParent(percent) => Amount(whole.0.map(|all| percent.of(all))),
            Portion::Fixed(amounts) => self.dimensions.written(amounts, unset),
        };
        let ceiling = settings.ceiling.as_ref().map(|ceiling| resolve(ceiling, reach, u64::MAX));
        let reach = reach.with(ceiling.unwrap_or(reach), u64::min);
        let guarantee = match &settings.guarantee {
            Some(guarantee) => resolve(guarantee, guaranteed, 0).with(reach, u64::min),
            None if id == tree::ROOT => reach,
            None => Amount::NONE,
        };
        let queue = &mut self.tree.queues[self.tree.accounts[id].queue];
        (queue.guarantee, queue.ceiling, queue.reach) = (guarantee, ceiling, reach);
        let children = std::mem::take(&mut self.tree[id].children);
        children.iter().for_each(|&child| self.apportion_below(child, guarantee, reach));
        self.tree[id].children = children;
    }
}

fn orphan_settings() -> settings::Queue {
    settings::Queue { draining: true, ..Default::default() }
}
