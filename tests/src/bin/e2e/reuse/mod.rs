//! Warm containers: task after task, none of them the worse for the last.

mod commands;
mod files;
mod hygiene;
mod restarts;
mod workers;

use heddle_tests::{Cluster, Json, Output, wait};
use serde_json::json;

use crate::case::Case;

pub fn cases() -> Vec<Case> {
    let topics = [commands::cases, hygiene::cases, workers::cases, files::cases, restarts::cases];
    topics.iter().flat_map(|cases| cases()).collect()
}

/// A job that has ended.
struct Mapped<'a> {
    cluster: &'a Cluster,
    output: Output,
    /// Every attempt, by index.
    tasks: Vec<Json>,
}

#[track_caller]
fn map<'a>(cluster: &'a Cluster, args: &str) -> Mapped<'a> {
    Mapped::of(cluster, cluster.heddle(&format!("map {args}")))
}

/// Runs `items` in order, on one slot.
#[track_caller]
fn in_turn<'a>(cluster: &'a Cluster, args: &str, items: &[&str]) -> Mapped<'a> {
    cluster.share("items", items.join("\n"), 0o644);
    map(cluster, &format!("--slots 1 --keep-order --each-line items {args}"))
}

impl<'a> Mapped<'a> {
    #[track_caller]
    fn of(cluster: &'a Cluster, output: Output) -> Self {
        let listed = cluster.heddle("tasks last --json");
        assert_eq!(listed.code, Some(0), "{listed}\nafter {output}");
        let mut tasks = listed.json_lines();
        tasks.sort_by_key(|task| (task.number("/index"), task.number("/attempt")));
        Self { cluster, output, tasks }
    }

    /// A letter for each task: `a` for the first container that was used, `b` for the next.
    #[track_caller]
    fn containers(&self) -> String {
        let mut seen = Vec::new();
        let letter = |task: &Json| {
            let container = task.text("/container").to_owned();
            if !seen.contains(&container) {
                seen.push(container.clone());
            }
            char::from(b'a' + seen.iter().position(|it| *it == container).unwrap() as u8)
        };
        self.tasks.iter().map(letter).collect()
    }

    /// The record of the container that ran a task.
    #[track_caller]
    fn record(&self, index: usize) -> Json {
        let container = self.tasks[index].text("/container");
        let is_it = |record: &Json| record.text("/container") == container;
        wait::some("its record", || self.cluster.records("").into_iter().find(is_it))
    }

    #[track_caller]
    fn assert_rule(&self, index: usize, phrase: &str) -> Json {
        let record = self.record(index);
        assert!(record.text("/rule").contains(phrase), "no '{phrase}' in {record:?}");
        record
    }

    /// The record blames this task for the container's retirement.
    #[track_caller]
    fn assert_retired_by(&self, index: usize, phrase: &str) -> Json {
        self.assert_left(index, &[phrase]);
        let record = self.assert_rule(index, "cannot be cleaned away");
        let blamed = json!({"task": {"index": index}, "retired": true});
        record.assert(json!({"cause": "released"}));
        record.list("/tasks/dirtied").last().unwrap().assert(blamed);
        record
    }

    #[track_caller]
    fn assert_left(&self, index: usize, phrases: &[&str]) {
        let left = self.tasks[index].text("/left");
        assert!(phrases.iter().all(|it| left.contains(it)), "no {phrases:?} in '{left}'");
    }
}
