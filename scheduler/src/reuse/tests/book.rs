//! Adding tasks, and the room that they take.

use heddle_proto::{Bytes, v1};

use super::{QUICK, slots, world::World};
use crate::reuse::{TaskRefusal, tally};

fn listed(first_index: u64, items: impl Iterator<Item = u64>) -> v1::AddTasksRequest {
    let task = |item: u64| v1::Task { item: item.to_string().into(), ..Default::default() };
    v1::AddTasksRequest { first_index, tasks: items.map(task).collect(), ..Default::default() }
}

fn range(first_index: u64, start: i64, step: i64, count: u64) -> v1::AddTasksRequest {
    let range = Some(v1::TaskRange { start, step, count });
    v1::AddTasksRequest { first_index, range, ..Default::default() }
}

#[test]
fn overlapping_requests_add_each_task_once_and_pages_go_with_their_tasks() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World::new(None, 0, QUICK);
        let id = world.submit(slots(1), Default::default());
        let mut count = 0;
        for _ in 0..20 {
            // Task n's item is 3n, however it is sent.
            let first = count - random.u64(..=count.min(50));
            let (middle, more) = (first + random.u64(..50), random.u64(..50));
            let tasks = listed(first, (first..middle).map(|index| 3 * index)).tasks;
            let request = v1::AddTasksRequest { tasks, ..range(first, 3 * middle as i64, 3, more) };
            let news = world.pool.add_tasks(id, request).unwrap();
            assert_eq!(news.map(|news| news.first_index), (middle + more > count).then_some(count));
            count = count.max(middle + more);
        }
        let job = world.pool.jobs.get_mut(&id).unwrap();
        let mut indexes: Vec<_> = (0..count).collect();
        random.shuffle(&mut indexes);
        for index in indexes {
            assert!(job.claim(index, None).is_some() && job.claim(index, None).is_none());
            assert_eq!(job.body(index).item, (3 * index).to_string().as_bytes());
        }
        assert!(job.bytes() == Bytes(0) && job.vertices[0].queue.lanes().next().is_none());
    }
}

#[test]
fn gaps_latecomers_and_excess_are_refused() {
    let mut world = World::new(None, 0, QUICK);
    let id = world.submit(slots(1), Default::default());
    world.settings.max_waiting_size = Bytes(1000);
    let pool = world.pool.at(world.now, world.settings);
    assert_eq!(pool.add_tasks(id, range(1, 0, 1, 1)), Err(TaskRefusal::Gap { has: 0, first: 1 }));
    assert_eq!(pool.add_tasks(id, range(0, i64::MAX, 1, 2)), Err(TaskRefusal::Range));
    assert_eq!(
        pool.add_tasks(id, range(0, 0, 0, u64::MAX)),
        Err(TaskRefusal::TooMany(100_000_000))
    );
    pool.add_tasks(id, range(0, 0, -1, 99_000_000)).unwrap();
    assert!(!pool.is_backlogged(id));
    pool.add_tasks(id, listed(99_000_000, 0..500)).unwrap();
    assert!(pool.is_backlogged(id));
    assert!(matches!(pool.add_tasks(id, listed(99_000_500, 0..1)), Err(TaskRefusal::Full(_))));
    let close = v1::AddTasksRequest { close: true, ..listed(99_000_000, 0..500) };
    assert!(pool.add_tasks(id, close.clone()).unwrap().is_some_and(|news| news.tasks.is_empty()));
    assert_eq!(pool.add_tasks(id, close), Ok(None));
    assert_eq!(pool.add_tasks(id, listed(99_000_500, 0..1)), Err(TaskRefusal::Closed));
}

#[test]
fn a_waiting_task_takes_little_more_room_than_its_item() {
    for (batch, most) in [(10_000, 16), (1, 200)] {
        let mut world = World::new(None, 0, QUICK);
        let id = world.submit(slots(1), Default::default());
        for first in (0..10_000).step_by(batch as usize) {
            world.pool.add_tasks(id, listed(first, first..first + batch)).unwrap();
        }
        assert!(world.pool.jobs[&id].bytes().0 < most * 10_000);
    }
}

#[test]
fn a_tally_is_bounded_and_loses_no_count() {
    let mut tallies = Vec::new();
    (0..1000).for_each(|turn| tally::add(&mut tallies, &(turn % 100).to_string(), 1));
    assert_eq!((tallies.len(), tallies.iter().map(|tally| tally.count).sum()), (17, 1000));
    assert!(tallies.is_sorted_by_key(|tally| std::cmp::Reverse(tally.count)));
}
