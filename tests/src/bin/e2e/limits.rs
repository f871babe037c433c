//! The limits besides the memory verdict, and the gentler forms of that.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use heddle_tests::host::{self, field};
use heddle_tests::{Cluster, MIB, Mode, Setup};
use serde_json::json;

use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_warning_lets_a_job_spill, [Mode::Root]).new_vm(),
        case!(a_warning_lets_a_job_spill, [Mode::Sampling]).host_only(),
        case!(observe_only_records_what_it_spared).new_vm(),
        case!(the_log_limit_counts_both_streams).host_only(),
        case!(the_kernel_is_given_each_limit).old_vm().vm_only(),
        case!(cpu_is_shared_by_vcores_and_can_be_capped).new_vm().vm_only().alone(),
    ]
}

fn a_warning_lets_a_job_spill(mode: Mode) {
    let cluster = Cluster::start(mode);
    // The shell has no handler, so the signal would kill it.
    let steps = "handle=USR2,0 anon=48 await=$SHARED/one free sleep=1500 anon=48 await=$SHARED/two";
    let job = cluster
        .spawn(&format!("--warn-at 50% --warn-signal USR2 -- sh -c 'workload {steps}; exit $?'"));
    for (times, gate) in [(1, "one"), (2, "two")] {
        job.client.await_text("finished\n", times);
        cluster.open_gate(gate);
    }
    let ended = job.finish();
    ended.exited(0).output.prints("caught\nfinished\n".repeat(2));
    ended.record.assert(json!({"settings": {"warning": {"at_bytes": 32 * MIB, "signal": 12}}}));
    ended.record.between("started", "warned");

    let below = cluster.run("--warn-at 0.8 -- workload handle=USR1,0 anon=32 sleep=400");
    below.exited(0).output.prints("");
}

fn observe_only_records_what_it_spared() {
    let cluster = Cluster::start(Setup::with_node("containers.observe_only = true"));
    let ended = cluster.run("--mem 32M -- workload anon=128 sleep=1000");
    let record = &ended.exited(0).record;
    record.assert(
        json!({"settings": {"observe_only": true}, "would_have_killed": {"cause": "memory_limit"}}),
    );
    assert!(record.number("/would_have_killed/usage_bytes") > 32 * MIB, "{record:?}");
    assert!(record.number("/memory/peak_bytes") > 120 * MIB, "{record:?}");
    cluster.heddle("why last").exits(0).mentions(&["would have"]);

    cluster.run("-- true").is(0, json!({"would_have_killed": null}));
    assert_eq!(cluster.records("--failed"), [ended.record]);
}

fn the_log_limit_counts_both_streams() {
    let cluster = Cluster::start(Setup::with_node(r#"containers.log_limit = "1M""#));
    cluster.run("-- workload emit=500000 emit-stderr=500000").exited(0);
    for steps in ["emit=600000 emit-stderr=600000", "ignore=TERM emit=20000000"] {
        let ended = cluster.run(&format!("-- workload {steps} hold"));
        ended.is(137, json!({"cause": "log_limit", "settings": {"log_limit_bytes": MIB}}));
        let stored =
            ["stdout", "stderr"].map(|name| ended.record.number(&format!("/output/{name}_bytes")));
        assert!(stored.iter().sum::<u64>() < 2 * MIB, "{stored:?}");
    }
}

/// How many CPUs a cgroup's `cpu.max` allows.
fn cpu_cap(cgroup: &Path) -> Option<f64> {
    let max = host::read(cgroup.join("cpu.max"));
    let (quota, period) = max.split_once(' ').unwrap();
    Some(quota.parse::<f64>().ok()? / period.parse::<f64>().unwrap())
}

fn the_kernel_is_given_each_limit() {
    let node = "[containers]\ncpu_percent = 75\nmax_pids = 100".into();
    let cluster = Cluster::start(Setup { node, node_mem: "512M", ..Setup::default() });
    let job = cluster.spawn("--cpus 1.5 --max-pids 5000 -- workload ready hold").ready();
    let cgroup = job.cgroup();
    let ceiling = (96 * MIB).to_string();
    for (file, value) in [
        ("memory.max", &*ceiling),
        ("memory.oom.group", "1"),
        ("memory.swap.max", "0"),
        ("cpu.weight", "150"),
        ("pids.max", "100"),
        ("../memory.max", &(512 * MIB).to_string()),
    ] {
        assert_eq!(host::read(cgroup.join(file)), value, "{file}");
    }
    assert_eq!((cpu_cap(&cgroup), cpu_cap(cgroup.parent().unwrap())), (None, Some(1.5)));

    let score = |pid: u32| host::read(format!("/proc/{pid}/oom_score_adj"));
    let keeper = host::parent(job.pid()).unwrap();
    assert_eq!(
        [cluster.daemon("executor"), cluster.daemon("agent"), keeper].map(score),
        ["-1000"; 3]
    );
    assert_eq!(score(job.pid()), "0");
    job.stop();
}

/// The CPUs that each cgroup uses, over a few seconds.
fn cpus_used<const N: usize>(cgroups: [&Path; N]) -> [f64; N] {
    let micros = |cgroup: &Path| {
        field(&host::read(cgroup.join("cpu.stat")), "usage_usec").parse::<f64>().unwrap()
    };
    let (before, started) = (cgroups.map(micros), Instant::now());
    thread::sleep(Duration::from_secs(4));
    let (after, elapsed) = (cgroups.map(micros), started.elapsed().as_micros() as f64);
    std::array::from_fn(|n| (after[n] - before[n]) / elapsed)
}

fn cpu_is_shared_by_vcores_and_can_be_capped() {
    let cluster = Cluster::start(Mode::Root);
    // One spinner is pinned to each CPU, so that only the weights decide.
    let busy =
        "-- sh -c 'for n in 0 1; do taskset -c $n workload ready spin=1,120000 & done; wait'";
    let [small, large] = [1, 3].map(|cpus| cluster.spawn(&format!("--cpus {cpus} {busy}")));
    [&small, &large].iter().for_each(|job| job.client.await_text("ready\n", 2));
    let [one, three] = cpus_used([&small.cgroup(), &large.cgroup()]);
    assert!((2.4..3.7).contains(&(three / one)), "they used {one} and {three} CPUs");
    small.stop();
    large.stop();

    let capped = cluster.spawn(&format!("--cpus 0.5 --cpu-cap {busy}")).ready();
    let [used] = cpus_used([&capped.cgroup()]);
    assert!((0.3..0.7).contains(&used), "it used {used} CPUs");
    assert!(capped.stop().record.number("/evidence/cpu/throttled_micros") > 0);
}
