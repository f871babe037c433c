//! Who gets which room: sizes, nodes, demand and placement. Free of I/O.

mod demand;
mod nodes;
mod sizes;
#[cfg(test)]
mod tests;

use heddle_proto::{ContainerId, NodeName, Resources};

use demand::Demand;
use nodes::Nodes;
pub use nodes::Room;
use sizes::Sizes;
pub use sizes::TooLarge;

/// The only queue.
pub const QUEUE: &str = "default";

#[derive(Default)]
pub struct ResourceManager {
    nodes: Nodes,
    sizes: Sizes,
    demand: Demand,
    /// Room or demand has appeared since the last pass.
    worth_a_pass: bool,
}

impl ResourceManager {
    /// Returns whether a request might now be given another size than before.
    pub fn set_capacity(&mut self, node: &NodeName, capacity: Resources) -> bool {
        self.worth_a_pass = true;
        let old = self.nodes.update(node, |room| room.capacity.replace(capacity));
        self.sizes.replace(old, capacity)
    }

    /// Only an open node is given work.
    pub fn set_open(&mut self, node: &NodeName, open: bool) {
        self.worth_a_pass |= open;
        self.nodes.update(node, |room| room.open = open);
    }

    pub fn has_open_nodes(&self) -> bool {
        self.nodes.any_is_open()
    }

    /// Books a container that is on a node already, whether or not it fits.
    pub fn book(&mut self, node: &NodeName, container: ContainerId, size: Resources) {
        self.nodes.update(node, |room| room.book(container, size));
    }

    pub fn release(&mut self, node: &NodeName, container: ContainerId) {
        self.worth_a_pass = true;
        self.nodes.update(node, |room| room.release(container));
    }

    pub fn room(&self, node: &NodeName) -> &Room {
        self.nodes.room(node)
    }

    /// The size that a request gets, after defaults and rounding.
    pub fn size_for(&self, asked: Resources) -> Resources {
        self.sizes.grant(asked)
    }

    /// Fails if there are nodes, and none of them could hold the request even when empty.
    pub fn check(&self, asked: Resources) -> Result<(), TooLarge> {
        self.sizes.check(asked)
    }

    pub fn ask(&mut self, container: ContainerId, size: Resources) {
        self.worth_a_pass = true;
        self.demand.insert(container, size);
    }

    pub fn withdraw(&mut self, container: ContainerId, size: Resources) {
        self.demand.remove(container, size);
    }

    /// Books everything that fits, oldest first. Where the oldest of a shape does not fit, the
    /// rest of that shape is never looked at.
    pub fn place(&mut self) -> Vec<(ContainerId, NodeName)> {
        let mut placed = Vec::new();
        if !std::mem::take(&mut self.worth_a_pass) {
            return placed;
        }
        let mut cursor = None;
        while let Some((container, size)) = self.demand.next_after(cursor) {
            cursor = Some(container);
            if let Ok(node) = self.nodes.find(size).cloned() {
                self.demand.remove(container, size);
                self.book(&node, container, size);
                placed.push((container, node));
            }
        }
        placed
    }

    /// Why [`Self::place`] passes over this size. `None` if it would not.
    pub fn waiting_for(&self, size: Resources) -> Option<String> {
        let shortage = self.nodes.find(size).err()?;
        Some(match self.sizes.check(size) {
            Ok(()) => shortage.to_string(),
            Err(too_large) => format!("a larger node: {too_large}"),
        })
    }
}
