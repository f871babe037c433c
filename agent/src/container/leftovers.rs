//! Removes the directories of applications that have no container here: those that were kept for
//! debugging, and those that a crash left. All that it knows, it reads from the disks.

use std::{collections::HashSet, fs, path::PathBuf, sync::Arc, time::Duration};

use heddle_proto::{ApplicationId, UserName, daemon::Dir};
use tokio::sync::watch;

use super::{Node, seat::Seat};
use crate::{
    dirs::{self, Disk},
    ipc::{executor::Files, journal::Plan},
};

/// The applications whose directories are being removed.
#[derive(Default)]
pub struct Leftovers(watch::Sender<HashSet<ApplicationId>>);

impl Leftovers {
    /// A launch waits for this, or its new files would go with the old.
    pub async fn await_gone(&self, application: ApplicationId) {
        let _ = self.0.subscribe().wait_for(|going| !going.contains(&application)).await;
    }

    /// False if another has claimed it.
    fn claim(&self, application: ApplicationId) -> bool {
        self.0.send_if_modified(|going| going.insert(application))
    }

    fn gone(&self, application: ApplicationId) {
        self.0.send_if_modified(|going| going.remove(&application));
    }
}

/// Clears away a launch that was cut short, so that it can be made again.
pub async fn make_way(node: &Node, plan: &Plan, seat: Seat) {
    let container = plan.container;
    node.tenant_files.remove_logs(seat.logs, container).await;
    if let Err(error) =
        node.executor.remove(seat.local, Files::Work(plan.user.clone(), container)).await
    {
        tracing::warn!(%container, "{error}");
    }
}

/// Removes the directory of an application whose last container here has ended, after `pause`,
/// unless another has come. Without a pause, that container's own files are still there to remove.
pub fn remove_application(node: &Arc<Node>, plan: &Plan, disk: Disk, pause: Duration) {
    let (node, user, container) = (Arc::clone(node), plan.user.clone(), plan.container);
    tokio::spawn(async move {
        if !pause.is_zero() {
            tokio::time::sleep(pause).await;
        }
        if claim(&node, container.application) {
            remove(&node, disk, user, container.application).await;
        } else if pause.is_zero() {
            let _ = node.executor.remove(disk, Files::Work(user, container)).await;
        }
    });
}

/// Looks once, and goes on looking only where work directories are kept.
pub async fn sweep(node: Arc<Node>) {
    let keep = node.config.containers.keep_work_dirs.0;
    loop {
        for disk in (0..node.disks.local.len()).map(Disk) {
            let disks = Arc::clone(&node.disks);
            for (user, application) in
                node.on_disk(move |_| expired(&disks.local[disk.0], keep)).await
            {
                if claim(&node, application) {
                    remove(&node, disk, user, application).await;
                }
            }
        }
        if keep.is_zero() {
            return;
        }
        let pause = (keep / 10).clamp(Duration::from_millis(100), Duration::from_secs(600));
        tokio::time::sleep(pause).await;
    }
}

fn claim(node: &Node, application: ApplicationId) -> bool {
    !node.registry.holds(application) && node.leftovers.claim(application)
}

async fn remove(node: &Node, disk: Disk, user: UserName, application: ApplicationId) {
    node.cache.end_application(application);
    if let Err(error) = node.executor.remove(disk, Files::Application(user, application)).await {
        tracing::warn!(%application, "{error}");
    }
    node.leftovers.gone(application);
}

/// An application's directory is touched when its container ends.
fn expired(local: &Dir, keep: Duration) -> Vec<(UserName, ApplicationId)> {
    let list = |path: PathBuf| fs::read_dir(local.at(path)).into_iter().flatten().flatten();
    let if_expired = |entry: fs::DirEntry| {
        let age = entry.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default();
        entry.file_name().to_str()?.parse().ok().filter(|_| age >= keep)
    };
    let users = list(dirs::USERS.into()).filter_map(|user| user.file_name().to_str()?.parse().ok());
    users
        .flat_map(|user: UserName| {
            let applications = list(dirs::applications(&user)).filter_map(if_expired);
            applications.map(move |application| (user.clone(), application))
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn a_directory_expires_by_the_time_on_disk() {
        let root = tempfile::tempdir().unwrap();
        let (local, user) = (Dir::open(root.path()).unwrap(), "alice".parse().unwrap());
        let [old, new] = [1, 2].map(|sequence| ApplicationId { cluster: 1, sequence });
        for application in [old, new] {
            dirs::make_application(&local, &user, application).unwrap();
        }
        let hour = Duration::from_secs(3600);
        let folder = fs::File::open(local.at(dirs::application(&user, old))).unwrap();
        folder.set_modified(SystemTime::now() - 2 * hour).unwrap();
        assert_eq!(expired(&local, hour), [(user, old)]);
        assert_eq!(expired(&local, Duration::ZERO).len(), 2);
    }
}
