//! A container's directories, and the links to its cache entries.
//!
//! This runs as root among directories that the agent or a tenant can write, so it walks by
//! descriptor, follows no link, and writes only in what it has just made.

use std::{
    ffi::{OsStr, OsString},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
};

use heddle_proto::{daemon::Dir, text};
use rustix::{
    fs::{CWD, Mode, OFlags, ResolveFlags, fchmod, fstat, mkdirat, openat2, symlinkat},
    io::Errno,
};

use super::{Site, sandbox::Secrets, tenant::Tenant};
use crate::{
    dirs,
    error::{Context, OsError, OsResult, shown},
    ipc::{
        executor::{Launch, Scope},
        keeper::CacheLink,
    },
};

/// How many of the things that a command left are named.
const NAMED: usize = 5;

pub struct Folder {
    pub handle: OwnedFd,
    pub path: PathBuf,
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.handle.as_fd()
    }
}

impl Folder {
    fn open(disk: &Dir, relative: &Path) -> OsResult<Self> {
        let path = disk.path().join(relative);
        let handle = dirs::open_beneath(disk, relative);
        Ok(Self { handle: handle.doing(format_args!("open {}", path.display()))?, path })
    }

    fn reopen(&mut self) -> Result<(), Errno> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let handle = openat2(CWD, &self.path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
        let identity = |handle: &OwnedFd| fstat(handle).map(|it| (it.st_dev, it.st_ino));
        if identity(&handle)? != identity(&self.handle)? {
            return Err(Errno::STALE);
        }
        self.handle = handle;
        Ok(())
    }

    /// Whatever another has put in its place is refused.
    fn make(&self, name: impl ToString, site: &Site) -> OsResult<Self> {
        let name = PathBuf::from(name.to_string());
        let path = self.path.join(&name);
        let attempt = || {
            mkdirat(self, &name, Mode::RWXU)
                .or_else(|errno| if errno == Errno::EXIST { Ok(()) } else { Err(errno) })?;
            let handle = dirs::open_beneath(self, &name)?;
            let is_ours = fstat(&handle)?.st_uid == site.owner.0.as_raw();
            if is_ours { Ok(handle) } else { Err(Errno::EXIST) }
        };
        Ok(Self { handle: attempt().doing(format_args!("make {}", path.display()))?, path })
    }
}

pub struct Folders {
    /// The local directory, which the container itself will not see.
    pub disk: OwnedFd,
    pub application: Folder,
    pub tmp: Folder,
    pub logs: Folder,
    pub entries: Vec<(Scope, Folder)>,
    work: Folder,
    links: Vec<(OsString, PathBuf)>,
}

/// Where the command lives.
pub struct Home {
    /// The way to the node's store of partitions.
    pub disk: OwnedFd,
    pub work: Folder,
    pub tmp: Folder,
    /// Where it starts.
    pub cwd: PathBuf,
    /// Each link in the work directory, and its target.
    pub links: Vec<(OsString, PathBuf)>,
    pub secrets: Secrets,
}

impl Folders {
    pub fn make(
        site: &Site,
        launch: &Launch,
        links: &[CacheLink],
        tenant: &Tenant,
    ) -> OsResult<Self> {
        let (user, container) = (&launch.user, launch.container);
        let local = site.open_local(launch.local)?;
        if site.namespaces.is_empty() || site.keeps_work_dirs {
            let_in(tenant, &Folder::open(&local, &dirs::user(user))?, site)?;
        }
        let application = Folder::open(&local, &dirs::application(user, container.application))?;
        let work = application.make(container, site)?;
        let tmp = work.make(dirs::TMP, site)?;
        // Programs expect this of /tmp, and the work directory above it keeps others out.
        fchmod(&tmp, Mode::from_raw_mode(0o1777)).doing("open up the container's tmp")?;
        let logs = site.open_logs(launch.logs)?;
        let logs = Folder::open(&logs, &dirs::application_logs(container.application))?;
        let logs = logs.make(container, site)?;

        let disk = local.as_fd().try_clone_to_owned().doing("keep the local directory open")?;
        let mut folders =
            Self { disk, application, tmp, logs, entries: Vec::new(), work, links: Vec::new() };
        links.iter().try_for_each(|link| folders.link(site, launch, link))?;
        Ok(folders)
    }

    fn link(&mut self, site: &Site, launch: &Launch, link: &CacheLink) -> OsResult<()> {
        let CacheLink { name, place } = link;
        let action = format!("link '{}' into the work directory", shown(name));
        if !dirs::is_plain_name(name) || !dirs::is_plain_name(&place.name) {
            return Err(OsError::new(action, "that is not a plain name"));
        }
        let directory = place.directory(&launch.user, launch.container.application);
        let entry = Folder::open(&site.open_local(place.disk)?, &directory)?;
        let target = entry.path.join(&place.name);
        symlinkat(&target, &self.work, name).doing(action)?;
        self.links.push((name.clone(), target));
        self.entries.push((place.scope, entry));
        Ok(())
    }

    /// Opens them through the container's own mounts, once the node's are read-only.
    pub fn reopen(&mut self) -> OsResult<()> {
        [&mut self.tmp, &mut self.work, &mut self.logs]
            .into_iter()
            .try_for_each(Folder::reopen)
            .doing("find the container's directories again")
    }

    /// Root does nothing more in them after this.
    pub fn hand_over(
        self,
        tenant: &Tenant,
        cwd: Option<PathBuf>,
        secrets: Secrets,
    ) -> OsResult<Home> {
        for folder in [&self.tmp, &self.work, &self.logs] {
            tenant.give(folder).doing("hand the tenant its directories")?;
        }
        let cwd = cwd.unwrap_or_else(|| self.work.path.clone());
        Ok(Home {
            disk: self.disk,
            work: self.work,
            tmp: self.tmp,
            cwd,
            links: self.links,
            secrets,
        })
    }
}

/// Opens the host's way to a tenant's directories. A container with no mounts has no other, so
/// there it is opened to all if the file system cannot single the tenant out.
fn let_in(tenant: &Tenant, user: &Folder, site: &Site) -> OsResult<()> {
    match tenant.let_through(user) {
        Err(_) if site.namespaces.is_empty() => fchmod(user, Mode::from_raw_mode(0o711))
            .doing(format_args!("open the way through {}", user.path.display())),
        _ => Ok(()),
    }
}

impl Home {
    /// Some of what the command put in its work directory. The keeper may no longer open that, but
    /// it can still read what it opened as root.
    pub fn left_behind(self) -> Vec<String> {
        let is_the_commands = |name: &OsStr| {
            ![dirs::TMP, dirs::SCRIPT].iter().any(|own| name == *own)
                && !self.links.iter().any(|(link, _)| link == name)
        };
        let entries = rustix::fs::Dir::new(self.work.handle).into_iter().flatten();
        let names = entries.map_while(Result::ok).filter_map(|entry| {
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            is_the_commands(name).then(|| text::shorten(&name.to_string_lossy(), 100))
        });
        // Dot files are seldom what anyone misses, since the work directory is also HOME.
        let mut names: Vec<_> = names.take(1000).filter(|name| !name.starts_with('.')).collect();
        names.sort();
        names.truncate(NAMED);
        names
    }
}
