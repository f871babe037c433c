//! A container's view of the file system.
//!
//! This runs as root among directories that a tenant or the agent can write, so it walks by
//! descriptor and follows no link. Nothing is handed to the tenant until every mount is made.

use std::{
    fs::{self, File},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::fs::OpenOptionsExt,
    },
    path::{Path, PathBuf},
};

use heddle_proto::Bytes;
use nix::{
    mount::{MsFlags, mount},
    sched::CloneFlags,
};
use rustix::{
    fs::{CWD, fstat},
    mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree},
};

use super::{
    Site,
    folders::{Folders, Home},
    tenant::Tenant,
};
use crate::{
    error::{Context, OsError, OsResult, shown},
    ipc::{
        executor::{Launch, Scope},
        keeper::CacheLink,
    },
    sys,
};

/// In a new user namespace, stays who we were.
pub fn map_own_ids(site: &Site) -> OsResult<()> {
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

pub fn build(site: &Site, launch: &Launch, links: &[CacheLink], tenant: &Tenant) -> OsResult<Home> {
    let cwd = launch.cwd.as_ref().map(|cwd| open_cwd(cwd.as_ref(), site, tenant)).transpose()?;
    let folders = Folders::make(site, launch, links, tenant)?;
    if !site.namespaces.is_empty() {
        mount_view(site, launch, &folders, cwd.as_ref())?;
    }
    folders.hand_over(tenant, cwd.map(|cwd| cwd.path))
}

struct Cwd {
    handle: File,
    /// With every link resolved.
    path: PathBuf,
}

fn open_cwd(given: &Path, site: &Site, tenant: &Tenant) -> OsResult<Cwd> {
    let action = format!("run in {}", shown(given));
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
    let same = |stat: rustix::fs::Stat| {
        fstat(&handle)
            .is_ok_and(|opened| (opened.st_dev, opened.st_ino) == (stat.st_dev, stat.st_ino))
    };
    if !tenant.with_file_rights(|| rustix::fs::stat(&path).is_ok_and(same))? {
        return Err(OsError::new(action, "the tenant has no ordinary path to it"));
    }
    let mut own = site.local_dirs.iter().chain(&site.log_dirs).chain([&site.state_dir]);
    if own.any(|folder| path.starts_with(folder)) {
        return Err(OsError::new(action, "it is inside the node's own state"));
    }
    Ok(Cwd { handle, path })
}

/// One thing to put over a path. At the same path, later kinds go on top.
enum Layer {
    Scratch(OwnedFd),
    SharedMemory(Bytes),
    Blank,
    /// A directory that would otherwise be covered by one of the above.
    Restored(OwnedFd),
}

fn mount_view(site: &Site, launch: &Launch, folders: &Folders, cwd: Option<&Cwd>) -> OsResult<()> {
    // The host's later mounts still arrive, as an automounter needs, and ours never leave.
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_SLAVE | MsFlags::MS_REC, None::<&str>)
        .doing("make the mounts private")?;

    let mut layers = Vec::new();
    for path in ["/tmp", "/var/tmp"].into_iter().flat_map(fs::canonicalize) {
        layers.push((path, Layer::Scratch(detach(&folders.tmp)?)));
    }
    layers.extend(
        fs::canonicalize("/dev/shm")
            .map(|path| (path, Layer::SharedMemory(launch.limits.ceiling()))),
    );
    // A disk that has failed has nothing to show, and must not fail a launch on another.
    layers.extend(
        site.hidden.iter().filter(|path| path.is_dir()).map(|path| (path.clone(), Layer::Blank)),
    );
    if let Some(cwd) =
        cwd.filter(|cwd| layers.iter().any(|(covered, _)| cwd.path.starts_with(covered)))
    {
        layers.push((cwd.path.clone(), Layer::Restored(detach(&cwd.handle)?)));
    }
    for (scope, entry) in &folders.entries {
        let tree = detach(entry)?;
        let action = format!("mount {} read-only", shown(&entry.path));
        sys::make_read_only(tree.as_fd()).doing(&action)?;
        if *scope == Scope::Application {
            // Its path is not ours to trust, so it is covered in place, and comes along below.
            let flags =
                MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
            move_mount(tree, "", entry, "", flags).doing(&action)?;
        } else {
            layers.push((entry.path.clone(), Layer::Restored(tree)));
        }
    }
    for folder in [&folders.application, &folders.logs] {
        layers.push((folder.path.clone(), Layer::Restored(detach(folder)?)));
    }

    layers.sort_by_key(|(path, _)| path.components().count());
    for (path, layer) in layers {
        layer.put_over(&path).doing(format_args!("mount {}", shown(&path)))?;
    }
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    mount(Some("proc"), "/proc", Some("proc"), flags, None::<&str>).doing("mount /proc")
}

/// A bind mount of `folder` that is not yet anywhere.
fn detach(folder: impl AsFd) -> OsResult<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    open_tree(folder, "", flags).doing("prepare a bind mount")
}

impl Layer {
    fn put_over(self, path: &Path) -> std::io::Result<()> {
        // Wherever the path is missing, it is because a layer of ours now covers it.
        fs::create_dir_all(path)?;
        let tmpfs = |options: &str| {
            mount(
                Some("tmpfs"),
                path,
                Some("tmpfs"),
                MsFlags::MS_NOSUID | MsFlags::MS_NODEV,
                Some(options),
            )
        };
        match self {
            Self::Scratch(tree) | Self::Restored(tree) => {
                move_mount(tree, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?
            }
            Self::SharedMemory(size) => tmpfs(&format!("mode=1777,size={}", size.0))?,
            Self::Blank => tmpfs("mode=755,size=64k")?,
        }
        Ok(())
    }
}
