use super::*;

fn at(place: v1::Place, ask: Ask) -> Ask {
    Ask { place, ..ask }
}

fn near(nodes: &str, ask: Ask) -> Ask {
    at(v1::Place { nodes: words(nodes), ..Default::default() }, ask)
}

fn on(label: &str, ask: Ask) -> Ask {
    at(v1::Place { label: label.into(), ..Default::default() }, ask)
}

/// A container of no application takes all of a node.
fn fill(lab: &mut Lab, node: &str) -> ContainerId {
    let number = node.bytes().map(u64::from).sum();
    let (id, node) =
        (ContainerId { application: app(0), attempt: 1, epoch: 0, number }, node.parse().unwrap());
    let size = lab.rm.room(&node).capacity.unwrap();
    lab.rm.book(&node, id, &Booking { size, ..Booking::default() });
    id
}

#[test]
fn work_spreads_and_fits_on_every_dimension() {
    let mut lab = Lab::new("", &[size(4096, 2), size(4096, 2)]);
    (0..5).for_each(|_| _ = lab.submit("u", want(1, 16, 1)));
    assert_eq!(lab.place(), "1a 2b 3a 4b");

    let mut lab = Lab::new("", &[size(256, 8), size(4096, 1)]);
    for (memory, cpus) in [(1024, 1), (1024, 1), (128, 4)] {
        lab.submit("u", want(1, memory, cpus));
    }
    assert_eq!(lab.place(), "1b 3a");
}

#[test]
fn freed_room_goes_to_the_oldest_that_fits() {
    let mut lab = Lab::new("", &[size(64, 8)]);
    [64, 48, 32, 48, 16].into_iter().for_each(|memory| _ = lab.submit("u", want(1, memory, 1)));
    assert_eq!(lab.place(), "1a");
    assert_eq!(lab.end(1), "2a 5a");
    lab.rm.remove(app(3));
    assert_eq!(lab.end(2), "4a");
}

#[test]
fn more_shapes_than_bits_change_nothing() {
    let mut lab = Lab::new("queues.default.ceiling = { cpus = 2 }", &[size(200 * 16, 8)]);
    (1..=200).rev().for_each(|n| _ = lab.submit("u", want(1, n * 16, 1 + n % 2)));
    assert_eq!(lab.place(), "1a");
    assert_eq!(lab.end(1), "2a");
    assert_eq!(lab.end(2), "3a 199a");
}

#[test]
fn a_wait_is_explained_with_numbers() {
    let mut lab = Lab::new("", &[]);
    for (memory, cpus) in [(768, 1), (512, 1), (16, 2), (2048, 1)] {
        lab.submit("u", want(1, memory, cpus));
    }
    assert_eq!(lab.why(1), "a node: none is connected");
    lab.node("a", size(1024, 2), "", "");
    lab.place();
    assert_eq!(lab.why(1), "");
    assert_eq!(
        lab.why(2),
        "memory: it needs 512 MiB and 1 CPU, and a comes nearest, with 256 MiB and 1 CPU free"
    );
    assert_has(&lab.why(3), "CPUs: it needs 16 MiB and 2 CPUs");
    assert_has(&lab.why(4), "a larger node");
}

#[test]
fn a_restored_container_keeps_its_room_and_its_id() {
    let mut lab = Lab::new("", &[]);
    lab.submit("u@gone.too", want(2, 64, 1));
    let first = ContainerId { application: app(1), attempt: 1, epoch: 0, number: 1 };
    lab.rm.book(&"a".parse().unwrap(), first, &Booking { size: size(64, 1), ..Booking::default() });
    lab.node("a", size(128, 8), "", "");
    assert_eq!((lab.place(), lab.held(1)[0].number), ("1a".into(), 2));
    assert_eq!(lab.queue("gone.too").state(), v1::QueueState::Draining);
}

#[test]
fn a_reservation_saves_freed_room() {
    let mut lab = Lab::new("placement.reserve_after = '0s'", &[size(4 * GIB, 8)]);
    lab.submit("u", want(2, GIB, 1));
    lab.place();
    lab.submit("v", want(1, 4 * GIB, 1));
    lab.submit("u", want(1, GIB, 1));
    let charged = |lab: &Lab| mib(lab.queue("default").used) / GIB;
    assert_eq!((lab.place(), charged(&lab)), ("".into(), 6));
    assert_has(&lab.why(2), "a is reserved for it");
    assert_has(&lab.why(3), "a reservation: a has 2 GiB and 6 CPUs free, but saves up 4 GiB");
    assert_eq!((lab.end(1), charged(&lab)), ("".into(), 5));
    assert_eq!((lab.end(1), charged(&lab)), ("2a".into(), 4));
}

#[test]
fn a_stream_of_small_containers_starves_nobody() {
    for (role_of_small, within) in [(Role::Plain, 6), (Role::Master, 70)] {
        let mut lab = Lab::new("queues.root.masters_share = '100%'", &[size(4 * GIB, 4)]);
        lab.submit("u", role(role_of_small, want(1000, GIB, 1)));
        lab.place();
        lab.submit("v", want(1, 4 * GIB, 4));
        assert!((0..within).any(|_| lab.wait(1000) + &lab.end(1) == "2a"));
    }
}

#[test]
fn a_reservation_moves_to_where_room_comes_first() {
    let mut lab = Lab::new("placement.reserve_after = '0s'", &[size(64, 2), size(64, 2)]);
    let other = fill(&mut lab, "b");
    for memory in [32, 64, 32] {
        lab.submit("u", want(1, memory, 1));
    }
    assert_eq!(lab.place(), "1a");
    lab.release(other);
    assert_eq!(lab.place(), "2b 3a");
}

#[test]
fn nothing_is_saved_for_what_cannot_come() {
    let mut lab = Lab::new("placement.reserve_after = '0s'", &[size(64, 8)]);
    lab.submit("u", role(Role::Master, want(1, 16, 1)));
    lab.place();
    lab.submit("v", want(1, 64, 1));
    lab.submit("v", want(1, 128, 1));
    lab.rm.ask(app(1), 1, want(1, 16, 1));
    assert_eq!(lab.place(), "1a");

    // This container may be waiting for the next, so the reservation is given up in the end.
    lab.submit("v", want(1, 48, 1));
    lab.rm.ask(app(1), 1, want(1, 16, 1));
    assert_eq!((lab.wait(59_000), lab.wait(2000)), ("".into(), "1a".into()));
}

fn racks() -> Lab {
    let mut lab = Lab::new("placement = { node_delay = '2s', rack_delay = '1s' }", &[]);
    for (name, rack) in [("a", "r1"), ("b", "r1"), ("c", "r2"), ("d", "r3")] {
        lab.node(name, size(2 * GIB, 1), rack, "");
    }
    lab
}

#[test]
fn locality_is_waited_for_but_not_for_long() {
    let mut lab = racks();
    fill(&mut lab, "a");
    lab.submit("u", near("a", want(3, GIB, 1)));
    assert_eq!(lab.wait(1999), "");
    assert_has(
        &lab.why(1),
        "locality: a cannot hold 1 GiB and 1 CPU now, and it looks further within 2s",
    );
    assert_eq!(lab.wait(1), "1b");
    // A placement in the rack starts the wait again, and one outside it does not.
    assert_eq!((lab.wait(2999), lab.wait(1)), ("".into(), "1c 1d".into()));

    lab.submit("u", near("unknown", want(1, GIB, 1)));
    lab.rm.withdraw_all(app(1));
    assert_eq!(lab.end(1), "2b");
}

#[test]
fn an_urgent_ask_that_waits_for_locality_holds_back_the_rest() {
    let mut lab = racks();
    let [a, ..] = ["a", "b"].map(|node| fill(&mut lab, node));
    lab.submit("u", Ask { priority: 1, ..near("a", want(2, GIB, 1)) });
    lab.rm.ask(app(1), 1, Ask { priority: 2, ..near("d", want(1, 2 * GIB, 1)) });
    assert_eq!(lab.wait(1000), "");
    lab.release(a);
    assert_eq!((lab.wait(2999), lab.wait(1)), ("1a".into(), "1c 1d".into()));
    assert_eq!(lab.live.iter().map(|grant| grant.ask).collect::<Vec<_>>(), [0, 0, 1]);
}

#[test]
fn labels_are_exclusive_or_shared() {
    let text = "placement.exclusive_labels = ['x', 'y']
                queues = { a.labels = ['x'], b.labels = ['y'], c.labels = [] }";
    let mut lab = Lab::new(text, &[]);
    for (name, label) in [("h1", "x ssd"), ("h2", "y"), ("h3", ""), ("h4", "ssd")] {
        lab.node(name, size(8000, if name == "h3" { 1 } else { 2 }), "", label);
    }
    for (who, label, count) in [("u@a", "x", 1), ("u@b", "y", 1), ("u@c", "", 4)] {
        lab.submit(who, on(label, want(count, GIB, 1)));
    }
    assert_eq!(lab.place(), "1h1 2h2 3h3 3h4 3h4");
    lab.submit("u@a", on("z", want(1, GIB, 1)));
    assert_eq!(lab.why(4), "a node with the label z: none takes work");
    lab.submit("u@a", on("ssd", want(1, GIB, 1)));
    assert_eq!((lab.place(), lab.end(3)), ("".into(), "3h3".into()));
    let refusal = lab.rm.check("c", &size(0, 0), &on("x", Ask::default()).place).unwrap_err();
    assert_eq!(refusal.to_string(), "queue c may not use nodes labelled 'x'");
}

#[test]
fn tags_keep_containers_together_or_apart() {
    let ruled = |count, own: &str, tag: &str, apart, rack| {
        let rules = vec![v1::TagRule { tag: tag.into(), apart, rack }];
        at(v1::Place { tags: words(own), rules, ..Default::default() }, want(count, 16, 1))
    };
    let mut lab = Lab::new("", &[]);
    for (name, rack) in [("a", "r1"), ("b", "r1"), ("c", "r2")] {
        lab.node(name, size(GIB, 8), rack, "");
    }
    lab.submit("u", ruled(1, "", "db", false, false));
    assert_eq!(lab.place(), "");
    assert_has(
        &lab.why(1),
        "affinity: it needs 16 MiB and 1 CPU on a node that has a container tagged db",
    );
    lab.submit("u", ruled(3, "db", "db", true, true));
    assert_eq!(lab.place(), "2a 1a 2c");
    assert_has(&lab.why(2), "on a rack that has no container tagged db");
    assert_eq!(lab.end(2), "2b");
    lab.submit("another", ruled(3, "db", "db", false, false));
    assert_eq!(lab.place(), "3a 3a 3a");
}

#[test]
fn a_node_is_avoided_while_there_is_another() {
    let mut lab = Lab::new("", &[size(64, 1), size(64, 1)]);
    lab.submit("u", Ask { avoid: vec!["a".parse().unwrap()], ..want(2, 64, 1) });
    assert_eq!(lab.place(), "1b");
    lab.rm.set_open(&"b".parse().unwrap(), false);
    assert_eq!(lab.place(), "1a");
}
