//! What makes settings unusable.

use std::collections::BTreeMap;

use heddle_proto::Bytes;

use super::{
    Settings,
    amount::COUNTS,
    settings::{Amounts, Percent, Portion, Queue, ROOT, parent_of},
};

/// By how many points percentages may pass 100, so that thirds can be written.
const ROUNDING: f64 = 0.05;
const MAX_DEPTH: usize = 16;

impl Settings {
    /// The first thing that is wrong, naming the queue or setting.
    pub fn fault(&self) -> Option<String> {
        if let Some(path) = self.queues.keys().find(|path| !is_path(path)) {
            return Some(format!(
                "{path:?} cannot be a queue: write up to {MAX_DEPTH} names of letters, digits, - \
                 and _, joined by dots, and leave out `root`"
            ));
        }
        let outline = self.outline();
        let mut children: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (path, queue) in &outline[1..] {
            children.entry(parent_of(path)).or_default().push((path.as_str(), queue));
        }
        let in_queue = outline.iter().find_map(|(path, queue)| {
            let children = children.get(path.as_str()).map_or(&[][..], Vec::as_slice);
            let fault = queue.fault(path, children.is_empty());
            let fault = fault.or_else(|| overpromise(path, queue, children))?;
            Some(format!("queue {path}: {fault}"))
        });
        let is_leaf = |path: &str| {
            !children.contains_key(path) && outline.iter().any(|(known, _)| known == path)
        };
        let mut targets = self.mappings.iter().map(|mapping| &mapping.queue);
        let stray = targets.find(|queue| {
            let filled = queue.replace("{user}", "_").replace("{group}", "_");
            if filled == **queue { !is_leaf(queue) } else { !is_path(&filled) }
        });
        in_queue
            .or_else(|| Some(format!("mappings: there is no queue {:?} that takes work", stray?)))
            .or_else(|| self.other_fault())
    }

    fn other_fault(&self) -> Option<String> {
        let sizes = &self.sizes;
        let mut bounds = [&sizes.minimum, &sizes.maximum, &sizes.step].into_iter().flatten();
        if let Some(slip) = bounds.find_map(Amounts::slip) {
            return Some(format!("sizes: {slip}"));
        }
        if let Some(name) = excess(sizes.minimum.as_ref(), sizes.maximum.as_ref()) {
            return Some(format!("sizes: the minimum of {name} is above its maximum"));
        }
        let maximum = sizes.maximum.iter().flat_map(Amounts::each);
        if let Some((name, _)) = maximum.take(COUNTS.start).find(|&(_, most)| most == Some(0)) {
            return Some(format!("sizes: the maximum of {name} must be above 0"));
        }
        let too_short = self.placement.reserve_for.0.as_secs() == 0;
        too_short.then(|| "placement.reserve_for must be at least 1s".into())
    }
}

fn is_path(path: &str) -> bool {
    let is_name = |name: &str| {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        (1..=64).contains(&name.len()) && is_plain && name != ROOT
    };
    path == ROOT || (path.split('.').all(is_name) && path.split('.').count() <= MAX_DEPTH)
}

impl Queue {
    fn fault(&self, path: &str, leaf: bool) -> Option<String> {
        for (name, value) in
            [("weight", self.weight), ("user_limit_factor", self.user_limit_factor)]
        {
            if value.is_some_and(|value| !(1e-6..=1e6).contains(&value)) {
                return Some(format!("{name} must be above 0, and at most a million"));
            }
        }
        for portion in [&self.guarantee, &self.ceiling] {
            if let Some(Portion::Fixed(amounts)) = portion
                && let Some(slip) = amounts.slip()
            {
                return Some(slip);
            }
        }
        if self.lifetime.is_some_and(|lifetime| lifetime.0.is_zero()) {
            return Some(
                "a lifetime of 0 would kill all its work: for no limit, leave it out".into(),
            );
        }
        if leaf && self.user_limit_factor.is_some() && self.guarantee.is_none() {
            return Some("user_limit_factor multiplies a guarantee, and it has none".into());
        }
        let above_ceiling = match (&self.guarantee, &self.ceiling) {
            (Some(Portion::Fixed(Amounts { memory: None, cpus: None, .. })), _) => {
                return Some("a guarantee needs memory or cpus".into());
            }
            (Some(Portion::Fixed(least)), Some(Portion::Fixed(most))) => {
                excess(Some(least), Some(most)).is_some()
            }
            // Further down, the two are percentages of different things.
            (Some(Portion::OfParent(least)), Some(Portion::OfParent(most))) => {
                parent_of(path) == ROOT && least.0 > most.0
            }
            _ => false,
        };
        above_ceiling.then(|| "its guarantee is above its ceiling".into())
    }
}

/// Whether a queue's children are guaranteed more than it has.
fn overpromise(path: &str, parent: &Queue, children: &[(&str, &Queue)]) -> Option<String> {
    let (mut names, mut percent, mut fixed) = (Vec::new(), 0.0, BTreeMap::new());
    for &(name, queue) in children {
        match &queue.guarantee {
            None => continue,
            Some(Portion::OfParent(Percent(share))) => percent += share,
            Some(Portion::Fixed(amounts)) => amounts.each().for_each(|(resource, quantity)| {
                *fixed.entry(resource).or_insert(0.0) += quantity.unwrap_or(0) as f64;
            }),
        }
        names.push(name);
    }
    let names = names.join(", ");
    let most = match &parent.guarantee {
        None if path != ROOT && !names.is_empty() => {
            return Some(format!("it has no guarantee, and so none to give to {names}"));
        }
        Some(Portion::Fixed(whole)) => {
            let parts = whole.each().filter_map(|(resource, all)| {
                Some(100.0 * fixed.get(resource)? / all?.max(1) as f64)
            });
            percent + parts.fold(0.0, f64::max)
        }
        _ if percent >= 100.0 && !fixed.is_empty() => {
            return Some(format!("the guarantees of {names} come to 100% before their amounts"));
        }
        _ => percent,
    };
    let shown = (most * 100.0).round() / 100.0;
    (most > 100.0 + ROUNDING)
        .then(|| format!("the guarantees of {names} come to {shown}%, which is more than 100%"))
}

/// A resource of which there is more in `least` than in `most`.
fn excess<'a>(least: Option<&'a Amounts>, most: Option<&Amounts>) -> Option<&'a str> {
    let most: BTreeMap<_, _> = most?.each().filter(|(_, most)| most.is_some()).collect();
    let above = least?.each().find(|(name, least)| most.get(name).is_some_and(|most| least > most));
    above.map(|(name, _)| name)
}

impl Amounts {
    /// Any name is a count and a bare number is bytes, so these would quietly mean something else.
    fn slip(&self) -> Option<String> {
        let misnamed = self.counts.keys().find_map(|name| {
            let meant = match &*name.to_ascii_lowercase() {
                "memory" | "mem" | "ram" => "memory",
                "cpus" | "cpu" | "cores" | "vcores" => "cpus",
                "gpus" | "gpu" if name != "gpu" => "gpu",
                _ => return None,
            };
            Some(format!("write {meant}, not {name}"))
        });
        let tiny = self.memory.filter(|memory| (1..Bytes::mib(1).0).contains(&memory.0));
        misnamed.or_else(|| Some(format!("memory is only {}: give a unit, as in \"4G\"", tiny?)))
    }

    fn each(&self) -> impl Iterator<Item = (&str, Option<u64>)> {
        let counts = self.counts.iter().map(|(name, &count)| (name.as_str(), Some(count)));
        let memory = ("memory", self.memory.map(|memory| memory.0));
        [memory, ("cpus", self.cpus.map(|cpus| cpus.0))].into_iter().chain(counts)
    }
}
