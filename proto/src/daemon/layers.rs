//! Lays pieces of TOML over one another, and remembers where each value was written.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use serde::de::DeserializeOwned;
use toml::{
    Spanned,
    de::{DeTable, DeValue, Deserializer},
};

use super::config::{ConfigError, read};
use crate::text;

pub struct Layer {
    origin: Origin,
    toml: String,
}

enum Origin {
    File(PathBuf),
    Variable(String),
}

impl Layer {
    pub fn file(path: &Path) -> Result<Self, ConfigError> {
        Ok(Self { origin: Origin::File(path.into()), toml: read(path)? })
    }

    /// `__` in `key` stands for a dot. The value is TOML, or else text that needs no quotes.
    pub fn variable(name: &str, key: &str, value: &OsStr) -> Result<Self, ConfigError> {
        let place = text::line(name);
        let Some(value) = value.to_str() else {
            return Err(ConfigError::Invalid { place, problem: "it is not UTF-8".into() });
        };
        let quoted = |text: &str| toml::Value::from(text).to_string();
        let is_toml = DeValue::parse(value).is_ok_and(|value| !value.get_ref().is_datetime());
        let key: Vec<_> = key.to_lowercase().split("__").map(quoted).collect();
        let value = if is_toml { value.into() } else { quoted(value) };
        Ok(Self { origin: Origin::Variable(place), toml: format!("{} = {value}", key.join(".")) })
    }

    fn fault(&self, offset: usize, message: &str) -> ConfigError {
        let place = match &self.origin {
            Origin::Variable(name) => name.clone(),
            Origin::File(path) => {
                let index = self.toml.get(..offset).unwrap_or_default().matches('\n').count();
                let line = self.toml.lines().nth(index).unwrap_or_default();
                let excerpt = excerpt(line.trim_start_matches('\u{feff}').trim());
                format!("{}, line {} ({})", path.display(), index + 1, text::line(&excerpt))
            }
        };
        ConfigError::Invalid { place, problem: explain(message) }
    }
}

/// Faults are logged, so a line that may hold a secret shows only its first word.
fn excerpt(line: &str) -> String {
    let lower = line.to_lowercase();
    let may_be_secret = ["secret", "key", "token", "://"].iter().any(|sign| lower.contains(sign));
    match line.split_once([' ', '\t', '=', ':']).filter(|_| may_be_secret) {
        Some((name, _)) => format!("{} ...", text::shorten(name, 60)),
        None => text::shorten(line, 60),
    }
}

/// Tables are merged. Anything else, a list too, is replaced by a later layer's.
pub fn resolve<T: DeserializeOwned>(layers: &[Layer]) -> Result<T, ConfigError> {
    let start_of = |error: &toml::de::Error| error.span().map_or(0, |span| span.start);
    // Each layer gets its own stretch of offsets, so that an error's offset names its layer.
    let stride = layers.iter().map(|layer| layer.toml.len()).max().unwrap_or(0) + 1;
    let mut merged = DeTable::new();
    for (index, layer) in layers.iter().enumerate() {
        let table = DeTable::parse(&layer.toml)
            .map_err(|error| layer.fault(start_of(&error), error.message()))?;
        merge(&mut merged, shift_table(table.into_inner(), index * stride));
    }
    T::deserialize(Deserializer::from(Spanned::new(0..0, merged))).map_err(|error| {
        let start = start_of(&error);
        match layers.get(start / stride) {
            Some(layer) => layer.fault(start % stride, error.message()),
            None => ConfigError::Invalid {
                place: "the settings".into(),
                problem: explain(error.message()),
            },
        }
    })
}

fn merge<'i>(below: &mut DeTable<'i>, above: DeTable<'i>) {
    for (key, value) in above {
        let span = value.span();
        match (below.get_mut(&key).map(Spanned::get_mut), value.into_inner()) {
            (Some(DeValue::Table(below)), DeValue::Table(above)) => merge(below, above),
            (_, value) => drop(below.insert(key, Spanned::new(span, value))),
        }
    }
}

fn shift_table(table: DeTable<'_>, by: usize) -> DeTable<'_> {
    let shift = |(key, value)| (shift(key, by, |key| key), shift_value(value, by));
    table.into_iter().map(shift).collect()
}

fn shift_value(value: Spanned<DeValue<'_>>, by: usize) -> Spanned<DeValue<'_>> {
    shift(value, by, |value| match value {
        DeValue::Table(table) => DeValue::Table(shift_table(table, by)),
        DeValue::Array(items) => {
            DeValue::Array(items.into_iter().map(|item| shift_value(item, by)).collect())
        }
        plain => plain,
    })
}

fn shift<T>(item: Spanned<T>, by: usize, inside: impl FnOnce(T) -> T) -> Spanned<T> {
    let span = item.span();
    Spanned::new(span.start + by..span.end + by, inside(item.into_inner()))
}

/// Serde lists every valid name after an unknown one. The nearest is of more use.
fn explain(message: &str) -> String {
    let nearest = || {
        let (given, valid) = message.strip_prefix("unknown field `")?.rsplit_once("`, expected")?;
        let given = text::shorten(given, 60);
        let likeness = |name: &str| strsim::jaro_winkler(&given.to_lowercase(), name);
        let names = valid.split('`').skip(1).step_by(2);
        let nearest = names.max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
        Some(format!("unknown key `{given}`; the nearest valid one is `{nearest}`"))
    };
    text::line(&nearest().unwrap_or_else(|| message.into()))
}
