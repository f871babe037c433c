//! Tasks a second, in warm containers and in fresh ones.

use std::process::Command;

use heddle_tests::{Cluster, Setup, host};

use crate::peers::{self, HYPERQUEUE, SANDBOX};
use crate::report::{Bound, Report, count};
use crate::rounds::{Effort, interleave, time};

const RATE: &str = "a second";

pub fn start() -> Cluster {
    Cluster::start(Setup { node_cpus: 2, ..Setup::default() })
}

pub fn rate(tasks: u32, command: Command) -> f64 {
    f64::from(tasks) * 1e3 / time(command)
}

/// Runs a command so many times on two slots. With `-I` it gets no argument, as under Heddle: one
/// would make `true` load a locale.
fn xargs(cluster: &Cluster, tasks: u32, command: &str) -> f64 {
    rate(tasks, cluster.command(&format!("sh -c 'seq {tasks} | xargs -P2 -I@ {command}'")))
}

fn map(cluster: &Cluster, tasks: u32, options: &str) -> f64 {
    rate(tasks, cluster.command(&format!("heddle map --array 1-{tasks} {options} -- /bin/true")))
}

pub fn warm(effort: Effort, report: &mut Report) {
    let (cluster, (tasks, rounds)) = (start(), effort.pick((2000, 6), (200, 1)));
    let python = peers::python(&format!("hyperqueue=={HYPERQUEUE}"));
    cluster.share("peer.py", include_str!("hyperqueue_peer.py"), 0o644);
    // The standalone program is the faster, but no package has it.
    let hq = host::which("hq").map(|path| format!("'{}'", path.display()));
    let (peer, hq) = match hq {
        Some(hq) => (format!("HyperQueue, `{}`", peers::version(&cluster, &hq)), hq),
        None => (format!("HyperQueue {HYPERQUEUE}, from PyPI"), String::new()),
    };
    let hyperqueue = || {
        let line = format!("'{}' peer.py {tasks} {hq}", python.display());
        f64::from(tasks) / peers::figures(&cluster, &peers::offline(&line))[0]
    };
    let rivals: [&dyn Fn() -> f64; 3] =
        [&|| map(&cluster, tasks, ""), &|| xargs(&cluster, tasks, "/bin/true"), &hyperqueue];
    let [ours, xargs, hyperqueue] = interleave(rounds, rivals, |rival| rival());
    for (name, theirs, least) in [
        ("HyperQueue", (&hyperqueue[..], &*peer), 2.0),
        ("`xargs -P`", (&xargs, &peers::version(&cluster, "xargs")), 0.75),
    ] {
        let title = format!("Warm `/bin/true` tasks, against {name}");
        report
            .compare(title, (&ours, RATE), theirs, Bound::AtLeast(least))
            .given(format!("{} tasks on two slots", count(tasks)));
    }
}

pub fn fresh(effort: Effort, report: &mut Report) {
    let (cluster, (tasks, rounds)) = (start(), effort.pick((400, 7), (20, 1)));
    let rivals: [&dyn Fn() -> f64; 2] = [&|| map(&cluster, tasks, "--no-reuse"), &|| {
        xargs(&cluster, tasks, &format!("{SANDBOX} /bin/true"))
    }];
    let [ours, theirs] = interleave(rounds, rivals, |rival| rival());
    let (title, peer) = ("Fresh containers, against bubblewrap", peers::version(&cluster, "bwrap"));
    report
        .compare(title, (&ours, RATE), (&theirs, &peer), Bound::AtLeast(1.0))
        .given(format!("{tasks} tasks on two slots"));
}
