//! Tasks a second, in warm containers and in fresh ones, and a job of a million.

use std::process::Command;
use std::time::Instant;

use heddle_tests::{Cluster, Setup, host, wait};

use crate::peers;
use crate::report::Report;
use crate::rounds::{Effort, interleave, time};
use crate::start::SANDBOX;
use crate::stats::Estimate;

const HYPERQUEUE: &str = include_str!("hyperqueue_peer.py");

pub fn start() -> Cluster {
    Cluster::start(Setup { node_cpus: 2, ..Setup::default() })
}

pub fn rate(tasks: u32, command: Command) -> f64 {
    f64::from(tasks) * 1e3 / time(command)
}

pub fn compare(
    report: &mut Report,
    what: &str,
    ours: &[f64],
    (peer, theirs): (&str, &[f64]),
    least: f64,
) {
    let ratio = Estimate::of_ratio(ours, theirs);
    report
        .row(what, format!("{:.0} a second: {ratio} times", Estimate::of(ours).median))
        .peer(format!("{peer}: {:.0}", Estimate::of(theirs).median))
        .target(format!("at least {least} times"), ratio.median >= least);
}

/// In bytes, without mapped files.
pub fn resident(pid: u32) -> f64 {
    let status = host::read(format!("/proc/{pid}/status"));
    1024.0 * host::field(&status, "RssAnon:").trim_end_matches(" kB").parse::<f64>().unwrap()
}

pub fn warm(effort: Effort, report: &mut Report) {
    let (cluster, (tasks, rounds)) = (start(), effort.pick((5000, 7), (200, 1)));
    let python = peers::python("hyperqueue");
    cluster.share("hyperqueue_peer.py", HYPERQUEUE, 0o644);
    let ours =
        || rate(tasks, cluster.command(&format!("heddle map --array 1-{tasks} -- /bin/true")));
    let xargs =
        || rate(tasks, cluster.command(&format!("sh -c 'seq {tasks} | xargs -P2 -n1 /bin/true'")));
    // Its server listens on every interface, so it gets a network with nothing but loopback.
    let line = format!("ip link set lo up && {} hyperqueue_peer.py {tasks}", python.display());
    let hyperqueue = || {
        let output = cluster.exec(&format!("env TMPDIR=$SHARED unshare --net sh -c '{line}'"));
        f64::from(tasks) / output.exits(0).out().lines().last().unwrap().parse::<f64>().unwrap()
    };
    let rivals: [&dyn Fn() -> f64; 3] = [&ours, &xargs, &hyperqueue];
    let [ours, xargs, hyperqueue] = interleave(rounds, rivals, |rival| rival());
    let what = format!("{tasks} warm `/bin/true` tasks on two slots, {rounds} rounds");
    compare(report, &what, &ours, ("`xargs -P2`", &xargs), 0.75);
    compare(report, "The same", &ours, ("HyperQueue", &hyperqueue), 2.0);
    report.note(
        "HyperQueue is the one embedded in its Python package, with output off, timed from \
         submission to the last task. Heddle's times include its client and its containers' start."
            .into(),
    );
}

pub fn fresh(effort: Effort, report: &mut Report) {
    let (cluster, (tasks, rounds)) = (start(), effort.pick((500, 7), (20, 1)));
    let lines = [
        format!("heddle map --array 1-{tasks} --no-reuse -- /bin/true"),
        format!("sh -c 'seq {tasks} | xargs -P2 -n1 {SANDBOX} /bin/true'"),
    ];
    let [ours, theirs] = interleave(rounds, lines, |line| rate(tasks, cluster.command(line)));
    let what = format!("{tasks} tasks with `--no-reuse` on two slots, {rounds} rounds");
    compare(report, &what, &ours, ("bubblewrap", &theirs), 1.0);
}

/// A worker that does nothing runs them, so that the scheduler's part is as large as it can be.
pub fn million(effort: Effort, report: &mut Report) {
    let many = effort.pick(1_000_000, 10_000);
    let [few_rate, many_rate] = [many / 10, many].map(|tasks| {
        let cluster = start();
        cluster.share("items", "sleep=0\n".repeat(tasks as usize), 0o644);
        rate(tasks, cluster.command("heddle map --each-line items --worker -- workload worker"))
    });
    let ratio = many_rate / few_rate;
    report
        .row(
            format!("{many} no-op worker tasks"),
            format!("{many_rate:.0} a second: {ratio:.2} times"),
        )
        .peer(format!("a tenth as many: {few_rate:.0}"))
        .target("at least 0.9 times", ratio >= 0.9);

    let cluster = start();
    let scheduler = cluster.daemon("scheduler");
    let resident = || resident(scheduler);
    let ps = || {
        let times: Vec<_> = (0..21).map(|_| time(cluster.command("heddle ps"))).collect();
        Estimate::of(&times).median
    };
    let (before, idle) = (resident(), ps());
    let items: String = (0..many).map(|item| format!("/data/input/part-{item:07}.csv\n")).collect();
    cluster.share("items", items, 0o644);
    let started = Instant::now();
    time(cluster.command("heddle map --each-line items --detach -- workload hold"));
    let sent = started.elapsed().as_secs_f64();
    wait::until("its containers", || cluster.heddle("ps --json").json().0[0]["containers"] == 2);
    let each = (resident() - before) / f64::from(many);
    report
        .row(
            format!("Scheduler memory for each of {many} waiting tasks with 28-byte items"),
            format!("{each:.0} bytes; they were sent in {sent:.1} s"),
        )
        .target("under 200 bytes", each < 200.0);
    report
        .row("`heddle ps` meanwhile", format!("{:.1} ms", ps()))
        .peer(format!("idle: {idle:.1} ms"));
    cluster.heddle("kill last").exits(0);
}
