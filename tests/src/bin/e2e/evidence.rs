//! What a record holds besides its verdict, what it must not hold, and how `why` tells it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use heddle_tests::host::{self, scaled};
use heddle_tests::{Cluster, Json, MIB, Mode, wait};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_memory_kill_keeps_the_scene),
        case!(a_brief_process_is_seen),
        case!(a_brief_peak_is_seen_among_shared_pages).host_only(),
        case!(a_survived_signal_is_in_the_timeline),
        case!(a_jvm_is_advised_on_its_heap).host_only(),
        case!(environment_values_are_never_recorded).host_only(),
        case!(hostile_text_stays_text).host_only(),
        case!(kills_reach_the_journal).new_vm().vm_only(),
    ]
}

fn a_memory_kill_keeps_the_scene() {
    let cluster = Cluster::start(Mode::Root);
    let script = "seq 3000 >&2; workload shared=20 ready hold & \
                  workload spin=1,200 await=$SHARED/go creep=60 hold";
    let job = cluster.spawn(&format!("--mem 64M -- sh -c '{script} & wait'")).ready();
    let first = job.pid();
    cluster.open_gate("go");
    let ended = job.finish();
    let record = &ended.ran_out_of_memory().record;

    let mib = |path: &str| record.number(&format!("/evidence/{path}_bytes")) / MIB;
    assert!((64..=84).contains(&mib("memory/usage")), "{record:?}");
    assert!((19..=21).contains(&mib("memory/shared")), "{record:?}");
    assert!((38..=64).contains(&mib("memory/anonymous")), "{record:?}");
    assert!(mib("processes/0/memory") >= 38 && mib("processes/1/memory") >= 19, "{record:?}");
    record.assert(json!({"process": {"pid": first}, "evidence": {"process_count": 3}}));
    let tree = record.list("/evidence/processes");
    tree[1].assert(json!({"parent": first, "command": ["workload", "shared=20", "ready", "hold"]}));
    tree[2].assert(json!({"pid": first, "parent": null}));

    let history = record.list("/evidence/history");
    assert!((3..=64).contains(&history.len()), "{record:?}");
    assert!(history.is_sorted_by_key(|sample| sample.time("/at")), "{record:?}");
    assert!(record.number("/evidence/cpu/user_micros") > 0, "{record:?}");
    record.number("/evidence/pressure/cpu_micros");
    let tail = record.text("/evidence/stderr_tail");
    assert!(tail.len() <= 4096 && tail.contains("2999\n3000\n"), "{tail:?}");

    let why = cluster.heddle("why last");
    let report = why.exits(0).mentions(&["64 MiB", "SIGTERM", "creep=60", "--mem"]).out();
    assert!(report.contains(|c| ('▁'..='█').contains(&c)), "no sparkline\n{why}");
    for id in ["last", record.text("/container")] {
        assert_eq!(cluster.heddle(&format!("why {id} --json")).json(), *record);
    }
    cluster.heddle(&format!("why {}", record.text("/application"))).exits(0).mentions(&["--mem"]);
}

fn a_brief_process_is_seen() {
    let cluster = Cluster::start(Mode::Root);
    let count = scaled(200, 10);
    let script =
        format!("workload anon=40 exit=5; for n in $(seq {count}); do /bin/true; done; exit 1");
    let ended = cluster.run(&format!("-- sh -c '{script}'"));
    let record = &ended.exited(1).record;
    record.assert(
        json!({"evidence": {"processes_started": count + 3}, "memory": {"peak_source": "probe"}}),
    );
    assert!((38..=48).contains(&(record.number("/memory/peak_bytes") / MIB)), "{record:?}");
    let is_it = |process: &Json| {
        process.matches(&json!({"command": "workload", "exit_code": 5}))
            && process.number("/max_resident_bytes") >= 38 * MIB
    };
    assert!(record.list("/evidence/exited").iter().any(is_it), "{record:?}");
}

fn a_brief_peak_is_seen_among_shared_pages() {
    let cluster = Cluster::start(Mode::Root);
    // By then routine readings are far apart.
    let script = "workload shared=8 hold & sleep 2; for n in 1 2; do workload creep=40 & all=\"$all $!\"; done; wait $all";
    let ended = cluster.run(&format!("--mem 256M -- sh -c '{script}'"));
    let record = &ended.exited(0).record;
    record.assert(json!({"memory": {"peak_source": "reading"}}));
    assert!((64..=96).contains(&(record.number("/memory/peak_bytes") / MIB)), "{record:?}");
}

fn a_survived_signal_is_in_the_timeline() {
    let cluster = Cluster::start(Mode::Root);
    let job = cluster.spawn("-- sh -c 'trap \"exit 1\" TERM; workload ready hold & wait'").ready();
    cluster.signal(job.pid(), Signal::SIGTERM);
    let signal = json!({"signal": 15, "sender": {"pid": std::process::id()}});
    job.finish().exited(1).record.assert(json!({"evidence": {"last_outside_signal": signal}}));
    cluster.heddle("why last").exits(0).mentions(&["SIGTERM from"]);
}

fn a_jvm_is_advised_on_its_heap() {
    let cluster = Cluster::start(Mode::Root);
    cluster.exec("ln -s ../workload java").exits(0);
    cluster.run("--mem 64M -- $SHARED/java -Xmx512m anon=76 hold").ran_out_of_memory();
    let why = cluster.heddle("why last");
    let report = why.exits(0).mentions(&["heap", "--mem"]).out();
    assert!(report.replace("-Xmx512m", "").contains("-Xmx"), "no advice on -Xmx\n{why}");
}

fn environment_values_are_never_recorded() {
    let cluster = Cluster::start(Mode::Root);
    let secret = "--mem 16M --env TOKEN=hunter2-secret --";
    cluster.run(&format!("{secret} workload anon=24 hold")).ran_out_of_memory();
    cluster.run(&format!("{secret} no-such-program")).output.exits(127);
    for args in ["audit list --json", "ps --all --json", "why last"] {
        let output = cluster.heddle(args);
        assert!(!output.exits(0).out().contains("hunter2"), "{output}");
    }
    let home = cluster.home().display();
    cluster
        .exec(&format!(
            "grep -r hunter2 {home}/node-1/audit {home}/node-1.log {home}/scheduler.log"
        ))
        .exits(1);
}

fn hostile_text_stays_text() {
    const HOSTILE: &[u8] = b"\x1b[2J\r\nFORGED\xff\xc2\x9b\xe2\x80\xae\n{\"cause\":\"exited\"}\x07";
    let hostile = OsStr::from_bytes(HOSTILE);
    let cluster = Cluster::start(Mode::Root);
    // It is the name of a process that exits, of one that is killed, and the end of stderr.
    let script =
        r#"printf %s "$0" >&2; ln -s "$(command -v workload)" "$0"; "./$0"; "./$0" anon=24 hold"#;
    let job = cluster.spawn_with(&format!("--mem 16M -- sh -c '{script}'"), |run| run.arg(hostile));
    let ended = job.finish();
    assert!(ended.ran_out_of_memory().record.text("/evidence/stderr_tail").contains("FORGED"));

    let explanation =
        ended.output.stderr.strip_prefix(HOSTILE).expect("stderr is passed on").to_vec();
    let reports = ["why last", "audit list", "ps --all"]
        .map(|args| cluster.heddle(args).exits(0).stdout.clone());
    assert!(String::from_utf8_lossy(&reports[0]).contains("FORGED"));
    let log = std::fs::read(cluster.home().join("node-1.log")).unwrap();
    for shown in reports.into_iter().chain([explanation, log]) {
        let text = String::from_utf8(shown).unwrap();
        assert!(
            !text.contains(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}'),
            "{text:?}"
        );
        assert!(
            !text.lines().any(|line| line.starts_with("FORGED") || line.starts_with('{')),
            "{text:?}"
        );
    }
    let files = host::entries(cluster.node_dir().join("audit"));
    assert_eq!(files.iter().map(|file| host::read(file).lines().count()).sum::<usize>(), 1);
    cluster.heddle("audit verify").exits(0);
}

fn kills_reach_the_journal() {
    let cluster = Cluster::start(Mode::Root);
    let ended = cluster.run("--mem 16M -- workload anon=24 hold");
    let record = &ended.ran_out_of_memory().record;
    let query = format!(
        "journalctl -o json HEDDLE_CAUSE=memory_limit HEDDLE_CONTAINER={}",
        record.text("/container")
    );
    wait::some("the journal's entry", || cluster.exec(&query).json_lines().pop()).assert(json!({
        "HEDDLE_APPLICATION": record.text("/application"), "HEDDLE_USER": "nobody",
        "HEDDLE_NODE": "node-1", "HEDDLE_EXIT_STATUS": "-104",
    }));
}
