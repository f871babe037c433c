//! Word count on three nodes gives what `sort | uniq -c` does, whatever befalls it.

use std::fs;

use heddle_tests::{Cluster, Process, host, wait};
use nix::sys::signal::Signal;
use serde_json::json;

use super::{EXAMPLES, attempts, await_file, describe, edge, three_nodes, vertex};
use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![
        case!(the_examples_run).host_only(),
        case!(a_node_dies_in_mid_shuffle).host_only(),
        case!(the_scheduler_dies_in_mid_shuffle).host_only(),
        case!(a_straggler_is_outrun).host_only(),
    ]
}

/// Whichever task of `sum` is first waits with its inputs in hand. The others have yet to fetch
/// theirs, since each needs the vertex's one slot and a container of its own.
const HOLD_FIRST: &str = "touch $SHARED/held; workload await=$SHARED/go";

/// The example, with a script ahead of each command. Totals are printed, and come back as files.
fn describe_with(cluster: &Cluster, keys: &str, before_count: &str, before_sum: &str) {
    let files = ["wordcount/count.py", "wordcount/sum.py", "../../LICENSE#text"];
    let files = files.map(|name| format!("{EXAMPLES}/{name}"));
    let count = format!("{before_count}; /usr/bin/python3 count.py");
    let sum = format!("{before_sum}; /usr/bin/python3 sum.py > sum-$I; cat sum-$I");
    describe(
        cluster,
        &[
            &format!("file = {files:?}\n{keys}"),
            &vertex("count", "tasks = 8", &count),
            &vertex("sum", "tasks = 3\nslots = 1\nno_reuse = true\noutput = 'sum-*'", &sum),
            &edge("count", "sum", "scatter-gather"),
        ],
    );
}

#[track_caller]
fn assert_counts(cluster: &Cluster, found: &str) {
    let words = format!("tr -s [:space:] '\\n' < '{EXAMPLES}/../../LICENSE' | grep .");
    cluster.share("expect.sh", format!("export LC_ALL=C; set -f; {words} | sort | uniq -c"), 0o644);
    let expected = cluster.exec("sh expect.sh").exits(0).out();
    let [mut found, mut expected] = [found, &expected].map(|it| it.lines().collect::<Vec<_>>());
    found.sort_unstable();
    expected.sort_unstable();
    assert!(expected.len() > 500 && found == expected, "{found:?}\nis not {expected:?}");
}

#[track_caller]
fn assert_fetched_counts(cluster: &Cluster) {
    cluster.heddle("fetch last --output-dir out").exits(0);
    let files = host::entries(cluster.shared("out"));
    assert_counts(cluster, &files.iter().flat_map(fs::read_to_string).collect::<String>());
}

fn the_examples_run() {
    let cluster = three_nodes("");
    let counted = cluster.heddle(&format!("submit '{EXAMPLES}/wordcount/job.toml' --wait"));
    assert_counts(&cluster, &counted.exits(0).out());
    let path = cluster.heddle("why last --json").json().list("/critical_path");
    assert_eq!([&path[0], path.last().unwrap()].map(|it| it.text("/vertex")), ["count", "sum"]);
    cluster.heddle("why last").mentions(&["critical path", "count (scatter-gather)", "8 of 8"]);
    let success = json!({"cat": "attempt", "args": {"outcome": "succeeded"}});
    let events = cluster.heddle("tasks last --trace").json().list("/traceEvents");
    assert_eq!(events.iter().filter(|it| it.matches(&success)).count(), 10);

    let joined =
        cluster.heddle(&format!("submit '{EXAMPLES}/join/job.toml' --wait --output-dir out"));
    let mut containers: Vec<_> =
        attempts(&cluster, json!({"vertex": "join", "outcome": "succeeded"}))
            .iter()
            .map(|it| it.text("/container").to_owned())
            .collect();
    containers.sort();
    containers.dedup();
    joined.exits(0).prints("indexing the products\n".repeat(containers.len()));
    assert!(containers.len() < 4, "no container was reused");
    let expected = [
        "joined-east.csv=101,shuttle,2",
        "joined-north.csv=201,reed,5\n202,bobbin,40",
        "joined-south.csv=301,bobbin,12",
        "joined-west.csv=401,reed,1\n402,shuttle,3",
    ];
    assert_eq!(super::files(&cluster, "out"), expected);
}

fn a_node_dies_in_mid_shuffle() {
    let cluster = three_nodes("node_timeout = '3s'");
    describe_with(&cluster, "", "true", HOLD_FIRST);
    cluster.heddle("submit job.toml").exits(0);
    await_file(&cluster, "held");
    let node =
        attempts(&cluster, json!({"vertex": "count", "outcome": "succeeded"})).pop().unwrap();
    let daemons = cluster.heddle("local status --json").json().list("/daemons");
    let [executor, agent] = ["executor", "agent"].map(|role| {
        let is_it = json!({"role": role, "node": node.text("/node")});
        daemons.iter().find(|it| it.matches(&is_it)).unwrap().number("/pid") as u32
    });
    cluster.signal(executor, Signal::SIGKILL);
    wait::until("its agent to die with it", || !host::is_alive(agent));
    cluster.open_gate("go");
    // `heddle wait` would bring the node back.
    cluster.heddle("tasks last --follow").exits(0);
    let lost = attempts(&cluster, json!({"outcome": "output_lost", "node": node.text("/node")}));
    assert!(!lost.is_empty(), "{}", cluster.heddle("tasks last"));
    cluster.start_daemons();
    assert_counts(&cluster, &cluster.heddle("wait last").exits(0).out());
    assert_fetched_counts(&cluster);
}

fn the_scheduler_dies_in_mid_shuffle() {
    let cluster = three_nodes("");
    cluster.share("ran", "", 0o666);
    describe_with(&cluster, "", "echo $I >> $SHARED/ran", HOLD_FIRST);
    let client = Process::spawn(&mut cluster.command("heddle submit job.toml --wait"));
    await_file(&cluster, "held");
    let scheduler = cluster.daemon("scheduler");
    cluster.signal(scheduler, Signal::SIGKILL);
    wait::until("the scheduler to die", || !host::is_alive(scheduler));
    cluster.open_gate("go");
    cluster.start_daemons();
    assert_counts(&cluster, &client.finish().exits(0).out());
    assert_eq!(host::read(cluster.shared("ran")).lines().count(), 8, "a producer ran again");
    assert_fetched_counts(&cluster);
}

fn a_straggler_is_outrun() {
    let cluster = three_nodes("");
    // It has written a wrong partition, and never ends.
    let straggle = "test $I.$HEDDLE_ATTEMPT != 0.1 || { echo 9 wrong > $HEDDLE_OUTPUTS/sum/0; workload hold; }";
    describe_with(&cluster, "speculate = true", straggle, "true");
    assert_counts(&cluster, &cluster.heddle("submit job.toml --wait").exits(0).out());
    let copy =
        json!({"vertex": "count", "index": 0, "kind": "speculative", "outcome": "succeeded"});
    let loser = json!({"vertex": "count", "index": 0, "kind": "first", "outcome": "killed"});
    let [copy, loser] = [copy, loser].map(|wanted| attempts(&cluster, wanted));
    assert!(copy.len() == 1 && loser.len() == 1, "{}", cluster.heddle("tasks last"));
    assert_ne!(copy[0].text("/node"), loser[0].text("/node"));
    cluster.assert_no_containers();
}
