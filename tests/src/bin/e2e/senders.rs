//! Who sent the fatal signal, and when nobody outside did.

use std::os::unix::process::CommandExt;

use heddle_tests::host::{self, NOBODY};
use heddle_tests::{Cluster, Mode, Process};
use serde_json::{Value, json};

use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_sender_is_named_after_it_has_exited),
        case!(a_child_can_be_the_victim),
        case!(killing_the_cgroup_or_the_keeper_is_an_outside_kill),
        case!(nobody_is_blamed_for_a_signal_that_did_not_kill),
    ]
}

/// Signals from a process that exits at once, and returns the `sender` that describes it.
fn send(cluster: &Cluster, uid: u32, pid: u32, signal: &str) -> Value {
    assert!(cluster.owns(pid));
    let mut command = cluster.command(&format!("workload kill={pid},{signal}"));
    let sender = Process::spawn(command.uid(uid));
    let pid = sender.pid();
    sender.finish().exits(0);
    json!({"pid": pid, "uid": uid, "command": "workload"})
}

fn killed_by(sender: &Value) -> Value {
    json!({"cause": "external_signal", "decided_by": {"kind": "outside"}, "sender": sender})
}

fn a_sender_is_named_after_it_has_exited() {
    let cluster = Cluster::start(Mode::Root);
    for (steps, uid, signal, code) in [
        ("", 0, "KILL", 137),
        ("", NOBODY, "TERM", 143),
        ("", 0, "ABRT", 134),
        // As a JVM does.
        ("handle=TERM,300,143", 0, "TERM", 143),
    ] {
        let job = cluster.spawn(&format!("-- workload {steps} ready hold")).ready();
        let sender = send(&cluster, uid, job.pid(), signal);
        job.finish().is(code, killed_by(&sender)).record.assert(json!({"exit_status": code}));
        cluster.heddle("why last").exits(0).mentions(&[&sender["pid"].to_string(), signal]);
    }

    let job = cluster.spawn("-- workload ready hold").ready();
    cluster.exec(&format!("workload login=4242 kill={},KILL", job.pid())).exits(0);
    job.finish().is(137, killed_by(&json!({"uid": 0, "login_uid": 4242})));
}

fn a_child_can_be_the_victim() {
    let cluster = Cluster::start(Mode::Root);
    for code in [3, 0] {
        let job = cluster.spawn(&format!("-- sh -c 'workload ready hold; exit {code}'")).ready();
        let child = host::children(job.pid())[0];
        let sender = send(&cluster, 0, child, "KILL");
        let ended = job.finish();
        if code == 0 {
            ended.exited(0).record.assert(json!({"sender": null, "victim": null}));
        } else {
            let victim = json!({"pid": child, "signal": 9, "command": "workload"});
            ended
                .is(code, killed_by(&sender))
                .record
                .assert(json!({"exit_status": code, "victim": victim}));
        }
    }
    let crashed = json!({"cause": "crashed", "sender": null, "victim": {"signal": 11}});
    cluster.run("-- sh -c 'workload fault; exit $?'").is(139, crashed);
}

fn killing_the_cgroup_or_the_keeper_is_an_outside_kill() {
    let cluster = Cluster::start(Mode::Root);
    let job = cluster.spawn("-- workload fork=2 ready hold").ready();
    let script = format!("echo $$; echo 1 >\"{}/cgroup.kill\"", job.cgroup().display());
    let writer = cluster.exec(&format!("sh -c '{script}'")).json();
    job.finish().is(137, killed_by(&json!({"pid": writer.0, "uid": 0, "command": "sh"})));

    let job = cluster.spawn("-- workload ready hold").ready();
    let sender = send(&cluster, 0, host::parent(job.pid()).unwrap(), "KILL");
    job.finish().is(137, killed_by(&sender)).record.assert(json!({"gaps": ["keeper_died"]}));
}

fn nobody_is_blamed_for_a_signal_that_did_not_kill() {
    let cluster = Cluster::start(Mode::Root);
    for (last_step, code, cause) in [("exit=1", 1, "exited"), ("raise=KILL", 137, "crashed")] {
        let steps = format!("handle=TERM,0 ready await=$SHARED/{cause} {last_step}");
        let job = cluster.spawn(&format!("-- workload {steps}")).ready();
        send(&cluster, 0, job.pid(), "TERM");
        job.client.await_text("finished\n", 1);
        cluster.open_gate(cause);
        job.finish()
            .is(code, json!({"cause": cause, "decided_by": {"kind": "program"}, "sender": null}));
    }
}
