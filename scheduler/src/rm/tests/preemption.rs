use super::*;

const ON: &str = "preemption = { enabled = true, grace = '10s' }\n";

/// Queues a, b, c and so on, each with one application and with a guarantee, use and demand in GiB.
/// What the use leaves of 100 is not to be had.
fn crowded(queues: &[(u32, u32, u32)]) -> Lab {
    let names = || ('a'..).zip(queues);
    let text: String = names()
        .map(|(name, (share, ..))| format!("queues.{name}.guarantee = '{share}%'\n"))
        .collect();
    let mut lab = Lab::new(&(text + ON), &[size(100 * GIB, 100)]);
    for (name, &(_, used, _)) in names() {
        lab.submit(&format!("u@{name}"), want(used, GIB, 1));
    }
    lab.place();
    (1..).zip(queues).for_each(|(n, &(.., more))| lab.rm.ask(app(n), 1, want(more, GIB, 1)));
    lab.wait(1000);
    lab
}

/// How many containers of each application were warned, or were preempted.
fn count<const N: usize>(lab: &Lab, killed: bool) -> [usize; N] {
    let ids = lab.orders.iter().filter_map(|order| match order {
        Decision::Warn { container, .. } if !killed => Some(container.application),
        Decision::Preempt { container, .. } if killed => Some(container.application),
        _ => None,
    });
    std::array::from_fn(|n| ids.clone().filter(|&id| id == app(n as u32 + 1)).count())
}

#[test]
fn demand_brings_a_warning_and_then_a_kill() {
    let mut lab = crowded(&[(40, 0, 0), (40, 60, 0), (20, 40, 0)]);
    assert_eq!(lab.orders, []);
    lab.rm.ask(app(1), 1, want(10, GIB, 1));
    lab.wait(9999);
    assert_eq!((count(&lab, false), count(&lab, true)), ([0, 0, 10], [0; 3]));
    assert_has(&lab.why(1), "room is being taken back for it on a");
    lab.wait(1);
    assert_eq!(count(&lab, true), [0, 0, 10]);
    let Some(Decision::Preempt { reason, .. }) = lab.orders.last() else { panic!() };
    assert_eq!(
        reason,
        "application_1_0001 of u in queue a needs the room for 1 GiB and 1 CPU; queue a holds 0 B \
         and 0 CPUs with a guarantee of 40 GiB and 40 CPUs, and queue c holds 40 GiB and 40 CPUs \
         with a guarantee of 20 GiB and 20 CPUs"
    );

    lab.rm.ask(app(3), 1, want(10, GIB, 1));
    lab.obey();
    lab.wait(60_000);
    assert_eq!((lab.held(1).len(), lab.orders), (10, vec![]));
}

#[test]
fn it_restores_guarantees_and_does_not_even_out_borrowing() {
    let warned = |queues: &[_]| count::<4>(&crowded(queues), false);
    assert_eq!(warned(&[(10, 30, 20), (40, 60, 5), (20, 10, 20), (30, 0, 0)]), [10, 0, 0, 0]);
    assert_eq!(warned(&[(40, 55, 10), (40, 45, 10), (20, 0, 0)]), [0; 4]);
    assert_eq!(warned(&[(40, 36, 10), (40, 43, 0), (20, 21, 0)]), [0; 4]);
}

#[test]
fn masters_are_spared_while_other_containers_suffice() {
    let text = format!("{ON}queues = {{ a.guarantee = '50%', b.guarantee = '50%' }}");
    let mut lab = Lab::new(&text, &[size(100 * GIB, 100)]);
    for n in 1..=4 {
        lab.submit("u@a", role(Role::Master, want(1, GIB, 1)));
        lab.rm.ask(app(n), 1, want(24, GIB, 1));
    }
    lab.place();
    lab.rm.ask(app(1), 1, want(20, GIB, 1));
    lab.submit("v@b", want(50, GIB, 1));
    lab.wait(11_000);
    assert_eq!(count(&lab, true), [0, 2, 24, 24]);
    lab.obey();
    assert!((1..=4).all(|n| lab.held(n)[0].number == 1));
}

#[test]
fn only_containers_whose_room_can_be_used_are_taken() {
    let text = format!("{ON}queues = {{ a.guarantee = '60%', b = {{}}, c.preemptible = false }}");
    let mut lab = Lab::new(&text, &[size(4 * GIB, 4), size(4 * GIB, 4), size(2 * GIB, 2)]);
    lab.submit("u@c", want(1, GIB, 1));
    assert_eq!(lab.place(), "1a");
    lab.submit("u@b", want(9, GIB, 1));
    lab.place();
    lab.submit("v@a", want(1, 5 * GIB, 1));
    lab.wait(60_000);
    assert_eq!(lab.orders, []);

    lab.submit("v@a", want(1, 4 * GIB, 4));
    lab.rm.ask(app(2), 0, want(9, GIB, 1));
    lab.wait(11_000);
    assert_eq!((lab.obey(), lab.place()), (4, "4b".into()));
}

#[test]
fn a_container_is_spared_when_room_comes_otherwise() {
    let mut lab = crowded(&[(50, 0, 3), (50, 100, 0)]);
    assert_eq!(lab.end(2), "1a");
    lab.rm.ask(app(1), 1, want(1, GIB, 1));
    lab.wait(10_000);
    assert_eq!((count(&lab, false), count(&lab, true)), ([0, 3], [0, 1]));
}

#[test]
fn room_under_a_parents_ceiling_is_taken_back_too() {
    let queues =
        "[queues]\np = { guarantee = '40%', ceiling = '40%' }\n'p.x' = {}\n'p.y'.guarantee = '50%'";
    let mut lab = Lab::new(&format!("{ON}{queues}"), &[size(5 * GIB, 5), size(5 * GIB, 5)]);
    lab.submit("u@p.x", want(99, GIB, 1));
    lab.place();
    lab.submit("v@p.y", want(1, 2 * GIB, 2));
    lab.wait(11_000);
    assert_eq!(lab.obey(), 2);
    lab.wait(60_000);
    assert_eq!((lab.held(1).len(), lab.held(2).len(), lab.orders), (2, 1, vec![]));
}

#[test]
fn idle_warm_containers_go_before_anything_is_killed() {
    let mut lab =
        Lab::new(&format!("{ON}queues = {{ a.guarantee = '50%', b = {{}} }}"), &[size(GIB, 4)]);
    lab.submit("u@b", role(Role::Warm, want(2, 16, 1)));
    lab.submit("u@b", want(2, 16, 1));
    lab.place();
    let idle = lab.held(1)[0];
    lab.rm.set_idle(idle, true);
    lab.submit("v@a", want(1, 16, 1));
    lab.wait(1000);
    assert!(matches!(lab.orders[..], [Decision::Reclaim { container, .. }] if container == idle));

    // A task that outlasts the grace is not waited for.
    lab.obey();
    lab.submit("v@a", want(1, 16, 1));
    lab.wait(11_000);
    assert_eq!(count(&lab, true), [1, 0]);
}
