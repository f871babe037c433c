//! The network fails and heals, and every container is counted once.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use heddle_tests::{Fleet, Job, host, wait};
use serde_json::json;

use super::setup;
use crate::case::Case;

const NODE_TIMEOUT: Duration = Duration::from_secs(3);

pub fn cases() -> Vec<Case> {
    vec![case!(one_node_is_cut_off_briefly_and_then_for_long), case!(the_switch_reboots)]
}

fn fleet() -> Fleet {
    Fleet::start(setup(3, &format!("node_timeout = \"{NODE_TIMEOUT:?}\"")))
}

/// It runs until the gate opens.
fn place<'a>(fleet: &'a Fleet, node: u32, gate: &str) -> Job<'a> {
    let job =
        fleet.spawn(&format!("--prefer-node node-{node} -- workload ready await=$SHARED/{gate}"));
    job.row(|row| row["node"] == format!("node-{node}"));
    job.ready()
}

fn assert_settled(fleet: &Fleet, containers: usize) {
    let is_idle = json!({"state": "running", "containers": 0, "allocated_memory_bytes": 0});
    wait::until("idle nodes", || fleet.nodes().iter().all(|node| node.matches(&is_idle)));
    let records = fleet.records("");
    let distinct: BTreeSet<_> = records.iter().map(|record| record.text("/container")).collect();
    assert_eq!((records.len(), distinct.len()), (containers, containers), "{records:?}");
    fleet.heddle("audit verify").exits(0);
}

fn one_node_is_cut_off_briefly_and_then_for_long() {
    let fleet = fleet();
    let bystander = place(&fleet, 2, "end");
    let (quick, attended) = (place(&fleet, 1, "quick"), place(&fleet, 1, "never"));
    let (quick_pid, attended_pid) = (quick.pid(), attended.pid());
    let line =
        "run --detach --mem 64M --name detached --prefer-node node-1 -- workload await=$SHARED/end";
    let detached = fleet.heddle(line).exits(0).out();
    wait::until("three containers", || fleet.await_node(1, "running").number("/containers") == 3);

    fleet.network.cut(1);
    fleet.open_gate("quick");
    wait::until("the job to end", || !host::is_alive(quick_pid));
    fleet.network.heal(1);
    quick.finish().exited(0);

    fleet.network.cut(1);
    fleet.await_node(1, "lost");
    attended.finish().is(125, json!({"cause": "node_lost"}));
    fleet.run("-- true").exited(0);
    assert!(host::is_alive(attended_pid));
    fleet.network.heal(1);
    wait::until("the container that was given up to end", || !host::is_alive(attended_pid));

    fleet.open_gate("end");
    fleet.heddle(&format!("wait {detached}")).exits(0);
    bystander.finish().exited(0);
    assert_settled(&fleet, 5);
}

fn the_switch_reboots() {
    let fleet = fleet();
    let jobs = [1, 2, 3].map(|node| place(&fleet, node, "go"));
    (1..=3).for_each(|node| fleet.network.cut(node));
    let cut = Instant::now();
    fleet.open_gate("go");
    wait::until("the timeout to be well past", || {
        let nodes = fleet.nodes();
        assert!(nodes.iter().all(|node| node.text("/state") != "lost"), "{nodes:?}");
        cut.elapsed() > NODE_TIMEOUT * 3 / 2
    });
    (1..=3).for_each(|node| fleet.network.heal(node));
    for job in jobs {
        job.finish().exited(0);
    }
    assert_settled(&fleet, 3);
}
