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
/// A node takes its first look at each container's log folder at this pace.
const LOOK: Duration = Duration::from_millis(255);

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

    let (title, began) =
        (format!("{} idle containers", report::count(count as f64)), Instant::now());
    let ours = [&daemons[..], &keepers].concat();
    for (when, after) in [("while they are new", 0), ("later", count as u32)] {
        sleep((LOOK * after).saturating_sub(began.elapsed()));
        let cpu = cpu_percent(&ours, Duration::from_secs(window));
        report
            .row(format!("{title}: CPU, {when}"), format!("{cpu:.3}%"))
            .given(format!("keepers, helpers and all three daemons, over {window} s"))
            .target(cpu, Bound::Under(0.5), "% of a core");
    }
    let each = ours.iter().map(|&pid| mib(pid, "Pss:")).sum::<f64>() / count as f64;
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

/// The share of one core that they use, with the children that they reap.
fn cpu_percent(pids: &[u32], window: Duration) -> f64 {
    let used_by = |&pid: &u32| {
        // This clock counts nanoseconds. Children are counted only in hundredths of a second.
        let own = ClockId::pid_cpu_clock_id(Pid::from_raw(pid as i32)).and_then(ClockId::now);
        let ticks = host::stat(pid).map(|it| it.cutime + it.cstime).unwrap() as u64;
        Duration::from(own.unwrap()) + Duration::from_millis(10 * ticks)
    };
    let used = || pids.iter().map(used_by).sum::<Duration>();
    let (before, started) = (used(), Instant::now());
    sleep(window);
    100.0 * (used() - before).div_duration_f64(started.elapsed())
}

fn mib(pid: u32, key: &str) -> f64 {
    host::memory(pid, "smaps_rollup", key) as f64 / MIB as f64
}
