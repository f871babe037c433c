//! What a container may reach of the node: what its job asked for, held to the node's policy.

use std::{
    fs::{self, File},
    os::{fd::AsRawFd, unix::fs::OpenOptionsExt},
    path::{Path, PathBuf},
};

use rustix::fs::{Stat, fstat, stat};

use super::Site;
use crate::{
    error::{Context, OsError, OsResult, shown},
    ipc::executor::Launch,
    keeper::tenant::Tenant,
};

/// Each takes a descriptor and a mount.
const MAX_WRITABLE: usize = 64;

pub struct Grants {
    pub no_network: bool,
    pub read_only: bool,
    pub writable: Vec<Reached>,
    pub cwd: Option<Reached>,
}

/// A directory that the tenant's own rights lead to.
pub struct Reached {
    pub handle: File,
    /// With every link resolved.
    pub path: PathBuf,
}

impl Grants {
    pub fn settle(site: &Site, launch: &Launch, tenant: &Tenant) -> OsResult<Self> {
        let (asked, policy) = (&launch.confinement, &site.rules.policy);
        let no_network = asked.no_network || policy.no_network;
        let read_only = asked.read_only || policy.read_only;
        let needs = [(no_network, "take its network away"), (read_only, "make the node read-only")];
        if let Some((_, action)) = needs.iter().find(|need| need.0 && site.namespaces.is_empty()) {
            return Err(OsError::new(action, "this node cannot make namespaces"));
        }
        let writable = if read_only { writable(site, launch, tenant)? } else { Vec::new() };
        let cwd = launch.cwd.as_ref().map(|cwd| reach("run in", cwd.as_ref(), site, tenant));
        Ok(Self { no_network, read_only, writable, cwd: cwd.transpose()? })
    }

    pub fn may_write(&self, path: &Path) -> bool {
        !self.read_only || self.writable.iter().any(|folder| path.starts_with(&folder.path))
    }
}

fn writable(site: &Site, launch: &Launch, tenant: &Tenant) -> OsResult<Vec<Reached>> {
    const VERB: &str = "let it write in";
    let (asked, policy) = (&launch.confinement, &site.rules.policy);
    if asked.writable.len() > MAX_WRITABLE {
        return Err(OsError::new(VERB, format!("more than {MAX_WRITABLE} directories")));
    }
    let refusal = |path: &Path, why| OsError::new(format!("{VERB} {}", shown(path)), why);
    let open = |path: &Path| {
        let folder = reach(VERB, path, site, tenant)?;
        let is_kernels = ["/sys", "/proc"].iter().any(|kernels| folder.path.starts_with(kernels));
        if is_kernels || folder.path.parent().is_none() {
            return Err(refusal(path, "it must be a directory of ordinary files, below /"));
        }
        Ok(folder)
    };
    // One list serves all tenants, so what this one cannot enter is left out.
    let allowed: Vec<_> = policy.writable.iter().flat_map(|path| open(path)).collect();
    if !asked.read_only {
        return Ok(allowed);
    }
    let grant = |path: &Path| {
        let folder = open(path)?;
        if policy.read_only && !allowed.iter().any(|it| folder.path.starts_with(&it.path)) {
            return Err(refusal(path, "it is not among the node's policy.writable"));
        }
        Ok(folder)
    };
    asked.writable.iter().map(|path| grant(path.as_ref())).collect()
}

fn reach(verb: &str, given: &Path, site: &Site, tenant: &Tenant) -> OsResult<Reached> {
    let action = format!("{verb} {}", shown(given));
    if !given.is_absolute() {
        return Err(OsError::new(action, "the path is not absolute"));
    }
    let open = || {
        let handle = File::options()
            .read(true)
            .custom_flags(libc::O_PATH | libc::O_DIRECTORY)
            .open(given.join("."));
        handle.map_err(|error| OsError::new(&action, tenant.obstacle(given, &error)))
    };
    let handle = tenant.with_file_rights(open)??;
    let path = fs::read_link(format!("/proc/self/fd/{}", handle.as_raw_fd())).doing(&action)?;
    // A magic link in /proc could lead into another mount namespace, under a name that means
    // something else here.
    let same = |stat: Stat| {
        fstat(&handle)
            .is_ok_and(|opened| (opened.st_dev, opened.st_ino) == (stat.st_dev, stat.st_ino))
    };
    if !tenant.with_file_rights(|| stat(&path).is_ok_and(same))? {
        return Err(OsError::new(action, "the tenant has no ordinary path to it"));
    }
    if site.sealed.iter().any(|folder| path.starts_with(folder)) {
        return Err(OsError::new(action, "it is inside the node's own state"));
    }
    Ok(Reached { handle, path })
}
