//! Names and ids. Each is checked when parsed, so it is safe in a path or a log line.

use std::{fmt, str::FromStr};

use crate::{ParseError, serde_as_text};

/// `application_<scheduler start, ms>_<sequence>`, as in YARN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ApplicationId {
    pub cluster: u64,
    pub sequence: u32,
}

/// `container_[e<epoch>_]<scheduler start, ms>_<sequence>_<attempt>_<number>`, as in YARN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ContainerId {
    pub application: ApplicationId,
    pub attempt: u32,
    /// How often the scheduler had restarted when it made this id.
    pub epoch: u32,
    pub number: u64,
}

impl fmt::Display for ApplicationId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "application_{}_{:04}", self.cluster, self.sequence)
    }
}

impl fmt::Display for ContainerId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("container_")?;
        if self.epoch > 0 {
            write!(f, "e{:02}_", self.epoch)?;
        }
        let ApplicationId { cluster, sequence } = self.application;
        write!(f, "{cluster}_{sequence:04}_{:02}_{:06}", self.attempt, self.number)
    }
}

/// Digits only: `str::parse` alone would take a sign.
fn number<T: FromStr>(field: &str) -> Option<T> {
    field.bytes().all(|byte| byte.is_ascii_digit()).then(|| field.parse().ok())?
}

impl FromStr for ApplicationId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parse = || {
            let (cluster, sequence) = text.strip_prefix("application_")?.split_once('_')?;
            Some(Self { cluster: number(cluster)?, sequence: number(sequence)? })
        };
        let hint = "one looks like application_1727700000000_0042";
        parse().ok_or_else(|| ParseError::new(text, "an application id", hint))
    }
}

impl FromStr for ContainerId {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parse = || {
            let rest = text.strip_prefix("container_")?;
            let (epoch, rest) =
                rest.strip_prefix('e').map_or(Some(("0", rest)), |rest| rest.split_once('_'))?;
            let [cluster, sequence, attempt, serial] = rest.splitn(4, '_').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            Some(Self {
                application: ApplicationId {
                    cluster: number(cluster)?,
                    sequence: number(sequence)?,
                },
                attempt: number(attempt)?,
                epoch: number(epoch)?,
                number: number(serial)?,
            })
        };
        let hint = "one looks like container_1727700000000_0042_01_000001";
        parse().ok_or_else(|| ParseError::new(text, "a container id", hint))
    }
}

macro_rules! name {
    ($(#[$doc:meta])* $type:ident, $what:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $type(String);

        impl $type {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $type {
            type Err = ParseError;

            fn from_str(text: &str) -> Result<Self, ParseError> {
                let hint = "use up to 128 letters, digits and ._-@$\\, and do not begin with . or -";
                is_name(text).then(|| Self(text.to_owned())).ok_or_else(|| ParseError::new(text, $what, hint))
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

name!(
    /// An account's name.
    UserName,
    "a user name"
);
name!(
    /// A node's name, unique in its cluster.
    NodeName,
    "a node name"
);

/// Wide enough for directory services' `DOMAIN\user` and `user@realm`.
fn is_name(text: &str) -> bool {
    (1..=128).contains(&text.len())
        && !text.starts_with(['.', '-'])
        && text.chars().all(|c| c.is_alphanumeric() || "._-@$\\".contains(c))
}

serde_as_text!(ApplicationId, ContainerId, UserName, NodeName);
