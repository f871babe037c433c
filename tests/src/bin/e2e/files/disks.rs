//! Directories are used in turn, leave service when they fail, and return.

use std::collections::BTreeSet;
use std::path::Path;

use heddle_tests::fixtures::{Disk, sh};
use heddle_tests::{Cluster, Json, Setup, host, wait};
use nix::sys::signal::Signal;
use serde_json::json;

use super::setup;
use crate::case::Case;

const OFTEN: &str = "health.disk_interval = '100ms'";

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_bad_directory_leaves_service_and_returns).host_only(),
        case!(too_few_good_directories_make_the_node_unhealthy).host_only(),
        case!(a_launch_on_a_disk_that_just_failed_says_so).host_only(),
        case!(a_full_state_dir_makes_the_node_unhealthy).host_only(),
        case!(a_health_script_can_make_the_node_unhealthy).host_only(),
        case!(a_job_that_fills_a_disk_costs_no_neighbour_its_record).host_only(),
        case!(a_keeper_that_a_full_disk_keeps_waiting_makes_no_second_record).host_only(),
        case!(a_keeper_that_a_full_disk_keeps_waiting_leaves_when_there_is_room).host_only(),
        case!(a_task_whose_output_a_full_disk_has_lost_fails).host_only(),
        case!(logs_are_sent_though_a_full_disk_took_no_note_of_them).host_only(),
        case!(a_work_directory_can_be_limited).host_only(),
    ]
}

fn on(disks: &[Disk], more: &str) -> Setup {
    let dirs = |name| disks.iter().map(|disk| disk.path().join(name)).collect::<Vec<_>>();
    setup(&format!("local_dirs = {:?}\nlog_dirs = {:?}\n{more}", dirs("local"), dirs("logs")))
}

/// Waits until the node has this state, and a report that holds `phrase`, or none if that is empty.
#[track_caller]
fn await_health(cluster: &Cluster, state: &str, phrase: &str) {
    let found = wait::attempt(|| {
        let node: Json = cluster.heddle("nodes --json").json().list("").remove(0);
        let report = node.0["health_report"].as_str().unwrap_or_default().to_lowercase();
        let says_so =
            report.contains(&phrase.to_lowercase()) && report.is_empty() == phrase.is_empty();
        if node.text("/state") == state && says_so { Ok(()) } else { Err(node) }
    });
    assert_eq!(found, Ok(()), "expected {state} and {phrase:?}");
}

fn a_bad_directory_leaves_service_and_returns() {
    let disks = [(); 2].map(|()| Disk::of_mib(20));
    let cluster = Cluster::start(on(&disks, &format!("{OFTEN}\nhealth.resume_disk_percent = 50")));
    let used = || {
        let seen: String =
            (0..4).map(|_| cluster.stdout("-- printenv PWD LOG_DIRS") + "\n").collect();
        let disk = |dir| disks.iter().position(|disk| Path::new(dir).starts_with(disk.path()));
        Vec::from_iter(seen.lines().map(|dir| disk(dir).unwrap()).collect::<BTreeSet<_>>())
    };
    assert_eq!(used(), [0, 1]);

    disks[0].ballast(19);
    await_health(&cluster, "running", &disks[0].path().join("logs").to_string_lossy());
    assert_eq!(used(), [1]);
    // Below the limit, but above the watermark.
    disks[0].ballast(14);
    await_health(&cluster, "running", "70");
    assert_eq!(used(), [1]);
    disks[0].ballast(0);
    await_health(&cluster, "running", "");
    assert_eq!(used(), [0, 1]);

    disks[1].set_read_only(true);
    await_health(&cluster, "running", "read-only");
    assert_eq!(used(), [0]);
    disks[1].set_read_only(false);
    await_health(&cluster, "running", "");
    assert_eq!(used(), [0, 1]);
}

fn too_few_good_directories_make_the_node_unhealthy() {
    let disks = [Disk::of_mib(20)];
    let cluster = Cluster::start(on(&disks, OFTEN));
    let running = cluster.spawn("-- workload ready await=$SHARED/go").ready();
    disks[0].ballast(19);
    await_health(&cluster, "unhealthy", "full");
    cluster.heddle("nodes").exits(0).mentions(&["unhealthy", &disks[0].path().to_string_lossy()]);

    let queued = cluster.spawn("-- true");
    queued.row(|row| row["waiting_for"].as_str().is_some_and(|why| why.contains("health")));
    cluster.open_gate("go");
    running.finish().exited(0);
    disks[0].ballast(0);
    queued.finish().exited(0);
}

fn a_launch_on_a_disk_that_just_failed_says_so() {
    let disks = [Disk::of_mib(20)];
    let cluster = Cluster::start(on(&disks, "health.disk_interval = '1h'"));
    disks[0].set_read_only(true);
    cluster.run("-- true").is(125, json!({"cause": "disks_failed", "exit_status": -101}));
    await_health(&cluster, "unhealthy", "read-only");
}

fn a_full_state_dir_makes_the_node_unhealthy() {
    let (state, disks) = (Disk::of_mib(128), [Disk::of_mib(20)]);
    let cluster = Cluster::unstarted(on(&disks, "health.disk_interval = '2s'"));
    let (place, home) = (state.path().display(), cluster.home().display());
    sh("/", &format!("mkdir -p {home} && ln -s {place} {home}/node-1"));
    cluster.start_daemons();
    wait::attempt(|| state.shrink_to_fit()).unwrap();
    let job = cluster.heddle("map --detach --array 1-2 --mem 32M -- true").exits(0).out();
    await_health(&cluster, "unhealthy", "state_dir has no room");
    state.regain_size();
    // The one node has not used up its tries meanwhile.
    cluster.heddle(&format!("wait {job}")).exits(0);
}

fn a_health_script_can_make_the_node_unhealthy() {
    let cluster = Cluster::unstarted(setup(""));
    cluster.share("verdict", "", 0o644);
    let verdict = cluster.shared("verdict");
    let script = format!("script = '/bin/sh'\nscript_args = [{verdict:?}]");
    cluster.share(
        "node.toml",
        format!("[health]\n{script}\nscript_interval = '100ms'\nscript_timeout = '2s'"),
        0o644,
    );
    cluster.start_daemons();
    for (script, reason) in [
        ("echo fine; echo ERROR the fan stopped", "the fan stopped"),
        ("exit 3", "3"),
        ("exec sleep 20", "2s"),
    ] {
        cluster.share("verdict", script, 0o644);
        await_health(&cluster, "unhealthy", reason);
        cluster.share("verdict", "echo no ERROR here", 0o644);
        await_health(&cluster, "running", "");
    }
    cluster.run("-- true").exited(0);
}

/// The node's records and the scheduler's lie on the same disk as the work directories.
fn a_job_that_fills_a_disk_costs_no_neighbour_its_record() {
    let disk = Disk::of_mib(128);
    let cluster = Cluster::start(Setup::with_home(disk.path().join("home")));
    let neighbour = cluster.spawn("-- workload ready await=$SHARED/go exit=7").ready();
    let script =
        "head -c 200M /dev/zero >hog 2>&- || touch $SHARED/full; workload await=$SHARED/end";
    let hog = cluster.spawn(&format!("--mem 256M -- sh -c '{script}'"));
    let (pid, agent) = (neighbour.pid(), cluster.daemon("agent"));
    wait::until("the disk to fill", || cluster.shared("full").exists());

    // Only its keeper sees it end.
    let paused = cluster.pause("executor");
    cluster.signal(agent, Signal::SIGKILL);
    cluster.open_gate("go");
    wait::until("the neighbour to end", || !host::is_alive(pid));
    drop(paused);
    cluster.open_gate("end");
    neighbour.finish().exited(7);
    hog.finish().exited(0);
    cluster.heddle("audit verify").exits(0);
    cluster.run("-- true").exited(0);
}

fn a_keeper_that_a_full_disk_keeps_waiting_makes_no_second_record() {
    let (disk, logs) = (Disk::of_mib(128), [Disk::of_mib(20)]);
    let cluster = Cluster::start(Setup { home: Some(disk.path().join("home")), ..on(&logs, "") });
    // With this much on stderr, its outcome does not fit in the journal's last block.
    let job = cluster.spawn("-- workload ready await=$SHARED/go emit-stderr=5000 exit=7");
    let (job, node) = (job.ready(), cluster.node_dir());
    let journal = node.join("nmPrivate").join(job.cgroup().file_name().unwrap());
    let size = || journal.metadata().unwrap().len();
    let (agent, before) = (cluster.daemon("agent"), size());
    let records = || sh(&node, "cat audit/*.jsonl").out().lines().count();

    // The agent dies between the record and its tidying, which waits for the executor.
    let paused = ["scheduler", "executor"].map(|role| cluster.pause(role));
    wait::attempt(|| disk.shrink_to_fit()).unwrap();
    cluster.open_gate("go");
    wait::until("its record, and no half entry", || records() == 1 && size() == before);
    cluster.signal(agent, Signal::SIGKILL);
    disk.regain_size();
    drop(paused);
    job.finish().exited(7);
    cluster.assert_no_containers();
    assert_eq!(records(), 1);
}

fn a_keeper_that_a_full_disk_keeps_waiting_leaves_when_there_is_room() {
    let (disk, logs) = (Disk::of_mib(128), [Disk::of_mib(20)]);
    let cluster = Cluster::start(Setup { home: Some(disk.path().join("home")), ..on(&logs, "") });
    let job = cluster.spawn("-- workload ready await=$SHARED/go emit-stderr=5000 exit=7").ready();
    let pid = job.pid();
    let keeper = host::parent(pid).unwrap();
    let paused = ["scheduler", "agent"].map(|role| cluster.pause(role));
    wait::attempt(|| disk.shrink_to_fit()).unwrap();
    cluster.open_gate("go");
    let is_asleep = || host::stat(keeper).unwrap().state == 'S';
    wait::until("its keeper to wait", || host::stat(pid).is_none() && is_asleep());
    disk.regain_size();
    wait::until("its keeper to leave", || !host::is_alive(keeper));
    drop(paused);
    job.finish().exited(7);
}

fn a_task_whose_output_a_full_disk_has_lost_fails() {
    let disk = Disk::of_mib(20);
    let cluster = Cluster::start(setup(&format!("log_dirs = [{:?}]", disk.path().join("logs"))));
    let script = "touch $SHARED/begun; workload await=$SHARED/go emit=100000";
    let map = format!("map --detach --array 1-1 --retries 0 --mem 32M -- sh -c '{script}'");
    let job = cluster.heddle(&map).exits(0).out();
    wait::until("its task", || cluster.shared("begun").exists());
    wait::attempt(|| disk.shrink_to_fit()).unwrap();
    cluster.open_gate("go");
    cluster.heddle(&format!("wait {job}")).exits(1).mentions(&["could not be stored"]);
}

fn logs_are_sent_though_a_full_disk_took_no_note_of_them() {
    let disks = [Disk::of_mib(20)];
    let logs = disks[0].path().join("logs");
    let cluster = Cluster::start(setup(&format!("log_dirs = [{logs:?}]")));
    let job = cluster.spawn("-- workload ready await=$SHARED/go").ready();
    let (agent, paused) = (cluster.daemon("agent"), cluster.pause("scheduler"));
    wait::attempt(|| disks[0].shrink_to_fit()).unwrap();
    cluster.open_gate("go");
    cluster.await_log("node-1", "cannot write its logs' ledger");
    wait::until("its journal to go", || {
        host::entries(cluster.node_dir().join("nmPrivate")).is_empty()
    });
    cluster.signal(agent, Signal::SIGKILL);
    disks[0].regain_size();
    drop(paused);
    job.finish().exited(0);
    wait::until("the local copy to go", || host::entries(&logs).is_empty());
    cluster.heddle("logs last").exits(0).prints("ready\n");
}

fn a_work_directory_can_be_limited() {
    let cluster = Cluster::start(setup("containers.work_dir_limit = '1M'"));
    // What it has from the cache is not its own.
    cluster.share("data", vec![1; 2 << 20], 0o644);
    let within = cluster.spawn("--file data -- workload ready await=$SHARED/go").ready();
    for file in ["/tmp/scratch", "../spill", "launch_container.sh"] {
        let ended = cluster.run(&format!("-- sh -c 'workload emit=2000000 hold >>{file}'"));
        ended.is(137, json!({"cause": "disk_limit", "exit_status": -109}));
    }
    cluster.open_gate("go");
    within.finish().exited(0);
}
