//! What operators see: metrics and health, `heddle top` and `heddle usage`.

mod metrics;

use std::io::Write;
use std::process::Stdio;

use heddle_tests::{Cluster, Json, MIB, Mode, Process, wait};
use serde_json::json;

use crate::case::Case;

pub fn cases() -> Vec<Case> {
    use metrics::prometheus_scrapes_both_daemons;
    vec![
        case!(prometheus_scrapes_both_daemons).needs("prometheus").host_only(),
        case!(use_is_measured_now_and_added_up_afterwards, [Mode::Root, Mode::Rootless])
            .host_only(),
        case!(top_explains_a_death_and_gives_the_terminal_back).needs("script").host_only(),
    ]
}

fn named(rows: Vec<Json>, name: &str) -> Option<Json> {
    rows.into_iter().find(|row| row.text("/name") == name)
}

fn use_is_measured_now_and_added_up_afterwards(mode: Mode) {
    let cluster = Cluster::start(mode);
    // Three more processes share the memory, which still counts once.
    let job = cluster.spawn("--mem 512M -- workload anon=60 fork=3 ready await=$SHARED/go");
    job.client.await_text("ready", 3);
    let measured = |name: &str, holds: &dyn Fn(&Json) -> bool| {
        wait::some("a measurement", || {
            let containers = cluster.heddle("top --json").json().list("/containers");
            named(containers, name).filter(|it| it.0["used"].is_object() && holds(it))
        })
    };
    let container = measured(&job.name, &|_| true);
    container.assert(json!({"node": "node-1", "size": {"memory_bytes": 512 * MIB}}));
    let used = container.number("/used/memory_bytes");
    assert!((55 * MIB..80 * MIB).contains(&used), "{container:?}");
    cluster.heddle("top").exits(0).mentions(&[container.text("/container"), "512 MiB", "root"]);
    if mode == Mode::Root {
        let busy = cluster.spawn("-- workload spin=1,120000");
        measured(&busy.name, &|it| it.0["used"]["cpus"].as_f64() > Some(0.0));
        busy.stop();
    }

    cluster.open_gate("go");
    let (name, record) = (job.name.clone(), job.finish().record);
    let killed = cluster.run("--mem 32M -- workload anon=48 hold").record;
    let usage = cluster.heddle("usage --json").json();
    let peak = record.number("/memory/peak_bytes");
    let row = named(usage.list("/rows"), &name).unwrap();
    row.assert(json!({
        "user": mode.tenant(), "queue": "default", "containers": 1, "memory_kills": 0,
        "asked": {"memory_bytes": 512 * MIB}, "peak_memory_bytes": peak, "is_guess": false,
    }));
    assert!((peak..128 * MIB).contains(&row.number("/would_serve/memory_bytes")), "{row:?}");
    let row = named(usage.list("/rows"), killed.text("/job/name")).unwrap();
    row.assert(json!({"memory_kills": 1, "is_guess": true}));
    cluster.heddle("usage --by user").exits(0).mentions(&[mode.tenant(), "SERVES"]);
    for nothing in ["--until 2001-01-01", "--queue elsewhere", "--name other"] {
        assert!(cluster.heddle(&format!("usage --json {nothing}")).json().list("/rows").is_empty());
    }
}

fn top_explains_a_death_and_gives_the_terminal_back() {
    let cluster = Cluster::start(Mode::Root);
    let job = cluster.spawn("--mem 32M -- workload ready await=$SHARED/go anon=48 hold").ready();
    let line = "script -qc 'stty cols 200 rows 50; stty -g; heddle top --interval 1s; \
                echo status $?; stty -g' /dev/null";
    let mut top = Process::spawn(cluster.command(line).stdin(Stdio::piped()));
    let mut keys = top.stdin();
    top.await_text(&job.name, 1);
    keys.write_all(b"\r").unwrap();
    top.await_text("is running on node-1", 1);
    cluster.open_gate("go");
    top.await_text("past its memory limit of 32 MiB", 1);
    keys.write_all(b"qq").unwrap();
    top.await_text("status 0", 1);
    let said = top.finish().out();
    let modes: Vec<_> = said.lines().map(str::trim).collect();
    assert!(modes[0].contains(':') && modes.first() == modes.last(), "{said:?}");
    assert!(said.contains("\x1b[?25h\x1b[?7h\x1b[?1049lstatus 0"), "{said:?}");
    job.finish().ran_out_of_memory();
}
