//! How a user points at a job.

use std::{fmt, str::FromStr};

use heddle_proto::{ApplicationId, ContainerId, text};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    /// The caller's newest submission.
    Last,
    Application(ApplicationId),
    Container(ContainerId),
}

impl FromStr for Target {
    type Err = String;

    fn from_str(given: &str) -> Result<Self, String> {
        let id = given.trim().to_ascii_lowercase();
        let target = (id == "last").then_some(Self::Last);
        let target = target.or_else(|| id.parse().ok().map(Self::Application));
        target.or_else(|| id.parse().ok().map(Self::Container)).ok_or_else(|| {
            format!(
                "'{}' is not an application id, a container id or `last`: `heddle ps --all` lists ids",
                text::shorten(given, 100)
            )
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Last => f.write_str("last"),
            Self::Application(id) => id.fmt(f),
            Self::Container(id) => id.fmt(f),
        }
    }
}
