//! Makes the node's top directories, gives the agent those that it writes, and settles what
//! containers may see of the node.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use heddle_proto::daemon::Dir;
use nix::{
    sched::CloneFlags,
    unistd::{getegid, geteuid},
};
use rustix::fs::{Mode, chmod};

use super::Error;
use crate::{
    Config,
    cgroup::DeviceTable,
    dirs::{self, Disks},
    error::{Context, OsError, OsResult},
    host::Host,
    keeper::{Rules, Site},
    policy::{Policy, resolve_out_of_reach},
    sys::{filter::Filter, mounts},
};

/// A container needs these, or has its own.
const COMMON: [&str; 5] = ["/", "/run", "/tmp", "/var/tmp", "/dev/shm"];
/// Where the daemons usually keep their things, and the ways to have a process started outside one's
/// cgroup: systemd, the buses, cron and at.
const SEALED: [&str; 9] = [
    "/etc/heddle",
    "/run/heddle",
    "/var/lib/heddle",
    "/sys/fs/cgroup",
    "/run/systemd",
    "/run/user",
    "/run/dbus",
    "/var/spool/cron",
    "/var/spool/at",
];

fn is_common(path: &Path) -> bool {
    COMMON.iter().any(|common| path == Path::new(common))
}

/// Also settles the lists of disks: filled in, and with every link resolved. A disk that is broken
/// stays in its list, for the health check to report.
pub fn prepare(config: &mut Config) -> Result<(), Error> {
    let agent = geteuid().is_root().then_some(config.agent_uid);
    config.state_dir = resolve_out_of_reach(&config.state_dir, agent)?;
    let own_uid = agent.map(|_| 0);
    for (name, mode, owner) in [
        ("", 0o711, own_uid),
        (dirs::POOL, 0o700, own_uid),
        (dirs::AUDIT, 0o700, agent),
        (dirs::PRIVATE, 0o700, agent),
    ] {
        own(&config.state_dir.join(name), mode, owner)?;
    }
    for (disks, default) in [(&mut config.local_dirs, "local"), (&mut config.log_dirs, "userlogs")]
    {
        if disks.is_empty() {
            disks.push(config.state_dir.join(default));
        }
        for disk in disks {
            *disk = resolve_out_of_reach(disk, agent)?;
        }
    }
    let disks: Vec<_> = config.local_dirs.iter().chain(&config.log_dirs).collect();
    if let Some(shared) = first_shared(&disks, &config.state_dir) {
        return Err(Error::SharedDisk(shared.to_owned()));
    }
    for error in disks.iter().filter_map(|disk| own(disk, 0o711, agent).err()) {
        tracing::error!("{error}; it is out of service until the node is restarted");
    }
    Ok(())
}

/// The agent could replace anything that lay inside a disk, and root would then go where it led.
fn first_shared<'a>(disks: &[&'a PathBuf], state_dir: &Path) -> Option<&'a PathBuf> {
    disks.iter().copied().find(|disk| {
        is_common(disk)
            || state_dir.starts_with(disk)
            || disks.iter().filter(|other| other.starts_with(disk)).count() > 1
    })
}

fn own(path: &Path, mode: u32, owner: Option<u32>) -> OsResult<()> {
    fs::create_dir_all(path)
        .and_then(|()| Site::open_disk(path))
        .and_then(|folder| {
            chmod(folder.at("."), Mode::from_raw_mode(mode))?;
            std::os::unix::fs::chown(folder.at("."), owner, owner)
        })
        .doing(format_args!("prepare {}", path.display()))
}

/// For the agent, which may not be able to pass their ancestors.
pub fn open_disks(config: &Config) -> io::Result<Disks> {
    let open = |paths: &[PathBuf]| -> io::Result<_> {
        paths.iter().map(|path| Site::open_disk(path).or_else(|_| Dir::unusable(path))).collect()
    };
    Ok(Disks { local: open(&config.local_dirs)?, logs: open(&config.log_dirs)? })
}

/// Refuses a node that could not keep what its settings and its policy promise.
pub fn site(config: &Config, host: &Host) -> Result<Site, Error> {
    let policy = Policy::of(config)?;
    let devices = DeviceTable::find(&config.resources)?;
    let (has_namespaces, has_cgroups) = (host.namespaces.is_ok(), host.cgroups.is_ok());
    let needs = [
        (policy.no_network || policy.read_only, has_namespaces, "confine containers", "namespaces"),
        (
            policy.pool.is_some(),
            host.privileged && has_namespaces,
            "pool uids",
            "root and namespaces",
        ),
        (
            !devices.is_empty(),
            host.privileged && has_cgroups,
            "guard devices",
            "root and cgroup v2",
        ),
    ];
    if let Some((.., action, need)) = needs.iter().find(|(asked, able, ..)| *asked && !able) {
        return Err(OsError::new(action, format!("that needs {need}: see `heddle doctor`")).into());
    }
    let way_to_scheduler =
        resolve_out_of_reach(&config.way_to_scheduler().with_file_name("."), None)?;
    let sealed = sealed(config, &way_to_scheduler)?;
    Ok(Site {
        state_dir: config.state_dir.clone(),
        local_dirs: config.local_dirs.clone(),
        log_dirs: config.log_dirs.clone(),
        hidden: hidden(config, &sealed)?,
        sealed,
        way_to_scheduler,
        keeps_work_dirs: !config.containers.keep_work_dirs.0.is_zero(),
        cgroup_has_limits: host.controllers().memory,
        rules: Rules::resolve(policy, config.agent_uid)?,
        filter: Filter::compile().doing("compile the seccomp filter")?,
        devices,
        owner: (geteuid(), getegid()),
        namespaces: host.namespaces.as_ref().copied().unwrap_or(CloneFlags::empty()),
    })
}

/// Less those that lie inside another. One that is missing now is covered once it is there.
fn sealed(config: &Config, way_to_scheduler: &Path) -> OsResult<Vec<PathBuf>> {
    let usual = SEALED.iter().map(|path| resolve_out_of_reach(path.as_ref(), None));
    let mut paths = usual.collect::<OsResult<Vec<_>>>()?;
    let mounts = mounts::all().doing("list the node's mounts")?;
    paths.extend(mounts.into_iter().filter(|mount| mount.is_cgroup).map(|mount| mount.point));
    paths.extend(config.local_dirs.iter().chain(&config.log_dirs).cloned());
    paths.extend([config.state_dir.clone(), way_to_scheduler.into()]);
    paths.retain(|path| !is_common(path));
    paths.sort();
    paths.dedup_by(|inner, outer| inner.starts_with(outer));
    Ok(paths)
}

/// A job can have back what the operator hides, with `--cwd`, so what is sealed inside stays listed.
fn hidden(config: &Config, sealed: &[PathBuf]) -> OsResult<Vec<PathBuf>> {
    let resolve =
        |path: &PathBuf| fs::canonicalize(path).doing(format_args!("hide {}", path.display()));
    let mut paths = config.hide.iter().map(resolve).collect::<OsResult<Vec<_>>>()?;
    paths.retain(|path| !is_common(path) && !sealed.contains(path));
    Ok([&paths, sealed].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broken_disk_keeps_its_place_and_every_disk_is_hidden() {
        let root = tempfile::tempdir().unwrap();
        let at = |name| fs::canonicalize(root.path()).unwrap().join(name);
        fs::write(at("file"), "").unwrap();
        let local_dirs = vec![at("file/broken"), at("good")];
        let mut config = Config { state_dir: at("state"), local_dirs, ..Config::default() };
        prepare(&mut config).unwrap();

        let disks = open_disks(&config).unwrap();
        let usable = |disk: &Dir| fs::write(disk.at("x"), "").is_ok();
        assert_eq!(disks.local.iter().map(usable).collect::<Vec<_>>(), [false, true]);
        assert_eq!(disks.logs[0].path(), at("state/userlogs"));
        let mut sealed = sealed(&config, &at("state/run")).unwrap();
        sealed.retain(|path| path.starts_with(at("")));
        assert_eq!(sealed, ["file/broken", "good", "state"].map(at));

        fs::remove_dir_all(at("good")).unwrap();
        std::os::unix::fs::symlink(at("state"), at("good")).unwrap();
        assert!(!usable(&open_disks(&config).unwrap().local[1]));
    }

    #[test]
    fn a_disk_must_be_heddles_alone() {
        let shared = |disks: [&str; 2]| {
            let disks = disks.map(PathBuf::from);
            first_shared(&disks.each_ref(), "/var/lib/node".as_ref()).cloned()
        };
        assert_eq!(shared(["/var/lib/node/local", "/data"]), None);
        assert_eq!(shared(["/data/a", "/data/ab"]), None);
        for (other, refused) in
            [("/data", "/data"), ("/data/logs", "/data"), ("/tmp", "/tmp"), ("/var", "/var")]
        {
            assert_eq!(shared(["/data", other]), Some(refused.into()));
        }
    }
}
