use heddle_proto::v1::{self, EdgeKind, TaskOutcome, TaskOutcome::*};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::*;

/// Tasks 0 and 1 are `map`'s, and 2 and 3 are `sum`'s. It was submitted at 100.
fn job(kind: EdgeKind) -> v1::Application {
    let vertex = |name: &str, first_index, tasks| v1::VertexProgress {
        name: name.into(),
        first_index,
        tasks,
        ..Default::default()
    };
    let progress = v1::JobProgress {
        vertices: vec![vertex("map", 0, 2), vertex("none", 2, 0), vertex("sum", 2, 2)],
        edges: vec![v1::Edge { from: "map".into(), to: "sum".into(), kind: kind.into() }],
        ..Default::default()
    };
    let (id, job) = ("job".into(), Some(progress));
    v1::Application { id, submitted_micros: 100, job, ..Default::default() }
}

/// Its times are when it was assigned, began to fetch, started and ended.
fn result(index: u64, attempt: u32, outcome: TaskOutcome, times: [u64; 4]) -> v1::TaskResult {
    let [assigned_micros, fetching, started_micros, ended_micros] = times;
    let end = v1::TaskEnd {
        id: Some(v1::AttemptId { job: "job".into(), index, attempt }),
        fetch_micros: started_micros.saturating_sub(fetching),
        started_micros,
        ended_micros,
        ..Default::default()
    };
    v1::TaskResult {
        outcome: outcome.into(),
        end: Some(end),
        assigned_micros,
        node: "node".into(),
        container: format!("container-{}", index % 2),
        ..Default::default()
    }
}

fn path(kind: EdgeKind, results: &[v1::TaskResult]) -> Vec<(u64, u32, [u64; 4])> {
    let brief = |Step { run, spent }| (run.index, run.attempt, spent.parts().map(|part| part.1));
    critical_path(&job(kind), results).into_iter().map(brief).collect()
}

#[test]
fn a_task_is_named_within_its_vertex() {
    let job = job(EdgeKind::Order);
    let names = [1, 2, 4].map(|index| Graph::of(&job).task(index).to_string());
    assert_eq!(names, ["map[1]", "sum[0]", "task 4"]);
}

#[test]
fn the_first_failure_is_not_one_that_was_mended_or_one_that_followed() {
    let outcomes = [
        (0, 1, Retried),
        (1, 1, Killed),
        (0, 2, Succeeded),
        (3, 1, Retried),
        (1, 2, Retried),
        (1, 3, Failed),
        (3, 2, Failed),
    ];
    let results = outcomes.map(|(index, attempt, outcome)| result(index, attempt, outcome, [0; 4]));
    let first = |count: usize| -> Vec<_> {
        first_failure(&results[..count]).iter().map(|run| (run.index, run.attempt)).collect()
    };
    assert_eq!(first(3), []);
    assert_eq!(first(5), [(3, 1)]);
    assert_eq!(first(7), [(1, 2), (1, 3)]);
}

#[test]
fn the_path_goes_through_the_producer_that_was_waited_for() {
    let results = [
        result(0, 1, Succeeded, [110, 120, 120, 200]),
        result(1, 1, Retried, [110, 120, 120, 150]),
        result(1, 2, Succeeded, [160, 180, 180, 300]),
        result(3, 1, Succeeded, [310, 310, 320, 330]),
        // It was started early, and held its container until its inputs were there.
        result(2, 1, Succeeded, [205, 210, 340, 400]),
    ];
    assert_eq!(
        path(EdgeKind::ScatterGather, &results),
        [(1, 1, [10, 10, 0, 30]), (1, 2, [10, 20, 0, 120]), (2, 1, [0, 0, 40, 60])]
    );
    assert_eq!(
        path(EdgeKind::OneToOne, &results),
        [(0, 1, [10, 10, 0, 80]), (2, 1, [5, 5, 130, 60])]
    );
}

#[test]
fn a_straggler_counts_until_it_is_copied_and_a_resumed_task_not_at_all() {
    let mut inherited = result(0, 1, Succeeded, [10, 10, 10, 20]);
    inherited.end.as_mut().unwrap().id.as_mut().unwrap().job = "earlier".into();
    let results = [
        inherited,
        result(2, 2, Succeeded, [500, 510, 510, 550]),
        result(2, 1, Killed, [100, 0, 0, 560]),
    ];
    assert_eq!(path(EdgeKind::Order, &results), [(2, 1, [0, 0, 0, 400]), (2, 2, [0, 10, 0, 40])]);
}

#[test]
fn a_trace_has_a_thread_for_each_container_and_a_slice_for_each_attempt() {
    let results = [
        result(0, 1, Succeeded, [110, 120, 120, 200]),
        result(3, 1, Failed, [205, 210, 340, 400]),
        result(0, 1, OutputLost, [110, 120, 120, 200]),
        result(2, 1, Cancelled, [0; 4]),
    ];
    let trace = trace(&job(EdgeKind::Broadcast), &results);
    let brief = |it: &serde_json::Value| match it["ph"].as_str() {
        Some("M") => json!([it["args"]["name"], it["tid"]]),
        _ => json!([it["name"], it["tid"], it["ts"], it["dur"], it["args"]["outcome"]]),
    };
    let events: Vec<_> = trace["traceEvents"].as_array().unwrap().iter().map(brief).collect();
    let expected = json!([
        ["node", null],
        ["container-0", 1],
        ["map[0]", 1, 20, 80, "succeeded"],
        ["container-1", 2],
        ["inputs of sum[1]", 2, 110, 130, "failed"],
        ["sum[1]", 2, 240, 60, "failed"],
    ]);
    assert_eq!(json!(events), expected);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_steps_add_up_to_the_jobs_time_whatever_the_clocks_said(
        runs in prop::collection::btree_map((0..4u64, 1..4u32), (any::<bool>(), [1..900u64, 1..900, 1..900, 1..900]), 0..12),
    ) {
        let outcome = |is_good| if is_good { Succeeded } else { Retried };
        let made = |(&(index, attempt), &(is_good, times))| result(index, attempt, outcome(is_good), times);
        let results: Vec<_> = runs.iter().map(made).collect();
        let steps = critical_path(&job(EdgeKind::Broadcast), &results);
        let last = steps.iter().map(|step| step.run.ended).max().unwrap_or(0);
        prop_assert_eq!(steps.is_empty(), !runs.values().any(|run| run.0));
        prop_assert_eq!(steps.iter().map(|step| step.spent.total()).sum::<u64>(), last.saturating_sub(100));
    }
}
