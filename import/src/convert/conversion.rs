//! Reading one of Hadoop's settings and writing one of Heddle's, with an account kept of both.

use std::collections::HashMap;

use toml::Value;

use crate::{
    Environment, File, Import, Status, Target,
    ledger::{Entry, Key, Ledger, Scope},
    output::{Line, Output},
    read::Given,
    substitute::{Expanded, Substituter},
    values::Parsed,
};

pub struct Conversion<'a> {
    pub ledger: Ledger,
    pub given: Given,
    /// Every key that was looked for, by its name in small letters.
    pub sought: HashMap<Key, Key>,
    substituter: Substituter<'a>,
    output: Output,
    warnings: Vec<String>,
}

#[derive(Clone)]
pub enum Origin {
    /// An index into the ledger.
    Entry(usize),
    /// The name of a setting that is unset, or cannot be read.
    Default(String),
}

#[derive(Clone)]
pub struct Found<T> {
    pub value: T,
    pub from: Origin,
}

impl<T> Found<T> {
    pub fn is_set(&self) -> bool {
        matches!(self.from, Origin::Entry(_))
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Found<U> {
        Found { value: change(self.value), from: self.from }
    }
}

impl<T> Found<Option<T>> {
    /// `None` if the setting is turned off.
    pub fn on(self) -> Option<Found<T>> {
        Some(Found { value: self.value?, from: self.from })
    }
}

impl<'a> Conversion<'a> {
    pub fn new(ledger: Ledger, given: Given, environment: Environment<'a>) -> Self {
        let substituter = Substituter::new(environment);
        let (sought, output, warnings) = Default::default();
        Self { ledger, given, sought, substituter, output, warnings }
    }

    pub fn origin(&self, key: &str) -> Origin {
        let key = Key::short(key);
        self.ledger.find(&key).map_or(Origin::Default(key.name), Origin::Entry)
    }

    /// A setting's value. One that cannot be read is listed as unsupported, and counts as unset.
    pub fn get<T>(&mut self, key: &str, parse: impl Fn(&str) -> Parsed<T>) -> Option<Found<T>> {
        let key = Key::short(key);
        self.sought.insert(key.folded(), key.clone());
        let index = self.ledger.find(&key)?;
        let read =
            self.expand(&self.ledger.entries[index]).and_then(|Expanded { value, notes }| {
                notes.iter().for_each(|note| self.ledger.entries[index].note(note));
                if value.contains(char::REPLACEMENT_CHARACTER) {
                    return Err(
                        "it is not in the file's encoding: declare that, or use UTF-8".into()
                    );
                }
                parse(&value)
            });
        let entry = &mut self.ledger.entries[index];
        entry.status = entry.status.max(Some(Status::NotNeeded));
        let value = read.inspect_err(|why| entry.judge(Status::Unsupported, why)).ok()?;
        Some(Found { value, from: Origin::Entry(index) })
    }

    /// The same, or else YARN's default.
    pub fn get_or<T>(
        &mut self,
        key: &str,
        parse: impl Fn(&str) -> Parsed<T>,
        value: T,
    ) -> Found<T> {
        let default = || Found { value, from: Origin::Default(Key::short(key).name) };
        self.get(key, parse).unwrap_or_else(default)
    }

    fn expand(&self, entry: &Entry) -> Parsed<Expanded> {
        if entry.key.scope != Scope::Properties {
            return Ok(Expanded { value: entry.value.clone(), notes: Vec::new() });
        }
        self.substituter.expand(&entry.value, |name| {
            self.ledger.find(&Key::property(name)).map(|index| &*self.ledger.entries[index].value)
        })
    }

    /// Writes a setting of Heddle's.
    pub fn put(&mut self, file: File, key: &str, found: Found<impl Into<Value>>) -> Written<'_> {
        let line = self.output.add(file, key, found.value.into());
        let target = Target { file, key: key.into() };
        Written { line, target, entries: &mut self.ledger.entries, last: None }.and(&found.from)
    }

    /// Says why a setting is not needed.
    pub fn spare(&mut self, origin: &Origin, why: &str) {
        self.judge(origin, Status::NotNeeded, why);
    }

    /// Says why a setting, or a part of it, is unsupported.
    pub fn refuse(&mut self, origin: &Origin, why: &str) {
        self.judge(origin, Status::Unsupported, why);
    }

    pub fn judge(&mut self, origin: &Origin, status: Status, note: &str) {
        if let Origin::Entry(index) = *origin {
            self.ledger.entries[index].judge(status, note);
        }
    }

    pub fn warn(&mut self, warning: &str) {
        if !self.warnings.iter().any(|known| known == warning) {
            self.warnings.push(warning.into());
        }
    }

    pub fn finish(self) -> Import {
        let settings = self.ledger.entries.into_iter().map(Entry::into_setting).collect();
        Import { files: self.output.render(), settings, warnings: self.warnings }
    }
}

/// A setting that has just been written.
pub struct Written<'a> {
    line: &'a mut Line,
    target: Target,
    entries: &'a mut [Entry],
    last: Option<usize>,
}

impl Written<'_> {
    /// Names another setting that had a say in it.
    pub fn and(mut self, origin: &Origin) -> Self {
        let comment = match *origin {
            Origin::Default(ref name) => format!("The default for {name}"),
            Origin::Entry(index) => {
                let entry = &mut self.entries[index];
                entry.status = entry.status.max(Some(Status::Converted));
                entry.to.push(self.target.clone());
                self.last = Some(index);
                let file = entry.place.file.file_name().unwrap_or_default().display();
                format!("{} ({file}:{})", entry.name, entry.place.line)
            }
        };
        self.line.comments.push(comment);
        self
    }

    /// Says, in the file and in the list, how the two differ.
    pub fn note(self, note: &str) {
        self.line.comments.push(format!("Note: {note}."));
        if let Some(index) = self.last {
            self.entries[index].note(note);
        }
    }

    pub fn note_if(self, applies: bool, note: &str) {
        if applies {
            self.note(note);
        }
    }
}
