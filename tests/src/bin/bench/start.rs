//! Starting a container on a running local cluster, against bubblewrap with the same namespaces.

use heddle_tests::{Cluster, Mode};

use crate::report::Report;
use crate::rounds::{Effort, interleave, time};
use crate::stats::Estimate;

const HEDDLE: &str = "heddle run -- /bin/true";
pub const SANDBOX: &str =
    "bwrap --unshare-pid --unshare-ipc --ro-bind / / --proc /proc --tmpfs /tmp";

pub fn run(effort: Effort, report: &mut Report) {
    let cluster = Cluster::start(Mode::Root);
    let rounds = effort.pick(300, 20);
    let [ours, theirs] = interleave(rounds, [HEDDLE, &format!("{SANDBOX} /bin/true")], |line| {
        time(cluster.command(line))
    });

    let ratio = Estimate::of_ratio(&ours, &theirs);
    report
        .row(
            format!("`{HEDDLE}`, {rounds} rounds"),
            format!("{:.2} ms: {ratio} times", Estimate::of(&ours).median),
        )
        .peer(format!("bubblewrap: {:.2} ms", Estimate::of(&theirs).median))
        .target("at most 3 times", ratio.median <= 3.0);

    let node = &cluster.heddle("nodes --json").json().list("")[0];
    report.note(format!(
        "The node ran in {} mode (probes: {}). The peer was {}.",
        node.text("/mode"),
        node.0["probes"],
        cluster.exec("bwrap --version").exits(0).out().trim(),
    ));
}
