//! Brings files to a container that is already running.
//!
//! Its mounts are fixed, so it cannot see a cache entry that came later. It gets a copy instead,
//! which lies in its application's directory and stays the agent's, so that no task can alter it.

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs, io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use heddle_proto::v1;
use prost::Message;
use sha2::{Digest, Sha256};

use crate::{
    container::{Node, resources, seat::Seat},
    dirs,
    error::{Context, OsError, shown},
    ipc::{journal::Plan, keeper::Unstarted, tasks::Added},
    localize::Request,
    threads::{in_background, lock},
};

pub struct Staging<'a> {
    node: &'a Arc<Node>,
    plan: &'a Plan,
    seat: Option<Seat>,
    /// The folders that are known to be filled.
    filled: Mutex<HashSet<String>>,
}

fn folder_for(message: &impl Message) -> String {
    hex::encode(&Sha256::digest(message.encode_to_vec())[..12])
}

impl<'a> Staging<'a> {
    pub fn new(node: &'a Arc<Node>, plan: &'a Plan, seat: Option<Seat>) -> Self {
        Self { node, plan, seat, filled: Mutex::default() }
    }

    pub fn seat(&self) -> Result<Seat, OsError> {
        self.seat.ok_or_else(|| OsError::new("prepare a task", "its node no longer uses its disk"))
    }

    /// It stays until the container ends.
    pub async fn for_job(
        &self,
        resource: &v1::LocalResource,
        spec: &v1::ContainerSpec,
    ) -> Result<Added, Unstarted> {
        resources::check_names([&resource.name])?;
        let resources = std::slice::from_ref(resource);
        Ok(self.fill(folder_for(resource), resources, spec).await?.remove(0))
    }

    /// They stay until [`Self::release`].
    pub async fn for_task(
        &self,
        task: &v1::AttemptId,
        resources: &[v1::LocalResource],
        spec: &v1::ContainerSpec,
    ) -> Result<Vec<Added>, Unstarted> {
        self.fill(folder_for(task), resources, spec).await
    }

    pub fn release(&self, task: &v1::AttemptId) {
        let mut filled = lock(&self.filled);
        let folder = (!filled.is_empty()).then(|| folder_for(task));
        if let Some((folder, seat)) = folder.and_then(|it| filled.take(&it)).zip(self.seat) {
            let path = top(self.node, self.plan, seat).join(folder);
            in_background(move || fs::remove_dir_all(path));
        }
    }

    async fn fill(
        &self,
        folder: String,
        resources: &[v1::LocalResource],
        spec: &v1::ContainerSpec,
    ) -> Result<Vec<Added>, Unstarted> {
        let (Self { node, plan, .. }, seat) = (self, self.seat()?);
        let names = resources.iter().map(|resource| OsStr::from_bytes(&resource.name));
        if !lock(&self.filled).contains(&folder) {
            let (container, user) = (plan.container, plan.user.clone());
            let credentials = &spec.credentials;
            let request = Request { container, user, disk: seat.local, resources, credentials };
            let leases = node.cache.acquire(request, drop).await.map_err(resources::failed)?;
            for (name, lease) in names.clone().zip(leases) {
                let place = lease.place();
                let entry = place.directory(&plan.user, container.application).join(place.name);
                let from = node.disks.local[place.disk.0].at(entry);
                let (top, to) = (top(node, plan, seat), Path::new(&folder).join(name));
                let copied = node.on_disk(move |_| copy(&from, &top, &to).map(|()| drop(lease)));
                copied.await.doing(format_args!("add {} to the container", shown(name)))?;
            }
            lock(&self.filled).insert(folder.clone());
        }
        let inside = top_inside(node, plan, seat).join(folder);
        Ok(names.map(|name| Added { name: name.to_owned(), path: inside.join(name) }).collect())
    }
}

pub fn top(node: &Node, plan: &Plan, seat: Seat) -> PathBuf {
    node.disks.local[seat.local.0].at(dirs::added(&plan.user, plan.container))
}

/// The same, as the container knows it.
pub fn top_inside(node: &Node, plan: &Plan, seat: Seat) -> PathBuf {
    node.disks.local[seat.local.0].path().join(dirs::added(&plan.user, plan.container))
}

/// The tenant can write beside it, but cannot replace what is ours.
pub fn claim(top: &Path) -> io::Result<()> {
    let _ = fs::create_dir(top);
    let found = top.symlink_metadata()?;
    if !found.is_dir() || found.uid() != rustix::process::geteuid().as_raw() {
        return Err(io::Error::other("something of the job's own is in the way"));
    }
    Ok(())
}

/// A copy appears whole, so one that an earlier agent made is kept.
fn copy(from: &Path, top: &Path, to: &Path) -> io::Result<()> {
    claim(top)?;
    let to = top.join(to);
    if to.exists() {
        return Ok(());
    }
    fs::create_dir_all(to.parent().unwrap_or(top))?;
    // A copy that was given up may still be running.
    let draft = top.join(format!("{}.draft", nix::unistd::gettid()));
    let _ = fs::remove_file(&draft);
    fs::copy(from, &draft).and_then(|_| fs::rename(draft, to))
}

/// Removes all that a container was given. It blocks.
pub fn clear(node: &Node, plan: &Plan, seat: Seat) {
    let _ = fs::remove_dir_all(top(node, plan, seat));
}
