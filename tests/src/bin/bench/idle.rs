//! What a node spends on containers that do nothing.

use std::thread::sleep;
use std::time::{Duration, Instant};

use heddle_tests::{Cluster, Setup, host, wait};
use nix::time::ClockId;
use nix::unistd::Pid;

use crate::report::Report;
use crate::rounds::Effort;

pub fn run(effort: Effort, report: &mut Report) {
    let (count, window) = effort.pick((1000, 20), (50, 2));
    let cluster = Cluster::start(Setup { node_mem: "16G", ..Setup::default() });
    let [agent, executor] = ["agent", "executor"].map(|role| cluster.daemon(role));
    let resident = || {
        let [agent, executor] = [agent, executor].map(|pid| kib(pid, "Rss:") / 1024.0);
        format!("agent {agent:.1} MiB, executor {executor:.1} MiB")
    };
    report.row("Resident size with no container", resident());

    let start = |_| cluster.stdout("--detach --mem 16M --cpus 0.01 -- sleep 600");
    let applications: Vec<_> = (0..count).map(start).collect();
    let keepers = wait::some("every container to run", || keepers(&cluster, count));

    let [agent_cpu, keepers_cpu] = cpu_percent([&[agent], &keepers], Duration::from_secs(window));
    let with = |measure: &str| format!("{measure} with {count} idle containers");
    report
        .row(with(&format!("Agent's CPU over {window} s")), format!("{agent_cpu:.3}% of a core"))
        .target("under 0.5%", agent_cpu < 0.5);
    report.row(with("All keepers' CPU"), format!("{keepers_cpu:.3}% of a core"));
    let pss: f64 = keepers.iter().chain([&agent, &executor]).map(|&pid| kib(pid, "Pss:")).sum();
    report.row(
        with("PSS of keepers, agent and executor"),
        format!("{:.0} KiB a container", pss / count as f64),
    );
    report.row(with("Resident size"), resident());

    assert!(keepers.iter().all(|&pid| host::is_alive(pid)), "a container ended early");
    for application in applications {
        cluster.heddle(&format!("kill {application}")).exits(0);
    }
}

/// The parents of the containers' first processes, once there are `count` of them.
fn keepers(cluster: &Cluster, count: usize) -> Option<Vec<u32>> {
    let rows = cluster.heddle("ps --json").json().list("");
    let parents = rows.iter().filter_map(|row| host::parent(row.0["pid"].as_u64()? as u32));
    Some(parents.collect::<Vec<_>>()).filter(|keepers| keepers.len() == count)
}

/// The share of one core that each group uses, by clocks that count nanoseconds and not ticks.
fn cpu_percent(groups: [&[u32]; 2], window: Duration) -> [f64; 2] {
    let clock = |&pid: &u32| ClockId::pid_cpu_clock_id(Pid::from_raw(pid as i32))?.now();
    let used = |group: &[u32]| -> Duration {
        group.iter().map(|pid| Duration::from(clock(pid).unwrap())).sum()
    };
    let (before, started) = (groups.map(used), Instant::now());
    sleep(window);
    let elapsed = started.elapsed();
    [0, 1].map(|group| 100.0 * (used(groups[group]) - before[group]).div_duration_f64(elapsed))
}

fn kib(pid: u32, key: &str) -> f64 {
    let rollup = host::read(format!("/proc/{pid}/smaps_rollup"));
    host::field(&rollup, key).trim_end_matches(" kB").parse().unwrap()
}
