//! The kill sequence, and everything that sets it off.

use std::time::Duration;

use heddle_tests::host::{self, scaled};
use heddle_tests::{Cluster, Mode, Setup, wait};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![
        case!(every_member_gets_its_grace, [Mode::Root]).old_vm(),
        case!(every_member_gets_its_grace, [Mode::Sampling, Mode::Rootless]).host_only(),
        case!(a_timeout_beats_a_handlers_exit_code).host_only(),
        case!(sigterm_can_be_outlasted_or_skipped).host_only(),
        case!(term_first_spares_the_workers).host_only(),
        case!(a_second_ctrl_c_leaves_at_once).host_only(),
        case!(leftovers_end_with_the_first_process, [Mode::Root]).old_vm(),
        case!(leftovers_end_with_the_first_process, [Mode::Sampling, Mode::Rootless]).host_only(),
        case!(leftovers_end_with_the_first_process, Mode::VM_ONLY).new_vm().vm_only().alone(),
        case!(only_a_leased_job_ends_with_its_client).host_only(),
    ]
}

/// The wrapper dies at once, and the handler below it is stopped and in another session.
fn every_member_gets_its_grace(mode: Mode) {
    let cluster = Cluster::start(mode);
    let script = "setsid workload handle=TERM,200,0 ready raise=STOP hold & wait";
    for signal in [None, Some(Signal::SIGINT), Some(Signal::SIGTERM), Some(Signal::SIGHUP)] {
        let job = cluster.spawn(&format!("--grace 2m -- sh -c '{script}'")).ready();
        let handler = host::children(job.pid())[0];
        wait::until("it to stop", || host::stat(handler).is_some_and(|stat| stat.state == 'T'));
        match signal {
            Some(signal) => cluster.signal(job.client.pid(), signal),
            None => job.kill(),
        }
        let ended = job.finish();
        ended.is(
            137,
            json!({"cause": "user_request", "exit_status": -106, "process": {"signal": 15}}),
        );
        ended.output.prints("ready\ncaught\nfinished\n");
    }
}

fn a_timeout_beats_a_handlers_exit_code() {
    let cluster = Cluster::start(Mode::Root);
    let seconds = scaled(1, 3);
    let ended =
        cluster.run(&format!("--timeout {seconds}s --grace 2m -- workload handle=TERM,0,0 hold"));
    ended.is(124, json!({"cause": "timeout", "exit_status": -105, "process": {"exit_code": 0}}));
    ended.output.prints("caught\nfinished\n");
    assert!(ended.record.between("started", "sigterm") >= Duration::from_secs(seconds));
    cluster.run("--timeout 10m -- true").exited(0);
}

fn sigterm_can_be_outlasted_or_skipped() {
    let cluster = Cluster::start(Setup::with_node(r#"containers.max_grace = "1s""#));
    let stubborn = "-- workload handle=TERM,0 ready hold";

    // The node caps the grace.
    let job = cluster.spawn(&format!("--grace 1h {stubborn}")).ready();
    cluster.heddle(&format!("kill {} --reason 'wrong input'", job.id())).exits(0);
    let ended = job.finish();
    ended.is(
        137,
        json!({"exit_status": -106, "process": {"signal": 9}, "settings": {"grace": "1s"}}),
    );
    ended.output.prints("ready\ncaught\nfinished\n");
    assert!(ended.record.between("sigterm", "sigkill") >= Duration::from_secs(1));
    assert!(ended.record.text("/rule").contains("wrong input"));

    let ended = cluster.spawn(&format!("--grace 0 {stubborn}")).ready().stop();
    ended.is(
        137,
        json!({"exit_status": -106, "process": {"signal": 9}, "timeline": {"sigterm": null}}),
    );
    ended.output.prints("ready\n");
}

fn term_first_spares_the_workers() {
    let cluster = Cluster::start(Mode::Root);
    let script = r#"trap "touch $SHARED/done; wait; echo orderly; exit" TERM
                    workload handle=TERM,0,1 ready await=$SHARED/done & wait"#;
    let job = cluster.spawn(&format!("--term-first --grace 2m -- sh -c '{script}'")).ready();
    job.stop().is(137, json!({"settings": {"term_first": true}})).output.prints("ready\norderly\n");
}

fn a_second_ctrl_c_leaves_at_once() {
    let cluster = Cluster::start(Mode::Root);
    let job = cluster.spawn("--grace 4m -- workload handle=TERM,0 ready await=$SHARED/go").ready();
    let pid = job.pid();
    cluster.signal(job.client.pid(), Signal::SIGINT);
    job.client.await_text("finished\n", 1);
    cluster.signal(job.client.pid(), Signal::SIGINT);
    let left = job.client.finish();
    assert!(left.code != Some(0) && host::is_alive(pid), "{left}");
    cluster.open_gate("go");
    cluster.heddle("wait last").exits(137);
}

fn leftovers_end_with_the_first_process(mode: Mode) {
    let cluster = Cluster::start(mode);
    let script = "mkdir -p a/b; ln -s $SHARED a/link; chmod 0 a/b a; \
                  (setsid workload ignore=TERM ready hold &); workload await=$SHARED/go; exit 3";
    let job = cluster.spawn(&format!("-- sh -c '{script}'")).ready();
    cluster.open_gate("go");
    job.finish().exited(3);
    cluster.assert_no_containers();
    assert!(cluster.shared("go").exists(), "the clean-up followed a link");
}

fn only_a_leased_job_ends_with_its_client() {
    let scheduler = format!("lease = \"{}s\"", scaled(2, 6));
    let cluster = Cluster::start(Setup { scheduler, ..Setup::default() });
    let patient = "-- workload ready await=$SHARED/go";
    let detached = cluster.heddle(&format!("run --detach --mem 64M {patient}")).exits(0).out();
    let attended = cluster.spawn(patient).ready();
    let abandoned = cluster.spawn(patient).ready();

    let id = abandoned.id();
    drop(abandoned);
    cluster.heddle(&format!("wait {id}")).exits(137);
    cluster
        .heddle(&format!("why {id} --json"))
        .json()
        .assert(json!({"cause": "application_finished"}));
    cluster.open_gate("go");
    attended.finish().exited(0);
    cluster.heddle(&format!("wait {detached}")).exits(0);
}
