//! Whatever a limit could let in, it lets in in the end.

use super::*;

#[test]
fn small_requests_do_not_keep_a_large_one_from_under_a_ceiling() {
    let queues = "queues = { p.ceiling.cpus = 4, 'p.x' = {}, 'p.y' = {}, q = {} }";
    for (large, nodes) in [("v@p.x", 3), ("v@p.y", 3), ("v@p.y", 1)] {
        let mut lab = Lab::new(queues, &vec![size(GIB, 4); nodes]);
        lab.submit("u@p.x", want(1000, 16, 1));
        lab.place();
        // No node has this label, so nothing is saved for it.
        let place = v1::Place { label: "none".into(), ..Default::default() };
        lab.submit(large, Ask { place, ..want(1, 16, 2) });
        lab.submit(large, want(1, 16, 3));
        assert!(lab.end(1).starts_with('1'));
        lab.wait(2000);
        assert_eq!([lab.end(1), lab.end(1)], ["", ""]);
        assert_has(&lab.why(1), "queue p holds 2 CPUs of at most 4 CPUs, and saves up 3 CPUs");
        assert_has(&lab.why(3), "is reserved for it");
        assert!(lab.end(1).starts_with('3'));
        assert_eq!(lab.held(1).len(), 1);
    }
}

#[test]
fn nothing_is_saved_for_what_cannot_fit_under_a_ceiling_beside_masters() {
    let mut lab = Lab::new("queues.default.ceiling.cpus = 4", &[size(GIB, 8)]);
    lab.submit("u", role(Role::Master, want(1, 16, 1)));
    lab.rm.ask(app(1), 1, want(1000, 16, 1));
    lab.place();
    lab.submit("v", want(1, 16, 4));
    for _ in 0..3 {
        lab.wait(60_000);
        lab.release(lab.held(1)[1]);
        assert_eq!(lab.place(), "1a");
    }
}

#[test]
fn masters_never_fill_a_limit_so_that_none_gets_a_container() {
    for limit in ["ceiling.cpus = 4", "guarantee.cpus = 1, user_limit_factor = 1"] {
        let mut lab = Lab::new(&format!("queues.default = {{ {limit} }}"), &[size(GIB, 100)]);
        (0..5).for_each(|_| _ = lab.submit("u", role(Role::Master, want(1, 16, 1))));
        assert_eq!(lab.place(), "1a 2a");
        lab.rm.ask(app(1), 1, want(2, 16, 2));
        assert_eq!(lab.place(), "1a");
        lab.release(lab.held(1)[1]);
        assert_eq!(lab.place(), "1a");
    }
}
