use std::{sync::mpsc, time::Duration};

use heddle_proto::{
    Bytes, Cause, ExitStatus,
    audit::{Chain, Gap, Head, Record, Sealed},
    v1,
};
use tempfile::TempDir;

use super::{tables::RECORDS, *};
use crate::cluster::{
    Application, Container, End, Kind as ApplicationKind, Placement, Request, Write,
    tests::{START, application, container, node, record, user},
};

const DAY: Duration = Duration::from_secs(86_400);

fn open_in(dir: &TempDir, config: &Config) -> Result<(Store, Past)> {
    let store = Store::open(&dir.path().join("store"), config)?;
    store.restart(START).map(|past| (store, past))
}

fn open(config: &Config) -> Store {
    open_in(&TempDir::new().unwrap(), config).unwrap().0
}

pub(super) fn ended(sequence: u32) -> Application {
    let end = End { at: START, exit: Some((Cause::Exited, ExitStatus(0))) };
    Application { end: Some(end), ..application(sequence) }
}

/// Node `a`'s records of these containers, which all exited with `code`.
pub(super) fn chain(
    mut head: Head,
    containers: impl Iterator<Item = u32>,
    code: i32,
) -> Vec<Sealed> {
    let seal = |n| {
        let sealed = Sealed::new(record(container(n), "a", code), &head, 1);
        head = sealed.head();
        sealed
    };
    containers.map(seal).collect()
}

pub(super) fn stored(author: Option<heddle_proto::NodeName>, sealed: &Sealed) -> Write {
    Write::Record { author, sealed: sealed.clone().into(), ends: false }
}

pub(super) fn placed(sequence: u32) -> Container {
    Container {
        holder: None,
        id: container(sequence),
        ask: 0,
        size: Default::default(),
        counts: Default::default(),
        tags: Vec::new(),
        default_memory: false,
        placement: Placement::new(node("a"), START),
        program: None,
        stop: None,
    }
}

impl Store {
    fn receive(&self, records: &[Sealed]) {
        self.write(records.iter().map(|it| stored(it.record.node.clone(), it)));
    }

    pub(super) fn write(&self, writes: impl IntoIterator<Item = Write>) {
        self.commit(&writes.into_iter().map(Change::Core).collect::<Vec<_>>(), START).unwrap();
    }

    fn records(&self, sequence: u32) -> Vec<Sealed> {
        let all = self.records_of(container(sequence).application, 9).unwrap();
        assert_eq!(self.record_of(container(sequence)).unwrap().as_slice(), all);
        all
    }

    /// The sequence numbers of the applications whose records pass.
    fn listed(&self, filter: v1::RecordFilter, newest: u32) -> Vec<u32> {
        let query = self.query(&filter).unwrap();
        let page = query.page(query.newest(newest).unwrap()).unwrap();
        page.lines
            .iter()
            .map(|line| Sealed::open(line).unwrap().record.application.sequence)
            .collect()
    }

    fn all(&self) -> Vec<u32> {
        self.listed(v1::RecordFilter::default(), u32::MAX)
    }

    fn flaw(&self, now: Timestamp) -> String {
        self.verify(None, now).unwrap().into_values().map(|result| result.flaw).collect()
    }
}

#[test]
fn a_reopened_store_has_what_was_live_and_a_new_start() {
    let (dir, config) = (TempDir::new().unwrap(), Config::default());
    let (store, first) = open_in(&dir, &config).unwrap();
    let spec = v1::ContainerSpec { command: vec!["true".into()], ..Default::default() };
    let submitted = |n| Write::Submitted(application(n), spec.clone().into());
    store.write([submitted(1), submitted(2), Write::Changed(ended(1))]);
    drop(store);

    let (store, second) = open_in(&dir, &config).unwrap();
    assert_eq!((first.epoch, second.epoch, second.start), (0, 1, first.start + 1));
    assert_eq!(second.live, [(application(2), spec.into())]);
    assert_eq!(store.applications(None, 9, Some).unwrap(), [application(2), ended(1)]);
    assert_eq!(store.last(&user("alice")).unwrap(), Some(container(2).application));
    assert_eq!(store.by_token(&user("alice"), "token-1").unwrap(), Some(container(1).application));
    assert_eq!(store.by_token(&user("bob"), "token-1").unwrap(), None);
}

#[test]
fn a_newer_format_is_refused() {
    let store = open(&Config::default());
    let transaction = store.database.begin_write().unwrap();
    transaction.open_table(COUNTERS).unwrap().insert("version", VERSION + 1).unwrap();
    transaction.commit().unwrap();
    assert!(matches!(store.restart(START), Err(StoreError::TooNew(found)) if found > VERSION));

    // A backup, or a leader's snapshot.
    let dir = tempfile::tempdir().unwrap();
    store.copy_to(&dir.path().join("copy")).unwrap();
    let copy = Store::open(&dir.path().join("copy"), &Config::default());
    assert!(matches!(copy, Err(StoreError::TooNew(_))));
}

#[test]
fn an_action_waits_for_earlier_writes_and_closing_commits_notes() {
    let store = open(&Config::default());
    let (writer, commits) = Writer::new(store.clone());
    let (seen, sightings) = mpsc::channel();
    let reader = store.clone();
    writer.commit(vec![Change::Core(Write::Changed(application(1)))], || {});
    writer.commit(vec![Change::Core(Write::Noted(placed(2)))], move || {
        seen.send(reader.application(container(1).application).unwrap()).unwrap();
    });
    assert!(sightings.try_recv().is_err());
    writer.close();
    commits.run().unwrap();
    assert_eq!(sightings.try_recv(), Ok(Some(application(1))));
    assert_eq!(store.restart(START).unwrap().containers, [placed(2)]);
}

#[test]
fn history_is_bounded_by_count_and_age() {
    let mut config = Config::default();
    config.applications.max_ended = 2;
    let store = open(&config);
    let writes = [application(1), ended(2), ended(3), ended(4)];
    store.write(writes.map(|it| Write::Submitted(it, Default::default())));
    assert_eq!(store.applications(None, 9, Some).unwrap(), [ended(4), ended(3), application(1)]);
    assert_eq!(store.by_token(&user("alice"), "token-2").unwrap(), None);
    store.commit(&[], START + 8 * DAY).unwrap();
    assert_eq!(store.applications(None, 9, Some).unwrap(), [application(1)]);
}

#[test]
fn successes_never_push_out_a_failure() {
    let successes = chain(Head::default(), 2..10, 0);
    let mut config = Config::default();
    config.audit.max_successes_size = Bytes(2 * successes[7].line.len() as u64);
    let store = open(&config);
    store.receive(&chain(Head::default(), 1..2, 1));
    store.receive(&successes);
    assert_eq!((store.all(), store.flaw(START)), (vec![1, 8, 9], String::new()));
    assert_eq!(store.listed(v1::RecordFilter::default(), 2), [8, 9]);
    assert_eq!(store.listed(v1::RecordFilter { failed: true, ..Default::default() }, 2), [1]);
    for (days, left) in [(29, vec![1]), (31, vec![])] {
        store.commit(&[], START + days * DAY).unwrap();
        assert_eq!((store.all(), store.flaw(START)), (left, String::new()));
    }
    assert!(
        store.heads(&node("a")).unwrap().contains(&successes[7].head().to_wire(Chain::Successes))
    );
}

#[test]
fn only_its_own_nodes_record_supersedes_the_schedulers() {
    let store = open(&Config::default());
    let lost = Record {
        cause: Cause::NodeLost,
        gaps: vec![Gap::NoReport],
        ..record(container(1), "a", -100)
    };
    let lost = Sealed::new(lost, &Head::default(), 1);
    store.write([stored(None, &lost)]);
    store.receive(&[Sealed::new(record(container(1), "b", 0), &Head::default(), 1)]);
    assert_eq!(store.records(1), [lost]);

    let real = chain(Head::default(), 1..2, 0);
    store.receive(&real);
    store.receive(&real);
    assert_eq!(store.records(1), real);
    assert_eq!((store.all(), store.flaw(START)), (vec![1], String::new()));
}

#[test]
fn a_rewritten_chain_is_taken_but_fails_until_the_break_ages_out() {
    let store = open(&Config::default());
    let honest = chain(Head::default(), 1..4, 1);
    store.receive(&honest);
    store.receive(&honest[..2]);
    assert_eq!(store.flaw(START), "");
    store.receive(&chain(honest[1].head(), 3..6, 2));
    assert_eq!(store.all(), [1, 2, 3, 4, 5]);
    assert_eq!(store.records(3), honest[2..]);
    assert!(store.flaw(START + 29 * DAY).starts_with("failures, record 3,"));
    assert_eq!(store.flaw(START + 31 * DAY), "");
}

#[test]
fn a_gap_is_a_break_unless_the_nodes_retention_explains_it() {
    let store = open(&Config::default());
    let records = chain(Head::default(), 1..6, 1);
    store.receive(&records[..1]);
    store.receive(&records[3..]);
    assert!(store.flaw(START).ends_with("records 2 to 3 are missing"));
    store.receive(&[Sealed::new(record(container(6), "a", 1), &records[4].head(), 4)]);
    assert_eq!(store.flaw(START), "");
}

#[test]
fn a_change_to_the_schedulers_own_copy_is_found() {
    for (arrival, remove) in [(1, true), (2, true), (3, true), (2, false)] {
        let store = open(&Config::default());
        store.receive(&chain(Head::default(), 1..4, 1));
        let transaction = store.database.begin_write().unwrap();
        let mut entries = transaction.open_table(RECORDS).unwrap();
        let line = entries.get(arrival).unwrap().unwrap().value().3.replace("alice", "carol");
        if remove {
            entries.remove(arrival).unwrap();
        } else {
            entries.insert(arrival, ("a", true, true, &*line)).unwrap();
        }
        drop(entries);
        transaction.commit().unwrap();
        assert_ne!(store.flaw(START), "", "record {arrival}, removed: {remove}");
    }
}

#[test]
fn logs_sent_early_in_a_long_run_are_kept_from_its_end() {
    let store = open(&Config::default());
    store.write([Write::Changed(ended(1))]);
    let (logs, blob) = (Thing::Logs(container(1)), Blob { archived: false, run: 1, number: 1 });
    let part = Part { name: "stdout".into(), offset: 0, length: 1, blob, size: 1 };
    let deposit = (&logs, &application(1).request.user, &part);
    store.add_part(deposit, Bytes::mib(1), &|_| false, START - 9 * DAY).unwrap();
    let expire = |now| store.expire_things(Kind::Logs, now - 7 * DAY, &|_| false, now).unwrap();
    let freed = [1, 6, 8].map(|days| expire(START + days * DAY));
    assert_eq!(freed, [Some(vec![]), None, Some(vec![blob])]);
}

#[test]
fn a_copy_has_everything_and_once_restored_is_told_from_its_original() {
    let (dir, config) = (TempDir::new().unwrap(), Config::default());
    let store = open(&config);
    let shelve = |shelf: &str, key: &str| Change::Shelve {
        shelf: shelf.into(),
        key: key.into(),
        value: Some(vec![1].into()),
    };
    store.commit(&[shelve("a", "1"), shelve("a", "2"), shelve("b", "3")], START).unwrap();
    store
        .write([Write::Submitted(application(1), Default::default()), Write::Container(placed(1))]);
    store.receive(&chain(Head::default(), 2..3, 1));
    store.copy_to(&dir.path().join("store")).unwrap();
    Store::open(&dir.path().join("store"), &config).unwrap().mark_restored().unwrap();

    let (copy, past) = open_in(&dir, &config).unwrap();
    assert_eq!((past.live.len(), past.containers, past.epoch), (1, vec![placed(1)], 101));
    assert_eq!((copy.all(), copy.flaw(START)), (vec![2], String::new()));
    assert_eq!(copy.shelf("a", "1", 9).unwrap(), [("2".into(), vec![1])]);
    assert_eq!(copy.identity().unwrap(), store.identity().unwrap());
    assert_ne!(copy.lineage().unwrap(), store.lineage().unwrap());
}

#[test]
fn a_job_keeps_only_the_items_that_it_needs_and_the_output_that_its_quota_allows() {
    let mut config = Config::default();
    config.depot.results.quota = Bytes(25);
    let (store, plain) = (open(&config), application(1));
    let kind = ApplicationKind::Job(Default::default());
    let job = Application { request: Request { kind, ..(*plain.request).clone() }.into(), ..plain };
    let tasks = |first_index| {
        let tasks = vec![v1::Task { item: "item".into(), ..Default::default() }; 2];
        Write::Tasks(
            job.id,
            v1::AddTasksRequest { first_index, tasks, ..Default::default() }.into(),
        )
    };
    let results = |first, indexes: &[u64]| {
        let result = |&index| {
            let id = Some(v1::AttemptId { index, ..Default::default() });
            let end = Some(v1::TaskEnd { id, value: vec![7; 10], ..Default::default() });
            v1::TaskResult { outcome: v1::TaskOutcome::Succeeded.into(), end, ..Default::default() }
        };
        let results = indexes.iter().map(result).map(Into::into).collect();
        Write::Results { job: job.id, first, results }
    };
    store.write([Write::Submitted(job.clone(), Default::default()), tasks(0), tasks(2)]);
    store.write([results(0, &[3]), results(1, &[0, 2])]);

    let past = store.restart(START).unwrap().jobs.remove(&job.id).unwrap();
    let items = past.tasks.iter().flat_map(|added| &added.tasks).map(|task| task.item.len());
    assert_eq!((items.collect::<Vec<_>>(), past.results.len()), (vec![4, 4, 0, 0], 3));
    let read = |skip| {
        let results = store.results(job.id, skip).unwrap().0.into_iter();
        results.map(|it| (it.trimmed, it.end.unwrap().value.len())).collect::<Vec<_>>()
    };
    assert_eq!(read(0), [(true, 0), (false, 10), (false, 10)]);
    assert_eq!((read(2).len(), read(3).len()), (1, 0));

    store.write([Write::Changed(Application { end: ended(1).end, ..job.clone() })]);
    assert_eq!(read(0).len(), 3);
    store.commit(&[], START + 8 * DAY).unwrap();
    assert_eq!(read(0), []);
}
