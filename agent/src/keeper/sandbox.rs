//! A container's directories and its view of the file system.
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

use heddle_proto::{Bytes, daemon::Dir, text};
use nix::{
    mount::{MsFlags, mount},
    sched::CloneFlags,
};
use rustix::{
    fs::{CWD, Mode, fchmod, fstat, mkdirat},
    io::Errno,
    mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree},
};

use super::{Site, tenant::Tenant};
use crate::{
    dirs,
    error::{Context, OsError, OsResult},
    ipc::executor::Launch,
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

/// Returns the directory in which the command starts.
pub fn build(site: &Site, launch: &Launch, tenant: &Tenant) -> OsResult<PathBuf> {
    let cwd = launch.cwd.as_ref().map(|cwd| open_cwd(cwd.as_ref(), site, tenant)).transpose()?;
    let folders = Folders::make(site, launch, tenant)?;
    if !site.namespaces.is_empty() {
        mount_view(site, launch, &folders, cwd.as_ref())?;
    }
    for folder in [&folders.tmp, &folders.work, &folders.application, &folders.logs] {
        tenant.give(folder).doing("hand the tenant its directories")?;
    }
    Ok(cwd.map_or_else(
        || site.state_dir.join(dirs::work(&launch.user, launch.container)),
        |cwd| cwd.path,
    ))
}

struct Cwd {
    handle: File,
    /// With every link resolved.
    path: PathBuf,
}

fn open_cwd(given: &Path, site: &Site, tenant: &Tenant) -> OsResult<Cwd> {
    let action = format!("run in {}", text::line(&given.to_string_lossy()));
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
    if path.starts_with(&site.state_dir) {
        return Err(OsError::new(action, "it is inside the node's own state"));
    }
    Ok(Cwd { handle, path })
}

struct Folders {
    application: OwnedFd,
    work: OwnedFd,
    tmp: OwnedFd,
    logs: OwnedFd,
}

impl Folders {
    fn make(site: &Site, launch: &Launch, tenant: &Tenant) -> OsResult<Self> {
        let (user, container) = (&launch.user, launch.container);
        let state =
            Dir::open(&site.state_dir).doing(format_args!("open {}", site.state_dir.display()))?;
        let make = |path: &Path, mode, may_be_tenants: bool| {
            let attempt = || {
                let (parent, name) = dirs::open_parent(&state, path)?;
                mkdirat(&parent, name, Mode::from_raw_mode(mode))
                    .or_else(|errno| if errno == Errno::EXIST { Ok(()) } else { Err(errno) })?;
                let folder = dirs::open_beneath(&parent, name.as_ref())?;
                let owner = fstat(&folder)?.st_uid;
                let expected = owner == site.owner.0.as_raw()
                    || may_be_tenants && owner == tenant.uid.as_raw();
                if expected { Ok(folder) } else { Err(Errno::EXIST) }
            };
            attempt().doing(format_args!("make {}", site.state_dir.join(path).display()))
        };
        make(&dirs::user(user), 0o711, false)?;
        make(&dirs::applications(user), 0o711, false)?;
        let application = make(&dirs::application(user, container.application), 0o700, true)?;
        let work = make(&dirs::work(user, container), 0o700, false)?;
        let tmp = make(&dirs::work(user, container).join("tmp"), 0o700, false)?;
        // Programs expect this of /tmp, and the work directory above it keeps others out.
        fchmod(&tmp, Mode::from_raw_mode(0o1777)).doing("open up the container's tmp")?;
        Ok(Self { application, work, tmp, logs: make(&dirs::logs(container), 0o700, false)? })
    }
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
    layers.extend(site.hidden.iter().map(|path| (path.clone(), Layer::Blank)));
    if let Some(cwd) =
        cwd.filter(|cwd| layers.iter().any(|(covered, _)| cwd.path.starts_with(covered)))
    {
        layers.push((cwd.path.clone(), Layer::Restored(detach(&cwd.handle)?)));
    }
    let application = dirs::application(&launch.user, launch.container.application);
    layers.push((site.state_dir.join(application), Layer::Restored(detach(&folders.application)?)));
    layers.push((
        site.state_dir.join(dirs::logs(launch.container)),
        Layer::Restored(detach(&folders.logs)?),
    ));

    layers.sort_by_key(|(path, _)| path.components().count());
    for (path, layer) in layers {
        layer
            .put_over(&path)
            .doing(format_args!("mount {}", text::line(&path.to_string_lossy())))?;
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
