//! What is booked on each node, and an index of the room that is left.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use heddle_proto::{Bytes, ContainerId, Cpus, NodeName, Resources};

/// One node's books.
#[derive(Default)]
pub struct Room {
    /// Unknown until the node has registered with this run of the scheduler.
    pub capacity: Option<Resources>,
    pub open: bool,
    pub allocated: Resources,
    pub bookings: BTreeMap<ContainerId, Resources>,
}

impl Room {
    pub(super) fn book(&mut self, container: ContainerId, size: Resources) {
        self.release(container);
        self.bookings.insert(container, size);
        self.allocated = self.allocated + size;
    }

    pub(super) fn release(&mut self, container: ContainerId) {
        let size = self.bookings.remove(&container).unwrap_or_default();
        self.allocated = self.allocated.saturating_sub(size);
    }

    fn on_offer(&self) -> Option<Resources> {
        self.capacity.filter(|_| self.open).map(|capacity| capacity.saturating_sub(self.allocated))
    }
}

#[derive(Default)]
pub struct Nodes {
    rooms: BTreeMap<NodeName, Room>,
    /// Open nodes by free CPUs, then by free memory from the most down.
    offers: BTreeMap<Cpus, BTreeSet<(Reverse<Bytes>, NodeName)>>,
    unknown: Room,
}

/// Why no node takes a container now.
pub struct Shortage<'a> {
    size: Resources,
    nearest: Option<(&'a NodeName, Resources)>,
}

impl Nodes {
    pub fn room(&self, node: &NodeName) -> &Room {
        self.rooms.get(node).unwrap_or(&self.unknown)
    }

    pub fn any_is_open(&self) -> bool {
        !self.offers.is_empty()
    }

    /// The only way to change a room, so that the index is always right.
    pub fn update<T>(&mut self, node: &NodeName, change: impl FnOnce(&mut Room) -> T) -> T {
        let room = self.rooms.entry(node.clone()).or_default();
        if let Some(free) = room.on_offer()
            && let Some(peers) = self.offers.get_mut(&free.cpus)
        {
            peers.remove(&(Reverse(free.memory), node.clone()));
            if peers.is_empty() {
                self.offers.remove(&free.cpus);
            }
        }
        let result = change(room);
        if let Some(free) = room.on_offer() {
            self.offers.entry(free.cpus).or_default().insert((Reverse(free.memory), node.clone()));
        }
        result
    }

    /// The node with the most free CPUs of those that fit, which spreads work. It looks at one
    /// node for each distinct amount of free CPU.
    pub fn find(&self, size: Resources) -> Result<&NodeName, Shortage<'_>> {
        let mut nearest: Option<(&NodeName, Resources)> = None;
        for (&cpus, peers) in self.offers.iter().rev() {
            let Some(&(Reverse(memory), ref node)) = peers.first() else { continue };
            let free = Resources { memory, cpus };
            if size.fits_in(free) {
                return Ok(node);
            }
            if cpus < size.cpus {
                nearest.get_or_insert((node, free));
                break;
            }
            if nearest.is_none_or(|(_, best)| best.memory < memory) {
                nearest = Some((node, free));
            }
        }
        Err(Shortage { size, nearest })
    }
}

impl fmt::Display for Shortage<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let size = self.size;
        let Some((node, free)) = self.nearest else {
            return write!(f, "a node: none is connected");
        };
        let lacking = match (free.memory < size.memory, free.cpus < size.cpus) {
            (true, true) => "memory and CPUs",
            (true, false) => "memory",
            (false, _) => "CPUs",
        };
        write!(f, "{lacking}: it needs {size}, and {node} comes nearest, with {free} free")
    }
}
