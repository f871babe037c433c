//! Counts of how often things happened, in bounded room.

use std::cmp::Reverse;

use heddle_proto::{text, v1};

const MAX_KINDS: usize = 16;
const OTHER: &str = "for other reasons";

/// Keeps the commonest first.
pub fn add(tallies: &mut Vec<v1::Tally>, what: &str, count: u64) {
    let what = text::shorten(what, 300);
    let fits = tallies.len() < MAX_KINDS || tallies.iter().any(|tally| tally.what == what);
    let what = if fits { &*what } else { OTHER };
    match tallies.iter_mut().find(|tally| tally.what == what) {
        Some(tally) => tally.count += count,
        None => tallies.push(v1::Tally { what: what.into(), count }),
    }
    tallies.sort_by_key(|tally| Reverse(tally.count));
}

/// Brings a sum of jobs' numbers up to date with the change in one of them.
pub fn carry(sum: &mut v1::JobProgress, before: &v1::JobProgress, after: &v1::JobProgress) {
    macro_rules! carry {
        ($($field:ident),+) => {$(
            sum.$field = (sum.$field + after.$field).saturating_sub(before.$field);
        )+};
    }
    carry!(tasks, assigned, succeeded, failed, cancelled, containers, attempts, reused);
}
