use super::*;
use crate::rm::shares::{Sharer, divide};

const YARN: &str = "sizes = { calculator = 'memory', minimum.memory = '1G', step.memory = '1G' }\n";

/// Who gets the one small container that there is room for, when each holds so much.
fn next_served(text: &str, cluster: Size, holders: [(&str, Size); 2]) -> u32 {
    let mut lab = Lab::new(text, &[cluster]);
    for (who, size) in holders {
        let application = app(lab.submit(who, want(1, 1, 1)));
        let id = ContainerId { application, attempt: 1, epoch: 0, number: 1 };
        lab.rm.book(&"elsewhere".parse().unwrap(), id, &Booking { size, ..Booking::default() });
    }
    lab.place();
    lab.live[0].container.application.sequence
}

#[test]
fn the_queue_furthest_below_its_guarantee_goes_first() {
    let text = format!("{YARN}queues = {{ a.guarantee = '30%', b.guarantee = '70%' }}");
    for (a, b, first) in [(0, 1, 1), (2, 2, 2), (3, 4, 2)] {
        let holders = [("u@a", size(a * GIB, 0)), ("u@b", size(b * GIB, 0))];
        assert_eq!(next_served(&text, size(20 * GIB, 20), holders), first);
    }
}

#[test]
fn the_smallest_dominant_share_goes_first() {
    let first = |queues: &str, (memory, cpus), a: (u64, u64), b: (u64, u64)| {
        let holders = [("u@a", size(a.0, a.1)), ("u@b", size(b.0, b.1))];
        next_served(&format!("queues = {{ {queues} }}"), size(memory, cpus), holders)
    };
    assert_eq!(first("a = {}, b = {}", (8000, 8), (4000, 3), (2000, 5)), 1);
    assert_eq!(first("a = {}, b = {}, root.order = 'fair'", (8000, 8), (4000, 3), (2000, 5)), 2);
    assert_eq!(first("a = {}, b.guarantee.cpus = 6", (8000, 8), (4000, 3), (2000, 5)), 2);
    assert_eq!(first("a = {}, b.weight = 2", (8000, 8), (2000, 1), (3000, 1)), 2);
    assert_eq!(first("a = {}, b = {}", (4000, 5), (2000, 1), (1000, 2)), 2);
    assert_eq!(first("a = {}, b = {}", (8000, 6), (2000, 1), (1000, 2)), 1);
    assert_eq!(first("a = {}, b = {}", (8000, 8), (4000, 3), (4000, 2)), 2);
}

#[test]
fn shares_follow_weights_within_bounds() {
    let shares = |total, sharers: &[(f64, u64, u64)]| {
        let sharers = sharers.iter().map(|&(weight, least, most)| Sharer { weight, least, most });
        divide(total, &sharers.collect::<Vec<_>>())
    };
    assert_eq!(shares(40, &[100, 50, 11, 3].map(|most| (1.0, 0, most))), [13, 13, 11, 3]);
    assert_eq!(shares(40, &[20, 18, 0, 2].map(|least| (1.0, least, 99))), [20, 18, 0, 2]);
    assert_eq!(shares(45, &[2.0, 1.0, 1.0, 0.5].map(|weight| (weight, 0, 99))), [20, 10, 10, 5]);
    for huge in [i32::MAX as u64, u64::MAX] {
        assert_eq!(shares(huge, &[(1.0, huge, huge); 2]), [huge; 2]);
    }
}

#[test]
fn what_is_granted_is_the_share_that_is_shown() {
    let text = "[queues]\na.guarantee = '50%'\n'b.x'.weight = 3\n'b.y' = {}\nc.ceiling = '10%'\nidle.guarantee = '20%'";
    let mut lab = Lab::new(text, &[size(100 * GIB, 100)]);
    let paths = ["a", "b.x", "b.y", "c"];
    paths.iter().for_each(|path| _ = lab.submit(&format!("u@{path}"), want(200, GIB, 1)));
    lab.place();
    for (path, due) in paths.into_iter().zip([50, 30, 10, 10]) {
        let queue = lab.queue(path);
        assert_eq!(
            [queue.share, queue.used, queue.demand].map(|it| mib(it) / GIB),
            [due, due, 200 - due]
        );
    }
    assert_eq!(
        lab.why(4),
        "the queue's ceiling: it needs 1 GiB, and queue c holds 10 GiB of at most 10 GiB"
    );
}

#[test]
fn priority_and_order_decide_within_a_queue() {
    for (order, granted) in [("fifo", "4a 4a 2a 2a 3a 3a"), ("drf", "4a 2a 4a 2a 3a 3a")] {
        let mut lab = Lab::new(&format!("queues.root.order = '{order}'"), &[size(GIB, 6)]);
        lab.submit("u", want(1, 2 * GIB, 1));
        lab.submit("v", want(2, 16, 1));
        lab.submit("u", want(2, 16, 1));
        lab.submit_at(1, "u", want(2, 16, 1));
        assert_eq!(lab.place(), granted);
    }
}

#[test]
fn a_lone_user_overshoots_by_one_container() {
    let text =
        |rest| format!("{YARN}queues.default = {{ guarantee = '8.5%', order = 'fifo', {rest} }}");
    let mut lab = Lab::new(&text("user_limit_factor = 1"), &[size(8 * GIB, 8)]);
    lab.submit("u", want(3, GIB, 1));
    lab.submit("u", want(2, GIB, 1));
    assert_eq!(lab.place(), "1a 1a");
    assert_eq!(
        lab.why(1),
        "the user limit: u in queue default holds 2 GiB, above the limit of 1 GiB"
    );
    lab.reload(&text("user_limit_factor = 10, ceiling = '50%'"));
    assert_eq!(lab.place(), "1a 2a");
    assert_has(&lab.why(2), "ceiling");
}

#[test]
fn users_who_compete_are_held_to_their_part() {
    let queue =
        "{ guarantee = '8.5%', order = 'fifo', user_limit_factor = 10, user_minimum = '25%' }";
    let mut lab = Lab::new(&format!("{YARN}queues.default = {queue}"), &[size(6 * GIB, 8)]);
    lab.submit("u", want(2, GIB, 1));
    lab.place();
    lab.rm.ask(app(1), 0, want(10, GIB, 1));
    lab.submit("v", want(1, 3 * GIB, 1));
    lab.submit("w", want(2, GIB, 1));
    assert_eq!(lab.place(), "2a 1a");
    assert_has(&lab.why(1), "holds 3 GiB, above the limit of 2 GiB while 2 users wait");
    assert_eq!(lab.end(2), "3a 1a 3a");
}

#[test]
fn only_so_many_applications_and_masters_run() {
    let text =
        "queues = { a = { max_running = 2, max_running_per_user = 1 }, b.masters_share = '10%' }";
    let mut lab = Lab::new(text, &[size(10 * GIB, 10)]);
    ["u@a", "u@a", "v@a", "w@a"].into_iter().for_each(|who| _ = lab.submit(who, want(1, GIB, 1)));
    assert_eq!(lab.place(), "1a 3a");
    assert_has(&lab.why(2), "u in queue a may run 1 application at once");
    assert_has(&lab.why(4), "queue a may run 2");
    assert_eq!(lab.queue("root").waiting_applications, 2);
    lab.rm.remove(app(1));
    assert_eq!(lab.place(), "2a");

    (0..2).for_each(|_| _ = lab.submit("u@b", role(Role::Master, want(1, 2 * GIB, 1))));
    assert_eq!(lab.place(), "5a");
    assert_has(
        &lab.why(6),
        "the masters' share: it needs 2 GiB, and masters in queue b hold 2 GiB of at most 1 GiB",
    );
    assert_eq!(lab.end(5), "6a");
}

#[test]
fn a_lifetime_ends_an_application_once() {
    let mut lab = Lab::new("queues.root.lifetime = '1h'", &[]);
    (0..2).for_each(|_| _ = lab.submit("u", want(1, 16, 1)));
    lab.rm.remove(app(2));
    lab.reload("queues.root.lifetime = '1m'");
    lab.wait(59_999);
    assert_eq!(lab.orders, []);
    lab.wait(7_200_000);
    let reason = "queue default lets an application live for 1m".into();
    assert_eq!(lab.orders, [Decision::Expire { application: app(1), reason }]);
}

#[test]
fn a_submission_is_mapped_and_judged() {
    let text = "
        mappings = [
            { who = ['intern'], queue = 'default', force = true },
            { who = ['*'], queue = 'home.{user}' },
            { who = ['@staff'], queue = 'eng.{group}' },
        ]
        [queues]
        default = { max_applications = 1, ceiling.cpus = 2 }
        eng = { submit = ['@staff'], administer = ['boss'] }
        'eng.ml'.submit = ['guest']
        'home.a_b' = {}
        old.draining = true
        'old.x' = {}";
    let mut lab = Lab::new(text, &[]);
    let admit = |lab: &Lab, user: &str, groups, queue| {
        let (user, groups) = (user.parse().unwrap(), words(groups));
        let who = Who { user: &user, groups: &groups, administrator: user.as_str() == "root" };
        lab.rm.admit(who, queue).unwrap_or_else(|refusal| refusal.to_string())
    };
    for (user, groups, queue, outcome) in [
        ("u", "", "", "default"),
        ("a.b", "", "", "home.a_b"),
        ("u", "staff ml", "", "eng.ml"),
        ("u", "staff ml", "root.default", "default"),
        ("intern", "staff", "eng.ml", "default"),
        ("guest", "", "ml", "eng.ml"),
        ("boss", "", "ml", "eng.ml"),
        ("root", "", "ml", "eng.ml"),
        ("u", "ml", "ml", "u may not submit to queue eng.ml"),
        ("root", "", "x", "queue old is draining, and takes no more applications"),
        ("u", "", "eng", "there is no queue 'eng': choose from default, eng.ml, home.a_b, old.x"),
    ] {
        assert_eq!(admit(&lab, user, groups, queue), outcome);
    }
    let paths = ["ml", "root.eng", "nil"].map(|name| lab.rm.path_of(name).ok());
    assert_eq!(paths, [Some("eng.ml"), Some("eng"), None]);
    lab.submit("u", want(1, 16, 1));
    assert_has(&admit(&lab, "u", "", ""), "which is its limit");
    let too_wide = lab.rm.check("default", &size(16, 3), &v1::Place::default()).unwrap_err();
    assert_has(&too_wide.to_string(), "queue default's ceiling of 2 CPUs");
}

#[test]
fn a_bad_reload_is_refused_by_name_and_changes_nothing() {
    let good = "queues = { a.guarantee = '30%', b.guarantee = '70.005%' }";
    let mut lab = Lab::new(good, &[size(GIB, 1)]);
    lab.submit("u@a", want(1, 16, 1));
    lab.place();
    let before = lab.rm.queues();
    for (queues, fault) in [
        (
            "a.guarantee = '30%', b.guarantee = '70.5%'",
            "queue root: the guarantees of a, b come to 100.5%",
        ),
        ("b = {}", "queue a is busy"),
        ("'a.x' = {}", "queue a is busy"),
        ("a = {}, 'b.x'.guarantee = '1%'", "queue b: it has no guarantee"),
        (
            "b.guarantee.cpus = 2, 'b.x'.guarantee.cpus = 3",
            "queue b: the guarantees of b.x come to 150%",
        ),
        (
            "a = { guarantee = '30%', ceiling = '20%' }",
            "queue a: its guarantee is above its ceiling",
        ),
        ("a.weight = nan", "queue a: weight"),
        ("a.ceiling.gpus = 2", "queue a: write gpu, not gpus"),
        ("a.ceiling.cpu = 2", "queue a: write cpus, not cpu"),
        ("a.guarantee.memory = 4096", "queue a: memory is only 4 KiB"),
        ("a.lifetime = '0s'", "queue a: a lifetime of 0"),
        ("'a..b' = {}", "\"a..b\" cannot be a queue"),
    ] {
        assert_has(
            &lab.rm.reconfigure(&settings(&format!("queues = {{ {queues} }}"))).unwrap_err(),
            fault,
        );
        assert_eq!(lab.rm.queues(), before);
    }
    let mistyped = settings("mappings = [{ who = ['*'], queue = 'home.{usr}' }]");
    assert_has(&mistyped.fault().unwrap(), "home.{usr}");
    lab.reload("queues.a.draining = true");
    assert_eq!(lab.queue("a").state(), v1::QueueState::Draining);
    lab.rm.remove(app(1));
    assert_eq!(lab.queue("a").state(), v1::QueueState::Stopped);
    lab.end(1);
    lab.reload("");
    assert_eq!(
        lab.rm.queues().iter().map(|queue| &queue.path).collect::<Vec<_>>(),
        ["root", "default"]
    );
}

#[test]
fn the_examples_in_the_manual_and_the_settings_file_are_sound() {
    let manual = include_str!("../../../../docs/operate/queues.md").split("```toml").skip(1);
    let file = include_str!("../../../../configs/scheduler.toml");
    let shown =
        file[file.find("[sizes]").unwrap()..].lines().map(|line| line.trim_start_matches("# "));
    let shown: Vec<_> =
        shown.filter(|line| line.starts_with('[') || line.contains(" = ")).collect();
    let end = shown.iter().position(|line| line.starts_with("force")).unwrap();
    for text in
        manual.map(|block| block.split("```").next().unwrap()).chain([&*shown[..=end].join("\n")])
    {
        assert_eq!(settings(text).fault(), None);
        assert!(!settings(text).queues.is_empty());
    }
}
