//! The Capacity Scheduler's queues.

use std::collections::BTreeSet;

use heddle_proto::Span;
use toml::Value;

use super::{
    Conversion,
    conversion::Found,
    mappings,
    queues::{self, ROOT},
    shares::{self, Share},
};
use crate::{
    Error,
    File::Scheduler,
    Status,
    values::{
        self, Parsed, count, flag, integer, list, millis, number_in, one_of, or_off, percent,
        seconds, span,
    },
};

/// What holds for each queue that does not say otherwise.
struct Defaults {
    masters: Found<f64>,
    factor: Found<Option<f64>>,
    minimum: Option<Found<f64>>,
    /// In the whole cluster.
    applications: Found<i64>,
    applications_each: Option<Found<i64>>,
    running: Option<Found<i64>>,
}

fn factor(text: &str) -> Parsed<Option<f64>> {
    or_off(number_in(1e-6..=1e6))(text)
}

pub fn convert(c: &mut Conversion) -> Result<(), Error> {
    locality(c);
    preemption(c);
    let defaults = Defaults {
        masters: c.get_or("cs.maximum-am-resource-percent", number_in(0.0..=1.0), 0.1),
        factor: c.get_or("cs.user-limit-factor", factor, Some(1.0)),
        minimum: c.get("cs.minimum-user-limit-percent", number_in(0.0..=100.0)),
        applications: c.get_or("cs.maximum-applications", count, 10_000),
        applications_each: c.get_or("cs.global-queue-max-application", or_off(count), None).on(),
        running: c.get("cs.max-parallel-apps", count),
    };
    if defaults.applications.value > 10_000 {
        c.put(Scheduler, "applications.max_live_per_user", defaults.applications.clone());
    }
    c.put_in(ROOT, "max_applications", defaults.applications.clone());
    if let Some(each) = c.get("cs.user.max-parallel-apps", count) {
        c.put_in(ROOT, "max_running_per_user", each).note("it is counted in each queue apart");
    }
    for key in ["cs.root.capacity", "cs.root.maximum-capacity"] {
        c.spare(&c.origin(key), "root has the whole cluster");
    }

    let (mut paths, mut leaves) = (Vec::new(), BTreeSet::new());
    let mut to_do = vec![(ROOT.to_owned(), None, Some(1.0))];
    while let Some((path, share, fraction)) = to_do.pop() {
        let children = children(c, &path);
        queues::check_count(paths.len() + to_do.len() + children.len(), "queues")?;
        let has_ceiling = share.is_some_and(|share: Share| share.write(c, &path));
        any_queue(c, &path, &defaults);
        if children.is_empty() {
            leaf(c, &path, fraction, &defaults);
            leaves.insert(path.clone());
        } else {
            parent(c, &path, has_ceiling);
        }
        let shares = shares::among(c, &children);
        for (child, share) in children.into_iter().zip(shares).rev() {
            let fraction = fraction.zip(share.fraction()).map(|(above, own)| above * own);
            to_do.push((child, Some(share), fraction));
        }
        paths.push(path);
    }
    queues::acls(c, &paths, |path| {
        ["acl_submit_applications", "acl_administer_queue"].map(|key| format!("cs.{path}.{key}"))
    });
    mappings::of_capacity(c, &leaves)
}

fn children(c: &mut Conversion, path: &str) -> Vec<String> {
    let names = c.get_or(&format!("cs.{path}.queues"), list, Vec::new());
    let (mut children, mut seen) = (Vec::new(), BTreeSet::new());
    for name in names.value.iter().filter(|&name| seen.insert(name)) {
        let child = format!("{path}.{name}");
        if queues::is_name(name) && queues::is_path(&child) {
            c.judge(&names.from, Status::Converted, "each is a table in scheduler.toml");
            children.push(child);
        } else {
            c.refuse(&names.from, queues::BAD_NAME);
        }
    }
    if path == ROOT && children.is_empty() {
        children.push("root.default".into());
    }
    children
}

fn any_queue(c: &mut Conversion, path: &str, defaults: &Defaults) {
    let key = |name| format!("cs.{path}.{name}");
    if let Some(stopped) = c.get(&key("state"), one_of(&[("RUNNING", false), ("STOPPED", true)])) {
        c.put_in(path, "draining", stopped);
    }
    if let Some(most) = c.get(&key("max-parallel-apps"), count).or(defaults.running.clone()) {
        c.put_in(path, "max_running", most);
    }
    if let Some(exempt) = c.get(&key("disable_preemption"), flag) {
        c.put_in(path, "preemptible", exempt.map(|exempt| !exempt));
    }
    let labels = |text: &str| (text.trim() != "*").then(|| values::labels(text)).transpose();
    if let Some(labels) = c.get_or(&key("accessible-node-labels"), labels, None).on() {
        c.put_in(path, "labels", labels);
    }
    let [most, usual] = ["maximum-application-lifetime", "default-application-lifetime"]
        .map(|name| c.get_or(&key(name), or_off(seconds), None).on())
        .map(|lifetime| lifetime.filter(|it| !it.value.0.is_zero()));
    if let Some(usual) = usual.filter(|it| Some(it.value) != most.as_ref().map(|it| it.value)) {
        c.refuse(&usual.from, "a queue has only a longest lifetime: give jobs a --timeout");
    }
    if let Some(most) = most {
        c.put_in(path, "lifetime", most.map(span));
    }
}

fn parent(c: &mut Conversion, path: &str, has_ceiling: bool) {
    if path == ROOT || has_ceiling {
        c.free_masters(path, "maximum-am-resource-percent");
    }
    for name in [
        "user-limit-factor",
        "minimum-user-limit-percent",
        "maximum-am-resource-percent",
        "maximum-applications",
    ] {
        c.spare(&c.origin(&format!("cs.{path}.{name}")), queues::LEAVES_ONLY);
    }
}

/// `fraction` is its guarantee as a part of the cluster, if that is known.
fn leaf(c: &mut Conversion, path: &str, fraction: Option<f64>, defaults: &Defaults) {
    let key = |name| format!("cs.{path}.{name}");
    let orders = [
        ("fifo", "fifo"),
        ("fair", "fair"),
        ("fifo-with-partitions", "fifo"),
        ("fifo-for-pending-apps", "fifo"),
    ];
    let order = c.get_or(&key("ordering-policy"), one_of(&orders), "fifo");
    let is_fair = order.value == "fair";
    c.put_in(path, "order", order).note_if(is_fair, queues::USERS_FIRST);

    let factor = c.get(&key("user-limit-factor"), factor).unwrap_or(defaults.factor.clone());
    if let Some(factor) = factor.on() {
        c.put_in(path, "user_limit_factor", factor);
    }
    let minimum = c.get(&key("minimum-user-limit-percent"), number_in(0.0..=100.0));
    if let Some(minimum) = minimum.or(defaults.minimum.clone()) {
        c.put_in(path, "user_minimum", minimum.map(percent));
    }
    let masters = c.get(&key("maximum-am-resource-percent"), number_in(0.0..=1.0));
    let masters = masters.unwrap_or(defaults.masters.clone());
    c.put_in(path, "masters_share", masters.map(|share| percent(share * 100.0)));

    let by_capacity = fraction.filter(|&fraction| fraction > 0.0).map(|fraction| {
        defaults.applications.clone().map(|all| (all as f64 * fraction + 1e-6) as i64)
    });
    let own = c.get_or(&key("maximum-applications"), or_off(count), None).on();
    if let Some(most) = own.or(defaults.applications_each.clone()).or(by_capacity) {
        c.put_in(path, "max_applications", most);
    }
}

/// YARN counts the offers that were passed up, but never more than one from each node.
fn locality(c: &mut Conversion) {
    let beat = c.heartbeat();
    let wait = |waits: bool| -> Value { span(if waits { beat } else { Span::default() }) };
    let node = c.get_or("cs.node-locality-delay", integer, 40);
    let rack = c.get_or("cs.rack-locality-additional-delay", integer, -1);
    let rack = rack.map(|offers| wait(offers != 0 && node.value >= 0));
    let note = "one round of heartbeats stands in for a number of offers";
    c.put(Scheduler, "placement.node_delay", node.map(|offers| wait(offers > 0))).note(note);
    c.put(Scheduler, "placement.rack_delay", rack);
}

fn preemption(c: &mut Conversion) {
    let key = |name| format!("rm.monitor.capacity.preemption.{name}");
    let observes = c.get_or(&key("observe_only"), flag, false);
    if let Some(enabled) = c.get("rm.scheduler.monitor.enable", flag) {
        let enabled = enabled.map(|enabled| enabled && !observes.value);
        c.put(Scheduler, "preemption.enabled", enabled).and(&observes.from);
    }
    if let Some(grace) = c.get(&key("max_wait_before_kill"), millis) {
        c.put(Scheduler, "preemption.grace", grace.map(span));
    }
    if let Some(slack) = c.get(&key("max_ignored_over_capacity"), number_in(0.0..=1.0)) {
        c.put(Scheduler, "preemption.tolerance", slack.map(|slack| percent(slack * 100.0)));
    }
}
