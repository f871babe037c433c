//! Turns a request into a size: defaults, rounding, and what no node could hold.

use std::{collections::BTreeMap, fmt};

use heddle_proto::{Bytes, Cpus, Resources};

const DEFAULT: Resources = Resources { memory: Bytes::gib(1), cpus: Cpus::whole(1) };
const MEMORY_STEP: Bytes = Bytes::mib(16);

/// How many nodes there are of each capacity.
#[derive(Default)]
pub struct Sizes(BTreeMap<Resources, usize>);

#[derive(Debug, PartialEq)]
pub struct TooLarge {
    asked: Resources,
    largest: Resources,
}

impl Sizes {
    /// Returns whether the set of capacities changed.
    pub fn replace(&mut self, old: Option<Resources>, new: Resources) -> bool {
        let appeared = !self.0.contains_key(&new);
        *self.0.entry(new).or_default() += 1;
        let Some(old) = old else { return appeared };
        self.0.entry(old).and_modify(|count| *count -= 1);
        let vanished = self.0.get(&old) == Some(&0) && self.0.remove(&old).is_some();
        appeared || vanished
    }

    /// Neither a default nor rounding makes a request outgrow every node that could hold it.
    pub fn grant(&self, asked: Resources) -> Resources {
        let memory = if asked.memory.0 == 0 { DEFAULT.memory } else { asked.memory };
        let memory = memory.0.checked_next_multiple_of(MEMORY_STEP.0).map_or(memory, Bytes);
        let cpus = if asked.cpus.0 == 0 { DEFAULT.cpus } else { asked.cpus };
        let capped = self
            .capacities()
            .filter(|&node| asked.fits_in(node))
            .map(|node| Resources { memory: memory.min(node.memory), cpus: cpus.min(node.cpus) });
        capped.max().unwrap_or(Resources { memory, cpus })
    }

    pub fn check(&self, asked: Resources) -> Result<(), TooLarge> {
        // The best advice changes as little of the request as it can.
        let merit = |node: &Resources| {
            (asked.fits_in(*node), node.cpus.min(asked.cpus), node.memory, node.cpus)
        };
        match self.capacities().max_by_key(merit) {
            Some(largest) if !asked.fits_in(largest) => Err(TooLarge { asked, largest }),
            _ => Ok(()),
        }
    }

    fn capacities(&self) -> impl Iterator<Item = Resources> {
        self.0.keys().copied()
    }
}

impl fmt::Display for TooLarge {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { asked, largest } = *self;
        match (asked.memory > largest.memory, asked.cpus > largest.cpus) {
            (true, false) if asked.cpus.0 == 0 => write!(f, "no node can hold {}", asked.memory),
            (false, true) if asked.memory.0 == 0 => write!(f, "no node has {} CPUs", asked.cpus),
            _ => write!(f, "no node can hold {asked}"),
        }?;
        // Rounded down, so that the advice is both short and certain to be accepted.
        let whole_mib = Bytes::mib(largest.memory.0 >> 20);
        let memory = if whole_mib.0 == 0 { largest.memory } else { whole_mib };
        write!(
            f,
            "; the largest that would fit is --mem {} --cpus {}",
            memory.exact(),
            largest.cpus
        )
    }
}
