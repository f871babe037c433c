//! Which queue a submission goes to, and whether it and its requests are taken.

use heddle_proto::{Bytes, v1};

use super::{
    Refusal, ResourceManager, Size, Who,
    amount::MEMORY,
    queues::Queue,
    settings::{DEFAULT_QUEUE, Portion},
    slab::AccountId,
};

/// How many queues a refusal lists.
const SUGGESTIONS: usize = 12;

impl ResourceManager {
    /// The path of the queue that takes a submission which names `queue`, or none.
    pub fn admit(&self, who: Who, queue: &str) -> Result<String, Refusal> {
        let name = if queue.is_empty() { DEFAULT_QUEUE } else { queue };
        let queue = self.mapped(who, queue.is_empty()).or_else(|| self.leaf_called(name));
        let queue = queue.ok_or_else(|| self.no_queue(name))?;
        let above = || self.queues_above(queue.account);
        let mut lists = above().filter_map(|queue| queue.settings.submit.as_ref()).peekable();
        let welcome = lists.peek().is_none() || lists.any(|list| who.is_in(list));
        if !welcome && !self.may_administer(who, &queue.path) {
            return Err(Refusal::Denied { user: who.user.clone(), queue: queue.path.clone() });
        }
        if let Some(draining) = self.draining(queue.account) {
            return Err(Refusal::Draining(draining.path.clone()));
        }
        for Queue { path, account, settings, .. } in above() {
            let live = self.tree[*account].applications;
            if let Some(limit) = settings.max_applications.filter(|&limit| live >= limit) {
                return Err(Refusal::Full { queue: path.clone(), limit });
            }
        }
        Ok(queue.path.clone())
    }

    /// Whether a request could ever be granted in a queue. With no nodes, any size passes.
    pub fn check(&self, queue: &str, asked: &Size, place: &v1::Place) -> Result<(), Refusal> {
        self.check_size(asked)?;
        let Some(queue) = self.paths.get(queue).map(|&id| &self.tree.queues[id]) else {
            return Ok(());
        };
        let label = &place.label;
        if !label.is_empty()
            && queue.settings.labels.as_ref().is_some_and(|own| !own.contains(label))
        {
            return Err(Refusal::Label { queue: queue.path.clone(), label: label.clone() });
        }
        // A ceiling in percent grows with the cluster, so a request may wait for that.
        for Queue { path, settings, .. } in self.queues_above(queue.account) {
            let Some(Portion::Fixed(ceiling)) = &settings.ceiling else { continue };
            let size = self.size_for(asked);
            if let Some(most) = ceiling.passed_by(&size) {
                return Err(Refusal::Forbidden(format!(
                    "{size} is more than queue {path}'s ceiling of {most}"
                )));
            }
        }
        Ok(())
    }

    /// The path of any queue, by that or by a name that a submission may use.
    pub fn path_of(&self, name: &str) -> Result<&str, Refusal> {
        let exact = self.paths.get(name.strip_prefix("root.").unwrap_or(name));
        let queue = exact.map(|&id| &self.tree.queues[id]).or_else(|| self.leaf_called(name));
        queue.map(|queue| queue.path.as_str()).ok_or_else(|| self.no_queue(name))
    }

    /// The most memory that such a container could be given in a queue. `None` if no node takes it.
    pub fn most_memory(&self, queue: &str, asked: &Size, label: &str) -> Option<Bytes> {
        let (need, grain) = (self.dimensions.need(&self.size_for(asked)), self.grain()[MEMORY]);
        let serving = self.nodes.iter().filter(|(id, _)| self.nodes.serves(*id, label));
        let holders = serving.filter_map(|(_, node)| node.offered()).filter(|&it| need.fits_in(it));
        let largest = holders.map(|capacity| capacity[MEMORY]).max()?;
        let account = self.paths.get(queue).map(|&id| self.tree.queues[id].account);
        let above = account.into_iter().flat_map(|account| self.queues_above(account));
        // A request is rounded up, and must still be under each ceiling.
        let ceilings = above.filter_map(|queue| Some(queue.ceiling?[MEMORY] / grain * grain));
        Some(Bytes(ceilings.fold(largest, u64::min)).min(self.largest().memory))
    }

    /// Whether someone may see and kill all that is in a queue.
    pub fn may_administer(&self, who: Who, queue: &str) -> bool {
        let account = self.paths.get(queue).map(|&id| self.tree.queues[id].account);
        let mut above = account.into_iter().flat_map(|account| self.queues_above(account));
        who.administrator || above.any(|queue| who.is_in(&queue.settings.administer))
    }

    /// The queue, at this account or above, that takes no more.
    pub(super) fn draining(&self, id: AccountId) -> Option<&Queue> {
        self.queues_above(id).find(|queue| queue.settings.draining)
    }

    pub(super) fn queues_above(&self, id: AccountId) -> impl Iterator<Item = &Queue> {
        self.tree.path(id).filter_map(|id| self.tree.as_queue(id))
    }

    /// The first mapping that fits the submitter and leads to a queue.
    fn mapped(&self, who: Who, unnamed: bool) -> Option<&Queue> {
        let mappings = self.settings.mappings.iter();
        let mut fitting = mappings.filter(|rule| (unnamed || rule.force) && who.is_in(&rule.who));
        fitting.find_map(|rule| {
            // A dot in a name must not lead further down the tree.
            let path = rule.queue.replace("{user}", &who.user.as_str().replace('.', "_"));
            let by_group = |group: &String| path.replace("{group}", &group.replace('.', "_"));
            self.leaf(&path).or_else(|| who.groups.iter().find_map(|g| self.leaf(&by_group(g))))
        })
    }

    fn leaf(&self, path: &str) -> Option<&Queue> {
        self.paths.get(path).map(|&id| &self.tree.queues[id]).filter(|queue| queue.leaf)
    }

    fn leaves(&self) -> impl Iterator<Item = &Queue> {
        self.paths.values().map(|&id| &self.tree.queues[id]).filter(|queue| queue.leaf)
    }

    /// By its path, or by its last name if no other has that.
    fn leaf_called(&self, name: &str) -> Option<&Queue> {
        self.leaf(name.strip_prefix("root.").unwrap_or(name)).or_else(|| {
            let mut called =
                self.leaves().filter(|leaf| leaf.path.rsplit('.').next() == Some(name));
            called.next().filter(|_| called.next().is_none())
        })
    }

    fn no_queue(&self, name: &str) -> Refusal {
        let mut open = self.leaves().filter(|leaf| !leaf.orphan).map(|leaf| leaf.path.as_str());
        let mut known: Vec<_> = open.by_ref().take(SUGGESTIONS).collect();
        known.extend(open.next().map(|_| "..."));
        Refusal::NoQueue { name: name.into(), known: known.join(", ") }
    }
}
