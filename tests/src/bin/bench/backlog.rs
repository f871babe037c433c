//! What the size of a job costs each of its tasks, in time and in the scheduler's memory.

use std::time::Instant;

use heddle_tests::{host, wait};

use crate::report::{Bound, Report, TENFOLD, count};
use crate::rounds::{Effort, interleave, time};
use crate::stats::median;
use crate::tasks::{rate, start};

pub fn run(effort: Effort, report: &mut Report) {
    running(effort, report);
    waiting(effort, report);
}

/// A worker that does nothing runs them, so that the scheduler's part is as large as it can be.
fn running(effort: Effort, report: &mut Report) {
    let (many, rounds) = effort.pick((150_000, 3), (2000, 1));
    let [ours, tenth] = interleave(rounds, [many, many / 10], |&tasks| {
        let cluster = start();
        cluster.share("items", "sleep=0\n".repeat(tasks as usize), 0o644);
        let map = cluster.command("heddle map --each-line items --worker -- workload worker");
        1e6 / rate(tasks, map)
    });
    report
        .compare("Ten times the tasks: one task", (&ours, "µs"), (&tenth, "a tenth"), TENFOLD)
        .given(format!("{} no-op worker tasks", count(many)));
}

fn waiting(effort: Effort, report: &mut Report) {
    let many = effort.pick(1_000_000, 10_000);
    let cluster = start();
    let scheduler = cluster.daemon("scheduler");
    let resident = || host::memory(scheduler, "status", "RssAnon:") as f64;
    let ps = || {
        let times: Vec<_> = (0..21).map(|_| time(cluster.command("heddle ps"))).collect();
        median(&times)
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
        .row("Scheduler memory for a waiting task", format!("{each:.0} bytes"))
        .given(format!("{} items of 28 bytes, sent in {sent:.1} s", count(many)))
        .target(each, Bound::Under(200.0), " bytes");
    report
        .row("`heddle ps` meanwhile", format!("{:.1} ms", ps()))
        .peer(format!("idle: {idle:.1} ms"));
    cluster.heddle("kill last").exits(0);
}
