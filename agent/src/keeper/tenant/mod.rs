//! Whom a container runs as.

mod pool;
mod rules;

use std::{ffi::CString, io, os::fd::AsFd, path::Path};

use heddle_proto::{UserName, text};
use nix::unistd::{Gid, Uid, User, fchown, getgrouplist, setfsgid, setfsuid};
use rustix::{
    fs::{XattrFlags, fsetxattr},
    thread::{self, set_thread_groups, set_thread_res_gid, set_thread_res_uid},
};

pub use self::rules::Rules;
use self::{
    pool::{Lender, Loan},
    rules::Denial,
};
use super::Site;
use crate::{
    dirs,
    error::{Context, OsResult},
    ipc::keeper::Refusal,
    policy::Pool,
};

const ACL: &str = "system.posix_acl_access";

pub struct Tenant {
    pub name: UserName,
    pub uid: Uid,
    pub gid: Gid,
    /// `None` on a rootless node, where the tenant is whoever runs the node.
    groups: Option<Vec<thread::Gid>>,
    _loan: Option<Loan>,
}

fn with_file_ids<T>(uid: Uid, gid: Gid, action: impl FnOnce() -> T) -> nix::Result<T> {
    let (own_gid, own_uid) = (setfsgid(gid), setfsuid(uid));
    // These calls cannot report an error, but each returns the value that was in force.
    let taken = (setfsgid(gid), setfsuid(uid)) == (gid, uid);
    let result = taken.then(action);
    setfsuid(own_uid);
    setfsgid(own_gid);
    result.ok_or(nix::Error::EPERM)
}

/// How the node would take a user in.
pub enum Admission {
    As(Tenant),
    From(Pool),
}

impl Admission {
    /// The look-up may be slow, so this is only for a keeper or a helper.
    pub fn of(name: &UserName, site: &Site) -> Result<Self, Refusal> {
        let action = format!("look up user '{name}'");
        let account = User::from_name(name.as_str()).doing(&action)?;
        let tenant = |(uid, gid), groups| {
            Ok(Self::As(Tenant { name: name.clone(), uid, gid, groups, _loan: None }))
        };
        let deny = |denial: fn(UserName) -> Denial| Err(Refusal::setup(denial(name.clone())));
        let (rules, (owner, _)) = (&site.rules, site.owner);
        if !owner.is_root() {
            let is_owner = account.map_or(name.as_str() == owner.to_string(), |it| it.uid == owner);
            return if is_owner { tenant(site.owner, None) } else { deny(Denial::Rootless) };
        }
        let Some(account) = account else {
            return match rules.policy.pool {
                None => deny(Denial::Unknown),
                Some(_) if rules.bans_name(name.as_str()) => deny(Denial::Banned),
                Some(pool) => Ok(Self::From(pool)),
            };
        };
        // A directory service may know one account by several spellings: judge it by its own.
        let own_name = account.name.parse().doing(&action)?;
        rules.judge(&own_name, account.uid.as_raw(), account.gid).map_err(Refusal::setup)?;
        // A banned account may be newer than the executor.
        if User::from_uid(account.uid).doing(&action)?.is_some_and(|it| rules.bans_name(&it.name)) {
            return deny(Denial::Banned);
        }
        let groups = getgrouplist(&CString::new(account.name).doing(&action)?, account.gid)
            .doing(&action)?;
        let groups = groups.into_iter().filter(|&gid| !rules.bans_group(gid));
        let groups = groups.map(|gid| thread::Gid::from_raw(gid.as_raw())).collect();
        tenant((account.uid, account.gid), Some(groups))
    }
}

impl Tenant {
    /// A uid from the pool stays the tenant's for as long as the result lives.
    pub fn admit(name: &UserName, site: &Site) -> Result<Self, Refusal> {
        let uids = match Admission::of(name, site)? {
            Admission::As(tenant) => return Ok(tenant),
            Admission::From(pool) => pool.uids(),
        };
        let Site { state_dir, local_dirs, log_dirs, .. } = site;
        let lender = Lender { folder: state_dir.join(dirs::POOL), uids, local_dirs, log_dirs };
        let loan = lender.lend(name).doing(format_args!("find user '{name}' a uid"))?;
        let (uid, gid) = (loan.uid.into(), loan.uid.into());
        let groups = Some(vec![thread::Gid::from_raw(loan.uid)]);
        Ok(Self { name: name.clone(), uid, gid, groups, _loan: Some(loan) })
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
        self.groups.as_ref().map_or(Ok(()), |_| fsetxattr(folder, ACL, &list, XattrFlags::empty()))
    }

    /// Runs `action` with the tenant's rights to files, and no more.
    pub fn with_file_rights<T>(&self, action: impl FnOnce() -> T) -> OsResult<T> {
        let Some(groups) = &self.groups else { return Ok(action()) };
        set_thread_groups(groups).doing("take the tenant's groups")?;
        with_file_ids(self.uid, self.gid, action).doing("take the tenant's rights to files")
    }

    /// Runs `action` so that the files which it makes are the agent's.
    pub fn with_agents_rights<T>(&self, site: &Site, action: impl FnOnce() -> T) -> OsResult<T> {
        let (Some(_), id) = (&self.groups, site.rules.agent_uid) else { return Ok(action()) };
        with_file_ids(id.into(), id.into(), action).doing("take the agent's rights to files")
    }

    /// For a child that shares our memory: it neither allocates nor locks. Root stays the saved uid,
    /// so that the tenant cannot trace it, until `exec` drops that.
    pub fn assume_for_exec(&self) -> rustix::io::Result<()> {
        self.take_ids(thread::Uid::ROOT)
    }

    fn take_ids(&self, saved: thread::Uid) -> rustix::io::Result<()> {
        let Some(groups) = &self.groups else { return Ok(()) };
        let uid = thread::Uid::from_raw(self.uid.as_raw());
        let gid = thread::Gid::from_raw(self.gid.as_raw());
        set_thread_groups(groups)?;
        set_thread_res_gid(gid, gid, gid)?;
        set_thread_res_uid(uid, uid, saved)
    }

    /// For good, and with no capability left. The process must have one thread.
    pub fn assume(&self) -> OsResult<()> {
        let action = format!("become user '{}'", self.name);
        self.take_ids(thread::Uid::from_raw(self.uid.as_raw())).doing(&action)?;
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
