//! Killing a daemon loses no byte, no exit code and no limit.

use heddle_tests::host::{self, scaled};
use heddle_tests::{Cluster, Mode, Setup, noise, wait};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![
        case!(nothing_is_lost_with, ["scheduler", "agent"]).host_only(),
        case!(nothing_is_lost_with, ["executor"]),
        case!(a_timeout_needs_no_agent).host_only(),
        case!(a_kill_outlives_the_agent_that_began_it).host_only(),
        case!(a_returning_node_sets_the_outcome_right).host_only(),
    ]
}

fn a_timeout_needs_no_agent() {
    let cluster = Cluster::start(Mode::Root);
    let job = cluster.spawn(&format!("--timeout {}s -- workload ready hold", scaled(1, 4))).ready();
    let (pid, paused) = (job.pid(), cluster.pause("agent"));
    wait::until("the timeout", || !host::is_alive(pid));
    drop(paused);
    job.finish().is(124, json!({"cause": "timeout"}));
}

fn a_kill_outlives_the_agent_that_began_it() {
    let cluster = Cluster::start(Mode::Root);
    let steps = "ignore=TERM ready anon=40 await=$SHARED/go";
    let job = cluster.spawn(&format!("--mem 32M --grace 5m -- workload {steps}")).ready();
    wait::until("the grace", || cluster.heddle("ps").out().contains("killing"));
    cluster.signal(cluster.daemon("agent"), Signal::SIGKILL);
    cluster.open_gate("go");
    job.finish().is(137, json!({"cause": "memory_limit", "process": {"exit_code": 0}}));
}

fn a_returning_node_sets_the_outcome_right() {
    let scheduler = format!("node_timeout = \"{}s\"", scaled(2, 8));
    let cluster = Cluster::start(Setup { scheduler, ..Setup::default() });
    let job = cluster.spawn("-- workload ready await=$SHARED/go").ready();
    let (pid, paused) = (job.pid(), cluster.pause("agent"));
    cluster.open_gate("go");
    wait::until("the job to end", || !host::is_alive(pid));
    job.finish().is(125, json!({"cause": "node_lost"}));
    drop(paused);
    wait::until("the node's record", || cluster.heddle("ps --all").out().contains("finished"));
    cluster.heddle("why last --json").json().assert(json!({"cause": "exited", "exit_status": 0}));
    assert_eq!(cluster.records("").len(), 1);
}

fn nothing_is_lost_with(role: &str) {
    let cluster = Cluster::start(Mode::Root);
    let bytes = scaled(8_000_000, 500_000);
    let streamer = |gate| {
        cluster
            .spawn(&format!(
                "-- workload ready emit={bytes} await=$SHARED/{gate} emit={bytes} exit=7"
            ))
            .ready()
    };
    let sleeper =
        cluster.spawn("-- workload anon=40 ready await=$SHARED/after anon=40 hold").ready();
    let streamers = ["before", "during", "after"].map(streamer);
    let (pid, daemon) = (streamers[1].pid(), cluster.daemon(role));

    cluster.open_gate("before");
    cluster.signal(daemon, Signal::SIGKILL);
    cluster.open_gate("during");
    wait::until("the daemon and one job to end", || {
        !host::is_alive(daemon) && !host::is_alive(pid)
    });
    if role == "agent" {
        wait::until("the executor to restart it", || {
            cluster.daemons(role).iter().any(|&new| new != daemon)
        });
    }
    cluster.start_daemons();
    cluster.open_gate("after");

    let expected = [b"ready\n".to_vec(), noise(bytes), noise(bytes)].concat();
    for job in streamers {
        job.finish().exited(7).output.prints(&expected);
    }
    sleeper.finish().ran_out_of_memory();
    cluster.run("-- true").exited(0);
    assert_eq!(cluster.records("").len(), 5);
    cluster.heddle("audit verify").exits(0);
}
