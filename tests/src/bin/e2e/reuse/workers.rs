//! A worker that goes wrong fails one task, and one that leaks is retired.

use heddle_tests::host::scaled;
use heddle_tests::{Cluster, Mode};
use serde_json::json;

use super::in_turn;
use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_bad_worker_fails_only_its_task).host_only(),
        case!(a_leak_retires_a_worker_and_a_cache_does_not, [Mode::Root]).old_vm(),
        case!(a_leak_retires_a_worker_and_a_cache_does_not, [Mode::Rootless]).host_only(),
    ]
}

fn a_bad_worker_fails_only_its_task() {
    let cluster = Cluster::start(Mode::Root);
    let faults = [
        ("exit=0", "exited", "in the middle of a task"),
        ("say=hello hold", "crashed", "garbage"),
        ("fail", "exited", "reported that the task failed"),
        ("hold", "timeout", "timeout"),
        ("anon=200 hold", "memory_limit", "memory limit"),
        ("fault", "crashed", "SIGSEGV"),
    ];
    let items: Vec<_> = faults.iter().flat_map(|(item, ..)| ["show=changed", item]).collect();
    let items = [&["ready"], &items[..], &["show=index"]].concat();
    let job = in_turn(&cluster, "--worker --mem 64M --timeout 2s -- workload ready worker", &items);
    job.output.exits(1).prints(format!("ready\nnone\n{}13\n", "dag\n".repeat(5)));
    assert_eq!(job.containers(), "aaabbccddeeffg");
    for (index, (_, cause, phrase)) in (2..).step_by(2).zip(faults) {
        let record = job.assert_rule(index, phrase);
        record.assert(json!({"cause": cause, "tasks": {"interrupted": {"index": index}}}));
        assert_ne!(record.0["exit_status"], 0);
    }
    let last = job.record(13);
    last.assert(json!({"cause": "released", "process": {"exit_code": 0}}));
    assert!(last.text("/evidence/stderr_tail").contains("told to exit"), "{last:?}");

    let unready = |steps| in_turn(&cluster, &format!("--worker --timeout 1s -- {steps}"), &["a"]);
    unready("workload hold").record(0).assert(json!({"cause": "timeout"}));
    unready("true").assert_rule(0, "before it was ready");
    unready("no-such-program").record(0).assert(json!({"launch_failure": "not_found"}));
    cluster.assert_no_containers();
}

fn a_leak_retires_a_worker_and_a_cache_does_not(mode: Mode) {
    let cluster = Cluster::start(mode);
    let items = [
        &format!("anon=60 cached spin=1,{}", scaled(200, 1000)),
        "sh=setsid,sleep,300,&,touch,/tmp/lock",
        "sh=ls,/tmp;cat,/proc/*/comm|grep,-c,sleep",
        "anon=40",
        // With that leak, there would be no room for this.
        "anon=100 sleep=300",
        "child",
        "open=400",
        "park=300",
        "sleep=0",
    ];
    let worker = "sh -c 'touch /tmp/own; sleep 300 & exec workload worker'";
    let job = in_turn(&cluster, &format!("--worker --mem 160M -- {worker}"), &items);
    job.output.exits(0).prints("own\n1\n");
    assert_eq!(job.containers(), "aaaabcdef");
    assert!(job.tasks[0].number("/cpu_micros") > 2 * job.tasks[8].number("/cpu_micros"));
    assert!(job.tasks[3].number("/peak_bytes") > 96 << 20, "{:?}", job.tasks[3]);
    job.assert_left(1, &["1 process", "/tmp/lock"]);
    for (index, leak) in [(3, "memory"), (5, "1 process"), (6, "descriptors"), (7, "threads")] {
        job.assert_retired_by(index, leak);
    }
    cluster.assert_no_containers();
}
