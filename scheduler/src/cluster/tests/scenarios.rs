//! The core's rules, one at a time.

use heddle_proto::audit::{Decider, Gap};

use super::*;

const NODE: Resources = Resources { memory: Bytes::mib(512), cpus: Cpus::whole(4) };
const SMALL: Resources = Resources { memory: Bytes::mib(128), cpus: Cpus::whole(1) };

impl Bench {
    /// Node `a` with one container that it has been told to launch.
    fn with_container(leased: bool) -> (Self, ContainerId) {
        let mut bench = Self::new();
        bench.join("a", NODE, &[]);
        let id = bench.submit(SMALL, leased).unwrap();
        assert_eq!(bench.take_orders(), ["launch"]);
        (bench, id)
    }

    /// Each order since the last call: `launch`, or the cause of a stop.
    fn take_orders(&mut self) -> Vec<String> {
        let name =
            |(_, order)| if let Kind::Stop(stop) = order { stop.cause } else { "launch".into() };
        self.orders.drain(..).map(name).collect()
    }

    fn node_a(&self) -> v1::Node {
        self.cluster.nodes().next().unwrap()
    }
}

#[test]
fn a_request_made_before_any_node_takes_that_nodes_default() {
    let mut bench = Bench::new();
    bench.submit(size(0, 0), false).unwrap();
    bench.join("a", NODE, &[]);
    let [(_, Kind::Launch(launch))] = &bench.orders[..] else { panic!("{:?}", bench.orders) };
    assert!(launch.default_memory);
    assert_eq!(Resources::from(launch.spec.as_ref().unwrap().resources), size(512, 1));
    assert!(matches!(bench.submit(size(513, 1), false), Err(Refusal::TooLarge(_))));
}

#[test]
fn nothing_is_too_large_while_a_node_from_before_a_restart_may_return() {
    let (mut bench, _) = Bench::with_container(false);
    bench.restart();
    bench.join("b", SMALL, &[]);
    let id = bench.submit(NODE, false).unwrap();
    assert_eq!(id.epoch, 1);
}

#[test]
fn one_killed_while_it_waits_has_a_record_and_frees_its_submitters_quota() {
    let mut bench = Bench::new();
    bench.cluster.config.applications.max_live_per_user = 1;
    let id = bench.submit(SMALL, false).unwrap();
    assert_eq!(bench.submit(SMALL, false), Err(Refusal::TooMany(1)));
    bench.kill(id);
    let record = &bench.ends[&id];
    assert_eq!((record.cause, record.exit_status), (Cause::UserRequest, ExitStatus(-106)));
    assert_eq!((&record.node, &record.decided_by), (&None, &Decider::User { name: "bob".into() }));
    assert!(bench.submit(SMALL, false).is_ok());
}

#[test]
fn a_lease_runs_from_its_last_renewal_and_afresh_after_a_restart() {
    let (mut bench, id) = Bench::with_container(true);
    bench.pass(9);
    bench.handle(Event::Renew(id.application)).unwrap();
    bench.pass(9);
    bench.restart();
    bench.join("a", NODE, &[running(id, SMALL)]);
    bench.pass(9);
    assert!(bench.orders.is_empty());
    bench.pass(1);
    assert_eq!(bench.take_orders(), ["application_finished"]);
}

#[test]
fn a_scheduler_that_was_paused_blames_nobody() {
    let (mut bench, _) = Bench::with_container(true);
    bench.now = bench.now + Duration::from_secs(3600);
    bench.pass(1);
    assert!(bench.orders.is_empty() && bench.ends.is_empty());
    assert_eq!(bench.node_a().state(), v1::NodeState::Running);
}

#[test]
fn a_pending_kill_outlasts_a_restart() {
    let (mut bench, id) = Bench::with_container(false);
    bench.report("a", Report::Disconnected);
    bench.kill(id);
    bench.restart();
    bench.join("a", NODE, &[running(id, SMALL)]);
    assert_eq!(bench.take_orders(), ["user_request"]);
    bench.join("a", NODE, &[]);
    assert_eq!(bench.ends[&id].cause, Cause::UserRequest);
}

#[test]
fn a_missing_container_is_launched_again_only_if_it_never_started() {
    let (mut bench, id) = Bench::with_container(false);
    bench.join("a", NODE, &[]);
    assert_eq!(bench.take_orders(), ["launch"]);
    bench.report("a", Report::Status(running(id, SMALL)));
    bench.restart();
    bench.join("a", NODE, &[]);
    assert!(bench.orders.is_empty());
    assert_eq!(bench.ends[&id].cause, Cause::NodeLost);
}

#[test]
fn a_silent_node_is_lost_and_what_it_brings_back_is_booked_and_stopped() {
    let (mut bench, id) = Bench::with_container(false);
    bench.pass(29);
    bench.report("a", Report::Heartbeat);
    bench.pass(29);
    assert!(bench.ends.is_empty());
    bench.pass(1);
    let record = &bench.ends[&id];
    assert_eq!((record.cause, &record.decided_by), (Cause::NodeLost, &Decider::Scheduler));
    assert_eq!(record.gaps, [Gap::NoReport]);
    assert_eq!(bench.node_a().state(), v1::NodeState::Lost);

    bench.submit(NODE, false).unwrap();
    bench.join("a", NODE, &[running(id, SMALL)]);
    assert_eq!(bench.take_orders(), ["node_lost"]);
    bench.finish("a", id);
    assert_eq!(bench.take_orders(), ["launch"]);
}

#[test]
fn a_stuck_container_stays_booked_until_its_own_node_ends_it() {
    let (mut bench, id) = Bench::with_container(false);
    let state = v1::ContainerState::Stuck.into();
    bench.report("a", Report::Status(v1::ContainerStatus { state, ..running(id, SMALL) }));
    bench.join("b", NODE, &[]);
    bench.finish("b", id);
    assert!(bench.cluster.applications[&id.application].application.is_stuck());
    assert_eq!(bench.node_a().containers, 1);
    bench.finish("a", id);
    assert_eq!(bench.node_a().containers, 0);
}

#[test]
fn an_unhealthy_node_gets_no_work_but_keeps_what_it_has() {
    let (mut bench, first) = Bench::with_container(false);
    bench.report("a", health(true));
    let second = bench.submit(SMALL, false).unwrap();
    let (state, report) = (bench.node_a().state(), bench.node_a().health_report);
    assert_eq!((state, &*report), (v1::NodeState::Unhealthy, r"full\n"));
    let waits = |bench: &Bench| bench.cluster.describe(&bench.stored[&second]).waiting_for;
    assert_eq!(waits(&bench), r"a healthy node: a is unhealthy (full\n)");
    bench.join("b", size(64, 1), &[]);
    assert!(waits(&bench).starts_with("memory:") && waits(&bench).contains("; a is unhealthy"));
    assert!(bench.orders.is_empty() && bench.ends.is_empty());

    bench.kill(first);
    assert_eq!(bench.take_orders(), ["user_request"]);
    bench.report("a", health(false));
    assert_eq!(bench.take_orders(), ["launch"]);
}

#[test]
fn progress_is_shown_but_never_stored() {
    let (mut bench, id) = Bench::with_container(false);
    let progress = Event::Node(node("a"), Report::Status(localizing(id, SMALL, 7)));
    let Effects { writes, outputs } = bench.cluster.handle(bench.now, progress).unwrap();
    let ([], [Output::Show(shown, None)]) = (&writes[..], &outputs[..]) else {
        panic!("{writes:?}")
    };
    assert_eq!(bench.cluster.describe(shown).container, Some(localizing(id, SMALL, 7)));
}

#[test]
fn one_forgotten_while_it_localized_is_launched_again_on_a_healthy_node() {
    let (mut bench, id) = Bench::with_container(false);
    bench.report("a", Report::Status(localizing(id, SMALL, 7)));
    bench.join("a", NODE, &[]);
    assert_eq!(bench.take_orders(), ["launch"]);

    bench.join("b", NODE, &[]);
    bench.register("a", NODE);
    bench.report("a", health(true));
    bench.report("a", Report::Inventory(Vec::new()));
    assert_eq!(bench.take_orders(), ["launch"]);
    assert_eq!((bench.stored[&id].node(), bench.node_a().containers), (Some(&node("b")), 0));
}

#[test]
fn an_upload_is_its_submitters_and_served_only_for_a_live_container_that_names_it() {
    let (mut bench, id) = Bench::with_container(false);
    bench.restart();
    assert!(bench.cluster.needs_upload(1000, "1") && !bench.cluster.needs_upload(1001, "1"));
    assert_eq!(
        (bench.cluster.uploader(id, "1"), bench.cluster.uploader(id, "2")),
        (Some(1000), None)
    );
    bench.join("a", NODE, &[running(id, SMALL)]);
    bench.finish("a", id);
    assert!(!bench.cluster.needs_upload(1000, "1") && bench.cluster.uploader(id, "1").is_none());
}
