//! Warm containers are handed back with no preemption set.

use super::*;

fn map(mib: u64, cpus: u64) -> Ask {
    role(Role::Warm, want(1000, mib, cpus))
}

/// Tasks take a second. Returns how many containers were handed back.
fn run(lab: &mut Lab, seconds: u32) -> usize {
    let second = |_| {
        lab.wait(1000);
        let handed = lab.obey();
        lab.place();
        handed
    };
    (0..seconds).map(second).sum()
}

fn filled(text: &str, slots: u64) -> Lab {
    let mut lab = Lab::new(text, &[size(8 * GIB, slots)]);
    lab.submit("u", map(64, 1));
    run(&mut lab, 1);
    lab
}

#[test]
fn a_request_for_the_whole_node_starts_within_seconds() {
    for (who, ask) in [("v", want(1, 8 * GIB, 4)), ("u", want(1, 8 * GIB, 1)), ("v", map(64, 4))] {
        let mut lab = filled("", 4);
        lab.submit(who, ask);
        assert_eq!((run(&mut lab, 4), lab.held(2).len()), (4, 1));
        assert_eq!(run(&mut lab, 30), 0);
    }
}

#[test]
fn two_maps_settle_on_halves() {
    for (text, who, slots, halves) in [
        ("", "v", 8, (4, 4)),
        ("", "u", 8, (4, 4)),
        ("", "v", 3, (2, 1)),
        ("queues.root.order = 'fifo'", "v", 8, (4, 4)),
        ("queues.default.ceiling.cpus = 4", "v", 8, (2, 2)),
        ("queues = { default = {}, b.weight = 3 }", "v@b", 8, (2, 6)),
    ] {
        let mut lab = filled(text, slots);
        lab.submit(who, map(64, 1));
        assert_eq!(run(&mut lab, 2), halves.1, "{text}");
        assert_eq!(run(&mut lab, 200), 0, "{text}");
        assert_eq!((lab.held(1).len(), lab.held(2).len()), halves, "{text}");
    }
}

#[test]
fn maps_that_cannot_both_run_take_long_turns() {
    let mut lab = filled("", 1);
    lab.submit("v", map(64, 1));
    assert!((4..=10).contains(&run(&mut lab, 300)));
}

#[test]
fn a_run_does_not_wait_behind_its_owners_idle_session() {
    for text in [
        "",
        "queues.default.ceiling.cpus = 2",
        "queues.default = { guarantee.cpus = 1, user_limit_factor = 1 }",
    ] {
        let mut lab = Lab::new(text, &[size(GIB, if text.is_empty() { 2 } else { 9 })]);
        lab.submit("u", role(Role::Warm, want(2, 64, 1)));
        lab.place();
        lab.held(1).into_iter().for_each(|id| lab.rm.set_idle(id, true));
        assert_eq!(run(&mut lab, 100), 0, "{text}");

        lab.submit_at(-1, "u", want(1, 64, 1));
        lab.wait(200);
        assert_eq!((lab.obey(), lab.place()), (1, "2a".into()), "{text}");
    }
}

#[test]
fn warm_containers_work_on_until_they_are_all_that_a_reservation_waits_for() {
    let mut lab = Lab::new("placement.reserve_after = '0s'", &[size(GIB, 4)]);
    lab.submit("u", role(Role::Warm, want(2, 64, 1)));
    lab.submit("u", want(1, 64, 1));
    lab.place();
    lab.submit("v", want(1, 64, 4));
    lab.submit("u", want(1, 64, 1));
    assert_eq!((run(&mut lab, 10), lab.end(2)), (0, "".into()));
    assert_eq!((run(&mut lab, 1), lab.held(3).len()), (2, 1));
}
