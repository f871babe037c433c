//! Countable resources, with two ordinary devices standing in for GPUs.

use heddle_tests::{Cluster, Setup, wait};
use nix::sys::signal::SIGKILL;

use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![case!(a_container_opens_only_its_own_devices).old_vm()]
}

fn a_container_opens_only_its_own_devices() {
    let node = "resources.gpu.devices = ['/dev/full', '/dev/random']\nresources.seat.count = 3";
    let cluster = Cluster::start(Setup::with_node(node));
    let look = "for it in full random zero; do head -c0 /dev/$it 2>&- && printf \"$it \"; done; \
                echo [${CUDA_VISIBLE_DEVICES-unset}] $HEDDLE_RESOURCE_GPU $HEDDLE_RESOURCE_SEAT";
    let sees = |options: &str| cluster.stdout(&format!("{options} -- sh -c '{look}'"));
    assert_eq!(sees("--env CUDA_VISIBLE_DEVICES=0"), "zero []");

    let hold = format!("--gpus 1 --resource seat=2 -- sh -c '{look}; exec workload ready hold'");
    let first = cluster.spawn(&hold).ready();
    first.client.so_far().prints("full zero [0] /dev/full 0,1\nready\n");
    let agent = cluster.daemon("agent");
    cluster.signal(agent, SIGKILL);
    wait::until("a new agent", || cluster.daemon("agent") != agent);
    assert_eq!(sees("--gpus 1 --resource seat=1"), "random zero [0] /dev/random 2");

    first.stop();
    assert_eq!(sees("--gpus 2"), "full random zero [0,1] /dev/full,/dev/random");
}
