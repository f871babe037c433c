//! A set of indexes that costs nothing for those that are next to each other.

use std::{collections::BTreeMap, ops::Range};

#[derive(Default)]
pub struct Runs {
    /// From the start of each run to its end. No two touch.
    ends: BTreeMap<u64, u64>,
    count: u64,
}

impl Runs {
    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn first(&self) -> Option<u64> {
        self.ends.keys().next().copied()
    }

    pub fn contains(&self, index: u64) -> bool {
        self.run_of(index).is_some()
    }

    /// None of them may be here already.
    pub fn add(&mut self, indexes: Range<u64>) {
        if indexes.is_empty() {
            return;
        }
        self.count += indexes.end - indexes.start;
        let before = indexes.start.checked_sub(1).and_then(|last| self.run_of(last));
        let end = self.ends.remove(&indexes.end).unwrap_or(indexes.end);
        self.ends.insert(before.map_or(indexes.start, |run| run.start), end);
    }

    /// Returns whether it was here.
    pub fn remove(&mut self, index: u64) -> bool {
        let Some(run) = self.run_of(index) else { return false };
        self.count -= 1;
        self.ends.remove(&run.start);
        let rest = [(run.start, index), (index + 1, run.end)];
        self.ends.extend(rest.into_iter().filter(|(start, end)| start < end));
        true
    }

    fn run_of(&self, index: u64) -> Option<Range<u64>> {
        let (start, end) = self.ends.range(..=index).next_back()?;
        (index < *end).then_some(*start..*end)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::Runs;

    #[test]
    fn it_agrees_with_a_plain_set_and_joins_neighbours() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut runs, mut plain) = (Runs::default(), BTreeSet::new());
        for _ in 0..5000 {
            let index = random.u64(..40);
            if random.bool() {
                assert_eq!(runs.remove(index), plain.remove(&index));
            } else if plain.insert(index) {
                runs.add(index..index + 1);
            }
            assert_eq!((runs.count(), runs.first()), (plain.len() as u64, plain.first().copied()));
            let lasts = plain.iter().filter(|index| !plain.contains(&(**index + 1)));
            assert_eq!(runs.ends.len(), lasts.count());
        }
    }
}
