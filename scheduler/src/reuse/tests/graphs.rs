//! When a graph's tasks run, and where.

use heddle_proto::{
    Cause,
    v1::{
        self, AttemptKind,
        EdgeKind::{Broadcast, OneToOne, Order, ScatterGather},
        TaskOutcome, VertexState,
    },
};

use super::{
    Deed, QUICK, Script,
    shuffle::{graph, on},
    world::World,
};
use crate::reuse::{Action, TaskRefusal};

const SLOW: Script = |_, _, _| Deed::Takes(100_000);

#[test]
fn an_empty_graph_succeeds_at_once_and_an_empty_vertex_keeps_the_order() {
    let world = World::running(graph(&[0, 0], &[("ab", ScatterGather)]), 4, QUICK);
    assert_eq!((&world.jobs[0].ending, world.jobs[0].launches), (&Some(None), 0));

    let mut world = World::running(graph(&[2, 0, 2], &[("ab", Order), ("bc", Broadcast)]), 4, SLOW);
    let states = [0, 1, 2].map(|at| world.jobs[0].vertex(at).state());
    assert_eq!(states, [VertexState::Running, VertexState::Succeeded, VertexState::Waiting]);
    assert_eq!(world.jobs[0].vertex(2).waiting_for, "a, which has 2 of 2 tasks to go");
    world.finish();
    assert_eq!((world.order_of_tasks(), world.jobs[0].launches), (vec![0, 1, 2, 3], 2));
}

#[test]
fn a_container_names_its_task_within_its_vertex() {
    let world = World::running(graph(&[1, 1], &[]), 4, SLOW);
    let doing: Vec<_> = world.keepers.keys().filter_map(|&it| world.pool.activity(it)).collect();
    assert!(doing.iter().any(|it| it.contains("on task 0 of b in ")), "{doing:?}");
}

#[test]
fn a_graph_takes_exactly_the_tasks_that_it_declared_and_cancels_none() {
    let mut world = World::new(None, 4, QUICK);
    let id = world.submit(graph(&[2, 1], &[]), Default::default());
    for (count, close) in [(4, false), (2, true), (0, true)] {
        let range = Some(v1::TaskRange { start: 0, step: 1, count });
        let request = v1::AddTasksRequest { range, close, ..Default::default() };
        assert_eq!(world.pool.add_tasks(id, request), Err(TaskRefusal::Count(3)));
    }
    world.add(id, 3, false);
    assert!(world.keepers.is_empty() && world.pool.cancel(id, vec![0]).is_empty());
    world.add(id, 0, true);
    assert_eq!(world.keepers.len(), 3);
}

#[test]
fn a_task_is_told_of_its_data_edges_and_only_a_worker_of_a_limit_on_silence() {
    let mut options =
        graph(&[2, 3, 1, 1], &[("ab", ScatterGather), ("bc", Broadcast), ("bd", Order)]);
    let spec = v1::ContainerSpec { command: vec!["serve".into()], ..Default::default() };
    (options.vertices[1].worker, options.vertices[1].spec) = (true, Some(spec));
    let mut world = World::running(options, 1, QUICK);
    world.finish();
    let launches = world.log.iter().filter_map(|action| match action {
        Action::Launch { first, .. } => Some(first),
        _ => None,
    });
    let [a, b, ..] = launches.collect::<Vec<_>>()[..] else { panic!("too few launches") };
    assert_eq!((a.silence_micros, b.silence_micros, &*b.vertex), (0, 300_000_000, "b"));
    let v1::Wiring { first_index, tasks, inputs, outputs, .. } = b.wiring.clone().unwrap();
    let ends = inputs.iter().chain(&outputs).map(|it| (&*it.vertex, it.first_index, it.tasks));
    assert_eq!((first_index, tasks, ends.collect()), (2, 3, vec![("a", 0, 2), ("c", 5, 1)]));
}

#[test]
fn shallower_vertices_go_first_though_a_consumer_is_ready() {
    let mut world = World::running(graph(&[2, 2, 2], &[("ab", OneToOne)]), 1, SLOW);
    world.finish();
    assert_eq!(world.order_of_tasks(), [0, 1, 4, 5, 2, 3]);
}

#[test]
fn a_waiting_producer_keeps_a_warm_container_from_its_descendants_only() {
    let mut options = graph(&[2, 2, 1, 1], &[("ab", OneToOne), ("cd", Order)]);
    options.vertices[0].place = on("n0");
    options.vertices[0].tasks_per_container = 1;
    let mut world = World::running(options, 0, SLOW);
    // Only `c` and one task of `a` are ever granted a container.
    world.asks.values_mut().for_each(|(ask, _)| ask.count = 1);
    world.room = 2;
    world.settle();
    world.room = 0;
    world.pass(50);
    assert_eq!(world.order_of_tasks(), [0, 4, 5]);
}

#[test]
fn consumers_are_let_go_in_proportion_between_the_two_shares() {
    let staggered: Script = |task, _, _| Deed::Takes((task.index + 1) * 100_000);
    let mut world = World::running(graph(&[8, 10], &[("ab", ScatterGather)]), 100, staggered);
    for (done, consumers) in [(1, 0), (2, 1), (3, 3), (4, 5), (5, 8), (6, 10)] {
        world.until(|job| job.vertex(0).succeeded == done);
        assert_eq!(world.jobs[0].vertex(1).assigned, consumers, "after {done}");
        assert_eq!(world.jobs[0].vertex(1).waiting_for.is_empty(), consumers == 10);
    }
    world.finish();
    assert!(world.jobs[0].starts.values().all(|count| *count == 1) && world.kills().is_empty());
}

#[test]
fn a_one_to_one_consumer_runs_where_its_input_is_with_or_without_reuse() {
    for tasks_per_container in [0, 1] {
        let mut options = graph(&[30, 30], &[("ab", OneToOne)]);
        options.vertices.iter_mut().for_each(|it| it.tasks_per_container = tasks_per_container);
        let mut world = World::running(options, 3, SLOW);
        world.finish();
        let sites = &world.jobs[0].sites;
        assert!((0..30).all(|index| sites[&index].1 == sites[&(index + 30)].1), "{sites:?}");
        assert!(world.asks.len() <= 2);
    }
}

#[test]
fn a_gatherer_asks_for_the_node_that_holds_most_of_its_input() {
    let mut options = graph(&[4, 1], &[("ab", ScatterGather)]);
    options.vertices[0].place = on("n2");
    let mut world = World::running(options, 6, |task, _, _| Deed::Takes(task.index * 50_000));
    world.finish();
    assert_eq!(world.jobs[0].sites[&4].1, "n2");
}

#[test]
fn a_retry_goes_first_and_without_its_hints_and_the_last_ends_the_job() {
    let mut options = graph(&[3, 1], &[("ab", Order)]);
    options.vertices[0].place = on("n1");
    let mut world = World::running(options, 1, |task, _, _| match task.index {
        1 => Deed::Ends(Cause::Exited),
        _ => Deed::Takes(100_000),
    });
    world.finish();
    let job = &world.jobs[0];
    assert_eq!(world.order_of_tasks(), [0, 1, 1, 1, 1]);
    let kinds: Vec<_> = job.results_of(1).iter().map(|result| result.kind()).collect();
    assert_eq!(kinds[..2], [AttemptKind::First, AttemptKind::Retry]);
    assert!(job.results_of(1).iter().any(|result| result.node != "n1"));
    assert_eq!(job.story(1)[2..], [(3, TaskOutcome::Retried), (4, TaskOutcome::Failed)]);
    assert_eq!(job.ending, Some(Some("task 1 of a failed on attempt 4: exited with 3".into())));
    assert_eq!([0, 1].map(|at| job.vertex(at).state()), [VertexState::Failed, VertexState::Killed]);
}

#[test]
fn nodes_that_keep_failing_are_avoided_but_never_more_than_a_third() {
    let script: Script = |_, _, node| match node {
        "n0" | "n1" => Deed::Ends(Cause::Exited),
        _ => Deed::Takes(10_000),
    };
    for (nodes, avoided) in [(2 + 1, 1), (6, 2)] {
        let mut options = graph(&[60], &[]);
        (options.vertices[0].tasks_per_container, options.vertices[0].retries) = (1, 100);
        let mut world = World::running(options, 0, script);
        (world.nodes, world.room) = (nodes, 1);
        world.finish();
        let results = &world.jobs[0].history.results;
        let failures = ["n0", "n1"].map(|node| results.iter().filter(|it| it.node == node).count());
        assert_eq!(failures.iter().filter(|count| **count == 3).count(), avoided, "{failures:?}");
    }
}

#[test]
fn short_tasks_in_a_graph_are_queued_ahead_and_need_no_more_containers_than_a_map() {
    let mut world = World::new(None, 2, QUICK);
    world.start(graph(&[500, 500], &[("ab", OneToOne)]));
    world.finish();
    let messages = world.log.iter().filter(|it| matches!(it, Action::Assign(..))).count();
    assert!(world.jobs[0].launches == 2 && messages < 100, "{messages} messages");
    assert!(world.now.as_millis() < 520, "{:?}", world.now);
}

#[test]
fn a_wide_edge_costs_nothing_for_a_pair_or_for_a_waiting_task() {
    let options = graph(&[50_000_000, 50_000_000], &[("ab", ScatterGather)]);
    let mut world = World::running(options, 2, QUICK);
    world.pass(20);
    let job = world.pool.jobs.values().next().unwrap();
    assert!(job.progress.succeeded > 0 && job.bytes().0 < 1000 && job.requests.len() == 1);
    let touched: usize = job.vertices.iter().map(|vertex| vertex.touched.len()).sum();
    assert_eq!(touched as u64, job.progress.assigned);
}
