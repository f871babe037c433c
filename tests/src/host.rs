//! What the kernel says about this machine and its processes, independently of Heddle.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use nix::unistd::User;
use procfs::process::{Process, Stat, all_processes};

pub const NOBODY: u32 = 65_534;

/// Whether this is the throwaway VM, where tests may change and press the whole machine.
pub fn in_vm() -> bool {
    std::env::var_os("HEDDLE_TEST_VM").is_some_and(|value| value == "1")
}

/// The VM is emulated, so it gets smaller counts and longer times.
pub fn scaled<T>(native: T, vm: T) -> T {
    if in_vm() { vm } else { native }
}

#[track_caller]
pub fn read(path: impl AsRef<Path>) -> String {
    let path = path.as_ref();
    match fs::read_to_string(path) {
        Ok(text) => text.trim_end().to_owned(),
        Err(error) => panic!("cannot read {}: {error}", path.display()),
    }
}

/// What follows `key` in a table such as `/proc/PID/status` or `cpu.stat`.
#[track_caller]
pub fn field<'a>(table: &'a str, key: &str) -> &'a str {
    let Some(value) = table.lines().find_map(|line| line.strip_prefix(key)) else {
        panic!("no {key} in:\n{table}")
    };
    value.trim()
}

/// In bytes, a size from a table such as `/proc/PID/status`.
#[track_caller]
pub fn memory(pid: u32, table: &str, key: &str) -> u64 {
    let table = read(format!("/proc/{pid}/{table}"));
    field(&table, key).trim_end_matches(" kB").parse::<u64>().unwrap() << 10
}

pub fn which(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path).map(|dir| dir.join(program)).find(|path| path.is_file())
}

/// A folder's entries, sorted. A missing folder has none.
pub fn entries(dir: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub fn stat(pid: u32) -> Option<Stat> {
    Process::new(pid as i32).and_then(|process| process.stat()).ok()
}

pub fn is_alive(pid: u32) -> bool {
    stat(pid).is_some_and(|stat| stat.state != 'Z')
}

pub fn pids() -> impl Iterator<Item = u32> {
    all_processes().unwrap().flatten().map(|process| process.pid as u32)
}

pub fn parent(pid: u32) -> Option<u32> {
    stat(pid).map(|stat| stat.ppid as u32)
}

pub fn children(pid: u32) -> Vec<u32> {
    pids().filter(|&other| parent(other) == Some(pid)).collect()
}

/// What each of a process's descriptors refers to.
pub fn descriptors(pid: u32) -> Vec<PathBuf> {
    entries(format!("/proc/{pid}/fd")).iter().flat_map(fs::read_link).collect()
}

/// The folder of a process's v2 cgroup.
pub fn cgroup(pid: u32) -> Option<PathBuf> {
    static ROOT: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
        let mounts = Process::myself().and_then(|me| me.mountinfo()).unwrap();
        mounts.into_iter().find(|mount| mount.fs_type == "cgroup2").map(|mount| mount.mount_point)
    });
    let table = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    Some(ROOT.as_ref()?.join(table.lines().find_map(|line| line.strip_prefix("0::/"))?))
}

/// Runs a script that changes the machine, which only the VM allows.
#[track_caller]
pub fn administer(script: &str) {
    assert!(in_vm(), "`{script}` may run only in the VM");
    let output = std::process::Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success() || std::thread::panicking(), "`{script}` failed: {output:?}");
}

/// A change to the VM that is undone on drop.
pub struct Change(String);

impl Change {
    #[track_caller]
    pub fn new(make: &str, undo: &str) -> Self {
        administer(make);
        Self(undo.to_owned())
    }
}

impl Drop for Change {
    fn drop(&mut self) {
        administer(&self.0);
    }
}

/// The VM's ordinary user `alice`, who is also in the group `weavers`.
pub fn alice() -> &'static User {
    static ALICE: LazyLock<User> = LazyLock::new(|| {
        administer("id alice || { groupadd weavers; useradd -m -G weavers alice; }");
        User::from_name("alice").unwrap().unwrap()
    });
    &ALICE
}
