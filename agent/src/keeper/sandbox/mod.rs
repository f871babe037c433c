//! Shuts a new keeper in, and with it every task that it will start.
//!
//! This runs as root among directories that a tenant or the agent can write, so it walks by
//! descriptor and follows no link. Nothing is handed to the tenant until every mount is made.

mod grants;
mod layers;
mod read_only;
mod secrets;
mod site;
mod view;

use std::{fs, os::fd::AsFd, path::Path};

use caps::{CapSet, Capability, CapsHashSet};
use nix::{
    sched::{CloneFlags, unshare},
    sys::prctl,
};
use rustix::net::{AddressFamily, SocketType, socket};

use self::grants::Grants;
pub use self::{secrets::Secrets, site::Site};
use super::{
    folders::{Folders, Home},
    tenant::Tenant,
};
use crate::{
    cgroup::Cgroup,
    error::{Context, OsResult},
    ipc::{
        executor::Launch,
        keeper::{CacheLink, Refusal},
    },
    sys,
};

/// Admits the tenant, and builds its directories and its view of the node.
pub fn enter(
    site: &Site,
    launch: &Launch,
    links: &[CacheLink],
    cgroup: Option<&Cgroup>,
) -> Result<(Tenant, Home), Refusal> {
    map_own_ids(site)?;
    let tenant = Tenant::admit(&launch.user, site)?;
    let grants = Grants::settle(site, launch, &tenant).map_err(Refusal::setup)?;
    let mut folders = Folders::make(site, launch, links, &tenant)?;
    let mut secrets = Secrets::default();
    if !site.namespaces.is_empty() {
        view::mount_all(site, launch, &mut folders, &grants, cgroup)?;
        if launch.confinement.secrets {
            secrets = Secrets::mount(site, &tenant)?;
        }
    }
    // Last, since a name service or an automounter may have needed the network.
    if grants.no_network {
        leave_the_network().doing("give the container a network of its own")?;
    }
    let home = folders.hand_over(&tenant, grants.cwd.map(|cwd| cwd.path), secrets)?;
    Ok((tenant, home))
}

/// Keeps only what it takes to become the tenant, signal and measure its processes, and reset
/// what they inherit. The filter is installed here, once, so that no task pays for it.
pub fn seal(site: &Site) -> OsResult<()> {
    use Capability::{CAP_KILL, CAP_SETGID, CAP_SETUID, CAP_SYS_PTRACE, CAP_SYS_RESOURCE};
    const ACTION: &str = "drop the keeper's capabilities";
    prctl::set_no_new_privs().doing(ACTION)?;
    if site.namespaces.is_empty() {
        prctl::set_child_subreaper(true).doing("become a subreaper")?;
    }
    let held = caps::read(None, CapSet::Permitted).doing(ACTION)?;
    if held.contains(&Capability::CAP_SETPCAP) {
        sys::process::clear_bounding_set().doing(ACTION)?;
    }
    let needed =
        CapsHashSet::from([CAP_SETUID, CAP_SETGID, CAP_KILL, CAP_SYS_PTRACE, CAP_SYS_RESOURCE]);
    let kept = &held & &needed;
    caps::clear(None, CapSet::Inheritable).doing(ACTION)?;
    caps::set(None, CapSet::Effective, &kept).doing(ACTION)?;
    caps::set(None, CapSet::Permitted, &kept).doing(ACTION)?;
    site.filter.install().doing("install the seccomp filter")
}

/// In a new user namespace, stays who we were.
fn map_own_ids(site: &Site) -> OsResult<()> {
    if !site.namespaces.contains(CloneFlags::CLONE_NEWUSER) {
        return Ok(());
    }
    let (uid, gid) = site.owner;
    let maps = [
        ("setgroups", "deny".into()),
        ("uid_map", format!("{uid} {uid} 1")),
        ("gid_map", format!("{gid} {gid} 1")),
    ];
    maps.iter()
        .try_for_each(|(file, map)| fs::write(Path::new("/proc/self").join(file), map))
        .doing("set up a user namespace")
}

fn leave_the_network() -> std::io::Result<()> {
    unshare(CloneFlags::CLONE_NEWNET)?;
    sys::raise_loopback(socket(AddressFamily::UNIX, SocketType::DGRAM, None)?.as_fd())
}
