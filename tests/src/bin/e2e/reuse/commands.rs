//! Each task is a process of its own, with its own figures and its own verdict.

use std::collections::BTreeSet;

use heddle_tests::host::scaled;
use heddle_tests::{Cluster, Mode, Process, Setup, noise, wait};
use nix::sys::signal::Signal;
use serde_json::json;

use super::{Mapped, in_turn, map};
use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_thousand_tasks_use_two_containers).host_only(),
        case!(an_item_is_never_split_or_parsed).host_only(),
        case!(each_task_has_its_own_verdict, [Mode::Root]),
        case!(each_task_has_its_own_verdict, [Mode::Sampling, Mode::Rootless]).host_only(),
        case!(a_later_tasks_killer_is_named),
        case!(the_log_limit_fails_no_innocent_task).host_only(),
    ]
}

fn a_thousand_tasks_use_two_containers() {
    let cluster = Cluster::start(Mode::Root);
    let containers = |job: &Mapped| {
        job.tasks.iter().map(|it| it.text("/container").to_owned()).collect::<BTreeSet<_>>().len()
    };
    let job = map(&cluster, "--array 1-1000 --slots 2 --keep-order -- echo {}");
    job.output.exits(0).prints((1..=1000).map(|item| format!("{item}\n")).collect::<String>());
    assert_eq!((job.tasks.len(), containers(&job)), (1000, 2), "{}", cluster.heddle("why last"));
    job.record(0).assert(json!({"cause": "released", "tasks": {"interrupted": null}}));

    assert_eq!(containers(&map(&cluster, "--array 1-20 --slots 2 --no-reuse -- true")), 20);
    let job = map(&cluster, "--array 1-5 --slots 1 --tasks-per-container 2 -- true");
    assert_eq!(job.containers(), "aabbc");
    job.assert_rule(0, "limit of 2").assert(json!({"tasks": {"count": 2}}));
    cluster.assert_no_containers();
}

fn an_item_is_never_split_or_parsed() {
    let cluster = Cluster::start(Mode::Root);
    let item = r#"a  b;'"$(echo no)`*"#;
    in_turn(&cluster, "-- printf [%s] {} x{}", &[item]).output.prints(format!("[{item}][x{item}]"));
    let line = r#""printf [%s] {} 'x{}' \$HEDDLE_TASK_INDEX \$HEDDLE_ATTEMPT""#;
    let job = in_turn(&cluster, &format!("--shell -- {line}"), &["1", item]);
    job.output.prints(format!("[1][x1][0][1][{item}][x{item}][1][1]"));
    // Beyond what travels with a task's end, output is read from the log.
    let job = in_turn(&cluster, "-- workload emit={}", &["10", "200000", "20"]);
    job.output.exits(0).prints([10, 200_000, 20].map(noise).concat());
}

fn each_task_has_its_own_verdict(mode: Mode) {
    let cluster = Cluster::start(mode);
    let (pause, timeout) = (scaled(400, 1000), scaled(3, 15));
    let items = [
        &format!("workload anon=40 spin=1,{pause}"),
        "echo earlier >&2",
        "echo own >&2; exit 3",
        "true",
        "exec workload anon=200 hold",
        &format!("exec workload anon=40 sleep={pause}"),
        "exec workload fault",
        "true",
        "exec workload hold",
        "true",
    ];
    let job = in_turn(&cluster, &format!("--mem 64M --timeout {timeout}s -- sh -c {{}}"), &items);
    job.output.exits(1);
    assert_eq!(job.containers(), "aaabbccdde");
    let figure = |index: usize, name| job.tasks[index].number(name);
    let next = job.tasks[1].0["peak_bytes"].as_u64();
    assert!(figure(0, "/peak_bytes") > 36 << 20 && next < Some(8 << 20));
    assert!(figure(0, "/cpu_micros") > 2 * figure(1, "/cpu_micros"), "{:?}", job.tasks);

    let ended_on = |index: usize, cause| {
        let record = job.record(index);
        let interrupted = json!({"index": index, "item": items[index]});
        record.assert(json!({"cause": cause, "tasks": {"interrupted": interrupted}}));
        record
    };
    let failed = ended_on(2, "exited");
    failed.assert(json!({"exit_status": 3, "evidence": {"stderr_tail": "own\n"}}));
    assert!(failed.number("/memory/peak_bytes") < 8 << 20, "{failed:?}");
    assert!(ended_on(4, "memory_limit").number("/memory/peak_bytes") > 64 << 20);
    assert!(ended_on(6, "crashed").number("/memory/peak_bytes") < 8 << 20);
    ended_on(8, "timeout");

    let job = in_turn(&cluster, "-- {}", &["true", "no-such-program", "true"]);
    assert_eq!(job.containers(), "aab");
    job.record(1).assert(json!({"cause": "launch_failed", "launch_failure": "not_found"}));
    cluster.assert_no_containers();
}

fn a_later_tasks_killer_is_named() {
    let cluster = Cluster::start(Mode::Root);
    cluster.share("items", "exit=0\nhold", 0o644);
    let line = "heddle map --slots 1 --each-line items -- workload {}";
    let client = Process::spawn(&mut cluster.command(line));
    let holds = |pid: &u32| {
        std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it == b"workload\0hold\0")
    };
    let pid = wait::some("the second task", || cluster.processes().into_iter().find(holds));
    cluster.signal(pid, Signal::SIGKILL);
    Mapped::of(&cluster, client.finish()).record(1).assert(json!({
        "cause": "external_signal",
        "process": {"pid": pid},
        "sender": {"pid": std::process::id()},
        "evidence": {"processes_started": 1},
        "tasks": {"count": 2},
    }));
}

fn the_log_limit_fails_no_innocent_task() {
    let cluster = Cluster::start(Setup::with_node("containers.log_limit = \"1M\""));
    let job = in_turn(&cluster, "-- workload emit={}", &["400000", "900000", "3000000", "1"]);
    assert_eq!(job.containers(), "aabc");
    job.assert_rule(1, "logs").assert(json!({"cause": "released"}));
    job.record(2).assert(json!({"cause": "log_limit"}));
}
