//! No-op calls through `heddle.Executor`, against Dask, each with two warm workers.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use heddle_tests::{Cluster, Mode};

use crate::peers;
use crate::report::Report;
use crate::rounds::{Effort, interleave, time};
use crate::stats::Estimate;

const DASK: &str = "2026.11.0";
const PACKAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../python");

pub fn run(effort: Effort, report: &mut Report) {
    let (count, rounds) = effort.pick((10_000, 5), (200, 1));
    let (python, cluster) = (install(), Cluster::start(Mode::Root));
    cluster.share("tasks.py", include_str!("python_tasks.py"), 0o644);

    let mut lone = BTreeMap::<_, Vec<f64>>::new();
    let [ours, theirs] = interleave(rounds, ["heddle", "dask"], |&rival| {
        let mut command =
            cluster.command(&format!("'{}' tasks.py {rival} {count}", python.display()));
        let output = command.stderr(Stdio::inherit()).output().unwrap();
        assert!(output.status.success(), "{command:?}: {}", output.status);
        let printed = String::from_utf8(output.stdout).unwrap();
        let (rate, milliseconds) = printed.trim().split_once(' ').unwrap();
        lone.entry(rival).or_default().push(milliseconds.parse().unwrap());
        rate.parse().unwrap()
    });

    let ratio = Estimate::of_ratio(&ours, &theirs);
    let median = |series: &[f64]| Estimate::of(series).median;
    report
        .row(
            format!("{count} no-op Python tasks on two workers, {rounds} rounds"),
            format!("{:.0} a second: {ratio} times", median(&ours)),
        )
        .peer(format!("Dask {DASK}: {:.0} a second", median(&theirs)))
        .target("at least 5 times", ratio.median >= 5.0);
    report
        .row("One `submit().result()`", format!("{:.1} ms", median(&lone["heddle"][1..])))
        .peer(format!("{:.1} ms", median(&lone["dask"][1..])));
}

/// A Python that has Dask, and the package as it is in the checkout.
fn install() -> PathBuf {
    let python = peers::python(&format!("dask[distributed]=={DASK}"));
    let mut pip = Command::new(&python);
    pip.args(["-m", "pip", "install", "--quiet", PACKAGE]);
    time(pip);
    python
}
