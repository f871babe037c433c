use std::sync::Mutex;

use heddle_proto::{Bytes, audit::Head};
use tempfile::TempDir;

use super::{
    tests::{chain, ended, placed, stored},
    *,
};
use crate::cluster::{
    Write,
    tests::{START, application, container, node, user},
};

/// It takes entries until it is `closed`. Positions skip, as they do past torn entries.
#[derive(Default)]
struct Memory {
    entries: Mutex<Vec<(u64, Vec<u8>)>>,
    closed: bool,
}

impl Journal for Memory {
    fn append(&self, after: u64, entry: Vec<u8>) -> Option<u64> {
        let mut entries = self.entries.lock().unwrap();
        assert_eq!(entries.last().map_or(0, |last| last.0), after);
        entries.extend((!self.closed).then_some((after + 2, entry)));
        (!self.closed).then_some(after + 2)
    }
}

fn rows(store: &Store) -> Vec<String> {
    tables::dump(&store.snapshot().unwrap()).unwrap()
}

/// Makes one change of any kind.
fn stir(store: &Store, random: &mut fastrand::Rng, head: &mut Head, step: u32) {
    let (n, now) = (random.u32(1..8), Timestamp(START.0 + u64::from(step) * 40_000_000_000));
    let (thing, job) = (Thing::Results(container(n)), container(n).application);
    let commit = |change| store.commit(&[change], now).map(drop);
    let write = |write| commit(Change::Core(write));
    let in_use = |thing: &Thing| *thing == Thing::Results(container(1));
    let outcome = match random.u8(..14) {
        0 => store.restart(now).map(drop),
        1 => write(Write::Submitted(application(n), Default::default())),
        2 => write(Write::Changed(ended(n))),
        3 => write(Write::Container(placed(n))),
        4 => {
            let sealed = chain(head.clone(), [step].into_iter(), 1).remove(0);
            *head = sealed.head();
            write(stored(Some(node("a")), &sealed))
        }
        5 => write(Write::Results { job, first: step.into(), results: vec![Default::default()] }),
        6 => {
            let value = random.bool().then(|| vec![step as u8].into());
            commit(Change::Shelve { shelf: "shelf".into(), key: n.to_string(), value })
        }
        7 => store.renew_things(&[thing], now).map(drop),
        8 => store.remove_thing(&thing).map(drop),
        9 => {
            store.expire_things(Kind::Results, Timestamp(now.0 - (1 << 37)), &in_use, now).map(drop)
        }
        10 => write(Write::Specs(job, vec![Default::default(); 2])),
        11 => write(Write::Resumed { job, from: container(1).application }),
        _ => {
            let (blob, size) =
                (Blob { archived: true, run: 1, number: step.into() }, random.u64(..20_000));
            let part = Part { name: Vec::new(), offset: 0, length: size, blob, size };
            store.add_part((&thing, &user("alice"), &part), Bytes(16_384), &in_use, now).map(drop)
        }
    };
    outcome.unwrap();
}

#[test]
fn a_replica_of_any_snapshot_that_replays_the_journal_equals_the_leader() {
    for seed in 0..6 {
        let (dir, mut config) = (TempDir::new().unwrap(), Config::default());
        config.applications.max_ended = 2;
        let (mut random, mut head) = (fastrand::Rng::with_seed(seed), Head::default());
        let journal = Arc::new(Memory::default());
        let leader = Store::open(&dir.path().join("leader"), &config).unwrap();
        leader.found_journal(START).unwrap();
        let (leader, copied_at) = (leader.journaled(journal.clone()), random.u32(1..30));
        for step in 1..80 {
            if step == copied_at {
                leader.copy_to(&dir.path().join("replica")).unwrap();
            }
            stir(&leader, &mut random, &mut head, step);
        }

        let replica = Store::open(&dir.path().join("replica"), &config).unwrap();
        assert_ne!(rows(&replica), rows(&leader));
        // The batches overlap with the snapshot, and with each other.
        let (entries, mut end) = (journal.entries.lock().unwrap(), 0);
        while end < entries.len() {
            let start = end.saturating_sub(random.usize(..3));
            end = entries.len().min(end + random.usize(1..20));
            replica.replay(&entries[start..end]).unwrap();
        }
        assert_eq!(rows(&replica), rows(&leader), "seed {seed}");
    }
}

#[test]
fn what_the_journal_did_not_take_is_not_stored() {
    let dir = TempDir::new().unwrap();
    let store = Store::open(&dir.path().join("store"), &Config::default()).unwrap();
    store.found_journal(START).unwrap();
    let before = rows(&store);
    let deposed = store.journaled(Arc::new(Memory { closed: true, ..Memory::default() }));
    let change = Change::Core(Write::Changed(application(1)));
    assert!(matches!(deposed.commit(&[change], START), Err(StoreError::Deposed)));
    assert!(matches!(deposed.restart(START), Err(StoreError::Deposed)));
    assert!(store.replay(&[(1, b"nonsense".into())]).is_err());
    assert_eq!(rows(&store), before);
}

#[test]
fn a_store_that_runs_alone_leaves_its_journal() {
    let dir = TempDir::new().unwrap();
    let store = Store::open(&dir.path().join("store"), &Config::default()).unwrap();
    store.found_journal(START).unwrap();
    assert_ne!(store.mark().unwrap().journal, 0);
    store.restart(START).unwrap();
    assert_eq!(store.mark().unwrap().journal, 0);
}
