//! How soon a container that passes its memory limit is told.
//!
//! The workload holds the stopwatch, so these figures do not rest on what Heddle says of itself.

use std::time::{SystemTime, UNIX_EPOCH};
use std::{fs, thread};

use heddle_tests::{Cluster, Json, MIB, Setup};
use serde_json::json;

use crate::report::{Bound, Report, Row};
use crate::rounds::Effort;
use crate::stats::percentile;

pub const LIMIT_MIB: u64 = 256;

/// A limit, and the workload's steps that take it well past the ceiling at full speed.
#[derive(Clone, Copy)]
pub struct Growth {
    limit_mib: u64,
    steps: &'static str,
}

const ALONE: Growth = Growth { limit_mib: LIMIT_MIB, steps: "anon=512" };
const TOGETHER: Growth = Growth { limit_mib: LIMIT_MIB, steps: "fork=4 anon=128" };
const COPYING: Growth = Growth { limit_mib: LIMIT_MIB, steps: "anon=160 fork=2 dirty" };
const LARGE: Growth = Growth { limit_mib: 4096, steps: "anon=5120" };
pub const DEAF: Growth = Growth { limit_mib: LIMIT_MIB, steps: "ignore=TERM anon=512" };

pub fn run(effort: Effort, report: &mut Report) {
    let cluster = Cluster::start(Setup { node_mem: "8G", ..Setup::default() });
    let trials = |growth, count: usize| -> Vec<_> {
        (0..effort.pick(count, count.div_ceil(20))).map(|_| Trial::run(&cluster, growth)).collect()
    };

    // Memory that a virtual machine has not touched yet is slow, which would flatter Heddle.
    trials(ALONE, 3);
    let cpus = thread::available_parallelism().unwrap();
    let neighbour = cluster.spawn(&format!("-- workload ready spin={cpus},300000")).ready();
    judge(report, "every CPU busy", &trials(ALONE, 200));
    neighbour.stop();
    judge(report, "CPUs idle", &trials(ALONE, 100));
    judge(report, "four processes", &trials(TOGETHER, 100));
    describe(report, "copy-on-write growth", &trials(COPYING, 20));
    describe(report, "a large limit", &trials(LARGE, 2));
}

fn judge(report: &mut Report, case: &str, trials: &[Trial]) {
    let p99 = percentile(&delays(trials), 99);
    describe(report, case, trials).target(p99, Bound::AtMost(10.0), " ms at p99");
}

fn describe<'a>(report: &'a mut Report, case: &str, trials: &[Trial]) -> &'a mut Row {
    let count = trials.len();
    let unheard = trials.iter().filter(|trial| trial.signalled.is_none()).count();
    if unheard > 0 {
        report.note(format!(
            "With {case}, {unheard} of {count} were ended before their handler ran. They count up to \
             the SIGTERM in Heddle's record, or else its SIGKILL."
        ));
    }
    let early = trials.iter().filter(|trial| trial.delay().is_none()).count();
    if early > 0 {
        report.note(format!(
            "With {case}, {early} of {count} were signalled before their own count, which leaves out \
             kernel memory, had passed the limit. They count as 0 ms."
        ));
    }
    let [p50, p99, most] = [50, 99, 100].map(|percent| percentile(&delays(trials), percent));
    let sending: Vec<_> =
        trials.iter().map(|it| it.since_crossing(it.sent()).unwrap_or(0.0)).collect();
    let sent = percentile(&sending, 99);
    report
        .row(
            format!("Limit to SIGTERM, with {case}"),
            format!(
                "p50 {p50:.2} ms, p99 {p99:.2} ms, worst {most:.2} ms; sent at p99 {sent:.2} ms"
            ),
        )
        .given(format!("{} MiB, {count} trials", trials[0].limit_mib))
}

fn delays(trials: &[Trial]) -> Vec<f64> {
    trials.iter().map(|trial| trial.delay().unwrap_or(0.0)).collect()
}

/// What the workload's `stopwatch` step left in its file. Times are nanoseconds since the epoch.
pub struct Trial {
    limit_mib: u64,
    pub used: u64,
    crossed: Option<u64>,
    signalled: Option<u64>,
    record: Json,
}

impl Trial {
    pub fn run(cluster: &Cluster, Growth { limit_mib, steps }: Growth) -> Self {
        cluster.share("stopwatch", [0; 24], 0o666);
        let line = format!(
            "heddle run --mem {limit_mib}M --timeout 1m -- \
             workload stopwatch=$SHARED/stopwatch,{limit_mib} {steps} hold"
        );
        let output = cluster.command(&line).output().unwrap();
        assert_eq!(output.status.code(), Some(137), "{line}: {output:?}");
        let record = cluster.heddle("why last --json").json();
        record.assert(json!({"cause": "memory_limit"}));

        let bytes = fs::read(cluster.shared("stopwatch")).unwrap();
        let word = |index: usize| u64::from_ne_bytes(bytes.as_chunks().0[index]);
        let moment = |index| Some(word(index)).filter(|&nanos| nanos > 0);
        let (used, crossed, signalled) = (word(0), moment(1), moment(2));
        let trial = Self { limit_mib, used, crossed, signalled, record };
        // A false kill must not pass for a quick one.
        assert!(trial.used > limit_mib * MIB / 50 * 49, "{line}: killed at {} bytes", trial.used);
        trial
    }

    /// In milliseconds, or `None` if the signal came first.
    fn delay(&self) -> Option<f64> {
        self.since_crossing(self.signalled.unwrap_or_else(|| self.sent()))
    }

    /// When Heddle's record says that it was first signalled.
    fn sent(&self) -> u64 {
        let had_grace = self.record.0["timeline"]["sigterm"].is_string();
        nanos(self.record.time(if had_grace { "/timeline/sigterm" } else { "/timeline/sigkill" }))
    }

    fn since_crossing(&self, moment: u64) -> Option<f64> {
        Some(moment.checked_sub(self.crossed?)? as f64 / 1e6)
    }
}

fn nanos(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap().as_nanos() as u64
}
