//! What the kernel and the disks show of the cluster, with no daemon asked.

use std::fs;
use std::path::{Path, PathBuf};

use heddle_tests::host::{self, entries};

use crate::ledger::{Reading, Vitals};
use crate::rig::{NODES, Rig, SCHEDULERS, lock, name};

/// All that is there beside the daemons and what they are meant to keep.
pub struct Remains {
    pub processes: Vec<String>,
    pub cgroups: Vec<PathBuf>,
    pub mounts: Vec<String>,
    pub paths: Vec<PathBuf>,
}

fn daemons(rig: &Rig) -> Vec<(String, u32)> {
    let schedulers = SCHEDULERS.map(|machine| (name(machine), rig.pid(machine)));
    let executors = NODES.map(|node| (format!("{}'s executor", name(node)), rig.pid(node)));
    let agents = NODES.map(|node| (format!("{}'s agent", name(node)), rig.agent(node)));
    let all = schedulers.into_iter().chain(executors).chain(agents);
    all.filter_map(|(name, pid)| Some((name, pid?))).collect()
}

pub fn reading(rig: &Rig, when: &'static str) -> Reading {
    let vitals = |(name, pid)| {
        let status = procfs::process::Process::new(pid as i32).ok()?.status().ok()?;
        let descriptors =
            host::descriptors(pid).iter().map(|it| it.display().to_string()).collect();
        Some(Vitals { name, pid, resident_bytes: status.rssanon? << 10, descriptors })
    };
    Reading { when, daemons: daemons(rig).into_iter().filter_map(vitals).collect() }
}

pub fn remains(rig: &Rig) -> Remains {
    let tops: Vec<_> = NODES.into_iter().filter_map(|node| rig.cgroup(node)).collect();
    let paths = NODES.into_iter().flat_map(|node| paths(rig, node)).collect();
    Remains {
        processes: processes(rig, &tops),
        cgroups: cgroups(rig, &tops),
        mounts: mounts(rig),
        paths,
    }
}

fn processes(rig: &Rig, tops: &[PathBuf]) -> Vec<String> {
    let daemons: Vec<_> = daemons(rig).into_iter().map(|(_, pid)| pid).collect();
    let is_ours = |&pid: &u32| {
        let is_inside = |cgroup: PathBuf| tops.iter().any(|top| cgroup.starts_with(top));
        // A child that was never reaped shows only by its parent.
        rig.owns(pid)
            || host::cgroup(pid).is_some_and(is_inside)
            || host::parent(pid).is_some_and(|parent| daemons.contains(&parent))
    };
    let others = host::pids().filter(is_ours).filter(|pid| !daemons.contains(pid));
    others
        .filter_map(host::stat)
        .map(|it| format!("{} ({}, {})", it.pid, it.comm, it.state))
        .collect()
}

/// Those of containers, and those that an earlier executor made, which are named after its pid.
fn cgroups(rig: &Rig, tops: &[PathBuf]) -> Vec<PathBuf> {
    let prefixes: Vec<_> = lock(&rig.started).iter().map(|pid| format!("heddle-{pid}-")).collect();
    let is_ours = |path: &PathBuf| prefixes.iter().any(|it| file_name(path).starts_with(it));
    let beside = tops.first().and_then(|top| top.parent()).map(entries).unwrap_or_default();
    let abandoned = beside.into_iter().filter(|path| is_ours(path) && !tops.contains(path));
    let containers = tops.iter().flat_map(|top| entries(top.join("containers")));
    containers.filter(|path| path.is_dir()).chain(abandoned).collect()
}

/// Those in the cluster's folders, as any daemon sees them.
fn mounts(rig: &Rig) -> Vec<String> {
    let disks = rig.state.values().chain(rig.data.values()).map(|disk| disk.path());
    let roots: Vec<_> = disks.chain([rig.home()]).map(|it| format!("{}/", it.display())).collect();
    let tables = daemons(rig).into_iter().map(|(_, pid)| format!("/proc/{pid}/mountinfo"));
    let tables: String = tables.flat_map(fs::read_to_string).collect();
    let points = tables.lines().filter_map(|mount| mount.split(' ').nth(4));
    let mut ours: Vec<_> = points
        .filter(|it| roots.iter().any(|root| it.starts_with(root)))
        .map(String::from)
        .collect();
    ours.sort();
    ours.dedup();
    ours
}

fn paths(rig: &Rig, node: u32) -> Vec<PathBuf> {
    let local = rig.local_dir(node);
    let users = entries(local.join("usercache"));
    let mut paths = entries(rig.state_dir(node).join("nmPrivate"));
    // Tasks' ends are kept for a while, in case the scheduler has lost them.
    paths.retain(|path| !file_name(path).ends_with(".ends"));
    paths.extend(users.iter().flat_map(|user| entries(user.join("appcache"))));
    let cached = users.iter().chain([&local]).flat_map(|dir| entries(dir.join("filecache")));
    paths.extend(cached.filter(|entry| file_name(entry).parse::<u64>().is_err()));
    paths.extend([local.join("shuffle"), rig.log_dir(node)].into_iter().flat_map(entries));
    paths
}

fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}
