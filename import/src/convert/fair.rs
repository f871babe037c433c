//! The Fair Scheduler's queues.

use std::collections::{BTreeMap, BTreeSet};

use heddle_proto::Span;

use super::{
    Conversion,
    conversion::{Found, Origin},
    mappings,
    queues::{self, ROOT, parent},
};
use crate::{
    Error,
    File::Scheduler,
    Status,
    amounts::{Amounts, amounts, parts},
    read::Rule,
    values::{Parsed, count, flag, millis, number_in, one_of, or_off, percent, seconds, span},
};

const ORDERS: &[(&str, &str)] = &[
    ("fair", "fair"),
    ("fifo", "fifo"),
    ("drf", "drf"),
    ("FairSharePolicy", "fair"),
    ("FifoPolicy", "fifo"),
    ("DominantResourceFairnessPolicy", "drf"),
];

#[derive(Clone)]
enum Ceiling {
    /// A percentage of the whole cluster.
    Percent(f64),
    Fixed(Amounts),
}

fn ceiling(text: &str) -> Parsed<Ceiling> {
    let read = |text: &str| match text.trim().strip_suffix('%') {
        Some(number) => number_in(0.0..=100.0)(number),
        None => Err("it mixes percentages and amounts".into()),
    };
    if !text.contains('%') {
        return amounts(text).map(Ceiling::Fixed);
    }
    let Ok(parts) = parts(text) else { return read(text).map(Ceiling::Percent) };
    let mut percents = parts.iter().map(|(_, part)| read(part)).collect::<Parsed<Vec<_>>>()?;
    percents.dedup();
    match percents[..] {
        [one] => Ok(Ceiling::Percent(one)),
        _ => Err("a ceiling has one percentage for all resources: give one, or amounts".into()),
    }
}

fn masters(text: &str) -> Parsed<f64> {
    Ok(or_off(number_in(0.0..=1.0))(text)?.unwrap_or(1.0))
}

pub fn convert(c: &mut Conversion, declared: &[String], rules: &[Rule]) -> Result<(), Error> {
    queues::check_count(declared.len() + rules.len(), "queues and rules")?;
    let mut paths = BTreeSet::from([ROOT.to_owned()]);
    for path in declared {
        let origin = c.origin(&format!("alloc.queue[{path}]"));
        if queues::is_path(path) {
            c.judge(&origin, Status::Converted, "it is a table in scheduler.toml");
            paths.insert(path.clone());
        } else {
            c.refuse(&origin, queues::BAD_NAME);
        }
    }
    paths.extend(mappings::fair_default(c, rules).into_iter().flat_map(|path| {
        let above = path.match_indices('.').map(|(end, _)| path[..end].to_owned());
        above.chain([path.clone()]).collect::<Vec<_>>()
    }));
    if paths.len() == 1 {
        paths.insert("root.default".into());
    }
    let parents: BTreeSet<_> = paths.iter().map(|path| parent(path)).collect();
    let leaves = paths.iter().filter(|path| !parents.contains(path.as_str())).cloned().collect();
    let paths = Vec::from_iter(paths);

    locality(c);
    preemption(c, &paths);
    let ceilings = limits(c, &paths, &leaves);
    guarantees(c, &paths, &ceilings);
    users(c);
    queues::acls(c, &paths, |path| {
        ["aclSubmitApps", "aclAdministerApps"].map(|key| format!("alloc.{path}.{key}"))
    });
    mappings::of_fair(c, rules, &leaves)
}

/// All of each queue but its guarantee and its ACLs. Returns the ceilings that are amounts.
fn limits(c: &mut Conversion, paths: &[String], leaves: &BTreeSet<String>) -> Ceilings {
    let usual_order = c.get_or("alloc.defaultQueueSchedulingPolicy", one_of(ORDERS), "fair");
    let usual_masters = c.get_or("alloc.queueMaxAMShareDefault", masters, 0.5);
    let usual_running = c.get("alloc.queueMaxAppsDefault", count);
    let usual_ceiling = c.get("alloc.queueMaxResourcesDefault", ceiling);
    // What each can reach, as a percentage of the cluster, unless amounts bound it.
    let mut reaches = BTreeMap::from([(ROOT, Some(100.0))]);
    let mut fixed = Ceilings::new();
    for path in paths {
        let key = |name| format!("alloc.{path}.{name}");
        let is_leaf = leaves.contains(path);
        let order = c.get(&key("schedulingPolicy"), one_of(ORDERS)).unwrap_or(usual_order.clone());
        let differs = is_leaf && order.value != "fifo";
        c.put_in(path, "order", order).note_if(differs, queues::USERS_FIRST);
        if let Some(weight) = c.get(&key("weight"), number_in(0.0..=1e6)) {
            c.put_in(path, "weight", weight.map(queues::weight));
        }
        let running = c.get(&key("maxRunningApps"), count);
        if let Some(most) = running.or(usual_running.clone().filter(|_| path != ROOT)) {
            c.put_in(path, "max_running", most);
        }
        // No queue below one that forbids it can allow it.
        if let Some(no) = c.get(&key("allowPreemptionFrom"), flag).filter(|it| !it.value) {
            c.put_in(path, "preemptible", no);
        }

        let above = reaches.get(parent(path)).copied().flatten();
        let most = c.get(&key("maxResources"), ceiling);
        let most = most.or(usual_ceiling.clone().filter(|_| path != ROOT));
        let has_ceiling = most.is_some();
        let reach = most.map_or(above, |Found { value, from }| match value {
            Ceiling::Percent(own) => {
                let value = percent(f64::min(100.0 * own / above.unwrap_or(100.0), 100.0));
                c.put_in(path, "ceiling", Found { value, from })
                    .note_if(above.is_none(), "it is now of the amounts above, not of the cluster");
                above.map(|above| above.min(own))
            }
            Ceiling::Fixed(value) => {
                fixed.insert(path.clone(), value.clone());
                c.put_in(path, "ceiling", Found { value, from });
                None
            }
        });
        reaches.insert(path, reach);

        if is_leaf {
            let share = c.get(&key("maxAMShare"), masters).unwrap_or(usual_masters.clone());
            c.put_in(path, "masters_share", share.map(|share| percent(share * 100.0)));
            let kind = c.get(&format!("alloc.queue[{path}]"), |kind| Ok(kind.trim().to_owned()));
            if let Some(kind) = kind.filter(|it| it.value.eq_ignore_ascii_case("parent")) {
                c.refuse(&kind.from, "Heddle makes no queues on demand, so this takes work itself");
            }
        } else {
            c.spare(&c.origin(&key("maxAMShare")), queues::LEAVES_ONLY);
            if path == ROOT || has_ceiling {
                c.free_masters(path, "maxAMShare");
            }
        }
    }
    fixed
}

type Ceilings = BTreeMap<String, Amounts>;

/// In Heddle a queue has only what its parent can give, so each gets at least its children's sum.
fn guarantees(c: &mut Conversion, paths: &[String], ceilings: &Ceilings) {
    let mut owed: BTreeMap<&str, Amounts> = BTreeMap::new();
    for path in paths.iter().rev().filter(|path| *path != ROOT) {
        let own = c.get(&format!("alloc.{path}.minResources"), amounts);
        let below = owed.remove(&**path).unwrap_or_default();
        if own.is_none() && below.0.is_empty() {
            continue;
        }
        let unset = || Origin::Default("minResources".into());
        let Found { value: mut least, from } =
            own.unwrap_or_else(|| Found { value: Amounts::default(), from: unset() });
        least.0.entry("memory".into()).or_default();
        let written = least.clone();
        for (name, &most) in ceilings.get(path).iter().flat_map(|it| &it.0) {
            least.0.entry(name.clone()).and_modify(|own| *own = most.min(*own));
        }
        for (name, sum) in below.0 {
            let own = least.0.entry(name).or_default();
            *own = sum.max(*own);
        }
        for (name, &amount) in &least.0 {
            let sum = owed.entry(parent(path)).or_default().0.entry(name.clone()).or_default();
            *sum = sum.saturating_add(amount);
        }
        let is_changed = least != written;
        c.put_in(path, "guarantee", Found { value: least, from })
            .note_if(is_changed, "it is made to cover its children's, and to fit its ceiling");
    }
}

fn users(c: &mut Conversion) {
    let Some(usual) = c.get("alloc.userMaxAppsDefault", count) else { return };
    for user in c.ledger.below("alloc.user[").iter().filter(|it| it.ends_with(".maxRunningApps")) {
        if let Some(own) = c.get(&format!("alloc.user[{user}"), count) {
            match own.value == usual.value {
                true => c.spare(&own.from, "it is the same as for every user"),
                false => c.refuse(&own.from, "all users have the same limit"),
            }
        }
    }
    c.put_in(ROOT, "max_running_per_user", usual).note("it is counted in each queue apart");
}

/// A threshold is the part of all nodes whose offers are passed up, and so of a heartbeat's period.
fn locality(c: &mut Conversion) {
    let beat = c.heartbeat();
    for level in ["node", "rack"] {
        let key = format!("fair.locality.threshold.{level}");
        let part = c.get_or(&key, or_off(number_in(0.0..=1.0)), None);
        let wait = part.map(|part| span(Span(beat.0.mul_f64(part.unwrap_or(0.0)))));
        c.put(Scheduler, &format!("placement.{level}_delay"), wait);
    }
}

/// YARN preempts only for a queue that has a timeout.
fn preemption(c: &mut Conversion, paths: &[String]) {
    let enabled = c.get_or("fair.preemption", flag, false);
    let mut any_timeout = !c.given.fair;
    for (usual, own) in [
        ("defaultMinSharePreemptionTimeout", "minSharePreemptionTimeout"),
        ("defaultFairSharePreemptionTimeout", "fairSharePreemptionTimeout"),
    ] {
        for key in paths.iter().map(|path| format!("{path}.{own}")).chain([usual.into()]) {
            let Some(timeout) = c.get(&format!("alloc.{key}"), seconds) else { continue };
            any_timeout = true;
            if !enabled.value {
                c.spare(&timeout.from, "YARN ignores it without yarn.scheduler.fair.preemption");
            } else if own.starts_with("min") {
                c.refuse(&timeout.from, "any queue below its guarantee preempts, with no wait");
            } else {
                c.refuse(&timeout.from, "Heddle preempts for guarantees, never for fair shares");
            }
        }
    }
    if enabled.is_set() {
        let is_idle = enabled.value && !any_timeout;
        c.put(Scheduler, "preemption.enabled", enabled.clone().map(|on| on && any_timeout))
            .note_if(is_idle, "no queue has a preemption timeout, so YARN never preempts");
    }
    if enabled.value {
        c.put(Scheduler, "preemption.tolerance", enabled.map(|_| percent(0.0)));
    }
    if let Some(grace) = c.get("fair.waitTimeBeforeKill", millis) {
        c.put(Scheduler, "preemption.grace", grace.map(span));
    }
}
