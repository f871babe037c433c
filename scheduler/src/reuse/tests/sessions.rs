//! Jobs that share containers.

use std::time::Duration;

use heddle_proto::v1;

use super::{Deed, QUICK, holding, slots, tallies, with_variable, world::World};
use crate::reuse::{Action, Session};

#[test]
fn a_lone_task_goes_to_an_idle_container_at_once_whatever_its_program() {
    let mut world = World::new(Some(Session::default()), 4, QUICK);
    world.map(slots(1), 3);
    assert!(matches!(world.log[world.log.len() - 2], Action::Idle(_, true)));
    world.log.clear();
    let spec = v1::ContainerSpec { command: vec!["other".into()], ..Default::default() };
    let id = world.submit(slots(0), spec);
    world.add(id, 1, false);
    assert!(matches!(world.log[..], [Action::Assign(..), Action::Idle(_, false)]));
    world.pass(5);
    let v1::JobProgress { succeeded, containers, reused, .. } = world.session.unwrap().progress;
    assert_eq!((succeeded, containers, reused), (4, 1, 3));
}

#[test]
fn what_cost_reuse_is_named_but_no_value_is() {
    let worker = |command: &str| v1::ContainerSpec {
        command: vec![command.into()],
        ..with_variable("A", "s3cret")
    };
    let mut world = World::new(Some(Session::default()), 4, QUICK);
    for (is_worker, spec, loss) in [
        (false, with_variable("A", "one"), None),
        (false, Default::default(), None),
        (false, with_variable("A", "s3cret"), Some("the variable A")),
        (true, worker("python"), Some("being a worker")),
        (true, worker("python"), None),
        (true, worker("java"), Some("the worker's command")),
        (true, v1::ContainerSpec { no_network: true, ..worker("java") }, Some("the network")),
    ] {
        let id = world.submit(v1::JobOptions { worker: is_worker, ..slots(1) }, spec);
        world.add(id, 2, true);
        world.finish();
        let loss = loss
            .map(|it| format!("a waiting task could not use the container: they differ in {it}"));
        let lost = tallies(&world.jobs[id.sequence as usize].history.progress.reuse_lost);
        assert_eq!(lost, Vec::from_iter(loss.as_deref().map(|it| (it, 1))));
    }
    assert_eq!(world.session.unwrap().progress.containers, 5);
}

#[test]
fn killing_a_job_stops_only_the_containers_that_hold_its_tasks() {
    let mut world = World::new(Some(Session::default()), 4, |_, _, _| Deed::Takes(100_000));
    let [doomed, spared] = [2, 1].map(|count| {
        let id = world.submit(slots(count), Default::default());
        world.add(id, 4, true);
        id
    });
    world.pass(10);
    let kept = world.pool.engaged(spared);
    world.remove(doomed, Some("killed".into()));
    world.finish();
    assert_eq!(world.keepers.keys().copied().collect::<Vec<_>>(), kept);
    assert_eq!(
        (world.jobs[0].history.progress.cancelled, world.jobs[1].history.progress.attempts),
        (4, 4)
    );
}

#[test]
fn an_older_job_gets_a_container_back_from_a_younger_one() {
    let mut world = World::new(Some(Session::default()), 1, QUICK);
    let [older, younger] = [(); 2].map(|()| world.submit(slots(0), Default::default()));
    world.add(younger, 100_000, true);
    world.pass(300);
    world.add(older, 1, true);
    world.pass(60);
    assert_eq!((&world.jobs[0].ending, world.jobs[0].launches), (&Some(None), 0));
}

#[test]
fn a_session_keeps_its_minimum_until_it_has_been_without_a_job_for_too_long() {
    let session = Session { timeout: Some(Duration::from_secs(20)), ..holding(1) };
    let mut world = World::new(Some(session), 4, QUICK);
    world.pass(15_000);
    world.map(slots(3), 9);
    world.pass(19_000);
    assert_eq!((world.keepers.len(), world.releases().len()), (1, 2));
    let over = Action::SessionOver("it had no job for 20s".into());
    assert!(!world.log.contains(&over));
    world.pass(1000);
    assert_eq!(world.log.last(), Some(&over));
}

#[test]
fn bulky_ends_are_acknowledged_even_when_no_task_follows() {
    let mut world = World::new(Some(Session::default()), 1, |_, _, _| Deed::Takes(1_000_000));
    let job = world.submit(slots(1), Default::default());
    world.add(job, 1, false);
    let id = Some(v1::AttemptId { job: job.to_string(), index: 0, attempt: 1 });
    let ends = vec![v1::TaskEnd { id, number: 1, value: vec![0; 2 << 20], ..Default::default() }];
    world.pool.report(world.pool.engaged(job)[0], v1::TaskReport { ends, ..Default::default() });
    world.settle();
    assert!(
        world.log.iter().any(|it| matches!(it, Action::Assign(_, assign) if assign.accepted == 1))
    );
}
