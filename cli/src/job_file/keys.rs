//! A table's keys as the flags that they stand for, each with its line.

use std::{collections::BTreeMap, fmt};

use anyhow::{Context, Result, anyhow, bail};
use clap::{
    Parser,
    error::{ContextKind, ErrorKind},
};
use heddle_proto::text;
use toml::{
    Spanned,
    de::{DeString, DeValue},
};

/// These hold named values, and a table's own join the defaults.
const BY_NAME: [&str; 3] = ["env", "resource", "secret"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Line(usize);

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "line {}", self.0)
    }
}

/// Where a file's lines end.
pub struct Lines(Vec<usize>);

impl Lines {
    pub fn of(source: &str) -> Self {
        Self(source.match_indices('\n').map(|(at, _)| at).collect())
    }

    pub fn at(&self, offset: usize) -> Line {
        Line(self.0.partition_point(|&end| end < offset) + 1)
    }
}

pub type Entry<'a> = (&'a Spanned<DeString<'a>>, &'a Spanned<DeValue<'a>>);

pub fn flag_of((key, _): &Entry) -> String {
    key.get_ref().to_ascii_lowercase().replace('_', "-")
}

/// The line and the arguments of each flag.
#[derive(Clone, Default)]
pub struct Keys(BTreeMap<String, (Line, Vec<String>)>);

impl Keys {
    pub fn read<'a, P: Parser>(
        entries: impl IntoIterator<Item = Entry<'a>>,
        lines: &Lines,
    ) -> Result<Self> {
        let mut entries: Vec<_> = entries.into_iter().collect();
        entries.sort_by_key(|(key, _)| key.span().start);
        let mut keys = Self::default();
        for entry @ (key, value) in entries {
            let (flag, line) = (flag_of(&entry), lines.at(key.span().start));
            let arguments = arguments::<P>(&flag, value.get_ref()).context(line)?;
            if keys.0.insert(flag, (line, arguments)).is_some() {
                bail!("{line}: {} is set twice", key.get_ref());
            }
        }
        Ok(keys)
    }

    pub fn line(&self, flag: &str) -> Option<Line> {
        self.0.get(flag).map(|&(line, _)| line)
    }

    /// Takes out a key, and returns its value.
    pub fn remove(&mut self, flag: &str) -> Option<String> {
        Some(self.0.remove(flag)?.1.pop()?.split_once('=')?.1.into())
    }

    /// These, and the defaults that they leave standing. Of `rivals`, a key displaces all its set.
    pub fn over(mut self, defaults: &Self, rivals: &[&[&str]]) -> Self {
        let is_set = |set: &&&[&str]| set.iter().any(|flag| self.0.contains_key(*flag));
        let displaced: Vec<_> = rivals.iter().filter(is_set).flat_map(|set| *set).collect();
        for (flag, (line, usual)) in &defaults.0 {
            match self.0.get_mut(flag) {
                Some((_, own)) if BY_NAME.contains(&flag.as_str()) => {
                    let is_own = |it: &str| own.iter().any(|own| name(own) == name(it));
                    let rest: Vec<_> = usual.iter().filter(|it| !is_own(it)).cloned().collect();
                    own.extend(rest);
                }
                None if !displaced.contains(&&flag.as_str()) => {
                    self.0.insert(flag.clone(), (*line, usual.clone()));
                }
                _ => {}
            }
        }
        self
    }

    pub fn parse<P: Parser>(&self) -> Result<P> {
        P::try_parse_from(self.0.values().flat_map(|(_, words)| words)).map_err(in_key_terms)
    }
}

/// `NAME`, from `--flag=NAME=VALUE`.
fn name(argument: &str) -> Option<&str> {
    argument.split('=').nth(1)
}

/// Checked by themselves, so that a fault has its line.
fn arguments<P: Parser>(flag: &str, value: &DeValue) -> Result<Vec<String>> {
    let key = text::shorten(&flag.replace('-', "_"), 60);
    let keys = P::command();
    let Some(known) = keys.get_arguments().find(|known| known.get_long() == Some(flag)) else {
        let error = P::try_parse_from([format!("--{flag}")]).err();
        let nearest = error.and_then(|it| Some(it.get(ContextKind::SuggestedArg)?.to_string()));
        let hint = nearest.map(|it| format!("did you mean {}?", it[2..].replace('-', "_")));
        bail!("there is no key {key}: {}", hint.unwrap_or("see `heddle submit --help`".into()));
    };
    let word = |value: &DeValue| match value {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Integer(number) => Ok(number.to_string()),
        DeValue::Float(number) => Ok(number.to_string()),
        DeValue::Boolean(is_on) => Ok(is_on.to_string()),
        _ => Err(anyhow!("{key} takes text or numbers")),
    };
    let words: Result<Vec<_>> = match value {
        _ if !known.get_action().takes_values() => {
            let is_on = value.as_bool().with_context(|| format!("{key} is true or false"))?;
            return Ok(is_on.then(|| format!("--{flag}")).into_iter().collect());
        }
        DeValue::Array(values) => values.iter().map(|value| word(value.get_ref())).collect(),
        DeValue::Table(pairs) => {
            pairs.iter().map(|(name, it)| Ok(format!("{name}={}", word(it.get_ref())?))).collect()
        }
        value => word(value).map(|word| vec![word]),
    };
    let arguments: Vec<_> = words?.iter().map(|word| format!("--{flag}={word}")).collect();
    match P::try_parse_from(&arguments) {
        Err(error) if error.kind() == ErrorKind::ArgumentConflict => {
            bail!("{key} takes one value, not a list")
        }
        Err(error) if error.kind() != ErrorKind::MissingRequiredArgument => {
            Err(in_key_terms(error))
        }
        _ => Ok(arguments),
    }
}

fn in_key_terms(error: clap::Error) -> anyhow::Error {
    let keys = |kind| {
        let flags = error.get(kind).map(ToString::to_string).unwrap_or_default();
        let flags = flags.split([' ', ',']).filter_map(|word| word.strip_prefix("--"));
        flags.map(|flag| flag.replace('-', "_")).collect::<Vec<_>>().join(" and ")
    };
    let key = keys(ContextKind::InvalidArg);
    match error.kind() {
        ErrorKind::MissingRequiredArgument => anyhow!("it needs {key}"),
        ErrorKind::ArgumentConflict => {
            anyhow!("{key} cannot go with {}", keys(ContextKind::PriorArg))
        }
        ErrorKind::InvalidValue => {
            match error.get(ContextKind::ValidValue).map(|it| it.to_string()) {
                Some(choices) if !choices.is_empty() => anyhow!("{key} is one of {choices}"),
                _ => anyhow!("{key} is empty"),
            }
        }
        _ => {
            let said = crate::in_one_line(error);
            anyhow!("{key}: {}", said.split_once(": ").map_or(&*said, |(_, fault)| fault))
        }
    }
}
