//! The containers whose tokens have been used and have yet to expire.
//!
//! Their file is appended to and never synced, so it outlasts the agent but perhaps not a power cut.

use std::{collections::HashMap, fmt::Write};

use heddle_proto::{ContainerId, Timestamp};

const FIRST_SWEEP: usize = 1024;
const MOST_KEPT: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Use {
    Never,
    /// An earlier agent noted it, and may have died before it started the container.
    Perhaps,
    Certain,
}

#[derive(Default)]
pub struct Spent {
    tokens: HashMap<ContainerId, (Timestamp, Use)>,
    /// Tokens that expire by this time have been forgotten. It never goes back, as a clock may.
    horizon: Timestamp,
    kept_at_sweep: usize,
}

impl Spent {
    /// A line that was cut short is left out.
    pub fn parse(text: &str) -> Self {
        let mut spent = Self::default();
        for line in text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
            let (name, time) = line.split_once(' ').unwrap_or_default();
            let Ok(time) = time.parse().map(Timestamp) else { continue };
            if let Ok(container) = name.parse() {
                spent.tokens.insert(container, (time, Use::Perhaps));
            } else if name == "horizon" {
                spent.horizon = time;
            }
        }
        spent
    }

    /// What the file gains with one more token.
    pub fn line(container: ContainerId, expires: Timestamp) -> String {
        format!("{container} {}\n", expires.0)
    }

    pub fn text(&self) -> String {
        let mut text = format!("horizon {}\n", self.horizon.0);
        for (container, (expires, _)) in &self.tokens {
            let _ = writeln!(text, "{container} {}", expires.0);
        }
        text
    }

    /// Whether a token that expires then could have been used, and forgotten since.
    pub fn has_forgotten(&self, expires: Timestamp) -> bool {
        expires <= self.horizon
    }

    pub fn used(&self, container: ContainerId) -> Use {
        self.tokens.get(&container).map_or(Use::Never, |&(_, used)| used)
    }

    pub fn spend(&mut self, container: ContainerId, expires: Timestamp) {
        self.tokens.insert(container, (expires, Use::Certain));
    }

    /// Now and then forgets the expired tokens, and if too many remain, those that expire first.
    /// Returns whether it did, and so whether the file should be written anew.
    pub fn sweep(&mut self, now: Timestamp) -> bool {
        self.sweep_to(now, FIRST_SWEEP, MOST_KEPT)
    }

    fn sweep_to(&mut self, now: Timestamp, fewest: usize, most: usize) -> bool {
        if self.tokens.len() < fewest.max(2 * self.kept_at_sweep) {
            return false;
        }
        let mut expiries: Vec<_> = self.tokens.values().map(|&(expires, _)| expires).collect();
        expiries.sort_unstable();
        let expired = expiries.partition_point(|&expires| expires <= now);
        let dropped = expired.max(expiries.len().saturating_sub(most));
        // The scheduler's time rather than ours, so that a clock that was once ahead bars nothing.
        let horizon = expiries[..dropped].iter().copied().fold(self.horizon, Timestamp::max);
        self.tokens.retain(|_, &mut (expires, _)| expires > horizon);
        (self.horizon, self.kept_at_sweep) = (horizon, self.tokens.len());
        true
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn container(number: u64) -> ContainerId {
        ContainerId { number, .."container_1_0001_01_000001".parse().unwrap() }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn no_token_is_fresh_twice_whatever_the_clock_and_the_restarts(
            steps in prop::collection::vec((1..200u64, 0..200u64, any::<bool>()), 1..80),
        ) {
            let (mut spent, mut file) = (Spent::default(), String::new());
            for (index, &(expires, now, restart)) in steps.iter().enumerate() {
                file += &Spent::line(container(index as u64), Timestamp(expires));
                spent.spend(container(index as u64), Timestamp(expires));
                if spent.sweep_to(Timestamp(now), 4, 8) {
                    file = spent.text();
                }
                if restart {
                    spent = Spent::parse(&format!("{file}container_1_0001_01_000999 1"));
                }
                prop_assert!(spent.tokens.len() <= 16);
                prop_assert_eq!(spent.used(container(999)), Use::Never);
                for (earlier, step) in steps[..=index].iter().enumerate() {
                    let remembered = spent.used(container(earlier as u64)) != Use::Never;
                    prop_assert!(remembered || spent.has_forgotten(Timestamp(step.0)));
                }
            }
        }
    }
}
