//! Whom a container runs as, and whether policy allows that.

use std::{ffi::CString, io, os::fd::AsFd, path::Path};

use heddle_proto::{UserName, text};
use nix::unistd::{
    Gid, Uid, User, fchown, getgrouplist, setfsgid, setfsuid, setgroups, setresgid, setresuid,
};
use rustix::fs::{XattrFlags, fsetxattr};

use super::Site;
use crate::{
    config::Policy,
    error::{Context, OsResult},
    ipc::keeper::Refusal,
};

pub struct Tenant {
    pub name: UserName,
    pub uid: Uid,
    gid: Gid,
    /// `None` on a rootless node, where the tenant is whoever runs the node.
    groups: Option<Vec<Gid>>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
enum Denial {
    #[error("there is no user named '{0}' on this node")]
    Unknown(UserName),
    #[error("user '{0}' is root, and no container runs as root: name another with --user")]
    Root(UserName),
    #[error("user '{0}' is banned from running containers (policy.banned_users)")]
    Banned(UserName),
    #[error("user '{0}' has the agent's own uid, so it cannot run containers")]
    Agent(UserName),
    #[error(
        "user '{name}' has uid {uid}, below this node's policy.min_uid of {min}, and is not in policy.allowed_system_users"
    )]
    System { name: UserName, uid: u32, min: u32 },
    #[error("this node runs without root, so it cannot run a container as user '{0}'")]
    Rootless(UserName),
}

/// YARN's rules. A ban beats an allowance, and nothing admits root.
fn judge(policy: &Policy, agent_uid: u32, name: &UserName, uid: u32) -> Result<(), Denial> {
    if uid == 0 {
        Err(Denial::Root(name.clone()))
    } else if uid == agent_uid {
        Err(Denial::Agent(name.clone()))
    } else if policy.banned_users.iter().any(|banned| banned == name.as_str()) {
        Err(Denial::Banned(name.clone()))
    } else if uid < policy.min_uid && !policy.allowed_system_users.contains(name) {
        Err(Denial::System { name: name.clone(), uid, min: policy.min_uid })
    } else {
        Ok(())
    }
}

impl Tenant {
    /// The look-up may be slow, which here holds up no other launch.
    pub fn admit(name: &UserName, site: &Site) -> Result<Self, Refusal> {
        let action = format!("look up user '{name}'");
        let account = User::from_name(name.as_str()).doing(&action)?;
        let (uid, gid) = site.owner;
        if !uid.is_root() {
            let is_owner =
                account.map_or(name.as_str() == uid.to_string(), |account| account.uid == uid);
            let owner = is_owner.then(|| Self { name: name.clone(), uid, gid, groups: None });
            return owner.ok_or_else(|| Refusal::setup(Denial::Rootless(name.clone())));
        }
        let account = account.ok_or_else(|| Refusal::setup(Denial::Unknown(name.clone())))?;
        // A directory service may know one account by several spellings: judge it by its own.
        let own_name = account.name.parse().doing(&action)?;
        judge(&site.policy, site.agent_uid, &own_name, account.uid.as_raw())
            .map_err(Refusal::setup)?;
        let groups = getgrouplist(&CString::new(account.name).doing(&action)?, account.gid)
            .doing(&action)?;
        Ok(Self { name: name.clone(), uid: account.uid, gid: account.gid, groups: Some(groups) })
    }

    pub fn give(&self, file: impl AsFd) -> nix::Result<()> {
        self.groups.as_ref().map_or(Ok(()), |_| fchown(file, Some(self.uid), Some(self.gid)))
    }

    /// Lets this tenant, and no other, pass through a folder that stays the agent's.
    pub fn let_through(&self, folder: impl AsFd) -> rustix::io::Result<()> {
        const VERSION: u32 = 2;
        // The owner, this user, the group, the mask and everyone else, each with its rights.
        let entries = [(0x01, 7), (0x02, 1), (0x04, 0), (0x10, 1), (0x20, 0)];
        let words =
            entries.iter().flat_map(|(tag, rights)| [tag | rights << 16, self.uid.as_raw()]);
        let list: Vec<u8> = [VERSION].into_iter().chain(words).flat_map(u32::to_le_bytes).collect();
        self.groups.as_ref().map_or(Ok(()), |_| {
            fsetxattr(folder, "system.posix_acl_access", &list, XattrFlags::empty())
        })
    }

    /// Runs `action` with the tenant's rights to files, and no more.
    pub fn with_file_rights<T>(&self, action: impl FnOnce() -> T) -> OsResult<T> {
        let Some(groups) = &self.groups else { return Ok(action()) };
        setgroups(groups).doing("take the tenant's groups")?;
        let (gid, uid) = (setfsgid(self.gid), setfsuid(self.uid));
        // These calls cannot report an error, but each returns the value that was in force.
        let taken = (setfsgid(self.gid), setfsuid(self.uid)) == (self.gid, self.uid);
        let result = taken.then(action);
        setfsuid(uid);
        setfsgid(gid);
        result.ok_or(nix::Error::EPERM).doing("take the tenant's rights to files")
    }

    /// For good, and with no capability left.
    pub fn assume(&self) -> OsResult<()> {
        let action = format!("become user '{}'", self.name);
        if let Some(groups) = &self.groups {
            setgroups(groups).doing(&action)?;
            setresgid(self.gid, self.gid, self.gid).doing(&action)?;
            setresuid(self.uid, self.uid, self.uid).doing(&action)?;
        }
        caps::clear(None, caps::CapSet::Permitted).doing(&action)
    }

    /// Why `path` could not be reached. It must be asked with the tenant's rights.
    pub fn obstacle(&self, path: &Path, error: &io::Error) -> String {
        let is_closed = |folder: &&Path| {
            folder
                .join(".")
                .metadata()
                .is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
        };
        match path.ancestors().filter(is_closed).last() {
            Some(folder) => format!(
                "user '{}' may not enter the folder {}",
                self.name,
                text::line(&folder.to_string_lossy())
            ),
            None => error.to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn policy_follows_yarn() {
        let name = |text: &str| text.parse::<UserName>().unwrap();
        let policy = Policy {
            allowed_system_users: ["games", "bin", "toor"].map(name).into(),
            ..Policy::default()
        };
        let judge = |user, uid| judge(&policy, 65_530, &name(user), uid);
        assert_eq!(judge("alice", 1000), Ok(()));
        assert_eq!(judge("games", 5), Ok(()));
        assert_eq!(
            judge("daemon", 999),
            Err(Denial::System { name: name("daemon"), uid: 999, min: 1000 })
        );
        assert_eq!(judge("bin", 2), Err(Denial::Banned(name("bin"))));
        assert_eq!(judge("hdfs", 2000), Err(Denial::Banned(name("hdfs"))));
        assert_eq!(judge("toor", 0), Err(Denial::Root(name("toor"))));
        assert_eq!(judge("twin", 65_530), Err(Denial::Agent(name("twin"))));
    }
}
