//! A keeper goes on without its daemons, and no task's end is lost.

use heddle_tests::{Cluster, Mode, Process, host, wait};
use nix::sys::signal::Signal;
use serde_json::json;

use super::Mapped;
use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![
        case!(no_task_runs_twice_for_the_death_of, ["agent", "executor", "scheduler"]).host_only(),
        case!(a_container_that_ends_unheard_loses_no_end).host_only(),
        case!(a_dead_keeper_claims_to_know_nothing).host_only(),
    ]
}

/// Each task notes its item in `ran`, and the one numbered `gated` then waits for `go`.
fn start(cluster: &Cluster, options: &str, gated: u32, then: &str) -> Process {
    let gate = format!("test {{}} != {gated} || {{ workload await=$SHARED/go; {then}; }}");
    let script = format!("echo {{}} >>$SHARED/ran; {gate}");
    cluster.share("ran", "", 0o666);
    let client =
        Process::spawn(&mut cluster.command(&format!("heddle map {options} -- sh -c '{script}'")));
    wait::until("the gated task", || ran(cluster).contains(&gated));
    client
}

fn ran(cluster: &Cluster) -> Vec<u32> {
    let mut ran: Vec<_> = host::read(cluster.shared("ran")).lines().flat_map(str::parse).collect();
    ran.sort_unstable();
    ran
}

fn no_task_runs_twice_for_the_death_of(role: &str) {
    let cluster = Cluster::start(Mode::Root);
    let client = start(&cluster, "--array 1-600 --slots 2", 200, "true");
    let daemon = cluster.daemon(role);
    cluster.open_gate("go");
    cluster.signal(daemon, Signal::SIGKILL);
    wait::until("the daemon to die", || !host::is_alive(daemon));
    cluster.start_daemons();
    let job = Mapped::of(&cluster, client.finish());
    job.output.exits(0);
    assert_eq!((ran(&cluster), job.tasks.len()), ((1..=600).collect(), 600));
    cluster.assert_no_containers();
}

fn a_container_that_ends_unheard_loses_no_end() {
    let cluster = Cluster::start(Mode::Root);
    let client =
        start(&cluster, "--array 1-3 --slots 1 --tasks-per-container 2", 2, "echo unheard");
    let scheduler = cluster.daemon("scheduler");
    let paused = cluster.pause("scheduler");
    cluster.open_gate("go");
    let is_kept = |path: &std::path::PathBuf| path.extension().is_some_and(|it| it == "ends");
    let private = cluster.node_dir().join("nmPrivate");
    wait::until("the node's record", || host::entries(&private).iter().any(is_kept));
    cluster.signal(scheduler, Signal::SIGKILL);
    drop(paused);
    wait::until("the scheduler to die", || !host::is_alive(scheduler));
    cluster.start_daemons();
    client.finish().exits(0).prints("unheard\n");
    assert_eq!(ran(&cluster), [1, 2, 3]);
}

fn a_dead_keeper_claims_to_know_nothing() {
    let cluster = Cluster::start(Mode::Root);
    let client = start(&cluster, "--array 1-2 --slots 1 --never-rerun", 2, "true");
    let is_keeper = |pid: &u32| host::stat(*pid).is_some_and(|it| it.comm == "heddle-keeper");
    cluster.signal(cluster.processes().into_iter().find(is_keeper).unwrap(), Signal::SIGKILL);
    let job = Mapped::of(&cluster, client.finish());
    job.output.exits(1);
    job.record(1).assert(json!({"cause": "external_signal", "tasks": null}));
    assert_eq!(ran(&cluster), [1, 2]);
}
