//! What the probes cost: on a loop that only faults pages, and on a C build.
//!
//! A node never lets go of its probes while it has a container. So they are taken over from one
//! node, which is then stopped, and switched on and off above the containers of another, which has
//! none of its own.

mod bpf;
mod switch;
mod worker;

use heddle_tests::{Cluster, MIB, Mode};

use self::switch::{Setting, Switch};
use self::worker::Worker;
use crate::report::{Bound, Report};
use crate::rounds::{Effort, interleave};
use crate::stats::{Estimate, median, paired};

const LOOP_MIB: u64 = 32;
const SOURCE_FILES: usize = 8;
const FUNCTIONS_IN_FILE: usize = 6;

/// For each line that it reads, builds the sources and prints the nanoseconds that it took.
const BUILD: &str = r#"while read -r _; do
    started=$(date +%s%N)
    cc -O2 -o program "$1"/*.c && ./program || exit
    echo $(($(date +%s%N) - started))
done"#;

pub fn run(effort: Effort, report: &mut Report) {
    let mut switch = Switch::take_over(Cluster::start(Mode::Root));
    let cluster = Cluster::start(Mode::Sampling);

    let (line, rounds) = (format!("workload faults={LOOP_MIB}"), effort.pick(150, 10));
    fault_loop(&mut switch, Worker::inside(&cluster, &line), rounds, report);
    fault_loop(&mut switch, Worker::outside(&cluster, &line), rounds, report);
    build(&mut switch, &cluster, effort.pick(30, 2), report);

    if switch.met_others() {
        report.note("Another node's probes were loaded, which spoils the probes' baseline.".into());
    }
}

fn fault_loop(switch: &mut Switch, mut worker: Worker, rounds: usize, report: &mut Report) {
    let settings = [Setting::Off, Setting::Empty, Setting::Heddle];
    let [off, empty, heddle] = interleave(rounds, settings, |&setting| {
        switch.time(setting, &mut worker, (LOOP_MIB - 1) * MIB)
    });
    let [empty, heddle] = [empty, heddle].map(|times| paired(&times, &off, percent_more));
    let beyond = Estimate::of(&paired(&heddle, &empty, |heddle, empty| heddle - empty));
    let place = if worker.cgroup.is_some() { "inside" } else { "outside" };
    report
        .row(
            format!("Probes' cost to page faults {place} a container"),
            format!("{}%: {beyond} points more", Estimate::of(&heddle)),
        )
        .given(format!("{rounds} rounds"))
        .peer(format!("an empty program: {}%", Estimate::of(&empty)))
        .target(beyond.median, Bound::AtMost(2.0), " points more")
        .spoil_if(switch.met_others());
}

fn build(switch: &mut Switch, cluster: &Cluster, rounds: usize, report: &mut Report) {
    cluster.share("build.sh", BUILD, 0o644);
    cluster.share("main.c", "int main(void) { return 0; }\n", 0o644);
    for file in 0..SOURCE_FILES {
        cluster.share(&format!("part{file}.c"), source(file), 0o644);
    }
    let mut worker = Worker::inside(cluster, "sh $SHARED/build.sh $SHARED");
    let [off, heddle] = interleave(rounds, [Setting::Off, Setting::Heddle], |&setting| {
        switch.time(setting, &mut worker, MIB)
    });
    let cost = Estimate::of(&paired(&heddle, &off, percent_more));
    report
        .row("Probes' cost to a C build", format!("{cost}%"))
        .given(format!("{rounds} rounds"))
        .peer(format!("no probes: {:.0} ms a build", median(&off)))
        .target(cost.median, Bound::Under(2.0), "%")
        .spoil_if(switch.met_others());
}

fn percent_more(time: f64, baseline: f64) -> f64 {
    100.0 * (time / baseline - 1.0)
}

/// A short file with the usual headers. Short files mean many processes, which is the hard case.
fn source(file: usize) -> String {
    let function = |n| {
        format!(
            "int digest_{file}_{n}(const char *text) {{
                unsigned sum = {n};
                for (size_t i = 0; i < strlen(text); i++)
                    sum = text[i] % {n} ? sum * 31 + text[i] : sum ^ strtoul(text + i, NULL, 10);
                return printf(\"%u\\n\", sum);
            }}\n"
        )
    };
    let functions: String = (2..).take(FUNCTIONS_IN_FILE).map(function).collect();
    format!("#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n{functions}")
}
