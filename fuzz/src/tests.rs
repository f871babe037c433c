//! A short pass with no engine, which is the same on every run.

use std::panic::catch_unwind;

use fastrand::Rng;

use crate::TARGETS;

const MUTATIONS: usize = 100;
const AWKWARD: [&[u8]; 8] =
    [b"\0", b"\n", b"\xff\xff\xff\xff", b"18446744073709551615", b"-", b"../", b"\xc3\xa9", b"{}"];

fn mutate(seed: &[u8], draw: &mut Rng) -> Vec<u8> {
    let mut input = seed.to_vec();
    for _ in 0..draw.usize(1..4) {
        let start = draw.usize(..=input.len());
        let end = input.len().min(start + draw.usize(..8));
        let new = match draw.u8(..4) {
            0 => Vec::new(),
            1 => input[start..end].repeat(draw.usize(2..400)),
            2 => AWKWARD[draw.usize(..AWKWARD.len())].to_vec(),
            _ => (start..end).map(|_| draw.u8(..)).collect(),
        };
        input.splice(start..end, new);
    }
    input
}

#[test]
fn every_seed_is_accepted() {
    let mut refused = Vec::new();
    for target in TARGETS {
        let seeds = (target.seeds)().into_iter().enumerate();
        let bad = seeds.filter(|(_, seed)| (target.check)(seed).is_none());
        refused.extend(bad.map(|(number, _)| (target.name, number)));
    }
    assert_eq!(refused, []);
}

#[test]
fn no_mutation_breaks_a_rule() {
    let mut broken = Vec::new();
    for target in TARGETS {
        let (seeds, mut draw) = ((target.seeds)(), Rng::with_seed(1));
        let mut inputs = seeds.iter().cycle().take(MUTATIONS).map(|seed| mutate(seed, &mut draw));
        let found = inputs.find(|input| catch_unwind(|| (target.check)(input)).is_err());
        broken.extend(found.map(|input| format!("{}: {}", target.name, input.escape_ascii())));
    }
    assert!(broken.is_empty(), "{}", broken.join("\n"));
}
