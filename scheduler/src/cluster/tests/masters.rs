//! The rules for masters, one at a time.

use heddle_proto::{
    audit::Decider,
    v1::{ApplicationState, master_event::Kind as Told},
};

use super::{bench::*, *};

const LARGE: Resources = size(1024, 8);

fn ask(count: u32, received: u32) -> v1::Ask {
    v1::Ask { id: 7, count, received, resources: Some(SMALL.into()), ..Default::default() }
}

fn allocate(asks: Vec<v1::Ask>) -> MasterCall {
    MasterCall::Allocate { asks, progress: None }
}

fn verdict() -> MasterCall {
    MasterCall::Finish { status: v1::FinalStatus::Failed, diagnostics: "no data".into() }
}

/// One application on node `a`, whose master has registered.
struct Stage {
    bench: Bench,
    id: ApplicationId,
}

impl Stage {
    fn new(settings: &str, queue: &str, options: v1::MasterOptions) -> Self {
        let mut bench = Bench::new(settings);
        bench.join("a", LARGE, &[]);
        let request = request("alice", SMALL, Kind::Master(options.into()));
        let id = bench.submit(Request { queue: queue.into(), ..request }).unwrap();
        let mut stage = Self { bench, id };
        stage.register();
        stage
    }

    fn managed(keep_containers: bool) -> Self {
        Self::new("", "", v1::MasterOptions { keep_containers, ..Default::default() })
    }

    fn call(&mut self, call: MasterCall) -> Result<Answer, Refusal> {
        let caller = self.bench.shown[&self.id].container;
        self.bench.handle(Event::Master { application: self.id, caller, call })
    }

    fn register(&mut self) -> v1::Registered {
        if let Some(own) = self.bench.shown[&self.id].container {
            self.bench.report("a", Report::Status(running(own, SMALL)));
        }
        self.bench.told.clear();
        self.bench.orders.clear();
        self.call(MasterCall::Register(Vec::new())).unwrap();
        let Some(Told::Registered(registered)) = self.bench.told.remove(0) else { panic!() };
        registered
    }

    fn ask(&mut self, count: u32, received: u32) -> Vec<ContainerId> {
        self.call(allocate(vec![ask(count, received)])).unwrap();
        let granted = |told| match told {
            Some(Told::Granted(grant)) if !grant.token.is_empty() => {
                grant.container.parse().unwrap()
            }
            other => panic!("{other:?}"),
        };
        self.bench.told.drain(..).map(granted).collect()
    }

    fn start(&mut self, id: ContainerId) {
        self.call(MasterCall::Start(id, spec(SMALL, 2))).unwrap();
    }

    fn end_master(&mut self, cause: Cause) {
        self.bench.end(ended(self.bench.own(self.id), "a", cause));
    }

    fn view(&self) -> v1::Application {
        self.bench.view(self.id)
    }
}

#[test]
fn a_grant_on_its_way_is_not_asked_for_twice_and_is_started_once() {
    let mut stage = Stage::managed(false);
    let granted = stage.ask(2, 0);
    assert_eq!(granted.iter().map(|id| id.number).collect::<Vec<_>>(), [2, 3]);
    assert_eq!((stage.ask(2, 0).len(), stage.ask(1, 1).len(), stage.ask(2, 1).len()), (0, 0, 1));

    stage.start(granted[0]);
    stage.start(granted[0]);
    assert_eq!(stage.bench.take_orders(), ["launch"]);
    assert!(stage.bench.cluster.needs_upload(&user("alice"), "2"));
    let other = stage.call(MasterCall::Start(granted[0], spec(SMALL, 3)));
    assert!(matches!(other, Err(Refusal::Denied(_))));

    for &container in &granted {
        stage.call(MasterCall::Stop { container, reason: "spare".into() }).unwrap();
    }
    assert_eq!(stage.bench.take_orders(), ["master_request"]);
    let record = &stage.bench.disk.records[&granted[1]];
    assert_eq!((record.cause, &record.decided_by), (Cause::Released, &Decider::Master));
    stage.bench.end(ended(granted[0], "a", Cause::MasterRequest));
    assert!(matches!(stage.bench.told[..], [Some(Told::Completed(_)), Some(Told::Completed(_))]));
    assert!(matches!(
        stage.call(MasterCall::Start(granted[0], spec(SMALL, 2))),
        Err(Refusal::Unknown(_))
    ));
}

#[test]
fn grants_survive_a_restart_and_expire_unless_they_are_started() {
    let mut stage = Stage::managed(false);
    let [started, idle, done] = stage.ask(3, 0)[..] else { panic!() };
    stage.start(started);
    stage.start(done);
    stage.bench.finish("a", done);
    stage.bench.orders.clear();
    stage.bench.restart();
    stage.bench.join("a", LARGE, &[running(stage.bench.own(stage.id), SMALL)]);
    assert_eq!(stage.bench.take_orders(), ["launch"]);
    let tokens = stage.register().containers.into_iter().map(|grant| !grant.token.is_empty());
    assert_eq!(tokens.collect::<Vec<_>>(), [false, true]);
    let believed = MasterCall::Register(vec![started, done, container(99)]);
    assert_eq!(stage.call(believed), Ok(Answer::Ended(vec![done])));

    stage.bench.told.clear();
    assert_eq!(stage.ask(1, 3)[0].epoch, 1);
    stage.bench.pass(60, &["a"]);
    assert_eq!(stage.bench.disk.records[&idle].exit_status, ExitStatus(-100));
    assert_eq!(stage.view().containers, 2);
}

#[test]
fn only_a_masters_own_failures_use_up_its_attempts() {
    let mut stage = Stage::managed(false);
    let worker = stage.ask(1, 0)[0];
    stage.start(worker);
    let first = stage.bench.own(stage.id);
    stage.end_master(Cause::MemoryLimit);
    assert_eq!(stage.bench.take_orders(), ["launch", "application_finished", "launch"]);
    assert_eq!(stage.bench.told, [None]);
    let stale = Event::Master { application: stage.id, caller: Some(first), call: verdict() };
    assert!(matches!(stage.bench.handle(stale), Err(Refusal::Denied(_))));

    for cause in [Cause::Preempted, Cause::NodeLost, Cause::DisksFailed] {
        stage.end_master(cause);
    }
    stage.bench.restart();
    let own = stage.bench.own(stage.id);
    stage.bench.join("a", LARGE, &[running(own, SMALL)]);
    assert_eq!(stage.register().attempt, 5);
    stage.bench.finish("a", own);
    let view = stage.view();
    assert_eq!((view.state(), view.attempts.len()), (ApplicationState::Failed, 5));
    assert!(view.diagnostics.ends_with("attempt 5 exited with 0 and gave no verdict"));
}

#[test]
fn the_next_attempt_takes_over_started_containers_if_asked_to() {
    let mut stage = Stage::managed(true);
    let [started, idle] = stage.ask(2, 0)[..] else { panic!() };
    stage.start(started);
    stage.end_master(Cause::Crashed);
    assert_eq!(stage.bench.take_orders(), ["launch", "launch"]);
    assert_eq!(stage.bench.disk.records[&idle].cause, Cause::Released);
    assert_eq!(stage.register().containers[0].container, started.to_string());
}

#[test]
fn a_master_without_a_stream_fails_unless_its_node_is_away() {
    let mut stage = Stage::new("node_timeout = '1h'", "", v1::MasterOptions::default());
    stage.bench.pass(100, &["a"]);
    stage.bench.handle(Event::MasterLeft(stage.id)).unwrap();
    assert!(matches!(stage.call(allocate(vec![ask(1, 0)])), Err(Refusal::Untimely(_))));
    stage.bench.report("a", Report::Disconnected);
    stage.bench.pass(100, &[]);
    stage.bench.join("a", LARGE, &[running(stage.bench.own(stage.id), SMALL)]);
    stage.bench.pass(59, &["a"]);
    assert!(stage.bench.orders.is_empty());
    stage.bench.pass(1, &["a"]);
    assert_eq!(stage.bench.take_orders(), ["timeout"]);

    let mut stage = Stage::new("", "", v1::MasterOptions { unmanaged: true, ..Default::default() });
    assert_eq!(stage.view().state(), ApplicationState::Running);
    stage.bench.restart();
    stage.bench.pass(60, &[]);
    assert_eq!(stage.view().state(), ApplicationState::Failed);
}

#[test]
fn a_verdict_stands_and_a_master_that_lingers_after_it_is_ended() {
    let mut stage = Stage::managed(false);
    let worker = stage.ask(1, 0)[0];
    stage.start(worker);
    stage.call(verdict()).unwrap();
    stage.call(verdict()).unwrap();
    assert_eq!(stage.bench.take_orders(), ["launch", "application_finished"]);
    stage.bench.restart();
    let held = [running(stage.bench.own(stage.id), SMALL), running(worker, SMALL)];
    stage.bench.join("a", LARGE, &held);
    stage.bench.pass(10, &["a"]);
    assert_eq!(stage.bench.take_orders(), ["application_finished"; 2]);
    stage.end_master(Cause::ApplicationFinished);
    assert_eq!(stage.view().state(), ApplicationState::Running);
    stage.bench.end(ended(worker, "a", Cause::ApplicationFinished));
    let view = stage.view();
    assert_eq!(
        (view.state(), view.final_status()),
        (ApplicationState::Finished, v1::FinalStatus::Failed)
    );
    assert_eq!(view.diagnostics, "no data");
}

#[test]
fn a_master_is_warned_before_preemption_and_told_of_its_nodes() {
    let settings = "preemption = { enabled = true, grace = '5s' }
        queues = { x.guarantee = '50%', y.guarantee = '50%' }";
    let mut stage = Stage::new(settings, "x", v1::MasterOptions::default());
    stage.ask(7, 0).into_iter().for_each(|id| stage.start(id));
    stage.bench.orders.clear();
    stage
        .bench
        .submit(Request { queue: "y".into(), ..request("bob", SMALL, Kind::Container) })
        .unwrap();
    stage.bench.pass(4, &["a"]);
    assert!(
        matches!(stage.bench.told[..], [Some(Told::Preempting(_))])
            && stage.bench.orders.is_empty()
    );
    stage.register();
    assert!(matches!(stage.bench.told[..], [Some(Told::Preempting(_))]));
    stage.bench.pass(6, &["a"]);
    assert_eq!(stage.bench.take_orders(), ["preempted"]);
    stage.bench.report("a", health(true));
    assert!(matches!(&stage.bench.told[1..], [Some(Told::Node(node))] if node.name == "a"));
}

#[test]
fn a_hostile_master_is_refused_whole() {
    let mut stage = Stage::managed(false);
    let nowhere = v1::Place { nodes: vec!["n".repeat(100); 100], ..Default::default() };
    for bad in [
        vec![v1::Ask { resources: Some(size(4096, 1).into()), ..ask(1, 0) }],
        vec![ask(u32::MAX, 0)],
        vec![v1::Ask { place: Some(nowhere), ..ask(1, 0) }],
        (8..5000).map(|id| v1::Ask { id, ..ask(1, 0) }).collect(),
    ] {
        let asks = [vec![v1::Ask { id: 0, ..ask(1, 0) }], bad].concat();
        assert!(stage.call(allocate(asks)).is_err());
    }
    assert!(
        stage.call(MasterCall::Allocate { asks: Vec::new(), progress: Some(f64::NAN) }).is_err()
    );
    let theirs = stage.bench.run(SMALL, false).unwrap();
    for container in [theirs, stage.bench.own(stage.id)] {
        assert!(stage.call(MasterCall::Stop { container, reason: String::new() }).is_err());
        assert!(stage.call(MasterCall::Start(container, spec(SMALL, 2))).is_err());
    }
    assert_eq!((stage.view().containers, stage.bench.take_orders().len()), (1, 1));
}

#[test]
fn a_master_that_need_not_register_is_a_plain_command_until_it_does() {
    let options = v1::MasterOptions { registration_optional: true, ..Default::default() };
    let mut bench = Bench::new("");
    bench.join("a", LARGE, &[]);
    let id = bench.submit(request("alice", SMALL, Kind::Master(options.into()))).unwrap();
    bench.report("a", Report::Status(running(bench.own(id), SMALL)));
    assert_eq!(bench.cluster.timers.left(&Timer::Master(id)), None);
    bench.end(record(bench.own(id), "a", 1));
    bench.end(record(bench.own(id), "a", 0));
    let view = bench.view(id);
    let outcomes: Vec<_> = view.attempts.iter().map(|it| &*it.outcome).collect();
    assert_eq!(outcomes, ["exited with 1", "exited with 0"]);
    assert_eq!(view.final_status(), v1::FinalStatus::Succeeded);

    let mut stage = Stage::new("", "", options);
    let own = stage.bench.own(stage.id);
    stage.bench.restart();
    stage.bench.join("a", LARGE, &[running(own, SMALL)]);
    stage.bench.finish("a", own);
    assert_eq!(stage.view().attempts[0].outcome, "exited with 0 and gave no verdict");
}

#[test]
fn an_application_is_billed_for_started_containers_through_a_restart() {
    let mut stage = Stage::managed(false);
    let granted = stage.ask(2, 0);
    stage.start(granted[0]);
    stage.bench.pass(2, &["a"]);
    stage.bench.finish("a", granted[0]);
    stage.bench.restart();
    stage.bench.pass(1, &[]);
    let view = stage.view();
    assert_eq!((view.memory_mib_seconds, view.cpu_seconds), (128 * (3 + 2), 3 + 2));
    assert_eq!((view.allocated, view.launched_micros), (Some((SMALL + SMALL).into()), START.0));
}

#[test]
fn a_reserved_id_serves_its_own_user_once_and_in_time() {
    let mut bench = Bench::new("");
    let mut reserve = || match bench.handle(Event::Reserve(user("alice"))) {
        Ok(Answer::Reserved(id)) => Some(id),
        _ => None,
    };
    let (first, second) = (reserve(), reserve());
    assert_eq!(std::iter::from_fn(reserve).take(2000).count(), 998);
    let under = |by, reserved| Request { reserved, ..request(by, SMALL, Kind::Container) };
    assert!(bench.submit(under("alice", None)).ok() > second);
    assert!(matches!(bench.submit(under("bob", first)), Err(Refusal::Invalid(_))));
    assert_eq!(bench.submit(under("alice", first)).ok(), first);
    assert!(matches!(bench.submit(under("alice", first)), Err(Refusal::Invalid(_))));
    bench.pass(600, &[]);
    assert!(matches!(bench.submit(under("alice", second)), Err(Refusal::Invalid(_))));
    assert!(bench.handle(Event::Reserve(user("alice"))).is_ok());
    bench.kill(first.unwrap());
    let counts = bench.cluster.counts();
    assert_eq!((counts.submitted, counts.killed, counts.accepted), (2, 1, 1));
}
