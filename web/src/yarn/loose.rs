//! JSON as YARN reads it: `"2"` may stand for 2, and an item for a list of one.

use std::{fmt::Display, str::FromStr};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error as _},
};
use serde_json::Value;

use super::{Error, Result};

pub fn read<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    if body.trim_ascii_start().starts_with(b"<") {
        return Err(Error::unsupported("the body is XML: send JSON"));
    }
    serde_json::from_slice(body).map_err(|error| Error::bad(format!("in the body, {error}")))
}

/// A string, a number or a boolean, read from its text. Null and `""` are the default.
#[derive(Default)]
pub struct Scalar<T>(pub T);

impl<'de, T: Default + FromStr<Err: Display>> Deserialize<'de> for Scalar<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        let text = match Value::deserialize(from)? {
            Value::Null => String::new(),
            Value::String(text) => text,
            Value::Array(_) | Value::Object(_) => {
                return Err(D::Error::custom("expected a string, a number or a boolean"));
            }
            scalar => scalar.to_string(),
        };
        if text.is_empty() {
            return Ok(Self::default());
        }
        let parsed =
            text.parse().or_else(|_| text.trim().trim_end_matches(".0").to_lowercase().parse());
        let shown = || heddle_proto::text::shorten(&text, 40);
        parsed.map(Self).map_err(|error| D::Error::custom(format!("'{}' is bad: {error}", shown())))
    }
}

pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        let items = match Value::deserialize(from)? {
            Value::Null => Vec::new(),
            Value::Array(items) => items,
            item => vec![item],
        };
        let items = items.into_iter().map(|item| T::deserialize(item).map_err(D::Error::custom));
        items.collect::<std::result::Result<_, _>>().map(Self)
    }
}

/// `{"entry": [{"key": ..., "value": ...}]}`. Anything else is refused, lest it be lost.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound = "T: DeserializeOwned")]
pub struct Map<T> {
    #[serde(default)]
    entry: List<Entry<T>>,
}

#[derive(Deserialize)]
struct Entry<T> {
    key: String,
    value: T,
}

/// Those of a map that may be absent.
pub fn entries<T>(map: Option<Map<T>>) -> impl Iterator<Item = (String, T)> {
    map.into_iter().flat_map(|map| map.entry.0).map(|Entry { key, value }| (key, value))
}
