//! Waiting containers, grouped by shape so that a pass visits shapes and not the backlog.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound::{Excluded, Unbounded},
};

use heddle_proto::{ContainerId, Resources};

/// Container ids sort in the order of submission.
#[derive(Default)]
pub struct Demand {
    shapes: BTreeMap<Resources, BTreeSet<ContainerId>>,
    /// The oldest container of each shape.
    oldest: BTreeMap<ContainerId, Resources>,
}

impl Demand {
    pub fn insert(&mut self, container: ContainerId, size: Resources) {
        self.update(size, |waiting| waiting.insert(container));
    }

    pub fn remove(&mut self, container: ContainerId, size: Resources) {
        self.update(size, |waiting| waiting.remove(&container));
    }

    /// The next container after `cursor` that is the oldest of its shape.
    pub fn next_after(&self, cursor: Option<ContainerId>) -> Option<(ContainerId, Resources)> {
        let mut later = self.oldest.range((cursor.map_or(Unbounded, Excluded), Unbounded));
        later.next().map(|(&container, &size)| (container, size))
    }

    fn update(&mut self, size: Resources, change: impl FnOnce(&mut BTreeSet<ContainerId>) -> bool) {
        let waiting = self.shapes.entry(size).or_default();
        if let Some(oldest) = waiting.first() {
            self.oldest.remove(oldest);
        }
        change(waiting);
        if let Some(&oldest) = waiting.first() {
            self.oldest.insert(oldest, size);
        } else {
            self.shapes.remove(&size);
        }
    }
}
