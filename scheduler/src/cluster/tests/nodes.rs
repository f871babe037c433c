//! The rules for nodes, one at a time.

use heddle_proto::{
    Span,
    audit::{Decider, Gap},
    v1::NodeState,
};

use super::{bench::*, *};

impl Bench {
    fn with_nodes(names: &[&str]) -> Self {
        let mut bench = Self::new("placement = { node_delay = '1h' }");
        names.iter().for_each(|name| bench.join(name, NODE, &[]));
        bench
    }

    fn state(&self, name: &str) -> NodeState {
        self.node(name).state()
    }

    /// Runs some of a user's work on a node, to its end.
    fn fare(&mut self, by: &str, on: &str, code: i32, times: usize) {
        for _ in 0..times {
            let place = v1::Place { nodes: vec![on.into()], ..Default::default() }.into();
            let id = self.submit(Request { place, ..request(by, SMALL, Kind::Container) }).unwrap();
            self.end(record(self.own(id), on, code));
            assert!(self.shown[&id].end.is_some());
        }
    }

    fn drain(&mut self, name: &str, timeout: Option<Span>) -> Result<Answer, Refusal> {
        self.handle(Event::Drain { node: node(name), by: user("root"), timeout })
    }
}

#[test]
fn a_silent_node_is_lost_and_what_was_given_up_there_is_booked_and_stopped_if_it_returns() {
    let mut bench = Bench::new("lease = '1h'");
    bench.join("a", NODE, &[]);
    let id = bench.run(SMALL, true).unwrap();
    bench.pass(29, &[]);
    bench.report("a", Report::Heartbeat);
    bench.pass(29, &[]);
    assert!(bench.disk.records.is_empty());
    bench.pass(1, &[]);
    let record = &bench.disk.records[&id];
    assert_eq!((record.cause, &record.decided_by), (Cause::NodeLost, &Decider::Scheduler));
    assert_eq!(record.gaps, [Gap::NoReport]);
    assert_eq!(bench.state("a"), NodeState::Lost);

    bench.run(NODE, false).unwrap();
    bench.join("a", NODE, &[running(id, SMALL)]);
    assert_eq!(bench.take_orders(), ["launch", "node_lost"]);
    assert_eq!(bench.cluster.rm.queues()[1].containers, 0);
    bench.finish("a", id);
    assert_eq!(bench.take_orders(), ["launch"]);
}

#[test]
fn a_lost_node_keeps_a_detached_run_until_patience_ends_or_someone_kills_it() {
    let (mut bench, id) = Bench::with_container(false);
    let killed = bench.run(SMALL, false).unwrap();
    bench.pass(299, &[]);
    assert_eq!((bench.state("a"), bench.disk.records.len()), (NodeState::Lost, 0));
    bench.kill(killed.application);
    assert_eq!(bench.disk.records[&killed].cause, Cause::UserRequest);

    bench.orders.clear();
    bench.join("a", NODE, &[running(id, SMALL)]);
    assert!(bench.orders.is_empty());
    assert_eq!(bench.node("a").allocated, Some(SMALL.into()));
    bench.pass(300, &[]);
    assert_eq!(bench.disk.records[&id].cause, Cause::NodeLost);
}

#[test]
fn loss_is_suspended_while_most_nodes_are_silent_but_not_for_ever() {
    let mut bench = Bench::with_nodes(&["a", "b", "c", "d"]);
    bench.pass(100, &["a"]);
    assert!(bench.node("d").health_report.contains("most nodes are silent"));
    bench.pass(14, &["a", "b", "c"]);
    assert_eq!(bench.state("d"), NodeState::Running);
    bench.pass(16, &["a", "b", "c"]);
    assert_eq!(bench.state("d"), NodeState::Lost);

    bench.pass(299, &[]);
    assert_eq!(bench.state("a"), NodeState::Running);
    bench.pass(1, &[]);
    assert_eq!(["a", "b", "c"].map(|name| bench.state(name)), [NodeState::Lost; 3]);
}

#[test]
fn a_node_that_leaves_in_order_is_not_missed() {
    let mut bench = Bench::with_nodes(&["a", "b", "c"]);
    for name in ["a", "b"] {
        bench.report(name, Report::Health(v1::Health { leaving: true, ..Default::default() }));
        assert_eq!(bench.state(name), NodeState::Decommissioning);
        bench.report(name, Report::Disconnected);
    }
    bench.pass(30, &[]);
    assert_eq!((bench.state("a"), bench.state("c")), (NodeState::Shutdown, NodeState::Lost));
}

#[test]
fn an_unhealthy_node_gets_no_work_but_keeps_what_it_has() {
    let (mut bench, first) = Bench::with_container(false);
    bench.report("a", health(true));
    let second = bench.run(SMALL, false).unwrap().application;
    assert_eq!(
        (bench.state("a"), &*bench.node("a").health_report),
        (NodeState::Unhealthy, r"full\n")
    );
    assert_eq!(bench.view(second).waiting_for, r"a healthy node: a is unhealthy (full\n)");
    bench.join("b", size(64, 1), &[]);
    assert!(bench.view(second).waiting_for.contains("; a is unhealthy"));
    assert!(bench.orders.is_empty() && bench.disk.records.is_empty());

    bench.kill(first.application);
    assert_eq!(bench.take_orders(), ["user_request"]);
    bench.report("a", health(false));
    assert_eq!(bench.take_orders(), ["launch"]);
}

#[test]
fn a_drain_outlasts_a_restart_and_ends_what_is_left_at_its_deadline() {
    let (mut bench, id) = Bench::with_container(false);
    assert!(matches!(bench.drain("b", None), Err(Refusal::Unknown(_))));
    bench.drain("a", Some(Span::secs(20))).unwrap();
    bench.run(SMALL, false).unwrap();
    bench.pass(10, &["a"]);
    bench.restart();
    bench.join("a", NODE, &[running(id, SMALL)]);
    bench.pass(9, &["a"]);
    assert_eq!((bench.state("a"), bench.orders.len()), (NodeState::Decommissioning, 0));
    bench.pass(1, &["a"]);
    assert_eq!(bench.take_orders(), ["preempted"]);
    bench.end(ended(id, "a", Cause::Preempted));
    assert_eq!(bench.state("a"), NodeState::Decommissioned);

    bench.handle(Event::Resume(node("a"))).unwrap();
    assert_eq!(bench.take_orders(), ["launch"]);
    assert!(bench.disk.restart().drains.is_empty());
}

#[test]
fn a_node_is_set_aside_for_a_while_once_two_users_fail_there_with_work_that_succeeds_elsewhere() {
    let mut bench = Bench::with_nodes(&["a", "b", "c"]);
    bench.fare("mallory", "b", 0, 1);
    bench.fare("mallory", "a", 1, 20);
    bench.fare("alice", "a", 1, 3);
    assert_eq!(bench.state("a"), NodeState::Running);
    bench.fare("alice", "b", 0, 1);
    assert_eq!(bench.state("a"), NodeState::Quarantined);

    // A second would pass the cap.
    for by in ["mallory", "alice"] {
        bench.fare(by, "c", 1, 3);
    }
    assert_eq!(bench.state("c"), NodeState::Running);
    bench.pass(600, &["a", "b", "c"]);
    assert_eq!(bench.state("a"), NodeState::Running);
}

#[test]
fn work_that_fails_everywhere_sets_no_node_aside_and_quarantine_never_takes_the_last() {
    let mut bench = Bench::with_nodes(&["a", "b"]);
    for (by, on) in [("alice", "a"), ("alice", "b"), ("bob", "a"), ("bob", "b")] {
        bench.fare(by, on, 1, 5);
    }
    assert_eq!(bench.cluster.census.open, 2);
    bench.fare("alice", "b", 0, 1);
    bench.fare("bob", "b", 0, 1);
    assert_eq!(bench.state("a"), NodeState::Quarantined);
    bench.report("b", health(true));
    assert_eq!(bench.state("a"), NodeState::Running);
}

#[test]
fn the_success_of_another_command_of_the_same_name_is_not_held_against_a_node() {
    let mut bench = Bench::with_nodes(&["a", "b", "c"]);
    for by in ["alice", "bob"] {
        let place = v1::Place { nodes: vec!["b".into()], ..Default::default() }.into();
        let request = Request { place, ..request(by, SMALL, Kind::Container) };
        let other = v1::ContainerSpec { command: vec!["other".into()], ..Default::default() };
        let Ok(Answer::Submitted(id)) = bench.handle(Event::Submit(request, other.into())) else {
            panic!()
        };
        bench.finish("b", bench.own(id));
        bench.fare(by, "a", 1, 3);
    }
    assert_eq!(bench.state("a"), NodeState::Running);
}
