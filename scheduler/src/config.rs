//! The scheduler's settings. `configs/scheduler.toml` describes each one.

use std::{collections::BTreeMap, fmt, net::SocketAddr, path::PathBuf};

use heddle_proto::{Bytes, Span, audit::Retention, trust::Addresses};
use serde::{Deserialize, Serialize};

use crate::rm::settings as sharing;

const SHORTEST_TIMEOUT: Span = Span::millis(100);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub state_dir: PathBuf,
    pub socket: PathBuf,
    /// Where to serve TLS.
    pub listen: Option<SocketAddr>,
    /// Where nodes and remote users are told to connect.
    pub advertise: Addresses,
    /// User names and `@group`.
    pub administrators: Vec<String>,
    /// The uid that may join as a node, besides the administrators.
    pub agent_uid: u32,
    /// Serve administrators only.
    pub private: bool,
    /// Exit after this long with neither a live application nor a client's call.
    pub exit_when_idle: Option<Span>,
    /// How long an attached application outlives its client.
    pub lease: Span,
    /// How long a node may be silent before its containers are given up.
    pub node_timeout: Span,
    /// The longest that anything waits for a silent node. Unset means ten times `node_timeout`.
    pub node_patience: Option<Span>,
    pub authority: crate::authority::AuthoritySettings,
    pub limits: crate::access::Limits,
    pub web: crate::Web,
    pub applications: Applications,
    pub masters: crate::cluster::MasterRules,
    pub quarantine: crate::cluster::QuarantineRules,
    /// Of the scheduler's copy of the audit records, over all nodes.
    pub audit: Retention,
    pub depot: Depot,
    /// Unset means that this is the only scheduler.
    pub failover: Option<crate::Failover>,
    /// Unset means that none are served.
    pub metrics: Option<heddle_proto::daemon::metrics::Settings>,
    pub reuse: crate::reuse::Settings,
    pub sizes: sharing::Sizes,
    pub placement: sharing::Placement,
    pub preemption: sharing::Preemption,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub queues: BTreeMap<String, sharing::Queue>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mappings: Vec<sharing::Mapping>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Applications {
    /// How many one submitter may have waiting or running.
    pub max_live_per_user: usize,
    pub keep_ended: Span,
    pub max_ended: u64,
}

/// Uploads, results and aggregated logs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Depot {
    /// Free disk that they never take.
    pub reserve: Option<Bytes>,
    pub shared_dir: Option<PathBuf>,
    pub shared_s3: Option<S3>,
    pub uploads: Allowance,
    pub results: Allowance,
    pub logs: Allowance,
}

/// How much of one kind each user may have, and for how long.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Allowance {
    pub quota: Bytes,
    pub keep: Span,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct S3 {
    pub bucket: String,
    #[serde(default)]
    pub prefix: String,
    pub region: Option<String>,
    pub endpoint: Option<String>,
    pub access_key_id: String,
    pub secret_access_key: String,
}

/// Leaves out the keys.
impl fmt::Debug for S3 {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "s3://{}/{}", self.bucket, self.prefix)
    }
}

impl Config {
    /// The settings that a reload cannot change.
    pub const NEEDS_RESTART: &[&str] = &[
        "state_dir",
        "socket",
        "listen",
        "advertise",
        "authority",
        "exit_when_idle",
        "lease",
        "node_timeout",
        "applications",
        "audit",
        "depot",
        "failover",
        "web",
        "metrics",
    ];

    /// The first setting that makes no sense, and what is wrong with it.
    pub fn fault(&self) -> Option<String> {
        let timeouts = [
            ("lease", self.lease),
            ("node_timeout", self.node_timeout),
            ("authority.lifetime", self.authority.lifetime),
        ];
        let too_short = timeouts.into_iter().find(|(_, span)| *span < SHORTEST_TIMEOUT);
        too_short
            .map(|(key, _)| format!("{key} is too short: set it to {SHORTEST_TIMEOUT} or more"))
            .or_else(|| {
                crate::access::check_acl(&self.administrators)
                    .err()
                    .map(|fault| format!("administrators: {fault}"))
            })
            .or_else(|| self.reuse.check().err().map(|fault| fault.to_string()))
            .or_else(|| self.sharing().fault())
            .or_else(|| self.web.fault(self))
            .or_else(|| self.metrics.as_ref()?.fault().map(|(key, fault)| format!("{key} {fault}")))
            .or_else(|| self.failover.as_ref()?.fault(self))
    }

    /// What this scheduler is known by.
    pub(crate) fn address(&self) -> String {
        let socket = || self.socket.display().to_string();
        self.advertise.0.first().map_or_else(socket, ToString::to_string)
    }

    pub(crate) fn sharing(&self) -> sharing::Settings {
        let Self { sizes, placement, preemption, queues, mappings, .. } = self.clone();
        sharing::Settings { sizes, placement, preemption, queues, mappings }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            state_dir: "/var/lib/heddle/scheduler".into(),
            socket: "/run/heddle/scheduler.sock".into(),
            listen: None,
            advertise: Addresses::default(),
            administrators: Vec::new(),
            agent_uid: heddle_proto::daemon::AGENT_UID,
            private: false,
            exit_when_idle: None,
            lease: Span::secs(10),
            node_timeout: Span::secs(30),
            node_patience: None,
            authority: Default::default(),
            limits: Default::default(),
            web: Default::default(),
            applications: Applications::default(),
            masters: Default::default(),
            quarantine: Default::default(),
            audit: Retention::default(),
            depot: Depot::default(),
            failover: None,
            metrics: None,
            reuse: Default::default(),
            sizes: Default::default(),
            placement: Default::default(),
            preemption: Default::default(),
            queues: BTreeMap::new(),
            mappings: Vec::new(),
        }
    }
}

impl Default for Applications {
    fn default() -> Self {
        Self { max_live_per_user: 10_000, keep_ended: Span::days(7), max_ended: 100_000 }
    }
}

impl Default for Allowance {
    fn default() -> Self {
        Self { quota: Bytes::gib(20), keep: Span::days(7) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_spells_out_every_default() {
        let example: toml::Table =
            toml::from_str(include_str!("../../configs/scheduler.toml")).unwrap();
        assert_eq!(example.clone().try_into(), Ok(Config::default()));

        fn keys(table: &toml::Table) -> Vec<String> {
            let nested = table.values().filter_map(toml::Value::as_table).flat_map(keys);
            table.keys().cloned().chain(nested).collect()
        }
        assert_eq!(keys(&example), keys(&toml::Table::try_from(Config::default()).unwrap()));
    }

    #[test]
    fn a_word_may_be_in_any_case() {
        let read = |order, calculator| {
            let settings = format!("queues.a.order = '{order}'\nsizes.calculator = '{calculator}'");
            toml::from_str::<Config>(&settings).unwrap()
        };
        assert_eq!(read("FIFO", "Memory"), read("fifo", "memory"));
    }
}
