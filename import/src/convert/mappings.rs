//! Where work goes: the Capacity Scheduler's mappings, and the Fair Scheduler's placement rules.

use std::collections::BTreeSet;

use super::{
    Conversion,
    conversion::{Found, Origin},
    queues::{self, own_path},
};
use crate::{
    Error,
    File::Scheduler,
    read::Rule,
    values::{flag, list, one_of, user_names},
};

const ON_DEMAND: &str = "Heddle makes no queues on demand: list those that you need";

struct Mappings<'a> {
    /// By YARN's paths.
    leaves: &'a BTreeSet<String>,
    count: usize,
}

impl Mappings<'_> {
    fn add(
        &mut self,
        c: &mut Conversion,
        (who, queue): (&str, &str),
        force: Option<&Origin>,
        from: &Origin,
    ) -> Result<(), Error> {
        let table = format!("mappings[{}]", self.count);
        self.count += 1;
        c.put(Scheduler, &format!("{table}.who"), Found { value: vec![who], from: from.clone() });
        c.put(Scheduler, &format!("{table}.queue"), Found { value: queue, from: from.clone() })
            .note_if(queue.contains("{group}"), "the first of a user's groups that has a queue");
        if let Some(from) = force.cloned() {
            c.put(Scheduler, &format!("{table}.force"), Found { value: true, from });
        }
        queues::check_count(self.count, "mappings")
    }

    /// The paths that `pattern` may mean. YARN lets the end of a path stand for all of it.
    fn resolve(&self, pattern: &str) -> BTreeSet<String> {
        let is_whole =
            pattern.starts_with("root.") || self.leaves.contains(&format!("root.{pattern}"));
        let pattern = own_path(pattern);
        let complete = |leaf: &String| {
            let mut names = own_path(leaf).rsplit('.');
            let fits = |part| names.next().is_some_and(|it| it == part || is_variable(part));
            pattern.rsplit('.').all(fits).then_some(())?;
            let above: Vec<_> = names.rev().collect();
            (above.is_empty() || !is_whole).then(|| [above, vec![pattern]].concat().join("."))
        };
        self.leaves.iter().filter_map(complete).collect()
    }
}

fn is_variable(name: &str) -> bool {
    ["{user}", "{group}"].contains(&name)
}

pub fn of_capacity(c: &mut Conversion, leaves: &BTreeSet<String>) -> Result<(), Error> {
    let forces = c.get_or("cs.queue-mappings-override.enable", flag, false);
    let Some(rules) = c.get("cs.queue-mappings", list) else { return Ok(()) };
    queues::check_count(rules.value.len(), "mappings")?;
    let mut mappings = Mappings { leaves, count: 0 };
    for (number, rule) in (1..).zip(&rules.value) {
        let Some((who, queue)) = capacity_rule(rule) else {
            c.refuse(&rules.from, &format!("rule {number} is not u:USER:QUEUE or g:GROUP:QUEUE"));
            continue;
        };
        let paths = mappings.resolve(&queue);
        if paths.is_empty() || paths.len() > 1 && !queue.split('.').any(is_variable) {
            c.refuse(&rules.from, &format!("rule {number} leads to no one queue that exists"));
            continue;
        }
        for path in &paths {
            mappings.add(c, (&who, path), forces.value.then_some(&forces.from), &rules.from)?;
        }
    }
    Ok(())
}

fn capacity_rule(rule: &str) -> Option<(String, String)> {
    let parts: Vec<_> = rule.split(':').map(str::trim).collect();
    let [kind, name, queue] = parts[..] else { return None };
    let who = match (&*kind.to_lowercase(), name) {
        ("u", "%user") => "*".into(),
        ("u", _) => user_names(name).ok()?.pop()?,
        ("g", _) if !name.is_empty() => format!("@{name}"),
        _ => return None,
    };
    let queue = queue.replace("%primary_group", "{group}").replace("%secondary_group", "{group}");
    Some((who, queue.replace("%user", "{user}")))
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Specified,
    /// The queue that it leads to.
    Named(&'static str),
    Nested,
    Default,
    Reject,
}

const KINDS: &[(&str, Kind)] = &[
    ("specified", Kind::Specified),
    ("user", Kind::Named("{user}")),
    ("primaryGroup", Kind::Named("{group}")),
    ("secondaryGroupExistingQueue", Kind::Named("{group}")),
    ("nestedUserQueue", Kind::Nested),
    ("default", Kind::Default),
    ("reject", Kind::Reject),
];

fn default_path(queue: Option<&String>) -> String {
    format!("root.{}", queue.map_or("default", |queue| own_path(queue)))
}

/// The queue for work that no rule places, which YARN makes if it was not declared. With no last
/// rule, that is also where work goes for which YARN would make a queue.
pub fn fair_default(c: &mut Conversion, rules: &[Rule]) -> Option<String> {
    for rule in rules {
        match c.get(&rule.key, one_of(KINDS)).map(|kind| kind.value) {
            Some(Kind::Default) => {
                return Some(default_path(rule.queue.as_ref())).filter(|it| queues::is_path(it));
            }
            Some(Kind::Reject) => return None,
            _ => {}
        }
    }
    Some(default_path(None))
}

pub fn of_fair(c: &mut Conversion, rules: &[Rule], leaves: &BTreeSet<String>) -> Result<(), Error> {
    let mut mappings = Mappings { leaves, count: 0 };
    let by_user = c.get_or("fair.user-as-default-queue", flag, true);
    let creates = c.get_or("fair.allow-undeclared-pools", flag, true);
    if rules.is_empty() {
        if creates.value {
            c.refuse(&creates.from, ON_DEMAND);
            c.warn(ON_DEMAND);
        }
        if by_user.value {
            mappings.add(c, ("*", "{user}"), None, &by_user.from)?;
        }
    }
    let (mut is_specified, mut has_ended) = (false, false);
    for rule in rules {
        let Some(Found { value: kind, from }) = c.get(&rule.key, one_of(KINDS)) else { continue };
        let queue = match kind {
            _ if has_ended => Err("no work gets this far"),
            Kind::Specified => {
                Err("work goes to the queue that it names, unless a mapping forces it")
            }
            Kind::Reject => Err("work that names no queue is refused, unless there is a `default`"),
            Kind::Named(queue) => Ok(Some(queue.to_owned())),
            Kind::Default => {
                Ok(Some(default_path(rule.queue.as_ref())).filter(|it| leaves.contains(it)))
            }
            Kind::Nested => Ok(nested(rule)),
        };
        match &queue {
            Ok(Some(queue)) => {
                mappings.add(c, ("*", own_path(queue)), (!is_specified).then_some(&from), &from)?;
            }
            Ok(None) => c.refuse(&from, "it leads to no queue that takes work"),
            Err(why) => c.spare(&from, why),
        }
        match kind {
            _ if has_ended => {}
            Kind::Reject if leaves.contains("root.default") => {
                c.refuse(&from, "to refuse it, rename that queue");
            }
            Kind::Default | Kind::Reject => {}
            _ if rule.creates => c.refuse(&from, ON_DEMAND),
            _ => {}
        }
        is_specified |= kind == Kind::Specified;
        has_ended |= matches!(kind, Kind::Default | Kind::Reject);
    }
    Ok(())
}

/// A queue for each user, below the one that the inner rule gives.
fn nested(rule: &Rule) -> Option<String> {
    let (name, queue) = rule.inner.as_ref()?;
    let parent = match one_of(KINDS)(name).ok()? {
        Kind::Named(parent) => parent.into(),
        Kind::Default => Some(default_path(queue.as_ref())).filter(|it| queues::is_path(it))?,
        _ => return None,
    };
    Some(format!("{parent}.{{user}}"))
}
