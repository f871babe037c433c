//! A node's cgroups. Processes live only in the leaves:
//!
//! ```text
//! <root>/daemons
//! <root>/keepers
//! <root>/containers/<container id>
//! ```

use std::{
    ffi::OsString,
    fs,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
    time::Duration,
};

use heddle_proto::ContainerId;

use super::{Cgroup, Controllers, place};
use crate::error::{Context, OsResult};

pub struct Tree {
    root: Cgroup,
    /// An operator's cgroup, or systemd's, is not ours to remove.
    owned: bool,
    pub daemons: Cgroup,
    pub keepers: Cgroup,
    pub containers: Cgroup,
    pub controllers: Controllers,
}

impl Tree {
    /// Takes the configured cgroup, else the one noted in `memo` where containers may have
    /// outlived an earlier executor, else a fresh one.
    pub fn establish(configured: Option<&Path>, memo: Option<&Path>) -> OsResult<Self> {
        if let Some(path) = configured {
            return Self::build(place::configured(path)?, false);
        }
        let build = |root: Cgroup| {
            let owned = root.path().extension().is_none_or(|extension| extension != "scope");
            Self::build(root, owned)
        };
        let earlier = memo.and_then(|memo| fs::read(memo).ok()).map(OsString::from_vec);
        if let Some(Ok(tree)) = earlier.map(|path| Cgroup::open(path.as_ref()).and_then(build)) {
            return Ok(tree);
        }
        let tree = build(place::fresh()?)?;
        if let Some(memo) = memo {
            fs::write(memo, tree.path().as_os_str().as_bytes())
                .doing(format_args!("write {}", memo.display()))?;
        }
        Ok(tree)
    }

    fn build(root: Cgroup, owned: bool) -> OsResult<Self> {
        let leaf = |name| {
            let path = root.path().join(name);
            if path.exists() { Cgroup::open(&path) } else { Cgroup::create(&path) }
        };
        let (daemons, keepers, containers) =
            (leaf("daemons")?, leaf("keepers")?, leaf("containers")?);
        // Below a cgroup that we made, the executor stays where it started: it could not remove
        // the tree from inside. In a delegated one it must make way for the controllers.
        if !owned
            && (place::own()? == root.path()
                || root.path().extension().is_some_and(|kind| kind == "scope"))
        {
            daemons.write("cgroup.procs", "0")?;
        }
        let offered = root.read("cgroup.controllers").doing("list the cgroup controllers")?;
        let enable = |name| {
            let enable_below =
                |cgroup: &Cgroup| cgroup.write("cgroup.subtree_control", &format!("+{name}"));
            offered.split_whitespace().any(|offer| offer == name)
                && enable_below(&root)
                    .and_then(|()| enable_below(&containers))
                    .inspect_err(|error| tracing::warn!("{error}"))
                    .is_ok()
        };
        let controllers =
            Controllers { memory: enable("memory"), cpu: enable("cpu"), pids: enable("pids") };
        // With nesting impossible, a process's own cgroup is always its container's.
        containers.write("cgroup.max.depth", "1")?;
        daemons.favour(controllers)?;
        keepers.favour(controllers)?;
        Ok(Self { root, owned, daemons, keepers, containers, controllers })
    }

    pub fn path(&self) -> &Path {
        self.root.path()
    }

    pub fn container_path(&self, container: ContainerId) -> PathBuf {
        self.containers.path().join(container.to_string())
    }

    /// Removes the tree, unless containers are still using it.
    pub fn remove_if_unused(self) {
        if fs::remove_dir(self.containers.path()).is_err() {
            return;
        }
        // The last keepers may still be on their way out.
        self.keepers.await_empty(Duration::from_secs(5));
        let root = self.owned.then_some(&self.root);
        for cgroup in [&self.keepers, &self.daemons].into_iter().chain(root) {
            // In a scope we are still inside, and systemd removes it when we are gone.
            let _ = fs::remove_dir(cgroup.path());
        }
    }
}
