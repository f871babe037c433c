//! Records counted by a key, so that failures which cluster stand out.

use std::{cmp::Reverse, collections::BTreeMap};

use heddle_proto::{Cause, audit::Record, text};

use crate::{page::Page, table::Table};

/// Fewer failures than this are chance.
const CLUSTER: u64 = 3;
const BAR: u64 = 20;

#[derive(Default)]
pub struct Groups(BTreeMap<String, Group>);

#[derive(Clone, Default, serde::Serialize)]
pub struct Group {
    group: String,
    containers: u64,
    failed: u64,
    /// Of the failures.
    causes: BTreeMap<Cause, u64>,
    stands_out: bool,
}

impl Groups {
    pub fn add(&mut self, key: String, record: &Record) {
        let group = self.0.entry(key.clone()).or_insert(Group { group: key, ..Group::default() });
        group.containers += 1;
        if !record.succeeded() {
            group.failed += 1;
            *group.causes.entry(record.cause).or_default() += 1;
        }
    }

    /// Those with the most failures first. One stands out if it fails over twice as often as the
    /// rest: by rate, or by count where a filter has left only failures.
    pub fn ranked(&self) -> Vec<Group> {
        let failed: u64 = self.0.values().map(|group| group.failed).sum();
        let containers: u64 = self.0.values().map(|group| group.containers).sum();
        let judge = |group: &Group| {
            let (own, others) = match failed == containers {
                true => (1, self.0.len() as u64 - 1),
                false => (group.containers, containers - group.containers),
            };
            let excess = group.failed * others > 2 * (failed - group.failed) * own;
            Group { stands_out: group.failed >= CLUSTER && excess, ..group.clone() }
        };
        let mut groups: Vec<_> = self.0.values().map(judge).collect();
        groups.sort_by_key(|group| Reverse(group.failed));
        groups
    }

    pub fn table(&self, key: &'static str) -> Page {
        let groups = self.ranked();
        let most = groups.first().map_or(0, |group| group.failed).max(1);
        let row = |group: Group| {
            let commonest = group.causes.iter().max_by_key(|(_, count)| **count);
            let mark = if group.stands_out { " <- stands out" } else { "" };
            [
                text::shorten(&group.group, 40),
                group.containers.to_string(),
                group.failed.to_string(),
                format!("{}%", group.failed * 100 / group.containers),
                commonest.map_or("-".into(), |(cause, _)| cause.to_string()),
                "█".repeat((group.failed * BAR).div_ceil(most) as usize) + mark,
            ]
        };
        Table::new([key, "CONTAINERS", "FAILED", "RATE", "MOSTLY", ""])
            .rows(groups.into_iter().map(row))
    }
}
