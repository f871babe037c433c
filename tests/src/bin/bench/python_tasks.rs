//! No-op calls through `heddle.Executor`, against Dask, each with two warm workers.

use std::collections::BTreeMap;

use heddle_tests::{Cluster, Mode};

use crate::peers::{self, DASK};
use crate::report::{Bound, Report, count};
use crate::rounds::{Effort, interleave};

const PACKAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../python");

pub fn run(effort: Effort, report: &mut Report) {
    let (tasks, rounds) = effort.pick((2000, 6), (200, 1));
    let (python, cluster) = (peers::python_with_dask(), Cluster::start(Mode::Root));
    peers::install(&python, PACKAGE);
    cluster.share("tasks.py", include_str!("python_tasks.py"), 0o644);

    let mut lone = BTreeMap::<_, Vec<f64>>::new();
    let [ours, theirs] = interleave(rounds, ["heddle", "dask"], |&rival| {
        let line = format!("'{}' tasks.py {rival} {tasks}", python.display());
        let figures = peers::figures(&cluster, &line);
        lone.entry(rival).or_default().push(figures[1]);
        figures[0]
    });

    let (title, peer) = ("Python no-op tasks, against Dask", format!("Dask {DASK}"));
    report
        .compare(title, (&ours, "a second"), (&theirs, &peer), Bound::AtLeast(5.0))
        .given(format!("{} tasks on two workers", count(tasks)));
    let [ours, theirs] = ["heddle", "dask"].map(|rival| &lone[rival][1..]);
    report.compare("One `submit().result()`", (ours, "ms"), (theirs, &peer), None);
}
