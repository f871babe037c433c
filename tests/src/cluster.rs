//! A local cluster of one test's own, and the commands that run against it.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::host::{self, Change};
use crate::stage::chmod;
use crate::{Json, Mode, Output, Process, Setup, Stage, wait};

/// On drop it is stopped, and must leave nothing behind.
pub struct Cluster {
    setup: Setup,
    pub(crate) dir: TempDir,
    home: PathBuf,
    /// Every cgroup that an executor of this cluster was seen to manage.
    pub(crate) cgroups: Mutex<BTreeSet<PathBuf>>,
    _host: Option<Change>,
}

impl Cluster {
    #[track_caller]
    pub fn start(setup: impl Into<Setup>) -> Self {
        let cluster = Self::unstarted(setup);
        cluster.start_daemons();
        cluster
    }

    /// A cluster whose first command has yet to run.
    pub fn unstarted(setup: impl Into<Setup>) -> Self {
        let setup = setup.into();
        let dir = Stage::booth();
        let home = setup.home.clone().unwrap_or_else(|| dir.path().join("state/home"));
        let _host = setup.mode.prepare_host();
        let cluster = Self { setup, dir, home, cgroups: Mutex::default(), _host };

        let (uid, gid) = cluster.mode().caller().unzip();
        for (name, mode) in [("state", 0o755), ("shared", 0o777)] {
            let path = cluster.dir.path().join(name);
            fs::create_dir(&path).unwrap();
            chmod(&path, mode);
            chown(&path, uid, gid).unwrap();
        }
        let probes = if cluster.mode() == Mode::Sampling { "probes = false\n" } else { "" };
        cluster.share("node.toml", format!("{probes}{}", cluster.setup.node), 0o644);
        cluster.share("scheduler.toml", &cluster.setup.scheduler, 0o644);
        cluster
    }

    /// Starts whichever daemons are down.
    #[track_caller]
    pub fn start_daemons(&self) {
        let Setup { nodes, node_mem, node_cpus, .. } = self.setup;
        let shape = format!("--nodes {nodes} --node-mem {node_mem} --node-cpus {node_cpus}");
        let files = "--scheduler-config $SHARED/scheduler.toml --agent-config $SHARED/node.toml";
        self.heddle(&format!("local start {shape} {files}")).exits(0);
        self.note_cgroups();
    }

    pub fn mode(&self) -> Mode {
        self.setup.mode
    }

    pub fn home(&self) -> &Path {
        &self.home
    }

    /// The first node's state.
    pub fn node_dir(&self) -> PathBuf {
        self.home.join("node-1")
    }

    pub fn socket(&self) -> PathBuf {
        self.home.join("run/scheduler.sock")
    }

    /// The path of `$SHARED/name`.
    pub fn shared(&self, name: &str) -> PathBuf {
        self.dir.path().join("shared").join(name)
    }

    pub fn share(&self, name: &str, content: impl AsRef<[u8]>, mode: u32) {
        fs::write(self.shared(name), content).unwrap();
        chmod(&self.shared(name), mode);
    }

    /// Releases a workload that waits with `await=$SHARED/name`.
    pub fn open_gate(&self, name: &str) {
        self.share(name, "", 0o644);
    }

    /// Any program, as the cluster's user and with a clean environment.
    pub fn command(&self, line: &str) -> Command {
        let dir = self.dir.path().to_str().unwrap();
        let words = shlex::split(&line.replace("$SHARED", &format!("{dir}/shared"))).unwrap();
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).stdin(Stdio::null()).current_dir(self.shared("")).env_clear();
        command.env("PATH", format!("{dir}:/usr/sbin:/usr/bin:/sbin:/bin"));
        command.env("HEDDLE_HOME", &self.home).env("HOME", dir).env("LANG", "C.UTF-8");
        if let Some((uid, gid)) = self.mode().caller() {
            command.uid(uid).gid(gid);
            if self.mode() == Mode::Delegated {
                command.env("XDG_RUNTIME_DIR", format!("/run/user/{uid}"));
                command.env("DBUS_SESSION_BUS_ADDRESS", format!("unix:path=/run/user/{uid}/bus"));
            }
        }
        command
    }

    #[track_caller]
    pub fn exec(&self, line: &str) -> Output {
        Process::spawn(&mut self.command(line)).finish()
    }

    #[track_caller]
    pub fn heddle(&self, args: &str) -> Output {
        self.exec(&format!("heddle {args}"))
    }

    #[track_caller]
    pub fn records(&self, filters: &str) -> Vec<Json> {
        self.heddle(&format!("audit list --json {filters}")).json_lines()
    }

    /// The pids that hold a role: `scheduler`, `executor` or `agent`.
    #[track_caller]
    pub fn daemons(&self, role: &str) -> Vec<u32> {
        let status = Json::parse(&self.heddle("local status --json").out());
        let holders = status.list("/daemons").into_iter().filter(|d| d.text("/role") == role);
        holders.filter_map(|daemon| daemon.0["pid"].as_u64()).map(|pid| pid as u32).collect()
    }

    #[track_caller]
    pub fn daemon(&self, role: &str) -> u32 {
        wait::some(role, || self.daemons(role).first().copied())
    }

    /// Refuses a pid that is not this cluster's, so that a wrong answer from Heddle harms nobody.
    #[track_caller]
    pub fn signal(&self, pid: u32, signal: Signal) {
        assert!(self.owns(pid), "process {pid} is gone, or is not this cluster's");
        kill(Pid::from_raw(pid as i32), signal).unwrap();
    }

    /// Stops a daemon until the result is dropped.
    #[track_caller]
    pub fn pause(&self, role: &str) -> impl Drop {
        struct Paused(Pid);
        impl Drop for Paused {
            fn drop(&mut self) {
                let _ = kill(self.0, Signal::SIGCONT);
            }
        }
        let pid = self.daemon(role);
        self.signal(pid, Signal::SIGSTOP);
        wait::until("the daemon to stop", || host::stat(pid).is_some_and(|s| s.state == 'T'));
        Paused(Pid::from_raw(pid as i32))
    }
}
