//! Hadoop's `${...}`: the leftmost of the innermost is replaced, until none is left.

use std::{cell::Cell, ops::Range};

use heddle_proto::text;

use crate::Environment;

/// Hadoop's limit for one value.
const MAX_STEPS: usize = 20;
/// For all the steps of all values, since each can double what the last has made.
const MAX_WORK: usize = 64 << 20;

/// What Java or Hadoop's own default files would supply.
const ASSUMED: &[(&str, &str)] = &[
    ("user.name", "yarn"),
    ("hadoop.tmp.dir", "/tmp/hadoop-${user.name}"),
    ("yarn.scheduler.minimum-allocation-mb", "1024"),
    ("yarn.scheduler.maximum-allocation-mb", "8192"),
    ("yarn.scheduler.minimum-allocation-vcores", "1"),
    ("yarn.scheduler.maximum-allocation-vcores", "4"),
];

pub struct Substituter<'a> {
    environment: Environment<'a>,
    work: Cell<usize>,
}

#[derive(Debug, PartialEq)]
pub struct Expanded {
    pub value: String,
    /// What it rests on that is not in the files.
    pub notes: Vec<String>,
}

impl<'a> Substituter<'a> {
    pub fn new(environment: Environment<'a>) -> Self {
        Self { environment, work: Cell::new(0) }
    }

    pub fn expand<'p>(
        &self,
        written: &str,
        property: impl Fn(&str) -> Option<&'p str>,
    ) -> Result<Expanded, String> {
        let (mut value, mut notes) = (written.to_owned(), Vec::new());
        for _ in 0..=MAX_STEPS {
            let Some((span, name)) = references(&value).next() else {
                return Ok(Expanded { value, notes });
            };
            // A default may be a secret.
            let bare = name.strip_prefix("env.").map(|rest| split_default(rest).0);
            let shown = text::shorten(&bare.map_or(name.into(), |it| format!("env.{it}")), 80);
            let found = match name.strip_prefix("env.") {
                Some(variable) => {
                    notes.push(format!("${{{shown}}} was looked up where the import ran"));
                    self.variable(variable)
                }
                None => property(name).map(|it| it.trim().into()).or_else(|| {
                    let &(_, assumed) = ASSUMED.iter().find(|(known, _)| *known == name)?;
                    notes.push(format!("${{{name}}} is taken to be {assumed}"));
                    Some(assumed.into())
                }),
            };
            let found = found.ok_or_else(|| format!("${{{shown}}} is not set"))?;
            self.work.set(self.work.get() + value.len() + found.len());
            if self.work.get() > MAX_WORK {
                return Err(format!("substitution has made more than {MAX_WORK} bytes"));
            }
            value.replace_range(span, &found);
        }
        Err(format!("its ${{...}} form a cycle, or take more than {MAX_STEPS} steps"))
    }

    /// `X:-a` stands in for an `X` that is unset or empty, and `X-a` only for one that is unset.
    fn variable(&self, reference: &str) -> Option<String> {
        let (name, default) = split_default(reference);
        let fills_empty = reference[name.len()..].starts_with(':');
        let value = (self.environment)(name).filter(|value| !(fills_empty && value.is_empty()));
        value.or(default.map(String::from))
    }
}

fn split_default(reference: &str) -> (&str, Option<&str>) {
    match reference.split_once('-') {
        Some((name, default)) => (name.strip_suffix(':').unwrap_or(name), Some(default)),
        None => (reference, None),
    }
}

/// Each `${name}` with no other inside it. A name has no space.
pub fn references(value: &str) -> impl Iterator<Item = (Range<usize>, &str)> {
    value.match_indices("${").filter_map(|(start, _)| {
        let rest = &value[start + 2..];
        let (name, after) = rest.split_at(rest.find(['}', '$', ' '])?);
        (!name.is_empty() && after.starts_with('}')).then(|| (start..start + name.len() + 3, name))
    })
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn expand(written: &str) -> Result<String, String> {
        let environment = |name: &str| match name {
            "FULL" => Some("full".into()),
            "EMPTY" => Some(String::new()),
            _ => None,
        };
        let property = |name: &str| match name {
            "a" => Some("1"),
            "b1" => Some(" ${a}${a}\n"),
            "ping" => Some("${pong}"),
            "pong" => Some("${ping}${ping}"),
            _ => None,
        };
        Substituter::new(&environment).expand(written, property).map(|it| it.value)
    }

    #[test]
    fn references_are_followed_from_the_inside() {
        for (written, expected) in [
            ("x${b${a}}y", "x11y"),
            ("${env.FULL:-no} ${env.EMPTY:-b} [${env.EMPTY-c}] ${env.NONE-d-e}", "full b [] d-e"),
            ("${env.NONE:-${a}}", "1"),
            ("${hadoop.tmp.dir}/x", "/tmp/hadoop-yarn/x"),
            ("$a ${} ${a b} ${a", "$a ${} ${a b} ${a"),
        ] {
            assert_eq!(expand(written).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn what_has_no_end_or_no_value_is_named() {
        assert!(expand("${ping}").unwrap_err().contains("cycle"));
        assert_eq!(expand(&"${a}".repeat(20)), Ok("1".repeat(20)));
        assert!(expand(&"${a}".repeat(21)).is_err());
        assert_eq!(expand("${env.NONE}").unwrap_err(), "${env.NONE} is not set");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_result_holds_no_reference(written in r"(\$\{|\}|a|b|env\.|:-|ping|é| ){0,12}") {
            if let Ok(value) = expand(&written) {
                prop_assert_eq!(references(&value).count(), 0);
            }
        }
    }
}
