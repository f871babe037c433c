//! The memory verdict: no runaways, and no false kills.

use std::time::Duration;

use heddle_tests::host::{self, in_vm, scaled};
use heddle_tests::{Cluster, MIB, Mode, Setup, wait};
use serde_json::json;

use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_runaway_is_stopped_near_its_ceiling).alone(),
        case!(a_shell_never_outlives_its_runaway),
        case!(a_runaway_is_stopped_while_the_agent_is_paused, ["anon", "populate"]).alone(),
        case!(growth_is_caught_however_it_happens, [Mode::Root]),
        case!(growth_is_caught_however_it_happens, [Mode::Sampling]).old_vm(),
        case!(growth_is_caught_however_it_happens, [Mode::Rootless]).host_only(),
        case!(memory_on_paper_kills_nobody, [Mode::Root]),
        case!(memory_on_paper_kills_nobody, [Mode::Sampling, Mode::Rootless]).host_only(),
        case!(a_creeper_gets_its_grace, [Mode::Root]).new_vm(),
        case!(a_creeper_gets_its_grace, [Mode::Sampling, Mode::Rootless]).host_only(),
        case!(a_kill_says_what_to_try_next).host_only(),
    ]
}

/// For a limit of 256 MiB.
const CEILING: u64 = 288 * MIB;

fn a_runaway_is_stopped_near_its_ceiling() {
    let cluster = Cluster::start(Mode::Root);
    for (steps, bound) in [
        ("anon=768", CEILING + 8 * MIB),
        ("ignore=TERM anon=768", CEILING + 8 * MIB),
        ("fork=8 anon=96", 384 * MIB),
        ("ignore=TERM fork=8 anon=96", 384 * MIB),
    ] {
        for _ in 0..scaled(3, 1) {
            let touched = cluster.meter();
            let ended =
                cluster.run(&format!("--mem 256M -- workload meter=$SHARED/meter {steps} hold"));
            let record = &ended.ran_out_of_memory().record;
            record.assert(json!({"memory": {"limit_bytes": 256 * MIB}, "settings": {"ceiling_bytes": CEILING}}));
            let peak = touched();
            // Huge pages let the kernel run ahead of what was touched.
            assert!(peak > scaled(248, 224) * MIB, "{steps} died at {peak} bytes: {record:?}");
            assert!(in_vm() || peak < bound, "{steps} reached {peak} bytes: {record:?}");
        }
    }
}

fn a_shell_never_outlives_its_runaway() {
    let cluster = Cluster::start(Mode::Root);
    for (grace, script) in [
        ("250ms", "workload anon=200 hold"),
        ("0", "workload anon=200 hold"),
        ("2m", "trap \"\" TERM; workload anon=200 hold"),
        ("2m", "trap \"\" TERM; workload populate=200 hold"),
    ] {
        for _ in 0..scaled(15, 1) {
            let ended =
                cluster.run(&format!("--mem 32M --grace {grace} -- sh -c '{script}; echo done'"));
            ended.ran_out_of_memory().output.prints("");
        }
    }
}

fn a_runaway_is_stopped_while_the_agent_is_paused(growth: &str) {
    let cluster = Cluster::start(Mode::Root);
    let touched = cluster.meter();
    let hog = format!("workload meter=$SHARED/meter ready await=$SHARED/go {growth}=768 hold");
    let job = cluster.spawn(&format!("--mem 256M -- sh -c '{hog}; echo done'")).ready();
    let shell = job.pid();

    let paused = cluster.pause("agent");
    cluster.open_gate("go");
    wait::until("the container to end", || !host::is_alive(shell));
    assert!(touched() < CEILING + scaled(8, 64) * MIB, "it reached {} bytes", touched());
    drop(paused);

    let ended = job.finish();
    ended.ran_out_of_memory().output.prints("ready\n");
    let decider = ended.record.text("/decided_by/kind");
    let has_backstop = ended.record.text("/settings/mode") == "full";
    assert!(decider == "probe" || (has_backstop && decider == "kernel"), "{:?}", ended.record);
}

fn growth_is_caught_however_it_happens(mode: Mode) {
    let cluster = Cluster::start(mode);
    for command in [
        "workload threads=8,16 hold",
        "workload fork=32 anon=3 hold",
        "sh -c '(setsid workload anon=128 hold &); exec workload hold'",
        "workload shared=128 hold",
        "workload fork=4 shared=24 hold",
        "workload populate=128 hold",
        "workload anon=32 fork=3 sleep=300 dirty hold",
        // Past the limit, but never near the ceiling.
        "workload anon=72 hold",
    ] {
        let ended = cluster.run(&format!("--mem 64M -- {command}"));
        let peak = ended.ran_out_of_memory().record.number("/memory/peak_bytes");
        assert!(peak > 64 * MIB, "{command}: {:?}", ended.record);
    }
}

fn memory_on_paper_kills_nobody(mode: Mode) {
    let cluster = Cluster::start(mode);
    let file = scaled(400, 120);
    for steps in [
        "anon=54",
        "anon=44 fork=8 read",
        "shared=44 fork=6 dirty",
        "alias=6,40",
        "reserve=1048576",
        &format!("map-file={file}"),
        &format!("file-io={file}"),
        "anon=48 vfork=400 vfork=1 vfork=1",
        "anon=48 free anon=48 free shared=48",
    ] {
        let ended = cluster.run(&format!("--mem 64M -- workload {steps} sleep=400"));
        let peak = ended.exited(0).record.number("/memory/peak_bytes");
        assert!(peak <= 64 * MIB, "{steps}: {:?}", ended.record);
    }
    // Sharers come and go, and each address space is replaced by the next.
    let churn = format!("for n in $(seq {}); do workload anon=44 fork=6 read; done", scaled(20, 2));
    cluster.run(&format!("--mem 64M -- sh -ec '{churn}'")).exited(0);
}

fn a_creeper_gets_its_grace(mode: Mode) {
    let cluster = Cluster::start(mode);
    let creep = "anon=24 creep=20 hold";
    let wrapped = format!("sh -c 'workload handle=TERM,500,0 {creep}; echo done'");
    let ended = cluster.run(&format!("--mem 32M --grace 2m -- {wrapped}"));
    ended.ran_out_of_memory().output.prints("caught\nfinished\n");
    ended.record.assert(json!({"decided_by": {"kind": "agent"}, "process": {"signal": 15}}));

    let ended = cluster.run(&format!("--mem 32M --grace 700ms -- workload ignore=TERM {creep}"));
    ended.ran_out_of_memory().record.assert(json!({"process": {"signal": 9}}));
    assert!(ended.record.between("sigterm", "sigkill") >= Duration::from_millis(700));
}

fn a_kill_says_what_to_try_next() {
    let cluster = Cluster::start(Setup { node_mem: "64M", ..Setup::default() });
    let chosen = cluster.run("--mem 32M -- workload anon=44 hold");
    chosen.ran_out_of_memory().output.mentions(&["32 MiB", "workload", "--mem"]);
    assert!(!chosen.output.err().contains("default"), "{}", chosen.output);

    cluster.heddle("run -- workload anon=76 hold").exits(137).mentions(&["64 MiB", "default"]);
    cluster.heddle("why last --json").json().assert(json!({"memory": {"limit_is_default": true}}));
}
