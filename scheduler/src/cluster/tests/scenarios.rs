//! The rules for an application of one container, one at a time.

use std::time::Duration;

use heddle_proto::{audit::Decider, v1::scheduler_message::Kind::Launch};

use super::{bench::*, *};

#[test]
fn a_request_made_before_any_node_takes_that_nodes_default() {
    let mut bench = Bench::new("");
    bench.run(size(0, 0), false).unwrap();
    bench.join("a", NODE, &[]);
    let [(_, Launch(launch))] = &bench.orders[..] else { panic!("{:?}", bench.orders) };
    assert!(launch.default_memory && !launch.master && launch.warm.is_none());
    assert_eq!(Resources::from(launch.spec.as_ref().unwrap().resources), size(512, 1));
    assert!(launch.token.starts_with(&format!("{} alice a ", launch.container)));
    assert!(matches!(bench.run(size(513, 1), false), Err(Refusal::Invalid(_))));
}

#[test]
fn a_submission_and_its_launch_share_one_commit() {
    let mut bench = Bench::new("");
    bench.join("a", NODE, &[]);
    let submit = Event::Submit(request("alice", SMALL, Kind::Container), spec(SMALL, 1));
    let Effects { writes, outputs, .. } = bench.cluster.handle(START, submit).unwrap();
    assert!(matches!(writes[..], [Write::Submitted(..), Write::Container(_)]), "{writes:?}");
    assert!(matches!(outputs[..], [Output::Send(..), Output::Show(..)]), "{outputs:?}");
}

#[test]
fn nothing_is_too_large_while_a_node_from_before_a_restart_may_return() {
    let (mut bench, _) = Bench::with_container(false);
    bench.restart();
    bench.join("b", SMALL, &[]);
    assert_eq!(bench.run(NODE, false).unwrap().epoch, 1);
}

#[test]
fn one_killed_while_it_waits_has_a_record_and_frees_its_submitters_quota() {
    let mut bench = Bench::new("applications.max_live_per_user = 1");
    let id = bench.run(SMALL, false).unwrap();
    assert!(matches!(bench.run(SMALL, false), Err(Refusal::Full(_))));
    bench.kill(id.application);
    let record = &bench.disk.records[&id];
    assert_eq!((record.cause, record.exit_status), (Cause::UserRequest, ExitStatus(-106)));
    assert_eq!((&record.node, &record.decided_by), (&None, &Decider::User { name: "bob".into() }));
    assert_eq!(bench.view(id.application).state(), v1::ApplicationState::Killed);
    assert!(bench.run(SMALL, false).is_ok());
}

#[test]
fn a_lease_runs_from_its_last_renewal_and_afresh_after_a_restart() {
    let (mut bench, id) = Bench::with_container(true);
    bench.pass(9, &[]);
    bench.handle(Event::Renew(id.application)).unwrap();
    bench.pass(9, &[]);
    bench.restart();
    bench.join("a", NODE, &[running(id, SMALL)]);
    bench.pass(9, &[]);
    assert!(bench.orders.is_empty());
    bench.pass(1, &[]);
    assert_eq!(bench.take_orders(), ["application_finished"]);
}

#[test]
fn a_queues_lifetime_ends_what_outlives_it() {
    let mut bench = Bench::new("queues.default.lifetime = '5s'");
    bench.join("a", NODE, &[]);
    bench.run(SMALL, false).unwrap();
    bench.pass(4, &[]);
    assert_eq!(bench.take_orders(), ["launch"]);
    bench.pass(1, &[]);
    assert_eq!(bench.take_orders(), ["application_finished"]);
}

#[test]
fn a_step_of_the_clock_neither_shortens_a_lifetime_nor_lengthens_it() {
    let mut bench = Bench::new("queues.default.lifetime = '10s'");
    bench.join("a", NODE, &[]);
    bench.now = bench.now + Duration::from_secs(7200);
    bench.run(SMALL, false).unwrap();
    bench.now = bench.now + Duration::from_secs(3600);
    bench.pass(4, &[]);
    assert_eq!(bench.take_orders(), ["launch"]);
    bench.now = bench.now - Duration::from_secs(7200);
    bench.pass(7, &[]);
    assert_eq!(bench.take_orders(), ["application_finished"]);
}

#[test]
fn a_scheduler_that_was_paused_blames_nobody() {
    let (mut bench, _) = Bench::with_container(true);
    bench.now = bench.now + Duration::from_secs(3600);
    bench.pass(1, &[]);
    assert!(bench.orders.is_empty() && bench.disk.records.is_empty());
    assert_eq!(bench.node("a").state(), v1::NodeState::Running);
}

#[test]
fn a_pending_kill_outlasts_a_restart() {
    let (mut bench, id) = Bench::with_container(false);
    bench.report("a", Report::Disconnected);
    bench.kill(id.application);
    bench.restart();
    bench.join("a", NODE, &[running(id, SMALL)]);
    assert_eq!(bench.take_orders(), ["user_request"]);
    bench.join("a", NODE, &[]);
    assert_eq!(bench.disk.records[&id].cause, Cause::UserRequest);
}

#[test]
fn a_missing_container_is_launched_again_with_a_fresh_token_only_if_it_never_started() {
    let mut bench = Bench::new("");
    bench.join("a", NODE, &[]);
    let id = bench.run(SMALL, false).unwrap();
    bench.pass(1, &[]);
    bench.join("a", NODE, &[]);
    let [(_, Launch(first)), (_, Launch(second))] = &std::mem::take(&mut bench.orders)[..] else {
        panic!()
    };
    assert!(first.container == second.container && first.token != second.token);
    bench.report("a", Report::Status(running(id, SMALL)));
    bench.restart();
    bench.join("a", NODE, &[]);
    assert!(bench.orders.is_empty());
    assert_eq!(bench.disk.records[&id].cause, Cause::NodeLost);
}

#[test]
fn a_stuck_container_stays_booked_until_its_own_node_ends_it() {
    let (mut bench, id) = Bench::with_container(false);
    let state = v1::ContainerState::Stuck.into();
    bench.report("a", Report::Status(v1::ContainerStatus { state, ..running(id, SMALL) }));
    bench.join("b", NODE, &[running(id, SMALL)]);
    bench.finish("b", id);
    assert!(bench.shown[&id.application].is_stuck());
    assert_eq!(bench.node("a").allocated, Some(SMALL.into()));
    bench.finish("a", id);
    assert_eq!((bench.node("a").containers, bench.shown[&id.application].stuck), (0, 0));
}

#[test]
fn progress_is_shown_but_never_stored() {
    let (mut bench, id) = Bench::with_container(false);
    let progress = Event::Node(node("a"), Report::Status(localizing(id, SMALL, 7)));
    let Effects { writes, outputs, .. } = bench.cluster.handle(bench.now, progress).unwrap();
    let ([], [Output::Show(shown, None)]) = (&writes[..], &outputs[..]) else {
        panic!("{writes:?}")
    };
    let expected = v1::ContainerStatus { node: "a".into(), ..localizing(id, SMALL, 7) };
    assert_eq!(bench.cluster.describe(shown).container, Some(expected));
}

#[test]
fn one_forgotten_while_it_localized_is_launched_again_on_a_healthy_node() {
    let (mut bench, id) = Bench::with_container(false);
    bench.report("a", Report::Status(localizing(id, SMALL, 7)));
    bench.join("a", NODE, &[]);
    assert_eq!(bench.take_orders(), ["launch"]);

    bench.join("b", NODE, &[]);
    bench.report("a", Report::Register(registration(NODE)));
    bench.report("a", health(true));
    bench.report("a", Report::Inventory(Vec::new()));
    assert_eq!(bench.take_orders(), ["launch"]);
    assert_eq!((bench.disk.containers[&id].node(), bench.node("a").containers), (&node("b"), 0));
}

#[test]
fn an_upload_is_its_submitters_and_served_only_to_the_node_of_a_container_that_names_it() {
    let (mut bench, id) = Bench::with_container(false);
    bench.restart();
    let (cluster, alice, a) = (&bench.cluster, user("alice"), node("a"));
    assert!(cluster.needs_upload(&alice, "1") && !cluster.needs_upload(&user("bob"), "1"));
    assert_eq!(
        (cluster.uploader(&a, id, "1"), cluster.uploader(&a, id, "2")),
        (Some(&alice), None)
    );
    assert_eq!(cluster.uploader(&node("b"), id, "1"), None);
    bench.join("a", NODE, &[running(id, SMALL)]);
    bench.finish("a", id);
    assert!(
        !bench.cluster.needs_upload(&alice, "1") && bench.cluster.uploader(&a, id, "1").is_none()
    );
}
