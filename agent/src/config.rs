//! A node's settings. `configs/agent.toml` describes each one.

use std::{collections::BTreeMap, path::PathBuf};

use heddle_proto::{
    Bytes, Cpus, Mode, NodeName, Span,
    audit::Retention,
    daemon::metrics,
    trust::{Address, Addresses},
};
use serde::{Deserialize, Serialize};

use crate::{
    countable::Countable,
    health,
    localize::{
        self,
        config::{CacheSettings, FetchSettings},
    },
    logs,
    policy::{self, Policy},
    shuffle,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The host's name if unset.
    pub name: Option<NodeName>,
    pub rack: String,
    pub labels: Vec<String>,
    pub state_dir: PathBuf,
    /// For work directories and the cache. Empty means `local` in `state_dir`.
    pub local_dirs: Vec<PathBuf>,
    /// Empty means `userlogs` in `state_dir`.
    pub log_dirs: Vec<PathBuf>,
    /// More directories that containers see as empty, as they do all of the above.
    pub hide: Vec<PathBuf>,
    pub scheduler: Addresses,
    /// The node's own socket, which it serves if it dials over TLS.
    pub socket: PathBuf,
    /// Vouch there for the users who are logged in, and not only for containers.
    pub gateway: bool,
    /// The uid and gid that the agent takes when it is started as root.
    pub agent_uid: u32,
    /// Detected if unset.
    pub memory: Option<Bytes>,
    /// Detected if unset.
    pub cpus: Option<Cpus>,
    /// A v2 cgroup that is Heddle's to manage. Found or made if unset.
    pub cgroup: Option<PathBuf>,
    pub require_mode: Option<Mode>,
    /// Sample memory instead if false.
    pub probes: bool,
    /// Exit after this long with neither a scheduler nor a container.
    pub exit_when_alone: Option<Span>,
    pub policy_file: PathBuf,
    /// Stands in for that file.
    pub policy: Option<Policy>,
    pub resources: BTreeMap<String, Countable>,
    pub reserve: Reserve,
    pub containers: Containers,
    pub cache: CacheSettings,
    pub fetch: FetchSettings,
    pub shuffle: shuffle::Settings,
    pub logs: logs::Settings,
    pub health: health::Settings,
    pub audit: Retention,
    /// Unset means that none are served.
    pub metrics: Option<metrics::Settings>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Containers {
    /// Variables that are copied from the agent's environment unless the job sets them.
    pub env_whitelist: Vec<String>,
    pub grace: Span,
    pub max_grace: Span,
    /// Record memory kills instead of carrying them out, and lift the ceiling.
    pub observe_only: bool,
    pub virtual_memory_check: bool,
    pub virtual_memory_ratio: f64,
    pub swap: bool,
    /// Cap every container at the CPUs that it asked for.
    pub cpu_cap: bool,
    /// The share of the machine's CPUs that all containers together may use.
    pub cpu_percent: u8,
    pub max_pids: u64,
    /// A container's stdout, stderr and log directory together.
    pub log_limit: Bytes,
    /// The space that a work directory may take.
    pub work_dir_limit: Option<Bytes>,
    /// How long a work directory outlasts its container.
    pub keep_work_dirs: Span,
}

/// What detected capacity leaves for the system.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Reserve {
    /// Grows with the machine if unset.
    pub memory: Option<Bytes>,
    /// Likewise. Whole ones, since a fraction would cost a whole container.
    pub cpus: Option<u32>,
}

impl Config {
    /// What a reload cannot change: the node's identity, and what its first process holds.
    pub(crate) const NEEDS_RESTART: [&str; 5] =
        ["name", "state_dir", "agent_uid", "cgroup", "probes"];

    /// What the node offers of each countable resource.
    pub fn counts(&self) -> BTreeMap<String, u64> {
        self.resources.iter().map(|(name, it)| (name.clone(), it.units().count() as u64)).collect()
    }

    /// The socket that a master in a container dials.
    pub fn way_to_scheduler(&self) -> PathBuf {
        match &self.scheduler.0[..] {
            [Address::Unix(socket)] => socket.clone(),
            _ => self.socket.clone(),
        }
    }

    pub(crate) fn localize(&self) -> localize::Settings {
        localize::Settings { cache: self.cache.clone(), fetch: self.fetch.clone() }
    }

    /// The first setting whose value makes no sense, and what is wrong with it.
    pub fn fault(&self) -> Option<(&'static str, &'static str)> {
        let containers = &self.containers;
        let is_word = |word: &String| {
            let fits = |byte: u8| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte);
            (1..=255).contains(&word.len()) && word.bytes().all(fits)
        };
        let rules = [
            (
                matches!(self.scheduler.0[..], [_])
                    || !self.scheduler.0.is_empty()
                        && self.scheduler.0.iter().all(|one| matches!(one, Address::Tcp { .. })),
                "scheduler",
                "must be one socket, or one or more of HOST:PORT",
            ),
            (is_word(&self.rack), "rack", "must be 1 to 255 letters, digits or any of -_./"),
            (
                self.labels.len() <= 64 && self.labels.iter().all(is_word),
                "labels",
                "must be at most 64 words of letters, digits or any of -_./",
            ),
            (
                self.memory.is_none_or(|memory| memory >= Bytes::mib(16)),
                "memory",
                "(or --node-mem) must be at least 16M",
            ),
            (self.cpus != Some(Cpus(0)), "cpus", "must be above 0"),
            (![0, u32::MAX].contains(&self.agent_uid), "agent_uid", "must be an unprivileged uid"),
            (
                (1..=100).contains(&containers.cpu_percent),
                "containers.cpu_percent",
                "must be from 1 to 100",
            ),
            (
                containers.virtual_memory_ratio >= 1.0,
                "containers.virtual_memory_ratio",
                "must be at least 1",
            ),
            (containers.log_limit > Bytes(0), "containers.log_limit", "must be above 0"),
            (containers.max_pids > 0, "containers.max_pids", "must be above 0"),
            (
                containers.work_dir_limit != Some(Bytes(0)),
                "containers.work_dir_limit",
                "must be above 0",
            ),
        ];
        let broken = rules.into_iter().find(|(holds, ..)| !holds);
        broken
            .map(|(_, key, problem)| (key, problem))
            .or(self.resources.iter().find_map(|(name, it)| Some(("resources", it.fault(name)?))))
            .or(self.localize().fault())
            .or(self.shuffle.fault())
            .or(self.logs.fault())
            .or(self.health.fault())
            .or_else(|| self.metrics.as_ref()?.fault())
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            name: None,
            rack: "default".into(),
            labels: Vec::new(),
            state_dir: "/var/lib/heddle/node".into(),
            local_dirs: Vec::new(),
            log_dirs: Vec::new(),
            hide: Vec::new(),
            scheduler: Addresses(vec![Address::Unix("/run/heddle/scheduler.sock".into())]),
            socket: "/run/heddle/node.sock".into(),
            gateway: false,
            agent_uid: heddle_proto::daemon::AGENT_UID,
            memory: None,
            cpus: None,
            cgroup: None,
            require_mode: None,
            probes: true,
            exit_when_alone: None,
            policy_file: policy::DEFAULT_FILE.into(),
            policy: None,
            resources: BTreeMap::new(),
            reserve: Reserve::default(),
            containers: Containers::default(),
            cache: CacheSettings::default(),
            fetch: FetchSettings::default(),
            shuffle: shuffle::Settings::default(),
            logs: logs::Settings::default(),
            health: health::Settings::default(),
            audit: Retention::default(),
            metrics: None,
        }
    }
}

impl Default for Containers {
    fn default() -> Self {
        let whitelist = "JAVA_HOME HADOOP_COMMON_HOME HADOOP_HDFS_HOME HADOOP_CONF_DIR \
                         CLASSPATH_PREPEND_DISTCACHE HADOOP_YARN_HOME HADOOP_HOME PATH LANG TZ";
        Self {
            env_whitelist: whitelist.split(' ').map(String::from).collect(),
            grace: Span::millis(250),
            max_grace: Span::secs(300),
            observe_only: false,
            virtual_memory_check: false,
            virtual_memory_ratio: 2.1,
            swap: false,
            cpu_cap: false,
            cpu_percent: 100,
            max_pids: 4096,
            log_limit: Bytes::gib(10),
            work_dir_limit: None,
            keep_work_dirs: Span::secs(0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../configs/agent.toml");

    #[test]
    fn the_example_shows_the_defaults() {
        let config: Config = heddle_proto::daemon::config::load(EXAMPLE.as_ref()).unwrap();
        assert_eq!((config.fault(), config), (None, Config::default()));
    }
}
