//! Where a scheduler or a node listens.

use std::{fmt, net::Ipv6Addr, path::PathBuf, str::FromStr};

use crate::{ParseError, serde_as_text};

pub const DEFAULT_PORT: u16 = 8030;

/// Written as `unix:PATH`, as a path, or as `HOST:PORT`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Unix(PathBuf),
    /// Always spoken to over TLS. An IPv6 `host` has no brackets.
    Tcp {
        host: String,
        port: u16,
    },
}

/// Text with a colon before any slash is not a path.
fn has_port(text: &str) -> bool {
    text.split('/').next().is_some_and(|start| start.contains(':'))
}

/// Whether the bare path would be read as something else.
fn needs_prefix(path: &str) -> bool {
    has_port(path) || path.starts_with(char::is_whitespace)
}

fn host_and_port(text: &str) -> Option<Address> {
    let (host, port) = text.rsplit_once(':')?;
    let is_name = |host: &&str| {
        (1..=253).contains(&host.len())
            && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
    };
    let host = match host.strip_prefix('[') {
        Some(rest) => rest.strip_suffix(']').filter(|host| host.parse::<Ipv6Addr>().is_ok()),
        None => Some(host).filter(is_name),
    };
    Some(Address::Tcp { host: host?.into(), port: port.parse().ok()? })
}

impl FromStr for Address {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let path = |path: &str| (!path.is_empty()).then(|| Self::Unix(path.into()));
        let address = match text.strip_prefix("unix:") {
            Some(rest) => path(rest.strip_prefix("//").unwrap_or(rest)),
            None if has_port(text) => host_and_port(text),
            None => path(text),
        };
        let hint = "write HOST:PORT, such as head.example.org:8030, or a socket's path";
        address.ok_or_else(|| ParseError::new(text, "a scheduler's address", hint))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unix(path) if needs_prefix(&path.to_string_lossy()) => {
                write!(f, "unix:{}", path.display())
            }
            Self::Unix(path) => path.display().fmt(f),
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
        }
    }
}

serde_as_text!(Address);

/// The schedulers of one cluster. Text lists them with commas; settings may also use an array.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Addresses(pub Vec<Address>);

impl FromStr for Addresses {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        text.split(',').map(|one| one.trim().parse()).collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for Addresses {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.iter().map(Address::to_string).collect::<Vec<_>>().join(","))
    }
}

impl<'de> serde::Deserialize<'de> for Addresses {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(serde::Deserialize)]
        #[serde(untagged, expecting = "expected an address in quotes, or an array of them")]
        enum Written {
            Text(String),
            Array(Vec<String>),
        }
        let parsed = match Written::deserialize(from)? {
            Written::Text(text) => text.parse(),
            Written::Array(all) => {
                all.iter().map(|one| one.parse()).collect::<Result<_, _>>().map(Self)
            }
        };
        parsed.map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn each_spelling_means_what_it_says() {
        for text in ["/run/h.sock", "unix:/run/h.sock", "unix:///run/h.sock"] {
            assert_eq!(text.parse(), Ok(Address::Unix("/run/h.sock".into())));
        }
        assert_eq!("run/a:b".parse(), Ok(Address::Unix("run/a:b".into())));
        assert_eq!("[::1]:1".parse(), Ok(Address::Tcp { host: "::1".into(), port: 1 }));
        for text in ["", "unix:", "https://head", "head:", ":1", "head:65536", "::1:1", "a b:1"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn an_address_survives_being_written(text in r"(unix:)?[a1:/.\[\]é]{0,8}(:80)?") {
            if let Ok(address) = text.parse::<Address>() {
                prop_assert_eq!(address.to_string().parse(), Ok(address));
            }
        }
    }
}
