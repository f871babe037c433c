//! `<allocations>`: fair-scheduler.xml. Its tree becomes keys such as `root.eng.weight`.

use heddle_proto::text;

use super::{Input, xml::Element};
use crate::{
    ledger::{Entry, Key, Scope},
    values,
};

const RENAMED: &[(&str, &str)] = &[
    ("maxRunningJobs", "maxRunningApps"),
    ("schedulingMode", "schedulingPolicy"),
    ("defaultQueueSchedulingMode", "defaultQueueSchedulingPolicy"),
];

/// One of `<queuePlacementPolicy>`.
pub struct Rule {
    /// Of its entry in the ledger, whose value is the rule's name.
    pub key: String,
    pub creates: bool,
    /// Of a `default` rule.
    pub queue: Option<String>,
    /// The name and the queue of the rule inside a `nestedUserQueue`.
    pub inner: Option<(String, Option<String>)>,
}

pub fn enter(allocations: &Element, input: &mut Input) {
    input.given.fair = true;
    for element in &allocations.children {
        let name = element.attribute("name").unwrap_or_default().trim();
        match &*element.name {
            "allocations" => enter(element, input),
            "queue" | "pool" if name.eq_ignore_ascii_case("root") => {
                enter_below("root", element, input);
            }
            "queue" | "pool" => enter_queue("root", element, input),
            "user" => {
                let owner = format!("user[{}].", text::shorten(name, 256));
                element.children.iter().for_each(|child| enter_value(&owner, child, input));
            }
            "queuePlacementPolicy" => {
                element.children.iter().for_each(|rule| enter_rule(rule, input));
            }
            _ => enter_value("", element, input),
        }
    }
}

fn key(name: String) -> Key {
    Key { scope: Scope::Allocations, name }
}

fn enter_queue(parent: &str, queue: &Element, input: &mut Input) {
    // A name that is cut here, or has lost a dot, is one that Heddle refuses.
    let name = text::shorten(queue.attribute("name").unwrap_or_default().trim(), 65);
    let path = format!("{parent}.{}", name.replace('.', "\u{b7}"));
    let own = key(format!("queue[{path}]"));
    if input.ledger.find(&own).is_none() {
        input.fair_queues.push(path.clone());
    }
    let kind = queue.attribute("type").filter(|it| !it.is_empty()).unwrap_or("queue");
    input.ledger.enter(Entry::new(own, kind, &queue.place), false);
    enter_below(&path, queue, input);
}

fn enter_below(path: &str, queue: &Element, input: &mut Input) {
    for element in &queue.children {
        match &*element.name {
            "queue" | "pool" => enter_queue(path, element, input),
            _ => enter_value(&format!("{path}."), element, input),
        }
    }
}

fn enter_value(owner: &str, element: &Element, input: &mut Input) {
    let (name, place) = (format!("{owner}{}", element.name), &element.place);
    let is_bare = element.text.is_empty() && element.name == "reservation";
    if element.name == "include" || !element.children.is_empty() || is_bare {
        let why = if is_bare { "Heddle takes no bookings" } else { element.why_stray() };
        return input.ledger.reject(Scope::Allocations, name, place, why);
    }
    let renamed = RENAMED.iter().find(|(old, _)| *old == element.name);
    let present = renamed.map_or(&*element.name, |(_, new)| new);
    let entry = Entry::new(key(format!("{owner}{present}")), &element.text, place);
    input.ledger.enter(Entry { name, ..entry }, false);
}

fn enter_rule(rule: &Element, input: &mut Input) {
    let attribute = |rule: &Element, name| rule.attribute(name).map(|it| it.trim().to_owned());
    let name = format!("queuePlacementPolicy.rule[{}]", input.fair_rules.len() + 1);
    let kind = attribute(rule, "name").filter(|it| !it.is_empty()).unwrap_or_else(|| "?".into());
    input.ledger.enter(Entry::new(key(name.clone()), &kind, &rule.place), false);
    let inner = rule.children.first();
    input.fair_rules.push(Rule {
        key: format!("alloc.{name}"),
        creates: rule.attribute("create").is_none_or(|create| values::flag(create) == Ok(true)),
        queue: attribute(rule, "queue"),
        inner: inner.and_then(|it| Some((attribute(it, "name")?, attribute(it, "queue")))),
    });
}
