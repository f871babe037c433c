//! Output and input, while a job runs and afterwards.

use std::io::Write;
use std::process::Stdio;
use std::thread;

use heddle_tests::host::scaled;
use heddle_tests::{Cluster, Mode, Process, noise};
use serde_json::json;

use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![
        case!(output_is_exact_and_kept).host_only(),
        case!(stdin_is_forwarded_and_output_is_live).host_only(),
        case!(a_detached_job_can_be_followed_and_rejoined).host_only(),
        case!(only_a_terminal_gets_the_closing_line).host_only().needs("script"),
    ]
}

fn output_is_exact_and_kept() {
    let cluster = Cluster::start(Mode::Root);
    let (out, err) = scaled((50_000_001, 3_000_001), (1_500_001, 300_001));
    let ended = cluster.run(&format!("-- workload emit-stderr={err} emit={out}"));
    ended.is(0, json!({"output": {"stdout_bytes": out, "stderr_bytes": err, "lost_bytes": 0}}));
    for output in [&ended.output, &cluster.heddle("logs last")] {
        assert!(
            output.exits(0).prints(noise(out)).stderr == noise(err),
            "stderr differs\n{output}"
        );
    }
    cluster.heddle("logs last --stdout").exits(0).prints(noise(out));
    let only = cluster.heddle("logs last --stderr");
    assert!([&only.stdout[..], &only.stderr].concat() == noise(err), "{only}");
}

fn stdin_is_forwarded_and_output_is_live() {
    let cluster = Cluster::start(Mode::Root);
    let mut job = cluster.spawn_with("-- cat", |run| run.stdin(Stdio::piped()));
    let mut stdin = job.client.stdin();
    stdin.write_all(b"no newline yet").unwrap();
    job.client.await_text("no newline yet", 1);
    let bulk = noise(scaled(10_000_000, 700_000));
    let expected = [b"no newline yet", &bulk[..]].concat();
    thread::spawn(move || stdin.write_all(&bulk));
    job.finish().exited(0).output.prints(expected);

    // In neither case does the open pipe keep the client waiting.
    for args in ["--no-stdin -- cat", "-- true"] {
        let mut job = cluster.spawn_with(args, |run| run.stdin(Stdio::piped()));
        let _open = job.client.stdin();
        job.finish().exited(0).output.prints("");
    }
}

fn a_detached_job_can_be_followed_and_rejoined() {
    let cluster = Cluster::start(Mode::Root);
    let script = "echo one; workload await=$SHARED/go; echo two; exit 7";
    let id = cluster.heddle(&format!("run --detach -- sh -c '{script}'")).exits(0).out();
    assert!(id.starts_with("application_") && id.lines().count() == 1, "{id:?}");

    let [follower, waiter] = ["logs -f", "wait"]
        .map(|verb| Process::spawn(&mut cluster.command(&format!("heddle {verb} {id}"))));
    follower.await_text("one\n", 1);
    waiter.await_text("one\n", 1);
    cluster.heddle(&format!("logs {id}")).exits(0).prints("one\n");
    cluster.open_gate("go");
    follower.finish().prints("one\ntwo\n");
    waiter.finish().exits(7).prints("one\ntwo\n");
    cluster.heddle(&format!("wait {id}")).exits(7).prints("one\ntwo\n");
}

fn only_a_terminal_gets_the_closing_line() {
    let cluster = Cluster::start(Mode::Root);
    let piped = cluster.run("-- echo hello");
    assert_eq!(piped.exited(0).output.prints("hello\n").err(), "");

    let terminal = cluster.exec("script -qec 'heddle run -- workload anon=20 ready' /dev/null");
    let text = terminal.exits(0).mentions(&["peak", "MiB", "CPU"]).out();
    assert!(text.starts_with("ready") && text.trim_end().lines().count() == 2, "{terminal}");
}
