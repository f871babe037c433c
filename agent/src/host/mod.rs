//! What this machine lets Heddle do. Each ability is found by trying it.

mod capacity;
mod survey;

use std::{os::fd::AsFd, path::Path};

pub use capacity::capacity;
use heddle_proto::Mode;
use nix::{
    mount::{MsFlags, mount},
    sched::CloneFlags,
    sys::wait::{WaitStatus, waitpid},
    unistd::geteuid,
};
pub use survey::{Check, Survey};

use crate::{
    Config,
    cgroup::{Controllers, Tree},
    error::{Context, OsError, OsResult},
    probe::Probes,
    sys::process::{Birth, shrink, spawn},
};

/// Each ability, or why it is missing.
pub struct Host {
    pub privileged: bool,
    /// The namespaces that each container gets.
    pub namespaces: OsResult<CloneFlags>,
    pub cgroups: OsResult<Tree>,
    pub probes: OsResult<Probes>,
}

impl Host {
    /// `memo` is the file that remembers the node's cgroup from one executor to the next.
    pub fn establish(config: &Config, memo: Option<&Path>) -> Self {
        let privileged = geteuid().is_root();
        let cgroups = Tree::establish(config.cgroup.as_deref(), memo).and_then(try_cloning_into);
        let probes = match &cgroups {
            _ if !config.probes => {
                Err(OsError::new("use the probes", "the settings say probes = false"))
            }
            _ if !privileged => Err(OsError::new("load the probes", "that needs root")),
            Err(_) => Err(OsError::new("use the probes", "they need cgroup v2")),
            Ok(tree) => Probes::load().and_then(|mut probes| {
                shrink();
                probes.self_test(tree).map(|()| probes)
            }),
        };
        Self { privileged, namespaces: try_namespaces(privileged), cgroups, probes }
    }

    pub fn controllers(&self) -> Controllers {
        self.cgroups.as_ref().map(|tree| tree.controllers).unwrap_or_default()
    }

    pub fn mode(&self) -> Mode {
        match (self.privileged, self.controllers().memory) {
            (false, _) => Mode::Rootless,
            (true, false) => Mode::Hybrid,
            (true, true) => Mode::Full,
        }
    }

    /// Removes what [`Host::establish`] made, unless containers still use it.
    pub fn leave(self) {
        if let Ok(tree) = self.cgroups {
            tree.remove_if_unused();
        }
    }
}

/// Runs `attempt` in a child that is born in this way.
fn trial(action: &str, birth: Birth, attempt: impl FnOnce() -> nix::Result<()>) -> OsResult<()> {
    let child =
        spawn(birth, || attempt().map_or_else(|errno| errno as u8, |()| 0)).doing(action)?;
    match waitpid(child, None).doing(action)? {
        WaitStatus::Exited(_, 0) => Ok(()),
        WaitStatus::Exited(_, errno) => Err(nix::Error::from_raw(errno)).doing(action),
        status => Err(OsError::new(action, format!("the trial ended with {status:?}"))),
    }
}

fn try_cloning_into(tree: Tree) -> OsResult<Tree> {
    let birth = Birth { cgroup: Some(tree.keepers.as_fd()), ..Birth::default() };
    match trial("start a process in a cgroup", birth, || Ok(())) {
        Ok(()) => Ok(tree),
        Err(error) => {
            tree.remove_if_unused();
            Err(error)
        }
    }
}

fn try_namespaces(privileged: bool) -> OsResult<CloneFlags> {
    let mut namespaces =
        CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWIPC;
    namespaces.set(CloneFlags::CLONE_NEWUSER, !privileged);
    // Some systems allow a user namespace and then refuse it every mount.
    trial("make namespaces", Birth { namespaces, ..Birth::default() }, || {
        mount(None::<&str>, "/", None::<&str>, MsFlags::MS_SLAVE | MsFlags::MS_REC, None::<&str>)?;
        mount(
            Some("proc"),
            "/proc",
            Some("proc"),
            MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC,
            None::<&str>,
        )
    })?;
    Ok(namespaces)
}
