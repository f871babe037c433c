//! Random graphs on random small clusters, under random faults. The world checks each step.

use std::time::Duration;

use heddle_proto::{
    Bytes, Cause,
    audit::LaunchFailure,
    v1::{self, EdgeKind, TaskOutcome, VertexState},
};

use super::{
    Deed, Script,
    shuffle::{graph, id_of},
    with_variable,
    world::{Job, World},
};
use crate::reuse::Session;

/// No task fails more than twice.
const MIXED: Script = |task, size, node| match (task.index % 13, task.attempt) {
    (3, 1 | 2) => Deed::Ends(Cause::Exited),
    (5, _) if size.memory < Bytes::mib(256) => Deed::Ends(Cause::MemoryLimit),
    (7, 1) if node == "n0" => Deed::Unborn(LaunchFailure::Node),
    (2 | 9, 1) => Deed::Takes(6_000_000),
    (11, _) => Deed::Takes(2_500_000),
    _ => Deed::Takes(500),
};

fn random_graph(random: &mut fastrand::Rng) -> v1::JobOptions {
    let sizes = [random.u64(..4), random.u64(1..12)];
    let tasks: Vec<_> = (0..random.usize(1..6)).map(|_| sizes[random.usize(..2)]).collect();
    let mut options = graph(&tasks, &[]);
    for (to, from) in (0..tasks.len()).flat_map(|to| (0..to).map(move |from| (to, from))) {
        let kind = match random.u8(..8) {
            0 => EdgeKind::Order,
            1 => EdgeKind::Broadcast,
            2 | 3 => EdgeKind::ScatterGather,
            4 | 5 if tasks[from] == tasks[to] => EdgeKind::OneToOne,
            _ => continue,
        };
        let [from, to] = [from, to].map(|at| options.vertices[at].name.clone());
        options.edges.push(v1::Edge { from, to, kind: kind.into() });
    }
    for vertex in &mut options.vertices {
        let mut share = || [None, Some(0.0), Some(0.0), Some(0.5), Some(1.0)][random.usize(..5)];
        (vertex.slow_start, vertex.full_start) = (share(), share());
        vertex.slots = [0, 0, 1, 2][random.usize(..4)];
        vertex.tasks_per_container = [0, 0, 0, 1, 3][random.usize(..5)];
        vertex.max_memory_bytes = Bytes::mib(256).0;
        vertex.speculate = random.bool();
        vertex.stage = random.bool().then(|| random.u32(..4));
        vertex.spec = Some(with_variable("V", ["x", "x", "y"][random.usize(..3)]));
        let nodes = if random.u8(..5) == 0 { vec!["n0".into()] } else { Vec::new() };
        vertex.place = Some(v1::Place { nodes, ..Default::default() });
    }
    options
}

fn random_session(random: &mut fastrand::Rng) -> Session {
    let options = v1::SessionOptions {
        min_held: random.u32(..3),
        task_queues: random.i32(1..3),
        dag_priority: random.i32(1..3),
        vertex_priority: random.i32(1..3),
        ready_first: random.bool(),
        delay_micros: [None, Some(0), Some(300_000)][random.usize(..3)],
        ..Default::default()
    };
    Session { policy: (&options).into(), ..Default::default() }
}

fn disturb(world: &mut World, random: &mut fastrand::Rng) {
    let node = format!("n{}", random.u64(..world.nodes));
    match (random.u32(..300), random.choice(world.keepers.keys().copied())) {
        (0, _) => world.restart(),
        (1, _) => world.lose_node(&node),
        (2, _) => drop(world.disks.remove(&node)),
        (3, _) => world.room = random.usize(1..6),
        (4, Some(id)) => world.lose(id),
        (5, Some(id)) => world.pool.want_back(id, "wanted".into()),
        (6, Some(id)) => world.keepers.get_mut(&id).unwrap().end(id, Cause::Preempted, None),
        (7..10, Some(id)) => world.disconnect(id),
        (10..14, Some(id)) => world.keepers.get_mut(&id).unwrap().repeat(),
        (14..40, Some(id)) => world.reconnect(id),
        (40..130, Some(id)) => world.work(id),
        (130..260, Some(id)) => _ = world.hear(id),
        (260..270, _) => world.pass(3),
        _ => world.now += Duration::from_micros(random.u64(..200_000)),
    }
    world.settle();
}

fn check(job: &Job) {
    let v1::JobProgress { tasks, succeeded, assigned, vertices, .. } = &job.history.progress;
    assert_eq!(job.ending, Some(None));
    assert_eq!((job.sites.len() as u64, succeeded, *assigned), (*tasks, tasks, 0));
    assert!(vertices.iter().all(|it| it.state() == VertexState::Succeeded));
    let ends = job.history.results.iter().filter(|it| it.outcome() != TaskOutcome::OutputLost);
    let mut attempts: Vec<_> = ends.map(id_of).map(|id| (id.index, id.attempt)).collect();
    attempts.sort_unstable();
    assert!(attempts.is_sorted_by(|a, b| a < b), "an attempt has two results");
}

/// Returns its world, once every job has succeeded.
fn run(seed: u64) -> World {
    let mut random = fastrand::Rng::with_seed(seed);
    let session = random.bool().then(|| random_session(&mut random));
    let jobs = if session.is_some() { random.usize(1..4) } else { 1 };
    let mut world = World::new(session, random.usize(1..6), MIXED);
    (world.nodes, world.tick) = (random.u64(1..5), Duration::from_millis(100));
    world.false_room = [0, 0, 0, 3][random.usize(..4)];
    for _ in 0..jobs {
        world.start(random_graph(&mut random));
    }
    (0..1500).for_each(|_| disturb(&mut world, &mut random));
    world.finish();
    world.jobs.iter().for_each(check);
    world
}

#[test]
fn every_graph_finishes_with_one_result_for_each_task_whatever_happens() {
    let (mut reruns, mut copies, mut preemptions) = (0, 0, 0);
    for seed in 0..std::env::var("HEDDLE_SEEDS").map_or(150, |count| count.parse().unwrap()) {
        let world =
            std::panic::catch_unwind(|| run(seed)).unwrap_or_else(|_| panic!("seed {seed}"));
        for result in world.jobs.iter().flat_map(|job| &job.history.results) {
            reruns += u32::from(result.outcome() == TaskOutcome::OutputLost);
            copies += u32::from(result.kind() == v1::AttemptKind::Speculative);
        }
        preemptions += world.kills().iter().filter(|(_, why)| why.starts_with("preempted")).count();
    }
    assert!(reruns > 0 && copies > 0 && preemptions > 0, "{reruns}, {copies}, {preemptions}");
}
