//! Whether policy lets a container run as an account.

use heddle_proto::UserName;
use nix::unistd::{Gid, Group, User};

use crate::{
    error::{Context, OsResult},
    policy::Policy,
};

/// To the kernel this id means "leave it as it is", which would leave a task root.
const NO_CHANGE: u32 = u32::MAX;

/// The policy, with its names looked up.
pub struct Rules {
    pub policy: Policy,
    pub agent_uid: u32,
    banned_uids: Vec<u32>,
    banned_gids: Vec<u32>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Denial {
    #[error("there is no user named '{0}' on this node")]
    Unknown(UserName),
    #[error("user '{0}' is root, and no container runs as root: name another with --user")]
    Root(UserName),
    #[error("user '{0}' is banned from running containers (policy.banned_users)")]
    Banned(UserName),
    #[error("user '{0}' has the agent's own uid, so it cannot run containers")]
    Agent(UserName),
    #[error("the own group of user '{0}' is root's, the agent's or one of policy.banned_groups")]
    Group(UserName),
    #[error("user '{0}' has a uid that belongs to this node's policy.pool")]
    Pooled(UserName),
    #[error(
        "user '{name}' has uid {uid}, below this node's policy.min_uid of {min}, and is not in policy.allowed_system_users"
    )]
    System { name: UserName, uid: u32, min: u32 },
    #[error("this node runs without root, so it cannot run a container as user '{0}'")]
    Rootless(UserName),
}

impl Rules {
    /// A ban is on an id, under whatever name it is asked for. A number stands for itself.
    pub fn resolve(policy: Policy, agent_uid: u32) -> OsResult<Self> {
        let ids = |names: &[String], find: fn(&str) -> nix::Result<Option<u32>>| {
            let id = |name: &String| match find(name) {
                // Some name services say so when they are not set up.
                Ok(None) | Err(nix::Error::ENOENT | nix::Error::ESRCH) => name.parse().ok().map(Ok),
                found => found.doing(format_args!("look up the banned name '{name}'")).transpose(),
            };
            names.iter().filter_map(id).collect::<OsResult<Vec<u32>>>()
        };
        let banned_uids =
            ids(&policy.banned_users, |name| Ok(User::from_name(name)?.map(|it| it.uid.into())))?;
        let mut banned_gids =
            ids(&policy.banned_groups, |name| Ok(Group::from_name(name)?.map(|it| it.gid.into())))?;
        banned_gids.extend([0, NO_CHANGE, agent_uid]);
        Ok(Self { policy, agent_uid, banned_uids, banned_gids })
    }

    pub fn bans_name(&self, name: &str) -> bool {
        self.policy.banned_users.iter().any(|banned| banned == name)
    }

    pub fn bans_group(&self, gid: Gid) -> bool {
        self.banned_gids.contains(&gid.as_raw()) || self.is_pooled(gid.as_raw())
    }

    fn is_pooled(&self, id: u32) -> bool {
        self.policy.pool.is_some_and(|pool| pool.uids().contains(&id))
    }

    /// YARN's rules. A ban beats an allowance, and nothing admits root.
    pub fn judge(&self, name: &UserName, uid: u32, gid: Gid) -> Result<(), Denial> {
        let (policy, name) = (&self.policy, name.clone());
        if uid == 0 || uid == NO_CHANGE {
            Err(Denial::Root(name))
        } else if uid == self.agent_uid {
            Err(Denial::Agent(name))
        } else if self.bans_name(name.as_str()) || self.banned_uids.contains(&uid) {
            Err(Denial::Banned(name))
        } else if uid < policy.min_uid && !policy.allowed_system_users.contains(&name) {
            Err(Denial::System { name, uid, min: policy.min_uid })
        } else if self.is_pooled(uid) {
            Err(Denial::Pooled(name))
        } else if self.bans_group(gid) {
            Err(Denial::Group(name))
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Pool;

    #[test]
    fn policy_follows_yarn_and_sees_through_aliases() {
        let name = |text: &str| text.parse::<UserName>().unwrap();
        let mut policy = Policy {
            allowed_system_users: ["games", "bin", "toor"].map(name).into(),
            banned_groups: vec!["77".into()],
            pool: Some(Pool { first_uid: 5000, size: 10 }),
            ..Policy::default()
        };
        policy.banned_users.extend(["nobody".into(), "4000".into()]);
        let rules = Rules::resolve(policy, 65_530).unwrap();
        let judge = |user, uid, gid: u32| rules.judge(&name(user), uid, gid.into());
        assert_eq!(judge("alice", 1000, 100), Ok(()));
        assert_eq!(judge("games", 5, 60), Ok(()));
        assert_eq!(
            judge("daemon", 999, 1),
            Err(Denial::System { name: name("daemon"), uid: 999, min: 1000 })
        );
        for (user, uid) in [("bin", 2), ("hdfs", 2000), ("alias", 65_534), ("numbered", 4000)] {
            assert_eq!(judge(user, uid, 100), Err(Denial::Banned(name(user))));
        }
        for uid in [0, u32::MAX] {
            assert_eq!(judge("toor", uid, 100), Err(Denial::Root(name("toor"))));
        }
        for gid in [0, 77, 5009, 65_530, u32::MAX] {
            assert_eq!(judge("alice", 1000, gid), Err(Denial::Group(name("alice"))));
        }
        assert_eq!(judge("twin", 65_530, 100), Err(Denial::Agent(name("twin"))));
        assert_eq!(judge("twin", 5000, 100), Err(Denial::Pooled(name("twin"))));
    }
}
