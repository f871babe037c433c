//! `<configuration>`: the format of yarn-site.xml, capacity-scheduler.xml and tez-site.xml.

use super::{Input, xml::Element};
use crate::{
    ledger::{Entry, Key, Scope},
    values,
};

pub fn enter(root: &Element, input: &mut Input) {
    // That is the yarn-site.xml which Hadoop ships.
    input.given.site |= root.children.is_empty();
    enter_all(root, input);
}

fn enter_all(configuration: &Element, input: &mut Input) {
    for element in &configuration.children {
        match &*element.name {
            "configuration" => enter_all(element, input),
            "property" => enter_property(element, input),
            _ => reject(element, input),
        }
    }
}

fn reject(element: &Element, input: &mut Input) {
    let name = format!("<{}>", element.name);
    input.ledger.reject(Scope::Properties, name, &element.place, element.why_stray());
}

fn enter_property(property: &Element, input: &mut Input) {
    let field = |name| {
        let element = property.children.iter().rfind(|child| child.name == name);
        element.map(|child| &*child.text).or(property.attribute(name)).unwrap_or_default()
    };
    let (name, place) = (field("name").trim(), &property.place);
    if name.is_empty() {
        input.ledger.reject(Scope::Properties, "<property>".into(), place, "it has no name");
    } else {
        let (given, lower) = (&mut input.given, name.to_lowercase());
        let is_capacity = lower.starts_with("yarn.scheduler.capacity.");
        given.capacity |= is_capacity;
        given.site |= lower.starts_with("yarn.") && !is_capacity;
        given.tez |= lower.starts_with("tez.");
        let mut entry = Entry::new(Key::property(name), field("value"), place);
        let is_final = field("final") == "true";
        if !is_final && values::flag(field("final")) == Ok(true) {
            entry.note("it is not final: Hadoop takes only `true`, spelled just so");
        }
        input.ledger.enter(Entry { name: name.into(), ..entry }, is_final);
    }
    // A tag that was left open swallows its neighbours. Other children are tools' remarks.
    for child in &property.children {
        match &*child.name {
            "property" => enter_property(child, input),
            "include" => reject(child, input),
            "value" => child.children.iter().for_each(|stray| reject(stray, input)),
            _ => {}
        }
    }
}
