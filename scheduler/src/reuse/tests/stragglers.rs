//! Slow attempts are copied.

use heddle_proto::{
    Cause,
    v1::{
        self, AttemptKind,
        EdgeKind::ScatterGather,
        TaskOutcome::{Killed, Retried, Succeeded},
    },
};

use super::{Deed, Script, shuffle::graph, world::World};

const ONE_STALLS: Script = |task, _, _| match (task.index, task.attempt) {
    (4, 1) => Deed::Stalls(0.75),
    _ => Deed::Takes(3_000_000),
};

fn speculating(mut options: v1::JobOptions) -> v1::JobOptions {
    options.vertices[0].speculate = true;
    options
}

#[test]
fn a_stalled_task_is_copied_to_another_node_and_the_loser_is_killed() {
    let mut world = World::running(speculating(graph(&[5], &[])), 5, ONE_STALLS);
    // With a quarter to go, it is behind a fresh attempt only after three times as long.
    world.pass(880);
    assert_eq!(world.order_of_tasks().len(), 5);
    world.finish();
    let job = &world.jobs[0];
    assert_eq!(job.story(4), [(1, Killed), (2, Succeeded)]);
    let [loser, winner] = job.results_of(4)[..] else { unreachable!() };
    assert!(loser.node != winner.node && winner.kind() == AttemptKind::Speculative);
    assert_eq!(world.kills(), [(4, "attempt 2 of task 4 of a finished first")]);
    assert!(world.keepers.is_empty());
}

#[test]
fn nothing_is_copied_unasked_or_on_one_node_or_before_any_task_has_succeeded() {
    let all_stall: Script = |_, _, _| Deed::Stalls(0.1);
    for (speculate, nodes, script) in
        [(false, 3, ONE_STALLS), (true, 1, ONE_STALLS), (true, 3, all_stall)]
    {
        let mut options = graph(&[5], &[]);
        options.vertices[0].speculate = speculate;
        let mut world = World::running(options, 0, script);
        (world.nodes, world.room) = (nodes, 9);
        world.pass(3000);
        assert_eq!((world.order_of_tasks().len(), world.keepers.is_empty()), (5, false));
    }
}

#[test]
fn the_original_may_win_and_a_copy_that_fails_does_not_fail_the_task() {
    let slow_copy: Script =
        |task, _, _| Deed::Takes(if task.index == 1 { 5_000_000 } else { 1000 });
    let bad_copy: Script = |task, _, _| match (task.index, task.attempt) {
        (1, 1) => Deed::Takes(5_000_000),
        (1, _) => Deed::Ends(Cause::Exited),
        _ => Deed::Takes(1000),
    };
    for (script, copy) in [(slow_copy, Killed), (bad_copy, Retried)] {
        let mut options = speculating(graph(&[2], &[]));
        options.vertices[0].retries = 0;
        let mut world = World::running(options, 3, script);
        world.finish();
        assert_eq!(world.jobs[0].story(1), [(2, copy), (1, Succeeded)]);
    }
}

#[test]
fn those_with_most_to_gain_are_copied_first_and_only_ten_at_once() {
    let script: Script = |task, _, _| match task.index {
        0..5 => Deed::Takes(1000),
        index => Deed::Stalls(1.0 / index as f64),
    };
    let mut world = World::running(speculating(graph(&[20], &[])), 100, script);
    world.pass(2000);
    assert_eq!(world.order_of_tasks()[20..], (10..20).rev().collect::<Vec<_>>());
}

#[test]
fn consumers_that_wait_for_a_straggler_make_room_for_its_copy() {
    let options = speculating(graph(&[5, 9], &[("ab", ScatterGather)]));
    let mut world = World::running(options, 5, ONE_STALLS);
    world.finish();
    assert_eq!(world.jobs[0].story(4), [(1, Killed), (2, Succeeded)]);
    assert_eq!(world.kills().len(), 2);
}
