//! The cluster under test: an etcd, two schedulers and three nodes, each on a machine and disks of
//! its own. It also stands in for systemd, and starts again whatever exits.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Child;
use std::sync::{Mutex, MutexGuard, PoisonError};

use heddle_tests::fixtures::{Disk, Etcd, sh};
use heddle_tests::{Cluster, Json, Network, Setup, host, wait};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;
use tempfile::TempDir;

/// Machines' numbers. Machine 0 has the switch and etcd.
pub const SCHEDULERS: [u32; 2] = [1, 2];
pub const NODES: [u32; 3] = [3, 4, 5];
/// Accounts that every Debian host has. The last comes over TLS, and the others by the sockets.
pub const USERS: [&str; 3] = ["daemon", "games", "news"];
const PORT: u16 = 8030;
/// A disk takes only the memory that is written to it.
const DISK_MIB: u64 = 2048;

/// So that a fault of a few seconds outlasts them.
const TIMEOUTS: &str = "node_timeout = '2s'\nnode_patience = '4s'\nlease = '4s'";
const SCHEDULER: &str =
    "quarantine.duration = '2s'\nreuse.resume_window = '1s'\ndepot.reserve = '1M'";
const NODE: &str = "health.disk_interval = '500ms'\nshuffle.patience = '2s'";

pub fn name(machine: u32) -> String {
    format!("{}-{machine}", if NODES.contains(&machine) { "node" } else { "scheduler" })
}

fn address(machine: u32) -> String {
    format!("10.77.0.{}:{PORT}", machine + 1)
}

/// A thread that failed has already said why.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// As a [`Cluster`], it runs commands as root, on whichever scheduler's socket leads.
pub struct Rig {
    /// Each machine's scheduler or executor, unless a fault holds it down.
    daemons: Mutex<BTreeMap<u32, Child>>,
    /// The pid of every one that was ever started.
    pub started: Mutex<Vec<u32>>,
    pub etcd: Mutex<Etcd>,
    pub network: Network,
    cluster: Cluster,
    /// By machine: a daemon's state, and for machine 0 the shared depot.
    pub state: BTreeMap<u32, Disk>,
    /// By node: work directories, the cache and logs.
    pub data: BTreeMap<u32, Disk>,
    /// The host's own disk may take longer than a lease to sync.
    _etcd_disk: Disk,
}

impl Deref for Rig {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Rig {
    /// A snapshot is made whenever the journal has grown by `snapshot_kib`.
    pub fn start(snapshot_kib: u64) -> Self {
        let disk = |machine| (machine, Disk::of_mib(DISK_MIB));
        let (state, data) = ((0..=5).map(disk).collect(), NODES.map(disk).into());
        let network = Network::new(5);
        let etcd_disk = Disk::of_mib(DISK_MIB);
        let dir = TempDir::new_in(etcd_disk.path()).unwrap();
        let etcd = Mutex::new(network.machine(0).enter(|| Etcd::start_at(Network::HEAD, dir)));
        let (cluster, (daemons, started)) =
            (Cluster::unstarted(Setup::default()), Default::default());
        let rig =
            Self { daemons, started, etcd, network, cluster, state, data, _etcd_disk: etcd_disk };
        rig.found(snapshot_kib);
        rig.join();
        rig
    }

    fn found(&self, snapshot_kib: u64) {
        let (depot, etcd) = (self.state_dir(0), lock(&self.etcd).settings());
        let failover = format!("lease = '2s'\nsnapshot_after = '{snapshot_kib}K'");
        let settings = format!(
            "{TIMEOUTS}\n{SCHEDULER}\ndepot.shared_dir = {depot:?}\n[failover]\n{etcd}\n{failover}"
        );
        for machine in SCHEDULERS {
            fs::create_dir(self.state_dir(machine)).unwrap();
            if machine != SCHEDULERS[0] {
                let authority = self.state_dir(SCHEDULERS[0]).join("authority");
                sh(self.state_dir(machine), &format!("cp -a {} .", authority.display()));
            }
            let places = self.places(machine, "");
            self.on(machine, &format!("heddle init --listen {} {places}", address(machine)));
            fs::write(self.config(machine), &settings).unwrap();
        }
        let client = self.shared("../.config/heddle");
        fs::create_dir_all(&client).unwrap();
        fs::write(client.join("client.toml"), format!("server = '{}'", self.sockets())).unwrap();
        SCHEDULERS.into_iter().for_each(|machine| self.start_on(machine));
        wait::until("a standby", || {
            let status = self.heddle("status --json");
            status.code == Some(0) && status.json().list("/standbys").len() == 1
        });
    }

    fn join(&self) {
        self.heddle(&format!("credential {}", USERS[2])).exits(0);
        let invitation = self.heddle("invite --json").json();
        self.share("token", invitation.text("/token"), 0o600);
        let (servers, pin) = (SCHEDULERS.map(address).join(","), invitation.text("/pin"));
        for node in NODES {
            let [local, logs] = [self.local_dir(node), self.log_dir(node)];
            let settings = format!(
                "{NODE}\npolicy.allowed_system_users = {USERS:?}
                local_dirs = [{local:?}]\nlog_dirs = [{logs:?}]"
            );
            let (name, places) = (name(node), self.places(node, &settings));
            let join = format!("heddle join {servers} --pin {pin} --token-file $SHARED/token");
            self.on(node, &format!("{join} --name {name} --mem 1G --cpus 6 {places}"));
            self.start_on(node);
        }
        NODES.into_iter().for_each(|node| self.await_log(&name(node), "joined the scheduler"));
        self.note_cgroups();
        wait::until("the nodes", || self.lack().is_none());
    }

    /// What `heddle status` says, unless that is a leader, a standby and every node at work.
    pub fn lack(&self) -> Option<String> {
        let status = self.heddle("status --json");
        let is_whole = |it: Json| {
            it.matches(&json!({"nodes": {"running": NODES.len()}}))
                && it.list("/standbys").len() == 1
        };
        (status.code != Some(0) || !is_whole(status.json())).then(|| status.out() + &status.err())
    }

    /// From now on, no node or client is given up merely because the machine is slow.
    pub fn relax_timeouts(&self) {
        for machine in SCHEDULERS {
            let settings = host::read(self.config(machine));
            let relaxed = settings.replace(TIMEOUTS, "node_timeout = '2m'\nlease = '2m'");
            fs::write(self.config(machine), relaxed).unwrap();
            let reload =
                format!("--server {} config reload scheduler", self.socket_of(machine).display());
            wait::until("a reload", || self.heddle(&reload).code == Some(0));
        }
    }

    fn on(&self, machine: u32, line: &str) {
        self.exec(&self.network.machine(machine).inside(line)).exits(0);
    }

    /// Writes a daemon's settings, and gives the flags that say where its files are.
    fn places(&self, machine: u32, settings: &str) -> String {
        let paths = [self.config(machine), self.state_dir(machine), self.socket_of(machine)];
        fs::create_dir_all(paths[0].parent().unwrap()).unwrap();
        fs::write(&paths[0], settings).unwrap();
        let [config, state, socket] = paths.each_ref().map(|path| path.display());
        format!("--config {config} --state-dir {state} --socket {socket} --no-start")
    }

    fn config(&self, machine: u32) -> PathBuf {
        self.home().join(format!("etc-{machine}/daemon.toml"))
    }

    pub fn socket_of(&self, machine: u32) -> PathBuf {
        self.home().join(format!("run-{machine}/heddle.sock"))
    }

    pub fn sockets(&self) -> String {
        SCHEDULERS.map(|machine| self.socket_of(machine).display().to_string()).join(",")
    }

    pub fn state_dir(&self, machine: u32) -> PathBuf {
        self.state[&machine].path().join("state")
    }

    pub fn local_dir(&self, node: u32) -> PathBuf {
        self.data[&node].path().join("local")
    }

    pub fn log_dir(&self, node: u32) -> PathBuf {
        self.data[&node].path().join("logs")
    }

    pub fn log(&self, machine: u32) -> PathBuf {
        self.home().join(name(machine)).with_extension("log")
    }

    pub fn start_on(&self, machine: u32) {
        lock(&self.daemons).insert(machine, self.spawn_on(machine));
    }

    fn spawn_on(&self, machine: u32) -> Child {
        let role = if NODES.contains(&machine) { "agent" } else { "scheduler" };
        let line = format!("heddle {role} --config {}", self.config(machine).display());
        let log = File::options().append(true).create(true).open(self.log(machine)).unwrap();
        let mut command = self.command(&self.network.machine(machine).inside(&line));
        let child = command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        lock(&self.started).push(child.id());
        child
    }

    /// Signals a machine's daemon, which then stays down until it is started.
    pub fn end(&self, machine: u32, signal: Signal) {
        let Some(mut child) = lock(&self.daemons).remove(&machine) else { return };
        let _ = kill(Pid::from_raw(child.id() as i32), signal);
        if wait::attempt(|| child.try_wait().unwrap().ok_or(())).is_err() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }

    /// Starts again each daemon that has exited unasked, and says how those ended.
    pub fn revive(&self) -> Vec<(u32, std::process::ExitStatus)> {
        let mut exits = Vec::new();
        for (&machine, child) in lock(&self.daemons).iter_mut() {
            if let Some(status) = child.try_wait().unwrap() {
                exits.push((machine, status));
                *child = self.spawn_on(machine);
            }
        }
        exits
    }

    /// A machine's scheduler or executor.
    pub fn pid(&self, machine: u32) -> Option<u32> {
        lock(&self.daemons).get(&machine).map(Child::id)
    }

    pub fn agent(&self, node: u32) -> Option<u32> {
        let executor = self.pid(node)?;
        let children = fs::read_to_string(format!("/proc/{executor}/task/{executor}/children"));
        let is_agent = |pid: &u32| {
            host::stat(*pid).is_some_and(|it| it.comm == "heddle-agent" && it.state != 'Z')
        };
        children.ok()?.split(' ').flat_map(str::parse).find(is_agent)
    }

    /// The cgroup that a node manages.
    pub fn cgroup(&self, node: u32) -> Option<PathBuf> {
        let leaf = host::cgroup(self.agent(node)?).filter(|leaf| leaf.ends_with("daemons"))?;
        leaf.parent().map(Into::into)
    }

    /// The schedulers, with the one whose port is open first: only a leader listens.
    pub fn by_rank(&self) -> [u32; 2] {
        let listening = format!(":{PORT:04X} 00000000:0000 0A");
        let table =
            |machine| fs::read_to_string(format!("/proc/{}/net/tcp", self.pid(machine)?)).ok();
        let mut schedulers = SCHEDULERS;
        schedulers.sort_by_cached_key(|&it| !table(it).is_some_and(|it| it.contains(&listening)));
        schedulers
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        NODES.into_iter().chain(SCHEDULERS).for_each(|machine| self.end(machine, Signal::SIGTERM));
    }
}
