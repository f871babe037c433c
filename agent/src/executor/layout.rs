//! Makes the node's top directories, and gives the agent those that it writes.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::{PermissionsExt, chown},
    path::{self, Path, PathBuf},
};

use heddle_proto::daemon::Dir;
use nix::unistd::geteuid;

use super::Error;
use crate::{
    Config,
    dirs::{self, Disks},
    error::{Context, OsResult},
};

/// A container needs the root, and has its own of the others.
const COMMON: [&str; 4] = ["/", "/tmp", "/var/tmp", "/dev/shm"];

fn is_common(path: &Path) -> bool {
    COMMON.iter().any(|common| path == Path::new(common))
}

/// Also settles the lists of disks: filled in, and with every link resolved. A disk that is broken
/// stays in its list, for the health check to report.
pub fn prepare(config: &mut Config) -> Result<(), Error> {
    let agent = geteuid().is_root().then_some(config.agent_uid);
    for (name, mode, owner) in
        [("", 0o711, None), (dirs::AUDIT, 0o700, agent), (dirs::PRIVATE, 0o700, agent)]
    {
        own(&config.state_dir.join(name), mode, owner)?;
    }
    for (disks, default) in [(&mut config.local_dirs, "local"), (&mut config.log_dirs, "userlogs")]
    {
        if disks.is_empty() {
            disks.push(config.state_dir.join(default));
        }
        disks.iter_mut().for_each(|disk| *disk = resolve(disk));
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

fn resolve(path: &Path) -> PathBuf {
    let _ = fs::create_dir_all(path);
    fs::canonicalize(path).or_else(|_| path::absolute(path)).unwrap_or_else(|_| path.to_owned())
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
        .and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode)))
        .and_then(|()| chown(path, owner, owner))
        .doing(format_args!("prepare {}", path.display()))
}

/// For the agent, which may not be able to pass their ancestors.
pub fn open_disks(config: &Config) -> io::Result<Disks> {
    let open = |paths: &[PathBuf]| -> io::Result<_> {
        paths.iter().map(|path| Dir::open(path).or_else(|_| Dir::unusable(path))).collect()
    };
    Ok(Disks { local: open(&config.local_dirs)?, logs: open(&config.log_dirs)? })
}

/// The node's directories and whatever else is to be hidden, less those that lie inside another.
pub fn hidden(config: &Config) -> OsResult<Vec<PathBuf>> {
    let resolve =
        |path: &PathBuf| fs::canonicalize(path).doing(format_args!("hide {}", path.display()));
    let mut paths = config.hide.iter().map(resolve).collect::<OsResult<Vec<_>>>()?;
    let own = config.local_dirs.iter().chain(&config.log_dirs).chain([&config.state_dir]);
    paths.extend(own.cloned());
    paths.retain(|path| !is_common(path));
    paths.sort();
    paths.dedup_by(|inner, outer| inner.starts_with(outer));
    Ok(paths)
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
        assert_eq!(hidden(&config).unwrap(), ["file/broken", "good", "state"].map(at));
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
