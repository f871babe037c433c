//! A vertex's tasks that wait for nothing but their turn and a container.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use heddle_proto::{Bytes, NodeName};

use super::runs::Runs;

/// Tasks that are alike, and so share a request. Of a vertex's lanes, the greatest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane {
    pub vertex: usize,
    /// What they have been raised to. `None` is the vertex's own size.
    pub memory: Option<Bytes>,
    pub turn: Turn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Turn {
    First,
    Retry,
    /// Of this task. It is alone, as it must keep away from the node of the original.
    Copy(u64),
}

/// The node that holds a task's own inputs.
pub type Home = Option<Arc<NodeName>>;

#[derive(Default)]
pub struct Queue {
    lanes: BTreeMap<Lane, Runs>,
    /// First attempts that have a home are also here.
    homes: BTreeMap<Arc<NodeName>, Runs>,
}

impl Lane {
    pub fn first(vertex: usize) -> Self {
        Self { vertex, memory: None, turn: Turn::First }
    }
}

impl Queue {
    pub fn add(&mut self, lane: Lane, home: Home, indexes: Range<u64>) {
        if indexes.is_empty() {
            return;
        }
        if let Some(home) = home {
            self.homes.entry(home).or_default().add(indexes.clone());
        }
        self.lanes.entry(lane).or_default().add(indexes);
    }

    pub fn remove(&mut self, lane: Lane, home: Home, index: u64) {
        fn remove<K: Ord>(sets: &mut BTreeMap<K, Runs>, key: &K, index: u64) {
            if sets.get_mut(key).is_some_and(|set| set.remove(index) && set.count() == 0) {
                sets.remove(key);
            }
        }
        remove(&mut self.lanes, &lane, index);
        home.inspect(|home| remove(&mut self.homes, home, index));
    }

    /// Those that have tasks, with how many, from the one that goes first.
    pub fn lanes(&self) -> impl Iterator<Item = (Lane, u64)> {
        self.lanes.iter().rev().map(|(lane, tasks)| (*lane, tasks.count()))
    }

    pub fn count(&self, lane: Lane) -> u64 {
        self.lanes.get(&lane).map_or(0, Runs::count)
    }

    pub fn homes(&self) -> impl Iterator<Item = &NodeName> {
        self.homes.keys().map(|home| &**home)
    }

    /// A node takes its own tasks, and then helps the node that has most.
    pub fn next(&self, lane: Lane, node: &NodeName) -> Option<u64> {
        let busiest = || self.homes.values().max_by_key(|tasks| tasks.count());
        let near = (lane.turn == Turn::First).then(|| self.homes.get(node).or_else(busiest));
        near.flatten().or_else(|| self.lanes.get(&lane))?.first()
    }
}
