//! Tez's cases of container reuse, and the matcher against a search of everything.

use heddle_proto::{ApplicationId, Bytes, Cpus, Span};

use super::*;

const SIZE: Resources = Resources { memory: Bytes::gib(1), cpus: Cpus::whole(1) };

/// Each task is a request of its own. Node `h12` is in rack `r1`.
struct Bench {
    matcher: Matcher,
    now: Duration,
    tasks: Vec<&'static str>,
    asks: BTreeMap<&'static str, u32>,
    /// Each container's tasks, and at last why it was released.
    lives: Vec<Vec<String>>,
}

fn id(number: usize) -> ContainerId {
    let application = ApplicationId { cluster: 1, sequence: 1 };
    ContainerId { application, attempt: 1, epoch: 0, number: number as u64 }
}

fn rack(node: &str) -> String {
    format!("r{}", &node[1..2])
}

fn request(priority: u32, nodes: &[&str], spec: v1::ContainerSpec) -> Request {
    let place =
        v1::Place { nodes: nodes.iter().map(|&it| it.into()).collect(), ..Default::default() };
    let spec = v1::ContainerSpec { resources: spec.resources.or(Some(SIZE.into())), ..spec };
    let (signature, near) =
        (Signature::new(&spec, 0, &place), nodes.iter().map(|it| rack(it)).collect());
    let (holders, avoid, siblings, rack_fallback, any_fallback, affinity) = Default::default();
    let standing = Standing { depth: priority, ..Standing::default() };
    Request {
        standing,
        signature,
        affinity,
        place,
        near,
        holders,
        avoid,
        siblings,
        rack_fallback,
        any_fallback,
    }
}

fn files(files: &[(&str, &str)]) -> v1::ContainerSpec {
    let file = |&(name, url): &(&str, &str)| {
        let kind =
            if name.ends_with(".zip") { v1::ResourceType::Archive } else { v1::ResourceType::File };
        v1::LocalResource {
            name: name.into(),
            url: url.into(),
            r#type: kind.into(),
            ..Default::default()
        }
    };
    v1::ContainerSpec { local_resources: files.iter().map(file).collect(), ..Default::default() }
}

fn settings(fallbacks: u8, delay: u64, idle: [u64; 2]) -> Settings {
    let ([idle_min, idle_max], locality_delay) = (idle.map(Span::millis), Span::millis(delay));
    let (rack_fallback, any_fallback) = (fallbacks > 0, fallbacks > 1);
    Settings {
        rack_fallback,
        any_fallback,
        locality_delay,
        idle_min,
        idle_max,
        ..Default::default()
    }
}

impl Bench {
    fn new(settings: Settings, min_held: usize) -> Self {
        let matcher = Matcher::new(settings, Policy { min_held, ..Policy::default() }, 7);
        Self {
            matcher,
            now: Duration::ZERO,
            tasks: Vec::new(),
            asks: BTreeMap::new(),
            lives: Vec::new(),
        }
    }

    fn add(&mut self, name: &'static str, request: Request) {
        let id = RequestId(self.tasks.len() as u32);
        self.tasks.push(name);
        self.matcher.put(id, request);
        self.matcher.want(id, 1);
        self.pass(0);
    }

    fn task(&mut self, name: &'static str, priority: u32, nodes: &[&str]) {
        self.add(name, request(priority, nodes, Default::default()));
    }

    fn grant(&mut self, task: &'static str, node: &str) {
        let request = self.tasks.iter().position(|it| *it == task).unwrap_or(999);
        self.asks.entry(task).and_modify(|count| *count -= 1);
        let site = Site { node: node.parse().unwrap(), rack: rack(node) };
        self.matcher.granted(id(self.lives.len()), RequestId(request as u32), site, SIZE);
        self.lives.push(Vec::new());
        self.pass(0);
    }

    fn succeed(&mut self, container: usize, then_millis: u64) {
        self.matcher.free(id(container));
        self.pass(then_millis);
    }

    fn pass(&mut self, millis: u64) {
        let end = self.now + Duration::from_millis(millis);
        loop {
            match self.matcher.next_move(self.now) {
                Some(Move::Match(id, task)) => {
                    self.lives[id.number as usize].push(self.tasks[task.0 as usize].into());
                }
                Some(Move::Release { container, reason, .. }) => {
                    self.lives[container.number as usize].push(reason);
                }
                Some(Move::Ask(task, count)) => {
                    _ = self.asks.insert(self.tasks[task.0 as usize], count)
                }
                None if self.now == end => return,
                None => self.now = self.matcher.next_wake().unwrap_or(end).min(end),
            }
        }
    }
}

const ELSEWHERE: &str = "a waiting task could not use the container: it prefers another place";

#[test]
fn success_keeps_a_container_and_failure_ends_it() {
    let mut bench = Bench::new(settings(1, 0, [0, 0]), 0);
    for (task, node) in [("1", "h11"), ("2", "h11"), ("3", "h12"), ("4", "h12")] {
        bench.task(task, 1, &[node]);
    }
    bench.grant("1", "h11");
    (0..2).for_each(|_| bench.succeed(0, 0));
    bench.matcher.forget(id(0));
    bench.succeed(0, 0);
    bench.grant("4", "h12");
    bench.succeed(1, 0);
    assert_eq!(bench.lives, [&["1", "2", "3"][..], &["4", "it was idle for 0s"]]);
    assert!(bench.asks.values().all(|count| *count == 0));
}

#[test]
fn without_fallbacks_other_nodes_tasks_are_passed_over() {
    let mut bench = Bench::new(settings(0, 100, [5000, 10_000]), 0);
    let near = &["h11", "h12"][..];
    for (task, priority, nodes) in
        [("A0", 1, near), ("A1", 1, &["h13"]), ("A2", 1, near), ("B0", 2, near)]
    {
        bench.task(task, priority, nodes);
    }
    bench.grant("A0", "h11");
    (0..3).for_each(|_| bench.succeed(0, 0));
    assert_eq!(bench.lives, [["A0", "A2", "B0", ELSEWHERE]]);
}

#[test]
fn a_local_task_beats_a_more_urgent_one_on_the_rack() {
    let mut bench = Bench::new(settings(1, 100, [5000, 10_000]), 0);
    bench.task("A0", 1, &["h11", "h12"]);
    for (task, priority, node) in
        [("A1", 1, "h12"), ("A2", 1, "h24"), ("B0", 2, "h11"), ("B1", 2, "h35")]
    {
        bench.task(task, priority, &[node]);
    }
    bench.grant("A0", "h11");
    (0..2).for_each(|_| bench.succeed(0, 100));
    // Each task starts the ladder over.
    bench.succeed(0, 99);
    assert_eq!(bench.lives, [["A0", "B0", "A1"]]);
    bench.pass(1);
    assert_eq!(bench.lives[0][3], ELSEWHERE);
}

#[test]
fn a_task_on_another_rack_waits_out_both_delays() {
    let mut bench = Bench::new(settings(2, 100, [1000, 1000]), 0);
    bench.task("1", 1, &[]);
    bench.grant("1", "h11");
    let place = v1::Place { racks: vec!["r2".into()], ..Default::default() };
    bench.add("2", Request { place, ..request(1, &[], Default::default()) });
    bench.succeed(0, 199);
    assert_eq!(bench.lives, [["1"]]);
    bench.pass(1);
    bench.succeed(0, 999);
    assert_eq!(bench.lives, [["1", "2"]]);
    bench.pass(1);
    assert_eq!(bench.lives[0][2], "it was idle for 1s");
}

#[test]
fn affinity_beats_priority_and_locality() {
    let mut bench = Bench::new(settings(1, 100, [5000, 10_000]), 0);
    bench.task("A0", 1, &["h11"]);
    bench.task("A1", 1, &["h11", "h12"]);
    bench.grant("A0", "h11");
    bench.add("B0", Request { affinity: Some(id(0)), ..request(2, &["h21"], Default::default()) });
    assert_eq!(bench.asks["B0"], 1);
    bench.succeed(0, 0);
    assert_eq!(bench.lives, [["A0", "B0"]]);
    assert_eq!((bench.asks["A1"], bench.asks["B0"]), (1, 0));
}

#[test]
fn a_waiting_ancestor_blocks_its_descendants_only() {
    let mut bench = Bench::new(settings(1, 100, [5000, 10_000]), 0);
    let (near, far) = (&["h11", "h12"][..], &["h13"][..]);
    for (task, priority, nodes) in
        [("A0", 1, near), ("A1", 1, far), ("B0", 2, near), ("C0", 3, near), ("C1", 3, far)]
    {
        bench.task(task, priority, nodes);
    }
    bench.matcher.block(RequestId(2), true);
    bench.grant("A0", "h11");
    assert!(bench.matcher.has_rival(id(0), RequestId(2)));
    (0..2).for_each(|_| bench.succeed(0, 100));
    assert_eq!(bench.asks["B0"], 1, "it may still be granted one of its own");
    bench.matcher.block(RequestId(2), false);
    bench.succeed(0, 0);
    assert_eq!(bench.lives, [["A0", "C0", "A1", "B0"]]);
}

#[test]
fn a_requests_own_switches_outweigh_the_settings() {
    for (fallbacks, rack_fallback, any_fallback, node, next) in [
        (0, Some(true), None, "h12", "far"),
        (0, None, Some(true), "h21", "far"),
        (2, None, Some(false), "h21", ELSEWHERE),
        (2, Some(false), None, "h12", ELSEWHERE),
    ] {
        let mut bench = Bench::new(settings(fallbacks, 100, [5000, 10_000]), 0);
        bench.task("first", 1, &[]);
        bench.grant("first", "h11");
        let far = request(1, &[node], Default::default());
        bench.add("far", Request { rack_fallback, any_fallback, ..far });
        bench.succeed(0, 200);
        assert_eq!(bench.lives, [["first", next]]);
    }
}

#[test]
fn an_attempt_never_joins_its_sibling_on_a_node() {
    let mut bench = Bench::new(Settings::default(), 0);
    let siblings = vec!["h11".parse().unwrap()];
    bench.add("copy", Request { siblings, ..request(1, &[], Default::default()) });
    bench.task("other", 2, &[]);
    bench.grant("copy", "h11");
    bench.succeed(0, 0);
    bench.grant("copy", "h12");
    let avoided = "a waiting task could not use the container: it avoids that node";
    assert_eq!(bench.lives, [&["other", avoided][..], &["copy"]]);
}

#[test]
fn a_task_goes_first_to_where_its_inputs_are_but_does_not_wait_for_that() {
    let mut bench = Bench::new(Settings::default(), 0);
    for (task, node) in [("0", "h11"), ("1", "h21")] {
        bench.task(task, 1, &[]);
        bench.grant(task, node);
    }
    (0..2).for_each(|container| bench.succeed(container, 0));
    for task in ["near", "far"] {
        let holders = vec!["h21".parse().unwrap()];
        bench.add(task, Request { holders, ..request(1, &[], Default::default()) });
    }
    assert_eq!(bench.lives, [["0", "far"], ["1", "near"]]);
}

#[test]
fn files_gather_until_a_name_conflicts() {
    let mut bench = Bench::new(Settings { idle_expiry: false, ..settings(1, 0, [0, 0]) }, 0);
    for needs in [&[("a", "X")][..], &[("a", "X"), ("b", "Y")], &[], &[]] {
        bench.add("1", request(1, &[], files(needs)));
    }
    bench.grant("1", "h11");
    (0..4).for_each(|_| bench.succeed(0, 60_000));
    bench.add("2", request(1, &[], files(&[("a", "X"), ("b", "Z")])));
    bench.grant("2", "h11");
    bench.succeed(1, 0);
    bench.add("3", request(1, &[], files(&[("a", "X")])));
    bench.succeed(1, 0);
    bench.add("4", request(1, &[], files(&[("c.zip", "W")])));
    let why = |detail| format!("a waiting task could not use the container: {detail}");
    assert_eq!(bench.lives[0], ["1", "1", "1", "1", &why("they differ in the file b")]);
    assert_eq!(bench.lives[1], ["2", "3", &why("it lacks the archive c.zip")]);
}

#[test]
fn an_idle_session_keeps_a_spread_of_containers() {
    let mut bench = Bench::new(settings(1, 100, [4000, 5000]), 5);
    let nodes = ["h11", "h11", "h12", "h12", "h21", "h22", "h31"];
    for (task, node) in ["0", "1", "2", "3", "4", "5", "6"].into_iter().zip(nodes) {
        bench.task(task, 1, &[node]);
        bench.grant(task, node);
    }
    (0..7).for_each(|container| bench.succeed(container, 0));
    let held = |bench: &Bench| -> Vec<_> {
        nodes
            .into_iter()
            .zip(&bench.lives)
            .filter(|(_, life)| life.len() == 1)
            .map(|it| it.0)
            .collect()
    };
    bench.pass(3999);
    assert_eq!(held(&bench), nodes);
    for millis in [1001, 3_600_000] {
        bench.pass(millis);
        assert_eq!(held(&bench), ["h11", "h12", "h21", "h22", "h31"]);
    }
    let reasons: Vec<_> = bench.lives.iter().filter_map(|life| life.get(1)).collect();
    assert_ne!(reasons[0], reasons[1], "each draws its own timeout");
}

#[test]
fn fresh_containers_that_nobody_wants_go_unless_they_are_to_be_held() {
    let mut bench = Bench::new(settings(0, 100, [4000, 5000]), 5);
    bench.grant("none", "h12");
    assert_eq!(bench.lives, [["no task wanted it when it was granted"]]);

    bench.matcher.settings.hold_fresh = true;
    bench.grant("none", "h12");
    bench.pass(2000);
    assert!(bench.lives[1].is_empty());
    bench.task("far", 1, &["h11"]);
    assert_eq!(bench.lives[1], [ELSEWHERE]);

    bench.matcher.want(RequestId(0), 0);
    bench.grant("none", "h11");
    bench.task("near", 1, &["h11"]);
    assert_eq!((&bench.lives[2][..], bench.asks.get("near")), (&["near".to_owned()][..], None));
}

#[test]
fn a_grant_that_goes_to_another_task_is_asked_for_again() {
    let mut bench = Bench::new(Settings::default(), 0);
    bench.task("far", 1, &["h21"]);
    bench.task("near", 1, &["h11"]);
    bench.grant("far", "h11");
    assert_eq!(bench.lives, [["near"]]);
    assert_eq!(bench.asks, [("far", 1), ("near", 0)].into());
}

#[test]
fn a_container_takes_the_first_task_that_a_full_search_finds() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bench = Bench::new(settings(0, 0, [0, 0]), 0);
        // A priority, the nodes, a variable's value, and the gibibytes.
        let mut draw = || {
            let nodes = [&[][..], &["h11"], &["h12"], &["h12", "h11"]][random.usize(..4)];
            (
                random.u32(..3),
                nodes,
                [None, Some("x"), Some("y")][random.usize(..3)],
                random.u64(1..3),
            )
        };
        let drawn = (0..30).map(|_| draw());
        let tasks: Vec<_> = [(0, &["h11"][..], Some("x"), 1)].into_iter().chain(drawn).collect();
        for &(priority, nodes, value, gib) in &tasks {
            let variable = value.map(|it| v1::Variable { name: "V".into(), value: it.into() });
            let resources = Some(Resources { memory: Bytes::gib(gib), ..SIZE }.into());
            let spec = v1::ContainerSpec {
                environment: Vec::from_iter(variable),
                resources,
                ..Default::default()
            };
            bench.add("task", request(priority, nodes, spec));
        }
        bench.grant("task", "h11");
        let mut expected: Vec<_> = (1..tasks.len()).collect();
        expected.retain(|&task| {
            let (_, nodes, value, gib) = tasks[task];
            nodes != ["h12"] && value != Some("y") && gib == 1
        });
        expected.sort_by_key(|&task| tasks[task].0);
        for task in expected {
            bench.matcher.free(id(0));
            let taken = bench.matcher.next_move(bench.now);
            assert_eq!(taken, Some(Move::Match(id(0), RequestId(task as u32))), "seed {seed}");
        }
        bench.succeed(0, 0);
        assert!(bench.lives[0][1].starts_with("a waiting") || bench.lives[0][1].contains("idle"));
    }
}
