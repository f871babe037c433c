//! Any log can be read while it is written, and after its node is gone.

use std::path::PathBuf;
use std::process::Stdio;

use heddle_tests::fixtures::{S3, sh};
use heddle_tests::{Cluster, Mode, Process, Setup, host, noise, wait};
use nix::sys::signal::Signal;
use serde_json::json;

use super::{setup, stored_bytes, tree};
use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![
        case!(logs_outlive_their_node).host_only(),
        case!(logs_can_be_kept_in_a_shared_directory).host_only(),
        case!(logs_can_be_kept_in_s3).needs("weed").host_only(),
        case!(a_jobs_own_log_can_be_followed).host_only(),
        case!(a_long_runs_logs_are_sent_as_it_goes).host_only(),
        case!(local_copies_wait_for_the_upload).host_only(),
        case!(a_jobs_own_logs_count_towards_the_limit).host_only(),
        case!(a_slow_reader_blocks_nothing).host_only(),
    ]
}

fn local_logs(cluster: &Cluster) -> Vec<PathBuf> {
    tree(cluster.node_dir().join("userlogs")).into_iter().filter(|path| path.is_file()).collect()
}

/// Stops the node for good. Only the scheduler is left to answer.
fn lose_node(cluster: &Cluster) {
    let daemons = ["executor", "agent"].map(|role| cluster.daemon(role));
    cluster.signal(daemons[0], Signal::SIGTERM);
    wait::until("the node to stop", || !daemons.into_iter().any(host::is_alive));
}

/// Unlike a command for the local cluster, this starts no daemon.
fn logs(cluster: &Cluster, args: &str) -> heddle_tests::Output {
    cluster.heddle(&format!("logs --server {} {args}", cluster.socket().display()))
}

fn assert_logs_outlive_their_node(cluster: &Cluster) {
    let lines = host::scaled(1_500_000, 20_000);
    let script = format!(
        "seq {lines}; echo oops >&2; cd $LOG_DIRS; mkdir gc; workload emit=300000 >gc/0.log; echo own >stdout"
    );
    let ended = cluster.run(&format!("-- sh -c '{script}'"));
    wait::until("the local copies to go", || local_logs(cluster).is_empty());
    cluster.assert_no_containers();
    lose_node(cluster);

    for id in ["/application", "/container"].map(|key| ended.record.text(key)) {
        assert_eq!(logs(cluster, id).exits(0).prints(&ended.output.stdout).err(), "oops\n");
    }
    let tail = format!("{}\n{lines}\n", lines - 1);
    logs(cluster, "last --stdout --tail 2").exits(0).prints(tail);
    logs(cluster, "last --file gc/0.log").exits(0).prints(noise(300_000));
    logs(cluster, "last -f --file ./stdout").exits(0).prints("own\n");
    logs(cluster, "last --list").exits(0).mentions(&["stderr", "gc/0.log", "./stdout"]);
    logs(cluster, "last --file absent").refuses("absent");
    assert!(cluster.daemons("agent").is_empty());
}

fn logs_outlive_their_node() {
    assert_logs_outlive_their_node(&Cluster::start(Mode::Root));
}

fn logs_can_be_kept_in_a_shared_directory() {
    let cluster = Cluster::unstarted(Mode::Root);
    sh(cluster.shared(""), "mkdir -m 700 logs");
    cluster.share(
        "scheduler.toml",
        format!("depot.shared_dir = {:?}", cluster.shared("logs")),
        0o644,
    );
    cluster.start_daemons();
    assert_logs_outlive_their_node(&cluster);
    // Uncompressed, they come to 11 MB.
    let stored = stored_bytes(cluster.shared("logs"));
    assert!((300_000..4_000_000).contains(&stored), "{stored} bytes are stored");
}

fn logs_can_be_kept_in_s3() {
    let s3 = S3::start();
    let scheduler = format!(
        "[depot.shared_s3]\nbucket = 'closed'\nprefix = 'logs'\nendpoint = '{}'\n\
         access_key_id = '{}'\nsecret_access_key = '{}'",
        S3::ENDPOINT,
        S3::KEY_ID,
        S3::SECRET
    );
    assert_logs_outlive_their_node(&Cluster::start(Setup { scheduler, ..Setup::default() }));
    assert!(s3.list("closed").contains("<Key>logs/"), "{}", s3.list("closed"));
}

fn a_jobs_own_log_can_be_followed() {
    let cluster = Cluster::start(Mode::Root);
    let script = "workload ready await=$SHARED/a; exec >$LOG_DIRS/app.log
                  seq 5; workload await=$SHARED/b; echo last";
    let job = cluster.spawn(&format!("-- sh -c '{script}'")).ready();
    let follow = |options| {
        let line = format!("heddle logs {} -f --file app.log {options}", job.id());
        Process::spawn(&mut cluster.command(&line))
    };
    let early = follow("");
    cluster.open_gate("a");
    early.await_text("5\n", 1);
    let late = follow("--tail 2");
    late.await_text("5\n", 1);
    cluster.open_gate("b");
    early.finish().exits(0).prints("1\n2\n3\n4\n5\nlast\n");
    late.finish().exits(0).prints("4\n5\nlast\n");
    job.finish().exited(0);
}

fn a_long_runs_logs_are_sent_as_it_goes() {
    let cluster = Cluster::start(setup("logs.roll_interval = '200ms'"));
    let script =
        "workload emit=200000 >$LOG_DIRS/app.log; workload ready await=$SHARED/go; echo end";
    let job = cluster.spawn(&format!("-- sh -c '{script}'")).ready();
    wait::until("an upload", || stored_bytes(cluster.home().join("scheduler/depot")) > 200_000);
    lose_node(&cluster);
    logs(&cluster, "last --file app.log").exits(0).prints(noise(200_000));

    cluster.start_daemons();
    cluster.open_gate("go");
    job.finish().exited(0);
    wait::until("the local copies to go", || local_logs(&cluster).is_empty());
    logs(&cluster, "last").exits(0).prints("ready\nend\n");
}

fn local_copies_wait_for_the_upload() {
    let cluster = Cluster::start(Mode::Root);
    let job = cluster.spawn("-- workload ready await=$SHARED/go emit=100000").ready();
    let (pid, agent) = (job.pid(), cluster.daemon("agent"));
    let paused = cluster.pause("scheduler");
    cluster.open_gate("go");
    wait::until("its record", || {
        !host::is_alive(pid) && stored_bytes(cluster.node_dir().join("audit")) > 0
    });
    cluster.signal(agent, Signal::SIGKILL);
    wait::until("a new agent", || cluster.daemons("agent").iter().any(|&new| new != agent));
    assert!(stored_bytes(cluster.node_dir().join("userlogs")) >= 100_000);

    drop(paused);
    let ended = job.finish();
    wait::until("the local copies to go", || local_logs(&cluster).is_empty());
    assert_eq!(logs(&cluster, "last").prints(&ended.exited(0).output.stdout).stdout.len(), 100_006);
}

fn a_jobs_own_logs_count_towards_the_limit() {
    let cluster = Cluster::start(setup("containers.log_limit = '1M'"));
    let ended = cluster.run("-- sh -c 'workload emit=2000000 hold >$LOG_DIRS/app.log'");
    ended.is(137, json!({"cause": "log_limit", "exit_status": -109}));
}

fn a_slow_reader_blocks_nothing() {
    let cluster = Cluster::start(Mode::Root);
    let script = "workload emit=1000000 >$LOG_DIRS/app.log; workload ready await=$SHARED/go
                  workload emit=20000000 >>$LOG_DIRS/app.log";
    let job = cluster.spawn(&format!("-- sh -c '{script}'")).ready();
    let mut reader = cluster.command(&format!("heddle logs {} -f --file app.log", job.id()));
    let reader = reader.stdout(Stdio::piped()).spawn().unwrap();
    cluster.open_gate("go");
    job.finish().exited(0);
    cluster.run("-- true").exited(0);
    wait::until("the local copies to go", || local_logs(&cluster).is_empty());
    assert!(
        reader.wait_with_output().unwrap().stdout == [noise(1_000_000), noise(20_000_000)].concat()
    );
}
