use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

const APPLICATION: ApplicationId = ApplicationId { cluster: 1, sequence: 1 };

fn key(index: u8) -> Key {
    let user = || "ann".parse().unwrap();
    let owner = match index % 3 {
        0 => Owner::Public,
        1 => Owner::User(user()),
        _ => Owner::Application(user(), APPLICATION),
    };
    Key { owner, recipe: Hash([index; 32]) }
}

fn version(index: u8) -> Hash {
    Hash([index; 32])
}

fn insert(ledger: &mut Ledger<Number>, number: Number, key: Key, version: Hash, size: u64) {
    let offer = Some((key.recipe, version));
    ledger.insert(number, Account::new(number, key.owner, Bytes(size), offer, Timestamp(number)));
}

fn surplus(ledger: &mut Ledger<Number>) -> Vec<Number> {
    std::iter::from_fn(|| ledger.take_surplus()).collect()
}

#[test]
fn an_entry_in_use_is_never_evicted() {
    let mut ledger = Ledger::new(Bytes(0));
    insert(&mut ledger, 1, key(0), version(0), 20);
    insert(&mut ledger, 2, key(3), version(0), 20);
    ledger.hold(1);
    assert_eq!(ledger.pooled, Bytes(40));
    assert_eq!((surplus(&mut ledger), ledger.pooled), (vec![2], Bytes(20)));
    assert_eq!(ledger.evict(1), None);
    ledger.release(1, Timestamp(9));
    assert_eq!(surplus(&mut ledger), [1]);
}

#[test]
fn a_new_version_replaces_the_old_once_that_is_unused() {
    let mut ledger = Ledger::new(Bytes(100));
    insert(&mut ledger, 1, key(0), version(1), 1);
    ledger.hold(1);
    insert(&mut ledger, 2, key(0), version(2), 1);
    assert_eq!([1, 2].map(|n| ledger.find(&key(0), version(n))), [None, Some(2)]);
    assert_eq!(surplus(&mut ledger), [0; 0]);
    ledger.release(1, Timestamp(9));
    assert_eq!(surplus(&mut ledger), [1]);
    assert_eq!(ledger.find(&key(0), version(2)), Some(2));
}

#[derive(Clone, Debug)]
enum Step {
    Insert { key: u8, version: u8, size: u64 },
    Hold(Number),
    Release(Number),
    Withdraw(Number),
    Evict(Number),
    EndApplication,
    Clean,
}

/// The same bookkeeping, done the slow and obvious way.
#[derive(Clone, Copy)]
struct Model {
    number: Number,
    key: u8,
    version: Option<u8>,
    size: u64,
    references: u32,
    last_used: u64,
}

fn step() -> impl Strategy<Value = Step> {
    let number = || 0..16u64;
    prop_oneof![
        4 => (0..9u8, 0..2u8, 0..40u64).prop_map(|(key, version, size)| Step::Insert { key, version, size }),
        4 => number().prop_map(Step::Hold),
        4 => number().prop_map(Step::Release),
        1 => number().prop_map(Step::Withdraw),
        1 => number().prop_map(Step::Evict),
        1 => Just(Step::EndApplication),
        2 => Just(Step::Clean),
    ]
}

fn clean(model: &mut Vec<Model>, target: u64) -> Vec<Number> {
    let mut gone = Vec::new();
    loop {
        let is_pooled = |entry: &Model| entry.key % 3 != 2;
        let over = model.iter().filter(|e| is_pooled(e)).map(|e| e.size).sum::<u64>() > target;
        let unused = model.iter().filter(|entry| entry.references == 0);
        let may_go = unused.filter(|entry| entry.version.is_none() || over && is_pooled(entry));
        let first =
            may_go.min_by_key(|entry| (entry.version.map(|_| entry.last_used), entry.number));
        let Some(&Model { number, .. }) = first else { return gone };
        model.retain(|entry| entry.number != number);
        gone.push(number);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..ProptestConfig::default() })]

    #[test]
    fn it_agrees_with_a_plain_list(steps in prop::collection::vec(step(), 1..80), target in 0..120u64) {
        let (mut ledger, mut model, mut next) = (Ledger::new(Bytes(target)), Vec::<Model>::new(), 0);
        for (now, step) in (100..).zip(steps) {
            let mut change = |number, change: &dyn Fn(&mut Model)| {
                model.iter_mut().filter(|entry| entry.number == number).for_each(change);
            };
            match step {
                Step::Insert { key: index, version: wanted, size } => {
                    insert(&mut ledger, next, key(index), version(wanted), size);
                    model.iter_mut().filter(|entry| entry.key == index).for_each(|entry| entry.version = None);
                    let version = Some(wanted);
                    model.push(Model { number: next, key: index, version, size, references: 0, last_used: next });
                    next += 1;
                }
                Step::Hold(number) => {
                    ledger.hold(number);
                    change(number, &|entry| entry.references += 1);
                }
                Step::Release(number) => {
                    ledger.release(number, Timestamp(now));
                    change(number, &|entry| entry.references = entry.references.saturating_sub(1));
                    change(number, &|entry| entry.last_used = now);
                }
                Step::Withdraw(number) => {
                    ledger.withdraw(number);
                    change(number, &|entry| entry.version = None);
                }
                Step::Evict(number) => {
                    let at = model.iter().position(|entry| (entry.number, entry.references) == (number, 0));
                    prop_assert_eq!(ledger.evict(number), at.map(|at| model.remove(at).number));
                }
                Step::EndApplication => {
                    ledger.forget(APPLICATION);
                    model.retain(|entry| entry.key % 3 != 2);
                }
                Step::Clean => prop_assert_eq!(surplus(&mut ledger), clean(&mut model, target)),
            }
            prop_assert!(ledger.iter().map(|(number, _)| number).eq(model.iter().map(|entry| entry.number)));
            prop_assert_eq!(ledger.by_application.len(), model.iter().filter(|entry| entry.key % 3 == 2).count());
            for (index, wanted) in (0..9).flat_map(|index| [(index, 0), (index, 1)]) {
                let expected = model.iter().find(|entry| (entry.key, entry.version) == (index, Some(wanted)));
                prop_assert_eq!(ledger.find(&key(index), version(wanted)), expected.map(|entry| entry.number));
            }
        }
    }
}
