//! A container's view of the file system.

use std::{
    fs,
    os::fd::{AsFd, OwnedFd},
    path::{Path, PathBuf},
};

use nix::mount::{MsFlags, mount};
use rustix::fs::CWD;

use super::{
    Site,
    grants::Grants,
    layers::{Layer, attach, detach, pin},
    read_only,
};
use crate::{
    cgroup::Cgroup,
    error::{Context, OsResult, shown},
    ipc::executor::{Launch, Scope},
    keeper::folders::Folders,
    sys::{self, Reach},
};

/// What a container keeps of systemd's sockets: the ways to look up users, and to log.
const SERVICES: [&str; 2] = ["/run/systemd/userdb", "/run/systemd/journal"];
const RESOLVER: &str = "/run/systemd/resolve";

/// At the same path, later layers go on top.
type Layers = Vec<(PathBuf, Layer)>;

pub fn mount_all(
    site: &Site,
    launch: &Launch,
    folders: &mut Folders,
    grants: &Grants,
    cgroup: Option<&Cgroup>,
) -> OsResult<()> {
    // Our mounts never leave. The host's later ones still arrive, as an automounter needs, unless
    // they would have to be read-only.
    let flow = if grants.read_only { MsFlags::MS_PRIVATE } else { MsFlags::MS_SLAVE };
    mount(None::<&str>, "/", None::<&str>, flow | MsFlags::MS_REC, None::<&str>)
        .doing("make the mounts private")?;

    let mut layers = covers(site, launch, folders)?;
    restore_grants(grants, &mut layers)?;
    let services = SERVICES.into_iter().chain((!grants.no_network).then_some(RESOLVER));
    let way = launch.confinement.master.then_some(site.way_to_scheduler.as_path());
    let limits = cgroup.filter(|_| site.cgroup_has_limits).map(Cgroup::path);
    for path in services.map(Path::new).chain(way).chain(limits) {
        if let Some(folder) = is_covered(path, &layers).then(|| pin(CWD, path).ok()).flatten() {
            layers.push((path.into(), Layer::Tree(frozen(folder, path)?)));
        }
    }
    restore_folders(folders, &mut layers)?;
    if grants.read_only {
        // A mount that is attached nowhere stays writable.
        folders.disk = detach(&folders.disk)?;
        read_only::freeze_host().doing("make the node read-only")?;
    }

    layers.sort_by_key(|(path, _)| path.components().count());
    for (path, layer) in layers {
        layer.put_over(&path).doing(format_args!("mount {}", shown(&path)))?;
    }
    if grants.read_only {
        folders.reopen()?;
    }
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    mount(Some("proc"), "/proc", Some("proc"), flags, None::<&str>).doing("mount /proc")
}

fn covers(site: &Site, launch: &Launch, folders: &Folders) -> OsResult<Layers> {
    let mut layers = Vec::new();
    for path in ["/tmp", "/var/tmp"].into_iter().flat_map(fs::canonicalize) {
        layers.push((path, Layer::Tree(detach(&folders.tmp)?)));
    }
    let shared_memory = |path| (path, Layer::SharedMemory(launch.limits.ceiling()));
    layers.extend(fs::canonicalize("/dev/shm").map(shared_memory));
    layers.extend(site.hidden.iter().map(|path| (path.clone(), Layer::Blank)));
    Ok(layers)
}

fn is_covered(path: &Path, layers: &Layers) -> bool {
    layers.iter().any(|(covered, _)| path.starts_with(covered))
}

/// Whatever is hidden inside these is covered again, since deeper layers go on later.
fn restore_grants(grants: &Grants, layers: &mut Layers) -> OsResult<()> {
    if let Some(cwd) = grants.cwd.as_ref().filter(|cwd| is_covered(&cwd.path, layers)) {
        let tree = if grants.may_write(&cwd.path) {
            detach(&cwd.handle)?
        } else {
            frozen(&cwd.handle, &cwd.path)?
        };
        layers.push((cwd.path.clone(), Layer::Tree(tree)));
    }
    for folder in &grants.writable {
        layers.push((folder.path.clone(), Layer::Tree(detach(&folder.handle)?)));
    }
    Ok(())
}

fn restore_folders(folders: &Folders, layers: &mut Layers) -> OsResult<()> {
    for (scope, entry) in &folders.entries {
        let tree = frozen(entry, &entry.path)?;
        if *scope == Scope::Application {
            // Its path is not ours to trust, so it is covered in place, and comes along below.
            attach(tree, entry).doing(format_args!("mount {}", shown(&entry.path)))?;
        } else {
            layers.push((entry.path.clone(), Layer::Tree(tree)));
        }
    }
    for folder in [&folders.application, &folders.logs] {
        layers.push((folder.path.clone(), Layer::Tree(detach(folder)?)));
    }
    Ok(())
}

/// A read-only bind mount that is not yet anywhere.
fn frozen(folder: impl AsFd, path: &Path) -> OsResult<OwnedFd> {
    let tree = detach(folder)?;
    sys::make_read_only(tree.as_fd(), Reach::Tree)
        .doing(format_args!("mount {} read-only", shown(path)))?;
    Ok(tree)
}
