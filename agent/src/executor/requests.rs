//! Carries out the agent's requests. Nothing here waits on a disk or a name service: that is left
//! to the keeper or a helper.

use std::{
    fs,
    os::fd::{AsFd, OwnedFd},
    path::PathBuf,
    time::Duration,
};

use heddle_proto::{ContainerId, daemon::Dir};

use super::remove::remove_tree;
use crate::{
    Config,
    cgroup::Cgroup,
    dirs,
    error::{Context, OsError, OsResult},
    host::Host,
    ipc::executor::{CgroupId, KeeperFiles, Launch, Limits, Reply, Request},
    keeper::{self, Site},
    sys::process::{Birth, set_priority, spawn},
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
            Request::Release { container, user, last_of_application } => {
                let files = if last_of_application {
                    dirs::application(&user, container.application)
                } else {
                    dirs::work(&user, container)
                };
                let busy = self.release_cgroup(container);
                self.remove_later(busy, files, Some(dirs::logs(container)))
            }
            Request::RemoveLogs(application) => {
                self.remove_later(None, dirs::application_logs(application), None)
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
        }
        let id =
            cgroup.as_ref().map(|cgroup| self.police(cgroup, &launch.limits, false)).transpose()?;

        let probes = self.host.probes.as_ref().ok();
        let mut keep = files.descriptors().to_vec();
        keep.extend(cgroup.as_ref().map(Cgroup::as_fd));
        keep.extend(probes.into_iter().flat_map(|probes| probes.keeper_descriptors()));
        let keepers = self.host.cgroups.as_ref().ok().map(|tree| tree.keepers.as_fd());
        let birth = Birth { namespaces: self.site.namespaces, cgroup: keepers, keep };
        let traces = probes.map(|probes| &probes.traces);
        spawn(birth, || keeper::run(self.site, launch, &files, cgroup.as_ref(), traces))
            .doing("start a keeper")?;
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

    /// Forks a helper that removes `cgroup` once it is empty, then `tree`, then `if_empty`.
    fn remove_later(
        &self,
        cgroup: Option<Cgroup>,
        tree: PathBuf,
        if_empty: Option<PathBuf>,
    ) -> OsResult<Option<CgroupId>> {
        let remove = || -> OsResult<()> {
            let _ = set_priority(0, 0);
            if let Some(cgroup) = &cgroup {
                cgroup.kill()?;
                cgroup.await_empty(Duration::from_secs(86_400));
                fs::remove_dir(cgroup.path())
                    .doing(format_args!("remove {}", cgroup.path().display()))?;
            }
            let action = format!("remove {}", self.site.state_dir.join(&tree).display());
            let state = Dir::open(&self.site.state_dir).doing(&action)?;
            remove_tree(&state, &tree).doing(&action)?;
            if let Some(Ok((parent, name))) =
                if_empty.as_ref().map(|path| dirs::open_parent(&state, path))
            {
                let _ = rustix::fs::unlinkat(parent, name, rustix::fs::AtFlags::REMOVEDIR);
            }
            Ok(())
        };
        // Among the keepers, it is waited for when the node stops.
        let keepers = self.host.cgroups.as_ref().ok().map(|tree| tree.keepers.as_fd());
        let birth = Birth {
            cgroup: keepers,
            keep: cgroup.iter().map(Cgroup::as_fd).collect(),
            ..Birth::default()
        };
        spawn(birth, || remove().inspect_err(|error| tracing::error!("{error}")).is_err().into())
            .doing("start a helper")?;
        Ok(None)
    }
}
