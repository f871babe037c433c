//! JSON that a command printed, with accessors that show all of it when they fail.

use std::fmt;
use std::time::{Duration, SystemTime};

use serde_json::Value;

/// Paths are JSON pointers, such as `/memory/peak_bytes`.
#[derive(Clone, PartialEq)]
pub struct Json(pub Value);

impl Json {
    #[track_caller]
    pub fn parse(text: &str) -> Self {
        match serde_json::from_str(text) {
            Ok(value) => Self(value),
            Err(error) => panic!("not JSON ({error}): {text:?}"),
        }
    }

    /// Whether it holds `expected`. An object may have more keys than are expected.
    pub fn matches(&self, expected: &Value) -> bool {
        holds(&self.0, expected)
    }

    #[track_caller]
    pub fn assert(&self, expected: Value) -> &Self {
        assert!(self.matches(&expected), "expected {expected}\nin {self:?}");
        self
    }

    #[track_caller]
    fn get<'a, T>(&'a self, path: &str, cast: impl FnOnce(&'a Value) -> Option<T>) -> T {
        let Some(value) = self.0.pointer(path).and_then(cast) else {
            panic!("{path} is missing, or of another type, in {self:?}")
        };
        value
    }

    #[track_caller]
    pub fn number(&self, path: &str) -> u64 {
        self.get(path, Value::as_u64)
    }

    #[track_caller]
    pub fn text(&self, path: &str) -> &str {
        self.get(path, Value::as_str)
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Self> {
        self.get(path, Value::as_array).iter().cloned().map(Self).collect()
    }

    #[track_caller]
    pub fn time(&self, path: &str) -> SystemTime {
        self.get(path, |value| humantime::parse_rfc3339(value.as_str()?).ok())
    }

    /// The time between two steps of a record's timeline, which must be in this order.
    #[track_caller]
    pub fn between(&self, first: &str, second: &str) -> Duration {
        let start = self.time(&format!("/timeline/{first}"));
        let Ok(span) = self.time(&format!("/timeline/{second}")).duration_since(start) else {
            panic!("{second} comes before {first} in {self:?}")
        };
        span
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.0)
    }
}

fn holds(actual: &Value, expected: &Value) -> bool {
    match expected {
        Value::Object(fields) => fields
            .iter()
            .all(|(key, expected)| actual.get(key).is_some_and(|actual| holds(actual, expected))),
        _ => actual == expected,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn matches_a_subset_and_nothing_else() {
        let record = Json(json!({"a": {"b": 1, "c": 2}, "d": null, "e": [1]}));
        assert!(record.matches(&json!({"a": {"b": 1}, "d": null})));
        for wrong in [json!({"a": {"b": 2}}), json!({"z": null}), json!({"e": []})] {
            assert!(!record.matches(&wrong), "{wrong}");
        }
    }
}
