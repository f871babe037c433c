//! Graphs lose outputs, nodes and their scheduler.

use heddle_proto::{
    Cause,
    v1::{
        self,
        EdgeKind::{OneToOne, Order, ScatterGather},
        TaskOutcome::{Failed, Killed, OutputLost, Retried, Succeeded},
    },
};

use super::{
    Deed, Script,
    shuffle::{graph, id_of, on},
    world::World,
};

const SLOW: Script = |_, _, _| Deed::Takes(100_000);

fn rerun(world: &World) -> Vec<u64> {
    let lost = world.jobs[0].history.results.iter().filter(|it| it.outcome() == OutputLost);
    lost.map(|result| id_of(result).index).collect()
}

#[test]
fn a_lost_node_reruns_what_is_still_needed_and_what_that_needs() {
    let edges = [("ab", Order), ("bc", OneToOne), ("cd", OneToOne)];
    let mut world = World::running(graph(&[1, 2, 2, 2], &edges), 1, SLOW);
    world.until(|job| job.vertex(3).succeeded == 1);
    world.lose_node("n0");
    assert_eq!(rerun(&world), [4, 2]);
    assert_eq!(world.jobs[0].vertex(1).state(), v1::VertexState::Running);
    world.finish();
    let job = &world.jobs[0];
    assert_eq!(job.story(2), [(1, Succeeded), (1, OutputLost), (2, Succeeded)]);
    assert_eq!(job.story(6), [(1, Killed), (2, Succeeded)]);
    assert_eq!((job.history.progress.succeeded, job.history.progress.attempts), (7, 10));
}

#[test]
fn an_output_that_was_not_needed_when_it_was_lost_is_remade_once_it_is() {
    let mut options = graph(&[1, 1, 1], &[("ab", ScatterGather), ("bc", ScatterGather)]);
    for (vertex, node) in options.vertices.iter_mut().zip(["n0", "n1", "n2"]) {
        vertex.place = on(node);
    }
    let mut world = World::running(options, 3, SLOW);
    world.until(|job| job.vertex(1).succeeded == 1);
    world.lose_node("n0");
    assert!(rerun(&world).is_empty());
    world.lose_node("n1");
    assert_eq!(rerun(&world), [1, 0]);
}

#[test]
fn a_report_counts_once_and_only_for_the_attempt_that_it_names() {
    let script: Script =
        |task, _, _| if task.index == 0 { Deed::Takes(1) } else { Deed::Stalls(0.0) };
    let mut world = World::running(graph(&[1, 1], &[("ab", ScatterGather)]), 2, script);
    let site = |index, attempt| v1::OutputSite { index, attempt, node: "n0".into() };
    let sites = vec![site(0, 1), site(0, 1), site(0, 7), site(1, 1), site(u64::MAX, 1)];
    let lost = v1::OutputsLost { sites, ..Default::default() };
    for _ in 0..3 {
        world.pass(10);
        world.pool.outputs_lost(world.jobs[0].plan.id, &lost);
    }
    world.settle();
    assert_eq!(world.jobs[0].story(0), [(1, Succeeded), (1, OutputLost), (2, Succeeded)]);
    assert_ne!(world.jobs[0].sites[&0].1, "n0");
}

#[test]
fn a_job_whose_outputs_never_last_ends() {
    let mut world = World::running(graph(&[1, 1], &[("ab", ScatterGather)]), 2, SLOW);
    for _ in 0..=100 {
        world.until(|job| job.vertex(0).succeeded == 1);
        let (id, node) = (world.jobs[0].plan.id, world.jobs[0].sites[&0].1.clone());
        world.disks.clear();
        world.pool.outputs_gone(id, &node.parse().unwrap());
        world.settle();
    }
    let why = "task 0 of a or its output was lost 100 times";
    assert_eq!(world.jobs[0].ending, Some(Some(why.into())));
}

#[test]
fn a_restart_at_any_moment_keeps_successes_sites_numbers_and_spent_retries() {
    let script: Script = |task, _, _| match task.index {
        5 => Deed::Ends(Cause::Exited),
        _ => Deed::Takes(20_000),
    };
    for moment in 0..22 {
        let mut world = World::running(graph(&[3, 3], &[("ab", OneToOne)]), 1, script);
        world.pass(moment);
        let (id, shown) = (world.jobs[0].plan.id, world.jobs[0].history.progress.succeeded);
        let nodes = world.pool.output_nodes(id);
        world.restart();
        world.settle();
        assert_eq!(
            (world.pool.output_nodes(id), world.jobs[0].history.progress.succeeded),
            (nodes, shown)
        );
        world.finish();
        assert_eq!(world.jobs[0].story(5), [(1, Retried), (2, Retried), (3, Retried), (4, Failed)]);
        assert!((0..5).all(|index| world.jobs[0].starts[&index] == 1));
    }
}

#[test]
fn a_job_that_begins_with_anothers_successes_runs_only_the_rest_and_what_is_gone() {
    let script: Script = |task, _, _| match task.index {
        3 if task.job.ends_with('0') => Deed::Ends(Cause::Exited),
        _ => Deed::Takes(100_000),
    };
    let mut world = World::running(graph(&[2, 2], &[("ab", OneToOne)]), 1, script);
    world.finish();
    let results = world.jobs[0].history.results.clone();
    let id = world.submit(world.jobs[0].plan.options.clone(), Default::default());
    results
        .into_iter()
        .filter(|it| it.outcome() == Succeeded)
        .for_each(|it| world.jobs[1].store(it));
    world.restart();
    world.pool.outputs_gone(id, &"n0".parse().unwrap());
    world.log.clear();
    world.add(id, 4, true);
    world.finish();
    assert_eq!((world.order_of_tasks(), &world.jobs[1].ending), (vec![1, 3], &Some(None)));
    assert_eq!(world.jobs[1].story(1), [(1, Succeeded), (1, OutputLost), (2, Succeeded)]);
}
