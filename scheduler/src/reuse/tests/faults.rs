//! Random jobs under random faults. The world checks each step.

use std::time::Duration;

use heddle_proto::{
    Bytes, Cause,
    audit::LaunchFailure,
    v1::{self, TaskOutcome},
};

use super::{Deed, Script, holding, with_variable, world::World};

const MIXED: Script = |task, size, node| match (task.index % 53, task.attempt) {
    (7, 1) | (29, _) => Deed::Ends(Cause::Exited),
    (11, _) if size.memory < Bytes::mib(256) => Deed::Ends(Cause::MemoryLimit),
    (13, 1) if node == "n0" => Deed::Unborn(LaunchFailure::Node),
    (41, _) => Deed::Takes(150_000),
    _ => Deed::Takes(500),
};

fn disturb(world: &mut World, random: &mut fastrand::Rng) {
    let job = &world.jobs[random.usize(..world.jobs.len())];
    let (job, is_open) = (job.plan.id, job.ending.is_none());
    match (random.u32(..200), random.choice(world.keepers.keys().copied())) {
        (0, _) => world.restart(),
        (1..6, _) if is_open => world.add(job, random.u64(..40), false),
        (6, _) => drop(world.pool.cancel(job, vec![random.u64(..100), random.u64(..100)])),
        (7, _) if random.u8(..20) == 0 && is_open => world.remove(job, Some("killed".into())),
        (8, Some(id)) => world.lose(id),
        (9, Some(id)) => world.pool.want_back(id, "wanted".into()),
        (10, Some(id)) => world.keepers.get_mut(&id).unwrap().end(id, Cause::Preempted, None),
        (11..14, Some(id)) => world.disconnect(id),
        (14..18, Some(id)) => world.keepers.get_mut(&id).unwrap().repeat(),
        (18..40, Some(id)) => world.reconnect(id),
        (40..110, Some(id)) => world.work(id),
        (110..180, Some(id)) => _ = world.hear(id),
        _ => world.now += Duration::from_micros(random.u64(..20_000)),
    }
    world.settle();
}

fn run(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let session = random.bool().then(|| holding(random.usize(..3)));
    let jobs = if session.is_some() { random.usize(1..4) } else { 1 };
    let mut world = World::new(session, random.usize(1..5), MIXED);
    for _ in 0..jobs {
        let options = v1::JobOptions {
            slots: random.u32(..4),
            retries: random.u32(..2),
            max_memory_bytes: random.u64(..2) << 28,
            never_rerun: random.u8(..4) == 0,
            tasks_per_container: [0, 0, 0, 1, 5][random.usize(..5)],
            ..Default::default()
        };
        let id = world.submit(options, with_variable("V", ["x", "x", "y"][random.usize(..3)]));
        world.add(id, random.u64(..60), false);
    }
    (0..1000).for_each(|_| disturb(&mut world, &mut random));

    let open: Vec<_> =
        world.jobs.iter().filter(|job| job.ending.is_none()).map(|job| job.plan.id).collect();
    open.iter().for_each(|id| world.add(*id, 0, true));
    world.finish();
    for job in open.iter().map(|id| &world.jobs[id.sequence as usize]) {
        let v1::JobProgress { tasks, succeeded, assigned, .. } = job.history.progress;
        assert_eq!((job.finals.len() as u64, assigned), (tasks, 0));
        let successes = job.finals.values().filter(|it| **it == TaskOutcome::Succeeded);
        assert_eq!(successes.count() as u64, succeeded);
        for (index, outcome) in &job.finals {
            let may_fail = job.plan.options.never_rerun || [7, 11, 29].contains(&(index % 53));
            assert!(may_fail || *outcome != TaskOutcome::Failed, "task {index} failed");
        }
    }
    world.now += Duration::from_secs(11);
    world.pass(3);
    assert!(world.keepers.len() <= world.session.map_or(0, |session| session.policy.min_held));
}

#[test]
fn every_task_gets_one_result_whatever_happens() {
    for seed in 0..std::env::var("HEDDLE_SEEDS").map_or(50, |count| count.parse().unwrap()) {
        assert!(std::panic::catch_unwind(|| run(seed)).is_ok(), "seed {seed}");
    }
}
