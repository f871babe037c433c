//! Where requests and idle containers meet.

use std::collections::{BTreeMap, BTreeSet};

use heddle_proto::ContainerId;

/// A request is listed under each spot that it would take, and an idle container under each that
/// it offers.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Spot {
    Container(ContainerId),
    Node(String),
    Rack(String),
    /// For a request with hints that is served far from them.
    Elsewhere,
    /// For a request without hints.
    Anywhere,
}

/// Members by spot, in groups that are alike, so that a search passes over a group in one step.
pub struct Index<G, M>(BTreeMap<Spot, BTreeMap<G, BTreeSet<M>>>);

impl<G, M> Default for Index<G, M> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<G: Ord + Clone, M: Ord + Copy> Index<G, M> {
    pub fn insert(&mut self, spots: Vec<Spot>, group: &G, member: M) {
        for spot in spots {
            self.0.entry(spot).or_default().entry(group.clone()).or_default().insert(member);
        }
    }

    pub fn remove(&mut self, spots: Vec<Spot>, group: &G, member: M) {
        for spot in spots {
            let Some(groups) = self.0.get_mut(&spot) else { continue };
            if groups.get_mut(group).is_some_and(|all| all.remove(&member) && all.is_empty()) {
                groups.remove(group);
            }
            if groups.is_empty() {
                self.0.remove(&spot);
            }
        }
    }

    pub fn groups(&self, spot: &Spot) -> impl Iterator<Item = (&G, &BTreeSet<M>)> {
        self.0.get(spot).into_iter().flatten()
    }
}
