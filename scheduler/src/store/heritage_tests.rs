use heddle_proto::v1::{self, TaskOutcome};
use tempfile::TempDir;

use super::{tests::ended, *};
use crate::cluster::{
    Application, Kind, Request, Write,
    tests::{START, application},
};

fn job(sequence: u32) -> Application {
    let plain = application(sequence);
    let kind = Kind::Job(Default::default());
    Application { request: Request { kind, ..(*plain.request).clone() }.into(), ..plain }
}

fn open(dir: &TempDir) -> Store {
    let store = Store::open(&dir.path().join("store"), &Config::default()).unwrap();
    store.restart(START).unwrap();
    store
}

fn result(index: u64, attempt: u32, outcome: TaskOutcome) -> v1::TaskResult {
    let id = Some(v1::AttemptId { index, attempt, ..Default::default() });
    let value = format!("{index}.{attempt}").into();
    let end = Some(v1::TaskEnd { id, value, ..Default::default() });
    v1::TaskResult { outcome: outcome.into(), end, ..Default::default() }
}

fn batches(job: &Application, results: &[v1::TaskResult], size: usize) -> Vec<Write> {
    let batch = |(first, results): (u64, &[v1::TaskResult])| {
        let results = results.iter().cloned().map(Into::into).collect();
        Write::Results { job: job.id, first, results }
    };
    (0..).step_by(size).zip(results.chunks(size)).map(batch).collect()
}

#[test]
fn an_heir_gets_each_standing_success_whole_and_the_number_of_every_other_attempt() {
    use TaskOutcome::{Failed, Killed, OutputLost, Succeeded};
    let dir = TempDir::new().unwrap();
    let (store, first) = (open(&dir), job(1));
    let heir = Application { resumes: Some(first.id), ..job(2) };
    let history = [
        (0, 1, Succeeded),
        (1, 1, Succeeded),
        (2, 1, Succeeded),
        (2, 2, Killed),
        (0, 1, OutputLost),
        (1, 1, OutputLost),
        (0, 2, Succeeded),
        (3, 4, Failed),
    ];
    let history = history.map(|(index, attempt, outcome)| result(index, attempt, outcome));
    store.write([Write::Submitted(first.clone(), Default::default())]);
    store.write(batches(&first, &history, 3));
    store.write([Write::Submitted(heir.clone(), Default::default())]);
    store.write(batches(&heir, &store.heritage(first.id).unwrap(), 1));
    store.write([Write::Resumed { job: heir.id, from: first.id }]);

    let (inherited, _) = store.results(heir.id, 0).unwrap();
    assert_eq!(inherited[..2], [result(2, 1, Succeeded), result(0, 2, Succeeded)]);
    let bare = |index, attempt| {
        let mut result = result(index, attempt, Killed);
        result.end.as_mut().unwrap().value.clear();
        result
    };
    assert_eq!(inherited[2..], [bare(1, 1), bare(3, 4)]);
    assert_eq!(store.latest_of(first.id).unwrap(), Some(heir));
}

#[test]
fn a_graph_keeps_its_specs_and_items_until_it_ends_and_no_longer() {
    let dir = TempDir::new().unwrap();
    let (store, job) = (open(&dir), job(1));
    let spec = v1::ContainerSpec { command: vec!["hush".into()], ..Default::default() };
    let tasks = vec![v1::Task { item: "item".into(), ..Default::default() }];
    let added = v1::AddTasksRequest { tasks, ..Default::default() };
    store.write([
        Write::Submitted(job.clone(), Default::default()),
        Write::Specs(job.id, vec![spec.clone().into()]),
        Write::Tasks(job.id, added.clone().into()),
    ]);
    store.write(batches(&job, &[result(0, 1, TaskOutcome::Succeeded)], 1));
    let past = store.restart(START).unwrap().jobs.remove(&job.id).unwrap();
    assert_eq!((past.specs, past.tasks), (vec![spec.into()], vec![added]));

    store.write([Write::Changed(Application { end: ended(1).end, ..job })]);
    let rows = tables::dump(&store.snapshot().unwrap()).unwrap();
    assert!(!rows.iter().any(|row| row.starts_with("specs") || row.starts_with("tasks")));
}
