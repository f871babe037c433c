//! Each of a session's settings changes the order in which tasks start.

use heddle_proto::v1::{DagPriority, EdgeKind, SessionOptions, TaskQueues, VertexPriority};

use super::{rig::*, *};

fn individual() -> SessionOptions {
    SessionOptions { task_queues: TaskQueues::Individual.into(), ..Default::default() }
}

fn concurrent() -> SessionOptions {
    SessionOptions { dag_priority: DagPriority::Concurrent.into(), ..Default::default() }
}

fn grouped(group: &str, vertex: v1::Vertex) -> v1::JobOptions {
    v1::JobOptions { group: group.into(), ..alone(vertex) }
}

/// Submits the jobs while every container is busy with a task named `.`.
fn queued(options: SessionOptions, room: u64, jobs: &[v1::JobOptions]) -> (Rig, ApplicationId) {
    let mut rig = Rig::new(&[("n", room)]);
    let session = rig.session("alice", options);
    rig.submit(session, alone(vertex(".", room)));
    jobs.iter().for_each(|job| _ = rig.submit(session, job.clone()));
    rig.started.clear();
    (rig, session)
}

fn order(options: SessionOptions, jobs: &[v1::JobOptions]) -> String {
    queued(options, 1, jobs).0.run().into()
}

#[test]
fn fifo_finishes_the_older_job_and_concurrent_takes_them_in_turn() {
    let jobs = [alone(vertex("a", 3)), alone(vertex("b", 3))];
    assert_eq!(order(SessionOptions::default(), &jobs), "aaabbb");
    assert_eq!(order(concurrent(), &jobs), "ababab");
}

#[test]
fn a_jobs_rank_comes_before_its_vertices_only_under_fifo() {
    let jobs = [chain(EdgeKind::Order, &[vertex("a", 1), vertex("A", 2)]), alone(vertex("b", 2))];
    assert_eq!(order(SessionOptions::default(), &jobs), "aAAbb");
    assert_eq!(order(concurrent(), &jobs), "abbAA");
}

#[test]
fn individual_queues_serve_the_job_that_holds_the_least() {
    let jobs = [alone(vertex("a", 9)), alone(vertex("b", 9))];
    // The first two tasks never end, and those in the third container are short.
    let short = |options| {
        let (mut rig, session) = queued(options, 3, &jobs[..1]);
        (0..3).for_each(|_| rig.finish(0));
        rig.submit(session, jobs[1].clone());
        (0..4).for_each(|_| rig.finish(2));
        rig.started
    };
    assert_eq!(short(SessionOptions::default()), "aaaaaaa");
    assert_eq!(short(concurrent()), "aaababa");
    assert_eq!(short(individual()), "aaabbbb");
}

#[test]
fn a_group_shares_one_queue() {
    let held = |group: &str| {
        let jobs = ["a", "b"].map(|name| grouped(group, vertex(name, 9)));
        let (mut rig, _) = queued(individual(), 6, &[&jobs[..], &[alone(vertex("c", 9))]].concat());
        (0..6).for_each(|_| rig.finish(0));
        rig.started.matches('c').count()
    };
    assert_eq!((held(""), held("query")), (2, 3));
}

#[test]
fn a_group_keeps_its_rank_between_its_jobs() {
    let order = |group: &str| {
        let jobs = [grouped(group, vertex("a", 1)), alone(vertex("b", 3))];
        let (mut rig, session) = queued(SessionOptions::default(), 1, &jobs);
        (0..2).for_each(|_| rig.finish(0));
        rig.submit(session, grouped(group, vertex("A", 2)));
        rig.run().to_owned()
    };
    assert_eq!([order(""), order("query")], ["abbbAA", "abAAbb"]);
}

#[test]
fn stage_numbers_rank_vertices_unless_they_are_normalized() {
    let normalize =
        SessionOptions { vertex_priority: VertexPriority::Normalize.into(), ..concurrent() };
    let staged = |name, stage| alone(v1::Vertex { stage: Some(stage), ..vertex(name, 2) });
    let jobs = [staged("a", 7), staged("b", 3)];
    assert_eq!([order(concurrent(), &jobs), order(normalize, &jobs)], ["bbaa", "abab"]);

    // Depth 1 is the end of one job, and a third of the way through the other.
    let jobs = [&["a", "A"][..], &["b", "c", "d", "e"]].map(|names| {
        chain(EdgeKind::Order, &names.iter().map(|it| vertex(it, 1)).collect::<Vec<_>>())
    });
    assert_eq!([order(concurrent(), &jobs), order(normalize, &jobs)], ["abAcde", "abcdAe"]);
}

#[test]
fn ready_first_passes_over_a_consumer_whose_producer_still_runs() {
    let next = |ready_first| {
        let early = v1::Vertex { slow_start: Some(0.0), full_start: Some(0.0), ..vertex("A", 1) };
        let jobs =
            [chain(EdgeKind::ScatterGather, &[vertex("a", 1), early]), alone(vertex("b", 1))];
        let (mut rig, _) = queued(SessionOptions { ready_first, ..Default::default() }, 2, &jobs);
        (0..2).for_each(|_| rig.finish(0));
        rig.started
    };
    assert_eq!([next(false), next(true)], ["aA", "ab"]);
}

#[test]
fn delay_scheduling_sets_hints_aside_at_its_interval() {
    // Node `far` stays busy, and `near` has just run out of tasks.
    let waited = |delay_micros| {
        let mut rig = Rig::new(&[("near", 1), ("far", 1)]);
        let session = rig.session("alice", SessionOptions { delay_micros, ..Default::default() });
        rig.submit(session, alone(vertex(".", 2)));
        let place = Some(v1::Place { nodes: vec!["far".into()], ..Default::default() });
        rig.submit(session, alone(v1::Vertex { place, ..vertex("a", 1) }));
        rig.pass(100);
        rig.finish(rig.busy.iter().position(|(id, _)| rig.node_of(*id) == "near").unwrap());
        let mut millis = 0;
        while !rig.started.contains('a') {
            rig.pass(50);
            millis += 50;
        }
        assert_eq!(rig.launches, 2);
        millis
    };
    // Without it the ladder applies, whose first step is to the rack.
    assert_eq!([None, Some(0), Some(150_000)].map(waited), [250, 0, 50]);
}
