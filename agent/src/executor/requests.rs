//! Carries out the agent's requests. Nothing here waits on a disk or a name service: that is left
//! to the keeper or a helper.

use std::{
    fs,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::PathBuf,
    time::Duration,
};

use heddle_proto::{ContainerId, UserName, daemon::Dir, v1::OutputStream};

use super::{descriptors, walk};
use crate::{
    Config,
    cgroup::Cgroup,
    dirs::{self, Disk},
    error::{Context, OsError, OsResult},
    host::Host,
    ipc::{
        Channel,
        executor::{CgroupId, Files, KeeperFiles, Launch, Limits, Reply, Request, Standing},
    },
    keeper::{self, Admission, Site},
    sys::process::{Birth, set_priority, spawn},
    tree::remove_tree,
};

pub struct Handler<'a> {
    pub config: &'a Config,
    pub host: &'a mut Host,
    pub site: &'a Site,
}

impl Handler<'_> {
    pub fn handle(&mut self, request: Request, descriptors: Vec<OwnedFd>) -> Reply {
        let result = match request {
            Request::Launch(launch) => self.launch(&launch, descriptors),
            Request::Adopt { container, limits } => self.adopt(container, &limits),
            Request::Release { container, files } => {
                let busy = container.and_then(|container| self.release_cgroup(container));
                self.remove_later(busy, files, &descriptors).map(|()| None)
            }
            Request::Walk { user, walk } => {
                self.answer_later(descriptors, |agent| walk::run(self.site, &user, &walk, agent))
            }
            Request::Examine(user) => {
                self.answer_later(descriptors, |agent| examine(self.site, &user, agent.into()))
            }
        };
        result.map_err(|error| error.to_string())
    }

    fn cgroup_path(&self, container: ContainerId) -> Option<PathBuf> {
        self.host.cgroups.as_ref().ok().map(|tree| tree.container_path(container))
    }

    /// If this fails half-way, the agent's `Release` undoes the rest.
    fn launch(&mut self, launch: &Launch, descriptors: Vec<OwnedFd>) -> OsResult<Option<CgroupId>> {
        let files = KeeperFiles::from_descriptors(descriptors)
            .ok_or_else(|| OsError::new("start a keeper", "its files did not arrive"))?;
        let cgroup =
            self.cgroup_path(launch.container).map(|path| Cgroup::create(&path)).transpose()?;
        if let Some(cgroup) = &cgroup {
            cgroup.limit_container(
                &launch.limits,
                &self.config.containers,
                self.host.controllers(),
            )?;
            self.site.devices.guard(cgroup, &launch.confinement.units)?;
        }
        let id =
            cgroup.as_ref().map(|cgroup| self.police(cgroup, &launch.limits, false)).transpose()?;

        let probes = self.host.probes.as_ref().ok();
        let mut keep = files.descriptors().to_vec();
        keep.extend(cgroup.as_ref().map(Cgroup::as_fd));
        keep.extend(probes.into_iter().flat_map(|probes| probes.keeper_descriptors()));
        let keepers = self.host.cgroups.as_ref().ok().map(|tree| tree.keepers.as_fd());
        let birth = Birth { namespaces: self.site.namespaces, cgroup: keepers, keep };
        let traces = probes.map(|probes| &probes.keepers_traces);
        let keeper = || match descriptors::check(&files, self.site) {
            Ok(()) => keeper::run(self.site, launch, &files, cgroup.as_ref(), traces),
            Err(error) => {
                tracing::error!("{error}");
                1
            }
        };
        spawn(birth, keeper).doing("start a keeper")?;
        Ok(id)
    }

    fn adopt(&mut self, container: ContainerId, limits: &Limits) -> OsResult<Option<CgroupId>> {
        let cgroup = self.cgroup_path(container).and_then(|path| Cgroup::open(&path).ok());
        cgroup.map(|cgroup| self.police(&cgroup, limits, true)).transpose()
    }

    fn police(
        &mut self,
        cgroup: &Cgroup,
        limits: &Limits,
        has_members: bool,
    ) -> OsResult<CgroupId> {
        let id = cgroup.id()?;
        if let Ok(probes) = &mut self.host.probes {
            probes.police(id, limits, !self.config.containers.observe_only, has_members)?;
        }
        Ok(id)
    }

    /// Removes a container's cgroup, or returns it if something is still dying in there.
    fn release_cgroup(&mut self, container: ContainerId) -> Option<Cgroup> {
        let cgroup = Cgroup::open(&self.cgroup_path(container)?).ok()?;
        if let (Ok(probes), Ok(id)) = (&mut self.host.probes, cgroup.id()) {
            probes.release(id);
        }
        fs::remove_dir(cgroup.path()).is_err().then_some(cgroup)
    }

    /// Forks a helper that removes `cgroup` once it is empty, and then `files`. It holds `waiters`
    /// open until it is done.
    fn remove_later(
        &self,
        cgroup: Option<Cgroup>,
        files: Option<(Disk, Files)>,
        waiters: &[OwnedFd],
    ) -> OsResult<()> {
        if cgroup.is_none() && files.is_none() {
            return Ok(());
        }
        let remove = || -> OsResult<()> {
            let _ = set_priority(0, 0);
            if let Some(cgroup) = &cgroup {
                cgroup.kill()?;
                cgroup.await_empty(Duration::from_secs(86_400));
                fs::remove_dir(cgroup.path())
                    .doing(format_args!("remove {}", cgroup.path().display()))?;
            }
            files.map_or(Ok(()), |(disk, files)| remove_files(self.site, disk, &files))
        };
        let keep = cgroup.iter().map(Cgroup::as_fd).chain(waiters.iter().map(AsFd::as_fd));
        self.fork_helper(keep.collect(), || {
            remove().inspect_err(|error| tracing::error!("{error}")).is_err().into()
        })
    }

    /// Forks a helper that answers on the socket that came with the request.
    fn answer_later(
        &self,
        descriptors: Vec<OwnedFd>,
        helper: impl FnOnce(OwnedFd) -> u8,
    ) -> OsResult<Option<CgroupId>> {
        let agent = descriptors::own_socket(descriptors)?;
        self.fork_helper(vec![agent.as_fd()], || agent.try_clone().map_or(1, helper))?;
        Ok(None)
    }

    /// Among the keepers, a helper is waited for when the node stops.
    fn fork_helper(&self, keep: Vec<BorrowedFd>, helper: impl FnOnce() -> u8) -> OsResult<()> {
        let cgroup = self.host.cgroups.as_ref().ok().map(|tree| tree.keepers.as_fd());
        spawn(Birth { cgroup, keep, ..Birth::default() }, helper).map(drop).doing("start a helper")
    }
}

fn examine(site: &Site, user: &UserName, agent: Channel<Standing, ()>) -> u8 {
    let standing = Admission::of(user, site).map(|admission| match admission {
        Admission::As(tenant) => Some(tenant.uid.as_raw()),
        Admission::From(_) => None,
    });
    agent.send(&standing.map_err(|refusal| refusal.reason), &[]).is_err().into()
}

fn remove_files(site: &Site, disk: Disk, files: &Files) -> OsResult<()> {
    let remove = |root: &Dir, tree: PathBuf| {
        remove_tree(root, &tree).doing(format_args!("remove {}", root.path().join(&tree).display()))
    };
    match *files {
        Files::Work(ref user, container) => {
            remove(&site.open_local(disk)?, dirs::work(user, container))
        }
        Files::Application(ref user, application) => {
            remove(&site.open_local(disk)?, dirs::application(user, application))
        }
        Files::Logs(container) => {
            let root = site.open_logs(disk)?;
            // The output goes last, so that what a crash leaves is still known for a container's.
            remove(&root, dirs::logs(container))?;
            remove(&root, dirs::output(container, OutputStream::Stderr))?;
            remove(&root, dirs::output(container, OutputStream::Stdout))?;
            let _ = fs::remove_dir(root.at(dirs::application_logs(container.application)));
            Ok(())
        }
    }
}
