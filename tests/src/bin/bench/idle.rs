//! What a node spends on containers that do nothing.

use std::thread::sleep;
use std::time::{Duration, Instant};

use heddle_tests::{Cluster, MIB, Setup, host, wait};
use nix::time::ClockId;
use nix::unistd::Pid;

use crate::report::{self, Bound, Report};
use crate::rounds::Effort;

/// Long enough for the agent to go idle, and then to do all that it does periodically.
const REST: Duration = Duration::from_secs(25);

pub fn run(effort: Effort, report: &mut Report) {
    let (count, window) = effort.pick((1000, 20), (50, 2));
    let cluster = Cluster::start(Setup { node_mem: "16G", ..Setup::default() });
    let daemons = ["agent", "executor", "scheduler"].map(|role| cluster.daemon(role));
    cluster.stdout("-- /bin/true");
    cluster.assert_no_containers();
    let node_mib = |key| [0, 1].map(|role| mib(daemons[role], key));
    let at_first: f64 = node_mib("Rss:").iter().sum();
    sleep(REST);
    let ([agent, executor], anonymous) = (node_mib("Rss:"), node_mib("Anonymous:"));
    let (both, anonymous) = (agent + executor, anonymous[0] + anonymous[1]);
    report
        .row(
            "Idle agent and executor, resident",
            format!(
                "{agent:.1} + {executor:.1} = {both:.1} MiB, of which {anonymous:.1} anonymous"
            ),
        )
        .given(format!("{} s after a container, which left {at_first:.1} MiB", REST.as_secs()))
        .target(both, Bound::Under(20.0), " MiB");

    let start = |_| cluster.stdout("--detach --mem 16M --cpus 0.01 -- sleep 600");
    let applications: Vec<_> = (0..count).map(start).collect();
    let keepers = wait::some("every container to run", || keepers(&cluster, count));

    let [daemons_cpu, keepers_cpu] = cpu_percent([&daemons, &keepers], Duration::from_secs(window));
    let (cpu, title) =
        (daemons_cpu + keepers_cpu, format!("{} idle containers", report::count(count as f64)));
    report
        .row(format!("{title}: CPU"), format!("{cpu:.3}%, of which {keepers_cpu:.3} in keepers"))
        .given(format!("keepers and all three daemons, over {window} s"))
        .target(cpu, Bound::Under(0.5), "% of a core");
    let each =
        keepers.iter().chain(&daemons).map(|&pid| mib(pid, "Pss:")).sum::<f64>() / count as f64;
    report
        .row(format!("{title}: our memory for each"), format!("{each:.3} MiB"))
        .given("PSS of the same")
        .target(each, Bound::Under(0.5), " MiB");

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

fn mib(pid: u32, key: &str) -> f64 {
    host::memory(pid, "smaps_rollup", key) as f64 / MIB as f64
}
