//! What a local cluster is made of, and the settings that follow for each daemon.

use std::{
    fs,
    io::{self, Write},
    net::Ipv4Addr,
    path::PathBuf,
    slice,
};

use anyhow::{Context, Result, bail};
use heddle_agent::{
    config::Reserve,
    policy::{self, Policy},
};
use heddle_proto::{
    Span,
    trust::{Address, Addresses},
};
use serde::{Deserialize, Serialize};

use super::{Cluster, daemon::Member};

const IDLE: Span = Span::secs(600);
/// Long enough for a node to outlast a scheduler's restart.
const ALONE: Span = Span::secs(30);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub nodes: u32,
    pub scheduler: heddle_scheduler::Config,
    pub node: heddle_agent::Config,
}

impl Default for Shape {
    fn default() -> Self {
        let mut node = heddle_agent::Config::default();
        node.fetch.allow_loopback = true;
        Self { nodes: 1, scheduler: Default::default(), node }
    }
}

impl Shape {
    pub(super) fn members(&self) -> impl Iterator<Item = Member> + use<> {
        [Member::Scheduler].into_iter().chain((1..=self.nodes).map(Member::Node))
    }

    /// Refuses settings that could only be ignored.
    pub(super) fn check(&self) -> Result<()> {
        let usual = Self::default();
        let reserved = [
            ("state_dir", self.scheduler.state_dir != usual.scheduler.state_dir),
            ("socket", self.scheduler.socket != usual.scheduler.socket),
            ("state_dir", self.node.state_dir != usual.node.state_dir),
            ("scheduler", self.node.scheduler != usual.node.scheduler),
            ("name", self.node.name.is_some()),
        ];
        if let Some((key, _)) = reserved.iter().find(|(_, set)| *set) {
            bail!("the local cluster chooses `{key}` itself: remove it from the settings");
        }
        let exclusive = [
            ("cgroup", self.node.cgroup.is_some()),
            ("local_dirs", !self.node.local_dirs.is_empty()),
            ("resources", self.node.resources.values().any(|it| !it.devices.is_empty())),
            ("policy.pool", self.node.policy.as_ref().is_some_and(|it| it.pool.is_some())),
            ("shuffle.listen", self.node.shuffle.listen.is_some()),
            ("log_dirs", !self.node.log_dirs.is_empty()),
            ("metrics", self.node.metrics.is_some()),
        ];
        if let Some((key, _)) = exclusive.iter().find(|(_, set)| *set && self.nodes > 1) {
            bail!("several nodes cannot share one `{key}`: remove it from the settings");
        }
        Ok(())
    }
}

impl Cluster {
    fn shape_file(&self) -> PathBuf {
        self.home.join("shape.json")
    }

    /// There is one from the first start until `stop`.
    pub fn saved_shape(&self) -> Result<Option<Shape>> {
        let path = self.shape_file();
        let read = || match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => anyhow::Ok(None),
            json => Ok(Some(serde_json::from_slice(&json?)?)),
        };
        read().with_context(|| {
            format!("cannot read {} (`heddle local stop` resets it)", path.display())
        })
    }

    pub(super) fn save_shape(&self, shape: &Shape) -> Result<()> {
        const DRAFT: &str = "run/shape.new";
        // Only its owner can read a file of the home, which matters: settings can hold S3 keys.
        let (mut draft, path) = (self.open(DRAFT)?, self.shape_file());
        let json = serde_json::to_vec_pretty(shape)?;
        draft
            .set_len(0)
            .and_then(|()| draft.write_all(&json))
            .and_then(|()| fs::rename(self.home.join(DRAFT), &path))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub(super) fn forget_shape(&self) -> Result<()> {
        let path = self.shape_file();
        match fs::remove_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("cannot remove {}", path.display())),
        }
    }

    /// `member`'s file of settings.
    pub(super) fn settings(&self, shape: &Shape, member: Member) -> Result<String> {
        let idle = shape.scheduler.exit_when_idle.unwrap_or(IDLE);
        // An installed node's policy is not the local cluster's.
        let has_no_file = shape.node.policy_file.as_os_str() == policy::DEFAULT_FILE;
        let settings = match member {
            Member::Scheduler => toml::to_string(&heddle_scheduler::Config {
                state_dir: self.state_dir(member),
                socket: self.socket(),
                agent_uid: shape.node.agent_uid,
                private: true,
                exit_when_idle: Some(idle),
                web: heddle_scheduler::Web {
                    listen: shape.scheduler.web.listen.or(Some((Ipv4Addr::LOCALHOST, 0).into())),
                    ..shape.scheduler.web.clone()
                },
                ..shape.scheduler.clone()
            }),
            Member::Node(_) => toml::to_string(&heddle_agent::Config {
                name: Some(member.to_string().parse()?),
                state_dir: self.state_dir(member),
                hide: [&shape.node.hide[..], slice::from_ref(&self.home)].concat(),
                scheduler: Addresses(vec![Address::Unix(self.socket())]),
                exit_when_alone: shape.node.exit_when_alone.or(Some(idle.min(ALONE))),
                policy: shape.node.policy.clone().or(has_no_file.then(Policy::default)),
                reserve: Reserve {
                    cpus: shape.node.reserve.cpus.or(Some(0)),
                    ..shape.node.reserve
                },
                ..shape.node.clone()
            }),
        };
        settings.with_context(|| super::unusable(&self.home))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_daemon_reads_back_its_own_settings() {
        let cluster = Cluster { home: "/tmp/a \"home\"".into() };
        let mut shape = Shape::default();
        for (set, idle, alone) in [(None, 600, 30), (Some(Span::secs(2)), 2, 2)] {
            shape.scheduler.exit_when_idle = set;
            let scheduler: heddle_scheduler::Config =
                toml::from_str(&cluster.settings(&shape, Member::Scheduler).unwrap()).unwrap();
            let node: heddle_agent::Config =
                toml::from_str(&cluster.settings(&shape, Member::Node(2)).unwrap()).unwrap();
            assert!(scheduler.private);
            assert_eq!(scheduler.exit_when_idle, Some(Span::secs(idle)));
            assert_eq!(node.exit_when_alone, Some(Span::secs(alone)));
            assert!(node.fetch.allow_loopback);
            assert_eq!(node.way_to_scheduler(), scheduler.socket);
            assert_eq!(node.state_dir, cluster.home.join("node-2"));
        }
    }

    #[test]
    fn a_shape_is_kept_until_it_is_forgotten() {
        let home = tempfile::tempdir().unwrap();
        fs::create_dir(home.path().join("run")).unwrap();
        let cluster = Cluster { home: home.path().into() };
        let mut shape = Shape { nodes: 3, ..Shape::default() };
        shape.node.cpus = "0.333".parse().ok();
        cluster.save_shape(&shape).unwrap();
        assert_eq!(cluster.saved_shape().unwrap(), Some(shape));
        cluster.forget_shape().unwrap();
        assert_eq!(cluster.saved_shape().unwrap(), None);
    }
}
