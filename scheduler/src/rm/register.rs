//! The live containers, by their ids and by the slots that nodes and applications know them by.

use std::{
    hash::BuildHasher,
    ops::{Index, IndexMut},
};

use hashbrown::{DefaultHashBuilder, HashTable};
use heddle_proto::ContainerId;

use super::{
    Role,
    amount::Amount,
    slab::{AppId, NodeId, Slab, Slot},
};

pub struct Container {
    pub id: ContainerId,
    pub node: NodeId,
    /// None for one that a node runs for no application that is known.
    pub app: Option<AppId>,
    /// Where it is among its application's containers.
    pub place: u32,
    pub amount: Amount,
    pub role: Role,
    /// Its ask's.
    pub priority: u32,
    pub tags: Box<[String]>,
    pub idle: bool,
    /// It has been wanted back, which cannot be unsaid.
    pub recalled: bool,
}

impl Container {
    pub fn new(
        id: ContainerId,
        node: NodeId,
        app: Option<AppId>,
        amount: Amount,
        role: Role,
    ) -> Self {
        let (tags, idle, recalled) = (Box::default(), false, false);
        Self { id, node, app, place: 0, amount, role, priority: 0, tags, idle, recalled }
    }
}

/// Unlike a map, it has an index that fits in the CPU's cache, and gives a new container the slot
/// that was last given up.
#[derive(Default)]
pub struct Register {
    slots: Slab<'s', Container>,
    /// With each id's hash, so that it grows without a look at the containers.
    index: HashTable<(Slot, u32)>,
    hasher: DefaultHashBuilder,
}

impl Register {
    pub fn slot(&self, id: &ContainerId) -> Option<Slot> {
        let hash = self.hash(id);
        let is_it = |&(slot, its): &(Slot, u32)| its == hash && self.slots[slot].id == *id;
        self.index.find(widen(hash), is_it).map(|&(slot, _)| slot)
    }

    pub fn get(&self, id: &ContainerId) -> Option<&Container> {
        self.slot(id).map(|slot| &self.slots[slot])
    }

    pub fn get_mut(&mut self, id: &ContainerId) -> Option<&mut Container> {
        self.slot(id).map(|slot| &mut self.slots[slot])
    }

    /// Of an id that it does not have.
    pub fn insert(&mut self, container: Container) -> Slot {
        let (hash, slot) = (self.hash(&container.id), self.slots.insert(container));
        self.index.insert_unique(widen(hash), (slot, hash), |&(_, hash)| widen(hash));
        slot
    }

    pub fn remove(&mut self, slot: Slot) -> Container {
        let container = self.slots.remove(slot);
        let hash = widen(self.hash(&container.id));
        if let Ok(entry) = self.index.find_entry(hash, |&(other, _)| other == slot) {
            entry.remove();
        }
        container
    }

    #[cfg(test)]
    pub fn iter(&self) -> impl Iterator<Item = (Slot, &Container)> {
        self.slots.iter()
    }

    fn hash(&self, id: &ContainerId) -> u32 {
        self.hasher.hash_one(id) as u32
    }
}

/// The table uses both ends of a hash.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Index<&ContainerId> for Register {
    type Output = Container;

    fn index(&self, id: &ContainerId) -> &Container {
        self.get(id).expect("no id outlives its container")
    }
}

impl Index<Slot> for Register {
    type Output = Container;

    fn index(&self, slot: Slot) -> &Container {
        &self.slots[slot]
    }
}

impl IndexMut<Slot> for Register {
    fn index_mut(&mut self, slot: Slot) -> &mut Container {
        &mut self.slots[slot]
    }
}
