//! Starting a container on a running local cluster, against bubblewrap with the same namespaces.

use heddle_tests::{Cluster, Mode};

use crate::peers::{self, SANDBOX};
use crate::report::{Bound, Report};
use crate::rounds::{Effort, interleave, time};

const HEDDLE: &str = "heddle run -- /bin/true";

pub fn run(effort: Effort, report: &mut Report) {
    let cluster = Cluster::start(Mode::Root);
    let rounds = effort.pick(300, 20);
    let [ours, theirs] = interleave(rounds, [HEDDLE, &format!("{SANDBOX} /bin/true")], |line| {
        time(cluster.command(line))
    });
    let peer = peers::version(&cluster, "bwrap");
    report.compare(format!("One `{HEDDLE}`"), (&ours, "ms"), (&theirs, &peer), Bound::AtMost(3.0));
}
