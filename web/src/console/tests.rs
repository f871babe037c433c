//! Pages drawn from made-up data: a great deal of it, or nonsense.

use heddle_proto::{
    Bytes, Cause, Resources, Timestamp,
    audit::{Job, Process, Record, Sample},
    v1,
};
use proptest::{prelude::*, test_runner::RngSeed};

use super::{
    charts::{
        graph::{Edge, Graph, Vertex},
        timeline::Timeline,
    },
    pages::{attempts::Attempts, cluster, container, nodes},
    visit::Asked,
};

const SMALL: usize = 200 << 10;
const HOSTILE: &str = "</title><script>\u{202e}";

#[test]
fn ten_thousand_nodes_make_small_pages_with_the_troubled_first() {
    let node = |number| {
        let state = if number == 7777 { v1::NodeState::Lost } else { v1::NodeState::Running };
        v1::Node { name: format!("n{number:04}"), state: state.into(), ..Default::default() }
    };
    let mut all: Vec<_> = (0..10_000).map(node).collect();
    let list = |query: &str| nodes::listing(all.clone(), &Asked::new(query)).unwrap().into_string();
    let last = list("order=name&from=9950");
    assert!(
        last.contains("n9999") && last.contains("9951 to 10000 of 10000") && !last.contains("Next")
    );
    assert_eq!(list("find=N123").matches("<tr data-key").count(), 10);
    assert!(list(&format!("from={}", u64::MAX)).contains("No node matches"));
    for page in [list(""), cluster::map(&mut all).into_string()] {
        assert!(page.len() < SMALL, "{}", page.len());
        assert!(page.find("n7777").unwrap() < page.find("n0000").unwrap());
    }
}

#[test]
fn a_hundred_thousand_attempts_make_a_small_page_that_hides_no_failure() {
    for containers in [1, 30, 100_000] {
        let result = |index: u64| {
            let failed = index == 0;
            let outcome = if failed { v1::TaskOutcome::Failed } else { v1::TaskOutcome::Succeeded };
            let end = v1::TaskEnd {
                id: Some(v1::AttemptId { index, ..Default::default() }),
                number: 1 + index / containers,
                started_micros: 1 + index * 10,
                ended_micros: 9 + index * 10,
                ..Default::default()
            };
            let container = format!("container_1772357400000_0001_01_{:06}", index % containers);
            let cause = if failed { "crashed" } else { "" }.into();
            v1::TaskResult {
                outcome: outcome.into(),
                end: Some(end),
                container,
                cause,
                ..Default::default()
            }
        };
        let (job, results) = (&v1::Application::default(), (0..100_000).map(result).collect());
        let attempts = Attempts { job, results, from: 0, total: 100_000 };
        let mut timeline = Timeline::new(&[], &[], Timestamp(0));
        timeline.add(job, &attempts.results);
        let page = timeline.draw(&Asked::default()).unwrap().0 + &attempts.table().0;
        assert!(page.len() < SMALL, "{containers}: {}", page.len());
        assert!(page.contains("attempt bad") && page.contains("crashed"));
    }
}

#[test]
fn an_attempt_is_drawn_once_with_its_vertex_its_kind_and_what_became_of_it() {
    use v1::{AttemptKind::*, TaskOutcome::*};
    let vertex = |name: &str, first_index| v1::VertexProgress {
        name: name.into(),
        first_index,
        tasks: 2,
        ..Default::default()
    };
    let vertices = vec![vertex("count", 0), vertex("sum", 2)];
    let progress = v1::JobProgress { vertices, ..Default::default() };
    let job = &v1::Application { id: "own".into(), job: Some(progress), ..Default::default() };
    let results = [
        ("resumed", 0, 1, First, Succeeded, 10),
        ("own", 1, 1, First, Succeeded, 20),
        ("own", 1, 1, First, OutputLost, 0),
        ("own", 1, 2, Retry, Succeeded, 40),
        ("own", 3, 2, Speculative, Succeeded, 60),
        // Its node never reported it.
        ("own", 3, 1, First, Killed, 0),
    ];
    let results = results.map(|(job, index, attempt, kind, outcome, started_micros)| {
        let id = Some(v1::AttemptId { job: job.into(), index, attempt });
        v1::TaskResult {
            outcome: outcome.into(),
            kind: kind.into(),
            end: Some(v1::TaskEnd { id, started_micros, ended_micros: 70, ..Default::default() }),
            container: format!("container_{index}{attempt}"),
            assigned_micros: 5,
            ..Default::default()
        }
    });
    let mut timeline = Timeline::new(&[], &[], Timestamp(0));
    timeline.add(job, &results);
    let drawn = timeline.draw(&Asked::default()).unwrap().0;
    let titles = drawn.split("<title>").skip(1).map(|rest| rest.split_once('<').unwrap().0);
    let expected = [
        "count[1] (first) lost its output",
        "count[1] (retry) succeeded",
        "sum[1] (first) was killed",
        "sum[1] (speculative) succeeded",
    ];
    assert_eq!(titles.collect::<Vec<_>>(), expected);
    let table = Attempts { job, results: results.into(), from: 0, total: 6 }.table().0;
    assert!(table.contains(r#"data-key="count[1] 1 output_lost""#), "{table}");
}

#[test]
fn an_attempt_under_way_is_drawn_from_the_end_of_the_one_ahead() {
    let live = |container: &str, assigned_micros| v1::ContainerStatus {
        container: container.into(),
        started_micros: 100,
        assigned_micros,
        activity: "on task 7".into(),
        ..Default::default()
    };
    let id = Some(v1::AttemptId::default());
    let end = v1::TaskEnd { id, started_micros: 110, ended_micros: 175, ..Default::default() };
    let ahead = v1::TaskResult { container: "busy".into(), end: Some(end), ..Default::default() };
    let job = v1::Application::default();
    let mut timeline = Timeline::new(&[], &[live("busy", 105), live("idle", 0)], Timestamp(200));
    timeline.add(&job, &[ahead]);
    let drawn = timeline.draw(&Asked::default()).unwrap().0;
    assert_eq!(drawn.matches("attempt warn").count(), 1, "{drawn}");
    assert!(drawn.contains(r#"x="75.00%" width="25.00%" height="18"><title>on task 7"#), "{drawn}");
}

fn graph(vertices: usize, edges: &[(usize, usize)]) -> String {
    let vertices = (0..vertices).map(|it| Vertex { name: it.to_string(), ..Default::default() });
    let edge = |(from, to): &(usize, usize)| Edge {
        from: from.to_string(),
        to: to.to_string(),
        kind: "order".into(),
    };
    Graph { vertices: vertices.collect(), edges: edges.iter().map(edge).collect() }.draw().0
}

#[test]
fn a_vertex_stands_after_all_its_sources_and_edges_go_around() {
    let drawn = graph(4, &[(0, 1), (0, 2), (1, 3), (2, 3), (0, 3)]);
    let corners = drawn.split("translate(").skip(1).map(|rest| rest.split_once(')').unwrap().0);
    assert_eq!(corners.collect::<Vec<_>>(), ["0 0", "320 0", "320 96", "640 0"]);
    assert!(drawn.contains("320 192H520"), "{drawn}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_graph_is_drawn_small(
        vertices in 0..150usize,
        edges in prop::collection::vec((0..150usize, 0..150usize), 0..400),
    ) {
        prop_assert!(graph(vertices, &edges).len() < SMALL);
    }

    #[test]
    fn any_death_is_drawn_and_its_text_stays_text(
        times in prop::array::uniform5(prop::option::of(prop_oneof![0..2000u64, any::<u64>()])),
        history in prop::collection::vec((prop_oneof![0..2000u64, any::<u64>()], any::<u64>()),
            0..64),
        limit in prop_oneof![Just(0), any::<u64>()],
    ) {
        let command = vec![HOSTILE.into()];
        let job = Job { name: HOSTILE.into(), queue: HOSTILE.into(), command: command.clone() };
        let (id, user) = ("container_1772357400000_0001_01_000001".parse()?, "ada".parse()?);
        let size = Resources { memory: Bytes(limit), ..Default::default() };
        let mut record = Record::new(id, user, job, size, Cause::MemoryLimit, Timestamp(2000));
        let line = &mut record.timeline;
        [line.started, line.threshold_crossed, line.sigterm, line.sigkill, line.empty] =
            times.map(|it| it.map(Timestamp));
        let sample = |(at, bytes)| Sample { at: Timestamp(at), bytes: Bytes(bytes) };
        record.evidence.history = history.into_iter().map(sample).collect();
        record.evidence.processes = vec![Process { command, ..Default::default() }];
        record.evidence.stderr_tail = HOSTILE.into();
        let page = container::death(&record).0;
        for forbidden in ["<script", "\u{202e}", "NaN", "\"inf"] {
            prop_assert!(!page.contains(forbidden), "{}", forbidden);
        }
        prop_assert!(page.len() < SMALL && page.contains("&lt;script&gt;"));
    }
}
