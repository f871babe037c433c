//! The nodes that a job keeps away from.

use std::{collections::BTreeMap, time::Duration};

use heddle_proto::NodeName;

/// What an attempt's end says about its node.
#[derive(Clone, Copy, PartialEq)]
pub enum Blame {
    /// Something failed there, which may be the task's doing.
    Suspect,
    /// It could not launch a task, or serve one's partitions.
    Guilty,
}

#[derive(Default)]
pub struct Distrust {
    pub avoided: Vec<NodeName>,
    /// When they are tried again.
    pub pardon: Duration,
    /// Each node's failures since its last success. A pardon leaves them, so one more will do.
    strikes: BTreeMap<NodeName, u32>,
}

impl Distrust {
    /// Returns whether the node is avoided. Suspicion never shuts out over a third of the `nodes`.
    pub fn blame(
        &mut self,
        node: &NodeName,
        blame: Blame,
        most_strikes: u32,
        nodes: usize,
    ) -> bool {
        let strikes = self.strikes.entry(node.clone()).or_default();
        *strikes = strikes.saturating_add(1);
        let is_out = (1..=*strikes).contains(&most_strikes) && self.avoided.len() < nodes / 3;
        if (is_out || blame == Blame::Guilty) && !self.avoided.contains(node) {
            self.avoided.push(node.clone());
        }
        self.avoided.contains(node)
    }

    /// A task has succeeded there. Returns whether it was avoided.
    pub fn clear(&mut self, node: &NodeName) -> bool {
        self.strikes.remove(node);
        self.avoided.extract_if(.., |avoided| avoided == node).count() > 0
    }
}
