//! What the executor will do for the agent, whatever the agent asks. `configs/executor.toml`
//! describes each setting.

mod guard;

use std::{
    ops::Range,
    path::{Path, PathBuf},
};

pub use guard::check_guarded;
pub(crate) use guard::resolve_out_of_reach;
use heddle_proto::{UserName, daemon::config};
use serde::{Deserialize, Serialize};

use crate::{
    Config,
    error::{Context, OsError},
};

const ACTION: &str = "use the executor's policy";
/// It alone may be missing.
pub const DEFAULT_FILE: &str = "/etc/heddle/executor.toml";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    pub min_uid: u32,
    pub allowed_system_users: Vec<UserName>,
    pub banned_users: Vec<String>,
    /// No container has these, even if its user does.
    pub banned_groups: Vec<String>,
    pub no_network: bool,
    pub read_only: bool,
    /// With `read_only`, all that may stay writable.
    pub writable: Vec<PathBuf>,
    pub pool: Option<Pool>,
}

/// Local uids for tenants who have no account.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pool {
    pub first_uid: u32,
    pub size: u16,
}

impl Pool {
    pub fn uids(self) -> Range<u32> {
        self.first_uid..self.first_uid.saturating_add(self.size.into())
    }
}

impl Policy {
    /// The policy in the node's settings, or else the one in the file that they name.
    pub fn of(config: &Config) -> Result<Self, OsError> {
        let file = &config.policy_file;
        let policy = match &config.policy {
            Some(policy) => policy.clone(),
            None if file.as_os_str() == DEFAULT_FILE && matches!(file.try_exists(), Ok(false)) => {
                Self::default()
            }
            None => check_guarded(file).and_then(|()| Self::load(file))?,
        };
        policy.checked(config.agent_uid)
    }

    /// Reads a file, without asking whose it is or which node it is for.
    pub fn load(file: &Path) -> Result<Self, OsError> {
        config::load::<Self>(file).doing(ACTION)?.checked(0)
    }

    fn checked(self, agent_uid: u32) -> Result<Self, OsError> {
        self.fault(agent_uid).map_or(Ok(self), |fault| Err(OsError::new(ACTION, fault)))
    }

    fn fault(&self, agent_uid: u32) -> Option<&'static str> {
        let pool = self.pool.map(Pool::uids);
        let of_pool = |holds: &dyn Fn(&Range<u32>) -> bool| pool.as_ref().is_none_or(holds);
        let rules = [
            (
                self.writable.iter().all(|path| path.is_absolute()),
                "`writable` takes absolute paths",
            ),
            (self.read_only || self.writable.is_empty(), "`writable` needs `read_only = true`"),
            (of_pool(&|uids| !uids.is_empty()), "the pool is empty"),
            (of_pool(&|uids| uids.start >= self.min_uid.max(1)), "the pool begins below min_uid"),
            (of_pool(&|uids| !uids.contains(&agent_uid)), "the pool holds the agent's uid"),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map(|(_, fault)| fault)
    }
}

impl Default for Policy {
    fn default() -> Self {
        let names = |names: &str| names.split(' ').map(String::from).collect();
        Self {
            min_uid: 1000,
            allowed_system_users: Vec::new(),
            banned_users: names("yarn mapred hdfs bin"),
            banned_groups: names("disk kmem shadow crontab docker lxd incus-admin libvirt heddle"),
            no_network: false,
            read_only: false,
            writable: Vec::new(),
            pool: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_shows_the_defaults() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../configs/executor.toml");
        assert_eq!(config::load::<Policy>(path.as_ref()).unwrap(), Policy::default());
    }

    #[test]
    fn a_pool_holds_no_privileged_uid() {
        let fault = |min_uid, first_uid, size| {
            Policy { min_uid, pool: Some(Pool { first_uid, size }), ..Policy::default() }
                .fault(5000)
        };
        assert_eq!(fault(1000, 1000, 4000), None);
        for (min_uid, first_uid, size) in
            [(1000, 1000, 4001), (1000, 999, 1), (0, 0, 1), (1000, 2000, 0), (1000, u32::MAX, 1)]
        {
            assert!(fault(min_uid, first_uid, size).is_some(), "{first_uid}+{size}");
        }
    }
}
