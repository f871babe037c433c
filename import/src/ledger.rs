//! Every setting that was read, which of them are in force, and what became of each.

use std::{collections::HashMap, fmt, path::Path, sync::Arc};

use serde::Serialize;

use crate::File;

/// Names that were once in use, and those that took their place.
#[rustfmt::skip]
const RENAMED: &[(&str, &str)] = &[
    ("yarn.resourcemanager.am.max-retries",                   "yarn.resourcemanager.am.max-attempts"),
    ("yarn.nodemanager.resource.cpu-cores",                   "yarn.nodemanager.resource.cpu-vcores"),
    ("yarn.scheduler.increment-allocation-mb",                "yarn.resource-types.memory-mb.increment-allocation"),
    ("yarn.scheduler.increment-allocation-vcores",            "yarn.resource-types.vcores.increment-allocation"),
    ("tez.am.container.session.delay-allocation-millis",      "tez.am.container.idle.release-timeout-min.millis"),
];

/// How the code abbreviates keys.
#[rustfmt::skip]
const PREFIXES: &[(&str, Scope, &str)] = &[
    ("nm.",    Scope::Properties,  "yarn.nodemanager."),
    ("rm.",    Scope::Properties,  "yarn.resourcemanager."),
    ("cs.",    Scope::Properties,  "yarn.scheduler.capacity."),
    ("fair.",  Scope::Properties,  "yarn.scheduler.fair."),
    ("lce.",   Scope::Properties,  "yarn.nodemanager.linux-container-executor."),
    ("alloc.", Scope::Allocations, ""),
    ("cfg.",   Scope::Executor,    ""),
];

/// The three formats, each of which has names of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    Properties,
    Allocations,
    Executor,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub scope: Scope,
    pub name: String,
}

impl Key {
    /// Spells out a name that may begin with one of the `PREFIXES`.
    pub fn short(name: &str) -> Self {
        let long = PREFIXES.iter().find_map(|&(short, scope, long)| {
            Some(Self { scope, name: format!("{long}{}", name.strip_prefix(short)?) })
        });
        long.unwrap_or_else(|| Self { scope: Scope::Properties, name: name.into() })
    }

    /// A property, by its present name.
    pub fn property(name: &str) -> Self {
        let renamed = RENAMED.iter().find(|(old, _)| *old == name);
        Self { scope: Scope::Properties, name: renamed.map_or(name, |(_, new)| new).into() }
    }

    pub fn folded(&self) -> Self {
        Self { scope: self.scope, name: self.name.to_lowercase() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub file: Arc<Path>,
    pub line: usize,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.file.display(), self.line)
    }
}

/// Where a setting earns several, the greatest stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    NotNeeded,
    Converted,
    /// In whole or in part.
    Unsupported,
}

/// One of Heddle's settings.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Target {
    pub file: File,
    pub key: String,
}

/// One of Hadoop's settings, and what became of it.
#[derive(Clone, Debug)]
pub struct Setting {
    pub name: String,
    /// As it was written. Only a converted one's is given, and not if it may hold a secret.
    pub value: Option<String>,
    pub place: Place,
    pub status: Status,
    pub to: Vec<Target>,
    pub notes: Vec<String>,
}

pub struct Entry {
    pub key: Key,
    /// As it was written.
    pub name: String,
    pub value: String,
    pub place: Place,
    pub status: Option<Status>,
    pub to: Vec<Target>,
    pub notes: Vec<String>,
}

impl Entry {
    pub fn new(key: Key, value: &str, place: &Place) -> Self {
        let (name, value, place) = (key.name.clone(), value.into(), place.clone());
        Self { key, name, value, place, status: None, to: Vec::new(), notes: Vec::new() }
    }

    pub fn judge(&mut self, status: Status, note: &str) {
        self.status = self.status.max(Some(status));
        self.note(note);
    }

    pub fn note(&mut self, note: &str) {
        /// A list may have any number of faults.
        const MAX_NOTES: usize = 10;
        if self.notes.len() < MAX_NOTES && !self.notes.iter().any(|known| known == note) {
            self.notes.push(note.into());
        }
    }

    pub fn into_setting(self) -> Setting {
        let Self { name, value, place, status, to, notes, .. } = self;
        let status = status.unwrap_or(Status::Unsupported);
        let is_shown = status == Status::Converted && !may_be_secret(&name, &value);
        Setting { name, value: is_shown.then_some(value), place, status, to, notes }
    }
}

fn may_be_secret(name: &str, value: &str) -> bool {
    let both = format!("{name} {value}").to_lowercase();
    ["pass", "secret", "token", "key", "credential", "opts", "@"].iter().any(|it| both.contains(it))
}

#[derive(Default)]
pub struct Ledger {
    pub entries: Vec<Entry>,
    in_force: HashMap<Key, usize>,
    /// Where each was made final.
    finals: HashMap<Key, Place>,
}

impl Ledger {
    /// It overrides an earlier entry of the same key, unless that was final or this is empty.
    pub fn enter(&mut self, mut entry: Entry, is_final: bool) {
        if entry.name != entry.key.name {
            entry.note(&format!("an older name for {}", entry.key.name));
        }
        if let Some(place) = self.finals.get(&entry.key) {
            entry.judge(Status::NotNeeded, &format!("what {place} says is final"));
        } else {
            if is_final {
                self.finals.insert(entry.key.clone(), entry.place.clone());
            }
            if entry.value.is_empty() {
                entry.judge(Status::NotNeeded, "an empty value sets nothing");
            } else if let Some(old) = self.in_force.insert(entry.key.clone(), self.entries.len()) {
                self.entries[old]
                    .judge(Status::NotNeeded, &format!("{} overrides it", entry.place));
            }
        }
        self.entries.push(entry);
    }

    /// Lists something that Hadoop would not take for a setting, or that cannot be read.
    pub fn reject(&mut self, scope: Scope, name: String, place: &Place, why: &str) {
        let mut entry = Entry::new(Key { scope, name }, "", place);
        entry.judge(Status::Unsupported, why);
        self.entries.push(entry);
    }

    /// The index of the entry that is in force.
    pub fn find(&self, key: &Key) -> Option<usize> {
        self.in_force.get(key).copied()
    }

    /// The rest of each name in force that begins with `prefix`, in the order of the files.
    pub fn below(&self, prefix: &str) -> Vec<String> {
        let Key { scope, name } = Key::short(prefix);
        let entries = self.entries.iter().enumerate();
        entries
            .filter(|(index, it)| it.key.scope == scope && self.find(&it.key) == Some(*index))
            .filter_map(|(_, entry)| entry.key.name.strip_prefix(&name).map(String::from))
            .collect()
    }
}
