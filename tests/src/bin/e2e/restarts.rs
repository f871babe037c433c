//! Killing a daemon loses no byte, no exit code and no limit.

use heddle_tests::host::{self, scaled};
use heddle_tests::{Cluster, Mode, noise, wait};
use nix::sys::signal::Signal;

use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![case!(nothing_is_lost_with, ["scheduler", "agent", "executor"])]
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
