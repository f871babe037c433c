//! Consumers that start early never keep their producers from running.

use heddle_proto::{
    Span,
    v1::{
        self,
        EdgeKind::{OneToOne, ScatterGather},
        TaskOutcome::{Killed, Succeeded},
    },
};

use super::{
    Deed, Script,
    shuffle::{eager, graph, on},
    world::World,
};

const SLOW: Script = |_, _, _| Deed::Takes(100_000);

/// Its producer has run, its output is gone unnoticed, and its consumers take the room one by one.
fn crowded(room: usize) -> World {
    let mut world = World::running(graph(&[1, 3], &[("ab", ScatterGather)]), 1, SLOW);
    world.until(|job| job.vertex(0).succeeded == 1);
    for room in 2..=room {
        world.now += world.tick;
        world.room = room;
        world.settle();
    }
    world.disks.clear();
    world
}

#[test]
fn on_one_slot_every_producer_runs_before_any_consumer() {
    let options = eager(graph(&[3, 2, 2], &[("ab", ScatterGather), ("bc", ScatterGather)]));
    let mut world = World::running(options, 1, SLOW);
    world.finish();
    assert_eq!((world.order_of_tasks(), world.kills()), ((0..7).collect(), vec![]));
}

#[test]
fn consumers_are_asked_for_while_there_is_room_and_withdrawn_when_producers_have_none() {
    let mut world = World::running(eager(graph(&[10, 4], &[("ab", ScatterGather)])), 0, SLOW);
    for (room, asked) in [(100, 14), (12, 12), (0, 10)] {
        world.false_room = room;
        world.settle();
        assert_eq!(world.asked(), asked, "with room for {room}");
    }
}

#[test]
fn the_consumers_share_of_the_room_grows_with_the_producers_progress_up_to_half() {
    let mut world = World::running(eager(graph(&[100, 50], &[("ab", ScatterGather)])), 10, SLOW);
    for (done, consumers) in [(20, 2), (40, 4), (70, 5)] {
        world.until(|job| job.vertex(0).succeeded == done);
        let producers = 100 - done - world.jobs[0].vertex(0).assigned;
        assert_eq!(u64::from(world.asked()) - producers, consumers, "after {done}");
    }
}

#[test]
fn a_producer_that_must_run_again_preempts_the_newest_consumer_alone_at_no_cost_to_it() {
    for room in 1..=3 {
        let mut world = crowded(room);
        world.finish();
        let why = "preempted while it waited for inputs, since a had no room to run";
        assert_eq!(world.kills(), [(room as u64, why)]);
        assert_eq!(world.jobs[0].story(room as u64), [(1, Killed), (2, Succeeded)]);
        assert_eq!(world.jobs[0].ending, Some(None));
    }
}

#[test]
fn room_that_only_seems_to_be_there_delays_preemption_but_does_not_stop_it() {
    let mut world = crowded(1);
    world.false_room = 5;
    world.pass(900);
    assert!(world.kills().is_empty());
    world.pass(300);
    assert_eq!((world.kills().len(), &world.jobs[0].ending), (1, &Some(None)));
}

#[test]
fn a_consumer_that_outranks_its_producer_does_not_win_back_the_room_that_it_gave_up() {
    let mut options = eager(graph(&[1, 1], &[("ab", ScatterGather)]));
    (options.vertices[0].stage, options.vertices[1].stage) = (Some(9), Some(1));
    let mut world = World::running(options, 0, SLOW);
    (world.room, world.false_room) = (1, 5);
    world.finish();
    assert_eq!(world.order_of_tasks(), [1, 0, 1]);
}

#[test]
fn no_consumer_is_preempted_while_a_container_is_idle() {
    let mut options = eager(graph(&[1, 1, 1], &[("ab", ScatterGather)]));
    options.vertices[0].place = on("n2");
    let mut world = World::running(options, 0, SLOW);
    (world.settings.locality_delay, world.false_room) = (Span::secs(3), 9);
    world.settle();
    // Only `b` and `c` are ever granted a container, and that of `c` is soon idle.
    world.asks.retain(|_, (ask, _)| ask.place != on("n2"));
    world.room = 2;
    world.settle();
    (world.room, world.false_room) = (0, 0);
    world.pass(290);
    assert_eq!((world.keepers.len(), world.kills().len()), (2, 0));
    world.pass(200);
    assert_eq!((world.releases().len(), world.kills().len()), (1, 1));
}

#[test]
fn a_consumer_that_has_its_inputs_is_left_to_finish() {
    let script: Script =
        |task, _, _| Deed::Takes(if task.index == 2 { 5_000_000 } else { 100_000 });
    let mut world = World::running(graph(&[2, 2], &[("ab", OneToOne)]), 1, script);
    world.until(|job| job.starts.contains_key(&2));
    let (attempt, node) = world.jobs[0].sites[&1].clone();
    let sites = vec![v1::OutputSite { index: 1, attempt, node }];
    let lost = v1::OutputsLost { sites, ..Default::default() };
    world.pool.outputs_lost(world.jobs[0].plan.id, &lost);
    world.finish();
    assert_eq!((world.order_of_tasks(), world.kills()), (vec![0, 1, 2, 1, 3], vec![]));
}

#[test]
fn consumers_that_are_queued_ahead_do_not_hold_up_the_producer_of_the_first() {
    let mut world = World::new(None, 1, |_, _, _| Deed::Takes(1000));
    world.start(graph(&[100, 100], &[("ab", OneToOne)]));
    world.until(|job| job.vertex(1).assigned > 5);
    world.disks.clear();
    world.tick *= 50;
    world.finish();
    assert_eq!((world.jobs[0].sites.len(), &world.jobs[0].ending), (200, &Some(None)));
}
