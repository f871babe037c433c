//! Which containers, of those that might be taken, make room for one that waits.

use std::collections::BTreeMap;

use super::{
    ResourceManager,
    amount::Amount,
    rights::{Right, Victim},
    slab::{AccountId, NodeId},
    wishes::Wish,
};

type Plan = Vec<(Victim, Right)>;

impl ResourceManager {
    pub(super) fn suits(&self, wish: &Wish, node: NodeId) -> bool {
        self.shape(wish).objection(&self.nodes, &self.tags, node).is_none()
    }

    /// The first node on which the cheapest victims make room for one container.
    pub(super) fn plan(
        &self,
        wish: &Wish,
        victims: &[Victim],
        work: &mut usize,
    ) -> Option<(NodeId, Plan)> {
        let (shape, nodes) = (self.shape(wish), &self.nodes);
        let available = || victims.iter().filter(|victim| !self.leaving.contains_key(&victim.id));
        let mut base = Plan::new();
        for queue in self.queues_above(wish.account) {
            let mut lack = self.overrun(queue.account, shape.need).with(shape.need, only_where);
            let is_inside =
                |victim: &Victim| self.tree.path(victim.account).any(|id| id == queue.account);
            base.iter().for_each(|(victim, _)| lack -= victim.amount);
            let mut inside = available().inspect(|_| *work += 1).filter(|victim| is_inside(victim));
            while lack != Amount::NONE {
                let victim = inside.next()?;
                if victim.amount.overlaps(lack) && self.extend(&mut base, wish, victim) {
                    lack -= victim.amount;
                }
            }
        }
        let lack_on = |node: NodeId, plan: &Plan| {
            let there = plan.iter().filter(|(victim, _)| self.containers[&victim.id].node == node);
            let freed: Amount = there.map(|(victim, _)| victim.amount).sum();
            (self.shortfall(node, shape.need) - freed).with(shape.need, only_where)
        };
        if !base.is_empty() {
            let mut theirs = base.iter().map(|(victim, _)| self.containers[&victim.id].node);
            let free = theirs
                .find(|&node| self.suits(wish, node) && lack_on(node, &base) == Amount::NONE)
                .or_else(|| {
                    nodes.find(shape.need, &shape.label, |node| shape.fits(nodes, &self.tags, node))
                });
            if let Some(node) = free {
                return Some((node, base));
            }
        }
        let mut plans: BTreeMap<NodeId, Plan> = BTreeMap::new();
        for victim in available() {
            *work += 1;
            let node = self.containers[&victim.id].node;
            if !self.suits(wish, node) {
                continue;
            }
            let plan = plans.entry(node).or_insert_with(|| base.clone());
            if victim.amount.overlaps(lack_on(node, plan)) {
                self.extend(plan, wish, victim);
            }
            if lack_on(node, plan) == Amount::NONE {
                // A larger one that came later may have made some of the first needless.
                for n in (base.len()..plan.len()).rev() {
                    let spared = plan.remove(n);
                    if lack_on(node, plan) != Amount::NONE {
                        plan.insert(n, spared);
                    }
                }
                return Some((node, std::mem::take(plan)));
            }
        }
        None
    }

    fn extend(&self, plan: &mut Plan, wish: &Wish, victim: &Victim) -> bool {
        let is_new = plan.iter().all(|(other, _)| other.id != victim.id);
        let right = self.right(wish, victim, plan).filter(|_| is_new);
        plan.extend(right.map(|right| (*victim, right)));
        right.is_some()
    }

    /// By how much a queue would pass its ceiling with `more`, once all that was asked to go has gone.
    pub(super) fn overrun(&self, id: AccountId, more: Amount) -> Amount {
        let ceiling = self.tree.as_queue(id).and_then(|queue| queue.ceiling);
        self.dimensions.counted(self.promised(id) + more - ceiling.unwrap_or(Amount::UNLIMITED))
    }
}

/// Keeps a lack only in the dimensions that are needed.
fn only_where(lack: u64, need: u64) -> u64 {
    if need > 0 { lack } else { 0 }
}
