//! Jobs on containers of their own.

use heddle_proto::{
    Bytes, Cause,
    audit::LaunchFailure,
    v1::{self, JobOptions, TaskOutcome},
};

use super::{
    Deed, QUICK, slots, tallies,
    world::{Job, World},
};
use crate::reuse::Action;

fn outcomes(job: &Job, index: u64) -> Vec<TaskOutcome> {
    let is_own =
        |it: &&v1::TaskResult| it.end.as_ref().unwrap().id.as_ref().unwrap().index == index;
    job.history.results.iter().filter(is_own).map(|result| result.outcome()).collect()
}

fn batches(world: &World) -> Vec<usize> {
    let all = world.log.iter();
    all.filter_map(|it| if let Action::Assign(_, it) = it { Some(it.tasks.len()) } else { None })
        .collect()
}

#[test]
fn a_thousand_tasks_on_two_slots_use_two_containers_and_few_messages() {
    let mut world = World::new(None, 8, QUICK);
    let job = world.map(slots(2), 1000);
    let v1::JobProgress { succeeded, containers, reused, .. } = job.history.progress;
    assert_eq!((succeeded, containers, reused, &job.ending), (1000, 2, 998, &Some(None)));
    assert!(batches(&world).len() < 80 && batches(&world).iter().all(|count| *count <= 51));
    assert_eq!(world.releases(), ["its job had no more tasks for it"; 2]);
    assert!(world.keepers.is_empty() && world.now.as_millis() < 520);
}

#[test]
fn a_limit_on_tasks_is_met_exactly_and_one_needs_no_message_but_the_launch() {
    for (tasks_per_container, containers) in [(1, 1000), (10, 100)] {
        let mut world = World::new(None, 8, QUICK);
        let job = world.map(JobOptions { tasks_per_container, ..slots(1) }, 1000);
        assert_eq!((job.history.progress.succeeded, job.launches), (1000, containers));
        assert_eq!(batches(&world).is_empty(), tasks_per_container == 1);
    }
}

#[test]
fn long_tasks_are_not_queued_ahead() {
    let mut world = World::new(None, 8, |_, _, _| Deed::Takes(60_000));
    world.map(slots(2), 20);
    assert_eq!(batches(&world), [1; 18]);
}

#[test]
fn tasks_behind_a_slow_one_go_to_the_container_that_idles() {
    let mut world = World::new(None, 8, |task, _, _| {
        Deed::Takes(if task.index == 150 { 2_000_000 } else { 1000 })
    });
    let id = world.submit(slots(2), Default::default());
    world.add(id, 200, true);
    world.pass(200);
    assert_eq!((world.jobs[0].finals.len(), world.keepers.len()), (199, 1));
    world.finish();
    assert!(world.jobs[0].launches == 2 && world.jobs[0].starts.values().all(|count| *count == 1));
}

#[test]
fn a_failure_costs_its_container_and_a_retry_but_nothing_of_the_tasks_behind_it() {
    let mut world = World::new(None, 8, |task, _, _| match (task.index, task.attempt) {
        (40, _) | (60, 1) => Deed::Ends(Cause::Exited),
        _ => Deed::Takes(1000),
    });
    let job = world.map(JobOptions { retries: 1, ..slots(1) }, 100);
    assert_eq!(outcomes(job, 40), [TaskOutcome::Retried, TaskOutcome::Failed]);
    assert_eq!(outcomes(job, 60), [TaskOutcome::Retried, TaskOutcome::Succeeded]);
    let progress = &job.history.progress;
    assert_eq!((progress.attempts, progress.containers), (102, 4));
    assert_eq!(tallies(&progress.failures), [("exited with 3", 1)]);
    assert_eq!(tallies(&progress.reuse_lost), [("a task failed in the container", 3)]);
    assert!(job.history.results.iter().any(|result| result.item == b"40"));
    assert_eq!(job.ending, Some(Some("1 of 100 tasks failed".into())));
}

#[test]
fn a_job_ends_when_its_budget_of_failures_is_passed() {
    let mut world = World::new(None, 8, |_, _, _| Deed::Ends(Cause::Exited));
    let job = world.map(JobOptions { max_failures: Some(2), ..slots(1) }, 1_000_000);
    let v1::JobProgress { failed, cancelled, containers, .. } = job.history.progress;
    assert_eq!((failed, cancelled, containers), (3, 999_997, 3));
}

#[test]
fn memory_doubles_up_to_the_cap_without_using_a_retry() {
    let mut world = World::new(None, 1, |task, size, _| match task.index {
        1 if size.memory < Bytes::mib(256) => Deed::Ends(Cause::MemoryLimit),
        2 => Deed::Ends(Cause::MemoryLimit),
        _ => Deed::Takes(1000),
    });
    let job = world.map(JobOptions { max_memory_bytes: 600 << 20, ..slots(1) }, 4);
    assert_eq!(outcomes(job, 1), [TaskOutcome::Retried, TaskOutcome::Succeeded]);
    let limits = job.history.results.iter().map(|result| result.limit_bytes >> 20);
    assert_eq!(limits.filter(|it| *it > 0).collect::<Vec<_>>(), [128, 256, 512, 600]);
    assert_eq!((job.history.progress.succeeded, job.history.progress.failed), (3, 1));
}

#[test]
fn a_launch_that_the_node_failed_moves_elsewhere_without_using_a_retry() {
    let mut world = World::new(None, 4, |_, _, node| match node {
        "n0" => Deed::Unborn(LaunchFailure::Node),
        _ => Deed::Takes(1000),
    });
    let job = world.map(JobOptions { never_rerun: true, ..slots(4) }, 50);
    assert_eq!(outcomes(job, 0), [TaskOutcome::Killed, TaskOutcome::Succeeded]);
    assert_eq!((job.history.progress.succeeded, job.launches), (50, 6));
}

#[test]
fn a_job_that_can_start_nowhere_ends_soon() {
    let everywhere = |_: &v1::AttemptId, _, _: &str| Deed::Unborn(LaunchFailure::Node);
    let missing = |_: &v1::AttemptId, _, _: &str| Deed::Unborn(LaunchFailure::NotFound);
    for (script, launches) in [(everywhere as super::Script, 128), (missing, 32)] {
        let mut world = World::new(None, 4, script);
        let job = world.map(slots(1), 1_000_000);
        assert_eq!((job.history.progress.failed, job.launches), (32, launches));
        assert!(job.ending.clone().flatten().unwrap().contains("could not start"));
    }
}

#[test]
fn items_that_name_the_program_are_all_tried() {
    let mut world = World::new(None, 4, |_, _, _| Deed::Unborn(LaunchFailure::NotFound));
    let id = world
        .submit(slots(2), v1::ContainerSpec { command: vec!["./{}".into()], ..Default::default() });
    world.add(id, 50, true);
    world.finish();
    assert_eq!((world.jobs[0].history.progress.failed, world.jobs[0].launches), (50, 50));
}

#[test]
fn a_lost_task_is_rerun_unless_it_must_never_be() {
    use TaskOutcome::{Failed, Killed, Succeeded};
    for (never_rerun, expected) in [(false, &[Killed, Succeeded][..]), (true, &[Failed])] {
        let mut world = World::new(None, 4, |_, _, _| Deed::Takes(10_000));
        let id = world.submit(JobOptions { never_rerun, ..slots(1) }, Default::default());
        world.add(id, 3, true);
        world.pass(5);
        if never_rerun {
            world.restart();
        }
        world.lose(*world.keepers.keys().next().unwrap());
        world.finish();
        assert_eq!(outcomes(&world.jobs[0], 0), expected);
        assert_eq!(world.jobs[0].history.results[0].cause, "node_lost");
        assert_eq!(outcomes(&world.jobs[0], 1), [Succeeded]);
    }
}

#[test]
fn a_restart_reruns_nothing_and_launches_nothing() {
    let mut world = World::new(None, 8, QUICK);
    let id = world.submit(slots(2), Default::default());
    world.add(id, 1000, true);
    world.pass(200);
    world.restart();
    assert!(world.pool.cancel(id, vec![999]).is_empty());
    assert!(world.pool.waiting_for(id).unwrap().contains("restart"));
    world.finish();
    assert!(world.jobs[0].launches == 2 && world.jobs[0].starts.values().all(|count| *count == 1));
}

#[test]
fn only_waiting_tasks_can_be_cancelled() {
    let mut world = World::new(None, 8, QUICK);
    let id = world.submit(slots(1), Default::default());
    world.add(id, 5, true);
    assert_eq!(world.pool.cancel(id, vec![0, 3, 3, 77]), [3]);
    world.finish();
    assert_eq!(outcomes(&world.jobs[0], 3), [TaskOutcome::Cancelled]);
    assert_eq!((world.jobs[0].starts.len(), &world.jobs[0].ending), (4, &Some(None)));
}

#[test]
fn a_container_that_is_wanted_back_goes_between_two_tasks() {
    let mut world = World::new(None, 1, |_, _, _| Deed::Takes(5000));
    let id = world.submit(slots(1), Default::default());
    world.add(id, 100, true);
    world.pass(200);
    let container = *world.keepers.keys().next().unwrap();
    assert!(world.pool.activity(container).unwrap().contains("queued"));
    world.pool.want_back(container, "queue b needs its room".into());
    world.pass(8);
    assert_eq!(world.releases(), ["queue b needs its room"]);
    world.finish();
    assert_eq!((world.jobs[0].history.progress.attempts, world.jobs[0].launches), (100, 2));
}
