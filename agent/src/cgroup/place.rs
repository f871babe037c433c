//! Finding a v2 cgroup that is Heddle's to manage.

use std::{
    path::{Path, PathBuf},
    process::{self, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use heddle_proto::Timestamp;
use nix::{
    sys::statfs::{CGROUP2_SUPER_MAGIC, statfs},
    unistd::geteuid,
};
use procfs::process::Process;

use super::Cgroup;
use crate::error::{Context, OsError, OsResult};

/// The v2 cgroup that this process is in.
pub fn own() -> OsResult<PathBuf> {
    let me = Process::myself().doing("read /proc/self")?;
    let groups = me.cgroups().doing("read /proc/self/cgroup")?;
    let group = groups.0.iter().find(|group| group.hierarchy == 0);
    let mounts = me.mountinfo().doing("read /proc/self/mountinfo")?;
    let mut unified = mounts.iter().filter(|mount| mount.fs_type == "cgroup2");
    unified
        .find_map(|mount| {
            Some(
                mount.mount_point.join(Path::new(&group?.pathname).strip_prefix(&mount.root).ok()?),
            )
        })
        .ok_or_else(|| OsError::new("use cgroup v2", "it is not mounted"))
}

/// The cgroup that an operator named, made if it is missing. A relative path begins at our own.
pub fn configured(path: &Path) -> OsResult<Cgroup> {
    let path = if path.is_absolute() { path.to_owned() } else { own()?.join(path) };
    let path = &path.canonicalize().unwrap_or(path);
    let existing = if path.exists() { path } else { path.parent().unwrap_or(path) };
    let action = format!("use {} as a cgroup", path.display());
    if statfs(existing).doing(&action)?.filesystem_type() != CGROUP2_SUPER_MAGIC {
        return Err(OsError::new(action, "it is not in a cgroup v2 hierarchy"));
    }
    if path.exists() { Cgroup::open(path) } else { Cgroup::create(path) }
}

/// Moves this process into a leaf, so that the cgroup that it was in can hand out controllers.
pub fn step_aside() -> OsResult<()> {
    configured("holder".as_ref())?.write("cgroup.procs", "0")
}

/// A delegated scope under systemd, and otherwise a new child of the cgroup that we are in.
pub fn fresh() -> OsResult<Cgroup> {
    let name = format!("heddle-{}-{}", process::id(), Timestamp::now().0 / 1000);
    let own = own()?;
    if Path::new("/run/systemd/system").exists() {
        match enter_scope(&format!("{name}.scope")) {
            Ok(scope) => return Cgroup::open(&scope),
            Err(error) => tracing::debug!("{error}"),
        }
    }
    Cgroup::create(&own.join(name))
}

fn enter_scope(unit: &str) -> OsResult<PathBuf> {
    const ACTION: &str = "get a delegated scope from systemd";
    let output = Command::new("busctl")
        .arg(if geteuid().is_root() { "--system" } else { "--user" })
        .args([
            "call",
            "org.freedesktop.systemd1",
            "/org/freedesktop/systemd1",
            "org.freedesktop.systemd1.Manager",
        ])
        .args(["StartTransientUnit", "ssa(sv)a(sa(sv))", unit, "fail", "5"])
        .args(["PIDs", "au", "1", &process::id().to_string()])
        .args(["Description", "s", "Heddle node"])
        .args(["Delegate", "b", "true"])
        .args(["TasksMax", "t", &u64::MAX.to_string()])
        .args(["CollectMode", "s", "inactive-or-failed"])
        .arg("0")
        .stdin(Stdio::null())
        .output()
        .doing(ACTION)?;
    if !output.status.success() {
        return Err(OsError::new(ACTION, String::from_utf8_lossy(&output.stderr).trim()));
    }
    // The call only queues a job.
    let deadline = Instant::now() + Duration::from_secs(20);
    while Instant::now() < deadline {
        let own = own()?;
        if own.ends_with(unit) {
            return Ok(own);
        }
        thread::sleep(Duration::from_millis(2));
    }
    Err(OsError::new(ACTION, "it did not start in time"))
}
