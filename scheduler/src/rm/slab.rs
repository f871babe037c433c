//! Tables with small ids, which are used again.

use std::ops::{Index, IndexMut};

/// `KIND` keeps the ids of different tables apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id<const KIND: char>(pub u32);

pub type AccountId = Id<'a'>;
pub type AppId = Id<'p'>;
pub type ClaimId = Id<'r'>;
pub type ClassId = Id<'c'>;
pub type NodeId = Id<'n'>;
pub type QueueId = Id<'q'>;
pub type Slot = Id<'s'>;
pub type WishId = Id<'w'>;

pub struct Slab<const KIND: char, T> {
    slots: Vec<Option<T>>,
    vacant: Vec<u32>,
}

impl<const KIND: char, T> Slab<KIND, T> {
    pub fn next_id(&self) -> Id<KIND> {
        Id(self.vacant.last().copied().unwrap_or(self.slots.len() as u32))
    }

    pub fn insert(&mut self, value: T) -> Id<KIND> {
        let id = self.next_id();
        match self.vacant.pop() {
            Some(slot) => self.slots[slot as usize] = Some(value),
            None => self.slots.push(Some(value)),
        }
        id
    }

    pub fn remove(&mut self, id: Id<KIND>) -> T {
        let value = self.slots[id.0 as usize].take().expect("an id is removed once");
        self.vacant.push(id.0);
        if self.is_empty() {
            *self = Self::default();
        }
        value
    }

    pub fn get(&self, id: Id<KIND>) -> Option<&T> {
        self.slots.get(id.0 as usize)?.as_ref()
    }

    pub fn is_empty(&self) -> bool {
        self.slots.len() == self.vacant.len()
    }

    /// Every id is below this.
    pub fn span(&self) -> u32 {
        self.slots.len() as u32
    }

    pub fn iter(&self) -> impl Iterator<Item = (Id<KIND>, &T)> {
        (0..).zip(&self.slots).filter_map(|(id, slot)| Some((Id(id), slot.as_ref()?)))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Id<KIND>, &mut T)> {
        (0..).zip(&mut self.slots).filter_map(|(id, slot)| Some((Id(id), slot.as_mut()?)))
    }

    pub fn ids(&self) -> Vec<Id<KIND>> {
        self.iter().map(|(id, _)| id).collect()
    }
}

impl<const KIND: char, T> Default for Slab<KIND, T> {
    fn default() -> Self {
        Self { slots: Vec::new(), vacant: Vec::new() }
    }
}

impl<const KIND: char, T> Index<Id<KIND>> for Slab<KIND, T> {
    type Output = T;

    fn index(&self, id: Id<KIND>) -> &T {
        self.get(id).expect("no id outlives its entry")
    }
}

impl<const KIND: char, T> IndexMut<Id<KIND>> for Slab<KIND, T> {
    fn index_mut(&mut self, id: Id<KIND>) -> &mut T {
        self.slots[id.0 as usize].as_mut().expect("no id outlives its entry")
    }
}
