//! Bytes across a scatter-gather edge between two nodes, against a plain copy of the same files.

use heddle_tests::{Cluster, MIB, Setup, noise};

use crate::dags::share_pair;
use crate::report::Report;
use crate::rounds::{Effort, interleave, time};

/// On each side of the edge.
const TASKS: u32 = 8;

pub fn run(effort: Effort, report: &mut Report) {
    let (partition_mib, rounds) = effort.pick((8, 6), (1, 1));
    let cluster = Cluster::start(Setup { nodes: 2, node_cpus: 1, ..Setup::default() });
    cluster.share("partition", noise((partition_mib * MIB) as usize), 0o644);
    let (shared, bytes) = (cluster.shared(""), u64::from(TASKS) * partition_mib * MIB);
    let (shared, each) = (shared.display(), format!("seq 0 {}", TASKS - 1));
    let write = format!("for n in $({each}); do cat {shared}partition >$1/$n; done");
    let read = format!("cat $* >/dev/null; test $(($(stat -Lc %s $* | paste -sd+))) = {bytes}");
    cluster.share("write", write, 0o644);
    cluster.share("read", read, 0o644);

    let producer = format!("['sh', '-c', 'sh -e {shared}write $HEDDLE_OUTPUTS/b']");
    let consumer = format!("['sh', '-c', 'sh -e {shared}read $HEDDLE_INPUTS/a/*']");
    share_pair(&cluster, "job", [(TASKS, &producer), (TASKS, &consumer)], "scatter-gather");
    let steps =
        ["mkdir out/@; sh -e write out/@", "cp -r --reflink=never out/@ in", "sh -e read in/*/@"];
    let steps = steps.map(|step| format!("{each} | xargs -P2 -I@ sh -ec '{step}'\n")).concat();
    cluster.share("copy", format!("mkdir out in\n{steps}rm -r out in"), 0o644);

    let mib = (u64::from(TASKS) * bytes / MIB) as f64;
    let [ours, theirs] = interleave(rounds, ["heddle submit --wait job", "sh -e copy"], |line| {
        mib * 1e3 / time(cluster.command(line))
    });
    report
        .compare("Shuffle throughput", (&ours, "MiB a second"), (&theirs, "`cp`"), None)
        .given(format!("{mib} MiB from {TASKS} tasks to {TASKS}, on two nodes"));
}
