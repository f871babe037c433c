use heddle_proto::{Bytes, Cpus};

use super::*;
use crate::cluster::tests::{container, node, size};

fn with_nodes(capacities: &[Resources]) -> ResourceManager {
    let mut rm = ResourceManager::default();
    for (name, &capacity) in ["a", "b", "c"].map(node).iter().zip(capacities) {
        rm.set_capacity(name, capacity);
        rm.set_open(name, true);
    }
    rm
}

/// Asks for each size in turn, numbering them from 1, and says what went where.
fn place(rm: &mut ResourceManager, sizes: &[Resources]) -> String {
    (1..).zip(sizes).for_each(|(n, &size)| rm.ask(container(n), size));
    let placed = rm.place().into_iter();
    let shown = placed.map(|(id, node)| format!("{}{node}", id.application.sequence));
    shown.collect::<Vec<_>>().join(" ")
}

#[test]
fn requests_round_up_but_never_past_the_largest_node() {
    let rm = with_nodes(&[size(8182, 10)]);
    for (asked, granted) in [(0, 1024), (1, 16), (1034, 1040), (2048, 2048), (8177, 8182)] {
        assert_eq!(rm.size_for(size(asked, 0)), size(granted, 1));
    }
    assert_eq!(ResourceManager::default().size_for(size(0, 0)), size(1024, 1));
}

#[test]
fn defaults_shrink_to_a_node_that_can_hold_the_request() {
    let half = Resources { memory: Bytes::mib(512), cpus: Cpus(500) };
    assert_eq!(with_nodes(&[half]).size_for(size(0, 0)), half);
    assert_eq!(with_nodes(&[size(4096, 1), size(256, 8)]).size_for(size(0, 4)), size(256, 4));
}

#[test]
fn the_size_that_a_refusal_names_is_accepted() {
    let odd = Resources { memory: Bytes::mib(1001) + Bytes(4096), cpus: Cpus(2500) };
    let mut rm = with_nodes(&[odd, size(256, 8)]);
    for asked in [size(1002, 0), Resources { memory: Bytes(u64::MAX), cpus: Cpus(1) }] {
        let refusal = rm.check(asked).unwrap_err().to_string();
        assert!(refusal.ends_with("--mem 1001M --cpus 2.5"), "{refusal}");
    }
    assert!(rm.check(size(512, 4)).unwrap_err().to_string().ends_with("--mem 256M --cpus 8"));

    let advised = Resources { memory: Bytes::mib(1001), cpus: Cpus(2500) };
    assert_eq!(rm.check(advised), Ok(()));
    let granted = rm.size_for(advised);
    assert_eq!(place(&mut rm, &[granted]), "1a");
}

#[test]
fn work_spreads_and_fits_on_every_dimension() {
    assert_eq!(place(&mut with_nodes(&[size(4096, 2); 2]), &[size(16, 1); 5]), "1a 2b 3a 4b");
    let mut rm = with_nodes(&[size(256, 8), size(4096, 1)]);
    assert_eq!(place(&mut rm, &[size(1024, 1), size(1024, 1), size(128, 4)]), "1b 3a");
}

#[test]
fn freed_room_goes_to_the_oldest_that_fits() {
    let mut rm = with_nodes(&[size(64, 8)]);
    assert_eq!(place(&mut rm, &[64, 48, 32, 48, 16].map(|memory| size(memory, 1))), "1a");
    rm.release(&node("a"), container(1));
    assert_eq!(place(&mut rm, &[]), "2a 5a");
    rm.withdraw(container(3), size(32, 1));
    rm.release(&node("a"), container(2));
    assert_eq!(place(&mut rm, &[]), "4a");
}

#[test]
fn a_wait_is_explained_with_numbers() {
    let waits = |rm: &ResourceManager, size| rm.waiting_for(size).unwrap_or_default();
    assert_eq!(waits(&with_nodes(&[]), size(16, 1)), "a node: none is connected");
    let mut rm = with_nodes(&[size(1024, 2)]);
    place(&mut rm, &[size(768, 1)]);
    assert_eq!(
        waits(&rm, size(512, 1)),
        "memory: it needs 512 MiB and 1 CPU, and a comes nearest, with 256 MiB and 1 CPU free"
    );
    assert!(waits(&rm, size(16, 2)).starts_with("CPUs: it needs 16 MiB and 2 CPUs"));
    assert!(waits(&rm, size(2048, 1)).starts_with("a larger node"));
    assert_eq!(waits(&rm, size(256, 1)), "");
}
