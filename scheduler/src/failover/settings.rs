//! The `[failover]` table of the settings.

use std::path::PathBuf;

use heddle_proto::{Bytes, Span};
use serde::{Deserialize, Serialize};
use url::{Host, Url};

use crate::Config;

/// etcd grants no shorter one.
const SHORTEST_LEASE: Span = Span::secs(2);
/// A leader may wait for etcd this long, which must not set off systemd's watchdog.
const LONGEST_LEASE: Span = Span::secs(45);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Failover {
    /// Its members' URLs.
    pub etcd: Vec<String>,
    /// Of all this cluster's keys.
    pub prefix: String,
    pub lease: Span,
    /// How much is journaled between snapshots.
    pub snapshot_after: Bytes,
    /// Have etcd forget its history after each snapshot.
    pub compact: bool,
    /// Who signed etcd's certificates.
    pub authority: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    /// Unset means that it is in the certificate's file.
    pub key: Option<PathBuf>,
}

impl Default for Failover {
    fn default() -> Self {
        Self {
            etcd: Vec::new(),
            prefix: "/heddle".into(),
            lease: Span::secs(10),
            snapshot_after: Bytes::mib(64),
            compact: true,
            authority: None,
            certificate: None,
            key: None,
        }
    }
}

impl Failover {
    pub fn fault(&self, config: &Config) -> Option<String> {
        let fault = if !cfg!(feature = "etcd") {
            "this Heddle was built without it: install the package, or build with --features etcd"
        } else if self.etcd.is_empty() {
            "set etcd to the URLs of its members"
        } else if !(SHORTEST_LEASE..=LONGEST_LEASE).contains(&self.lease) {
            &format!("set lease between {SHORTEST_LEASE} and {LONGEST_LEASE}")
        } else if config.depot.shared_dir.is_none() && config.depot.shared_s3.is_none() {
            "files must outlive the leader: set depot.shared_dir or depot.shared_s3"
        } else if config.listen.is_some() && config.advertise.0.is_empty() {
            "set advertise to this scheduler's own HOST:PORT"
        } else if config.exit_when_idle.is_some() {
            "it cannot go with exit_when_idle"
        } else {
            &self.etcd.iter().find_map(|url| Some(format!("'{url}' {}", self.url_fault(url)?)))?
        };
        Some(format!("failover: {fault}"))
    }

    fn url_fault(&self, url: &str) -> Option<&'static str> {
        let parsed = Url::parse(url).ok();
        let is_local = match parsed.as_ref().and_then(Url::host) {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            Some(Host::Domain(name)) => name == "localhost",
            None => false,
        };
        match parsed.and(url.split_once("://")) {
            Some(("https", _)) if self.authority.is_none() => Some("needs `authority` to be set"),
            Some(("http", _)) if !is_local => Some("would carry secrets in the clear: use https"),
            Some(("http" | "https", _)) => None,
            _ => Some("is not a URL such as https://etcd.example.org:2379"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_cannot_work_is_refused_by_name() {
        let fault = |top: &str, table: &str| {
            let config: Config = toml::from_str(&format!("{top}\n[failover]\n{table}")).unwrap();
            config.fault().unwrap_or_default()
        };
        let (shared, local) = ("depot.shared_dir = '/shared'", "etcd = ['http://[::1]:2379']");
        if !cfg!(feature = "etcd") {
            return assert!(fault(shared, local).contains("--features etcd"));
        }
        assert_eq!(fault(shared, local), "");
        assert_eq!(fault(shared, "etcd = ['https://a:1']\nauthority = '/ca.pem'"), "");
        for (top, table, culprit) in [
            ("", local, "shared_dir"),
            (shared, "", "set etcd"),
            (shared, &format!("{local}\nlease = '1s'"), "lease"),
            (&format!("{shared}\nlisten = '0.0.0.0:1'"), local, "advertise"),
            (shared, "etcd = ['http://a:1']", "in the clear"),
            (shared, "etcd = ['https://a:1']", "authority"),
            (shared, "etcd = ['a:1']", "not a URL"),
        ] {
            assert!(fault(top, table).contains(culprit), "{table}: {}", fault(top, table));
        }
    }
}
