//! Timing rivals in turn, so that a drift in the machine's speed falls on all of them alike.

use std::process::{Command, Stdio};
use std::time::Instant;

#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    Full,
    Quick,
}

impl Effort {
    pub fn pick<T>(self, full: T, quick: T) -> T {
        if self == Self::Full { full } else { quick }
    }
}

/// Measures each rival once a round, in a shuffled order, after one round to warm up. Returns a
/// series for each, in which equal positions are the same round.
pub fn interleave<R, const N: usize>(
    rounds: usize,
    rivals: [R; N],
    mut measure: impl FnMut(&R) -> f64,
) -> [Vec<f64>; N] {
    let mut series = [const { Vec::new() }; N];
    let mut order: Vec<_> = (0..N).collect();
    let mut random = fastrand::Rng::with_seed(0);
    for _ in 0..=rounds {
        random.shuffle(&mut order);
        order.iter().for_each(|&rival| series[rival].push(measure(&rivals[rival])));
    }
    series.map(|mut values| values.split_off(1))
}

/// The milliseconds that a command takes to succeed. Unlike the harness, this never polls.
#[track_caller]
pub fn time(mut command: Command) -> f64 {
    command.stdout(Stdio::null());
    let started = Instant::now();
    let status = command.status().unwrap();
    let elapsed = started.elapsed();
    assert!(status.success(), "{command:?}: {status}");
    elapsed.as_secs_f64() * 1e3
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_series_has_its_own_rivals_value_from_each_round_but_the_first() {
        let mut calls = 0..;
        let series = interleave(3, [10, 20], |rival| f64::from(rival + calls.next().unwrap() / 2));
        assert_eq!(series, [[11.0, 12.0, 13.0], [21.0, 22.0, 23.0]]);
    }
}
