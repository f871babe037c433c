//! How far past its limit a full-speed allocator gets: under Heddle, Dask's nanny and a poll.

use std::thread::sleep;
use std::time::Duration;

use heddle_tests::{Cluster, MIB, Mode, Process, host};
use procfs::{Current, Meminfo};

use crate::peers::{self, DASK};
use crate::reaction::{DEAF, LIMIT_MIB, Trial};
use crate::report::{Bound, Report, count, figure};
use crate::rounds::{Effort, time};
use crate::stats::percentile;

const HEADROOM_MIB: f64 = 32.0;
/// YARN's default.
const POLL: Duration = Duration::from_secs(3);

pub fn run(effort: Effort, report: &mut Report) {
    let (trials, nanny_trials, poll_trials) = effort.pick((30, 6, 4), (2, 2, 1));
    let cluster = Cluster::start(Mode::Root);
    // Nothing may stop the peers' allocators in time, so they stop by themselves.
    let spare = Meminfo::current().unwrap().mem_available.unwrap() / MIB / 2;
    let bound_mib = effort.pick(8192, 1024).min(spare);
    // Memory that a virtual machine has not touched yet is slow, which would flatter all three.
    time(cluster.command(&format!("workload anon={bound_mib}")));

    let ours: Vec<_> = (0..trials).map(|_| Trial::run(&cluster, DEAF).used as f64).collect();
    cluster.share("nanny.py", include_str!("dask_nanny.py"), 0o644);
    let python = peers::python_with_dask();
    let line = format!("'{}' nanny.py {LIMIT_MIB} {bound_mib} {nanny_trials}", python.display());
    let nanny = peers::figures(&cluster, &peers::offline(&line));
    let phases = (0..poll_trials).map(|trial| POLL * (2 * trial + 1) / (2 * poll_trials));
    let poll: Vec<_> = phases.map(|phase| polled(&cluster, bound_mib, phase)).collect();

    let excess = |used: &[f64], percent| percentile(used, percent) / MIB as f64 - LIMIT_MIB as f64;
    let describe = |used: &[f64]| {
        let [p50, worst] = [50, 100].map(|percent| figure(excess(used, percent)));
        format!("p50 {p50} MiB, worst {worst} MiB of {}", used.len())
    };
    report
        .row("Memory past the limit, at worst", describe(&ours))
        .given(format!("{LIMIT_MIB} MiB, with {HEADROOM_MIB} of headroom"))
        .peer(format!(
            "Dask {DASK}'s nanny: {}. A {} s poll: {}",
            describe(&nanny),
            POLL.as_secs(),
            describe(&poll)
        ))
        .target(excess(&ours, 100), Bound::AtMost(HEADROOM_MIB + 8.0), " MiB");
    let bounded =
        nanny.iter().chain(&poll).filter(|&&used| used >= (bound_mib * MIB) as f64).count();
    if bounded > 0 {
        let bound = count(bound_mib as f64);
        report.note(format!(
            "In {bounded} of the peers' trials the allocator stopped by itself, at {bound} MiB."
        ));
    }
}

/// The bytes that an allocator holds when a poll first finds it over the limit. The first poll comes
/// at `phase`, and the kill is taken to need no time.
fn polled(cluster: &Cluster, bound_mib: u64, phase: Duration) -> f64 {
    let allocator =
        Process::spawn(&mut cluster.command(&format!("workload anon={bound_mib} hold")));
    sleep(phase);
    loop {
        let resident = host::memory(allocator.pid(), "status", "RssAnon:");
        if resident > LIMIT_MIB * MIB {
            return resident as f64;
        }
        sleep(POLL);
    }
}
