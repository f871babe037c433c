//! A cluster as an operator makes one: a scheduler and nodes on machines of their own, joined over
//! TLS by the real commands.

mod network;

use std::fs::{self, File};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Child;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

pub use self::network::Network;
use crate::{Cluster, Json, Output, Process, Setup, wait};

/// A daemon that a test runs itself. It gets SIGTERM on drop.
pub struct Daemon(Child);

impl Cluster {
    /// It logs to `NAME.log` in the home, which a failed test prints.
    pub fn start_daemon(&self, name: &str, line: &str) -> Daemon {
        fs::create_dir_all(self.home()).unwrap();
        let log = File::options().append(true).create(true).open(self.log(name)).unwrap();
        Daemon(self.command(line).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
    }

    fn log(&self, name: &str) -> PathBuf {
        self.home().join(name).with_extension("log")
    }

    #[track_caller]
    pub fn await_log(&self, name: &str, text: &str) {
        wait::until(text, || {
            fs::read_to_string(self.log(name)).is_ok_and(|log| log.contains(text))
        });
        self.note_cgroups();
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = kill(Pid::from_raw(self.0.id() as i32), Signal::SIGTERM);
        if wait::attempt(|| self.0.try_wait().ok().flatten().ok_or(())).is_err() {
            let _ = self.0.kill().and_then(|()| self.0.wait());
        }
    }
}

/// As a [`Cluster`], it runs commands as root on the scheduler's socket. Machine 0 is the
/// scheduler's, 1 to `nodes` are for `node-1` and so on, and one more is a user's laptop.
pub struct Fleet {
    daemons: Vec<Daemon>,
    pub network: Network,
    cluster: Cluster,
    setup: Setup,
}

impl Deref for Fleet {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Fleet {
    /// With every node joined and running.
    #[track_caller]
    pub fn start(setup: Setup) -> Self {
        let mut fleet = Self::without_nodes(setup);
        let (invitation, nodes) = (fleet.invite(""), 1..=fleet.setup.nodes);
        for node in nodes.clone() {
            fleet.join(node, invitation.text("/command")).exits(0);
            fleet.start_node(node);
        }
        nodes.for_each(|node| drop(fleet.await_node(node, "running")));
        fleet
    }

    #[track_caller]
    pub fn without_nodes(setup: Setup) -> Self {
        let (cluster, network) = (Cluster::unstarted(setup.clone()), Network::new(setup.nodes + 1));
        let mut fleet = Self { daemons: Vec::new(), network, cluster, setup };
        fleet.configure(0, "scheduler.toml");
        for node in 1..=fleet.setup.nodes {
            fleet.configure(node, "node.toml");
        }
        fleet.init().exits(0);
        fleet.start_on(0, "scheduler");
        wait::until("the scheduler", || fleet.heddle("nodes").code == Some(0));
        fleet
    }

    fn name(machine: u32) -> String {
        if machine == 0 { "scheduler".into() } else { format!("node-{machine}") }
    }

    /// The scheduler's lies where `heddle init` then leaves the client's settings for our commands.
    pub fn config(&self, machine: u32) -> PathBuf {
        let folder = if machine == 0 { ".config/heddle".into() } else { Self::name(machine) };
        self.dir.path().join(folder).join("daemon.toml")
    }

    fn configure(&self, machine: u32, shared: &str) {
        let file = self.config(machine);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::copy(self.shared(shared), file).unwrap();
    }

    pub fn state_dir(&self, machine: u32) -> PathBuf {
        self.home().join(Self::name(machine))
    }

    pub fn socket_of(&self, machine: u32) -> PathBuf {
        self.home().join(format!("run-{machine}/heddle.sock"))
    }

    fn places(&self, machine: u32) -> String {
        let paths = [self.config(machine), self.state_dir(machine), self.socket_of(machine)];
        let [config, state, socket] = paths.each_ref().map(|path| Path::display(path));
        format!("--config {config} --state-dir {state} --socket {socket} --no-start")
    }

    /// Runs any program on a machine.
    #[track_caller]
    pub fn on(&self, machine: u32, line: &str) -> Output {
        self.exec(&self.network.machine(machine).inside(line))
    }

    /// Runs `heddle` on a machine that is no part of the cluster.
    #[track_caller]
    pub fn on_laptop(&self, args: &str) -> Output {
        self.on(self.laptop(), &format!("heddle {args}"))
    }

    /// Starts `heddle` as a user who is logged in to a machine, on its socket.
    #[track_caller]
    pub fn logged_in(&self, machine: u32, user: &str, args: &str) -> Process {
        let account = format!("setpriv --reuid {user} --regid {user} --clear-groups");
        let line =
            format!("{account} heddle --server {} {args}", self.socket_of(machine).display());
        Process::spawn(&mut self.command(&self.network.machine(machine).inside(&line)))
    }

    pub fn laptop(&self) -> u32 {
        self.setup.nodes + 1
    }

    #[track_caller]
    pub fn init(&self) -> Output {
        self.on(0, &format!("heddle init --listen {}:8030 {}", Network::HEAD, self.places(0)))
    }

    #[track_caller]
    pub fn invite(&self, flags: &str) -> Json {
        self.heddle(&format!("invite --json {flags}")).json()
    }

    /// Runs a `heddle join` command on a node's machine, with its places, name and size added.
    #[track_caller]
    pub fn join(&self, node: u32, command: &str) -> Output {
        let Setup { node_mem, node_cpus, .. } = self.setup;
        let name =
            if command.contains("--name ") { String::new() } else { format!("--name node-{node}") };
        self.on(
            node,
            &format!("{command} {name} --mem {node_mem} --cpus {node_cpus} {}", self.places(node)),
        )
    }

    pub fn start_node(&mut self, node: u32) {
        self.start_on(node, "agent");
    }

    fn start_on(&mut self, machine: u32, daemon: &str) {
        let line = format!("heddle {daemon} --config {}", self.config(machine).display());
        let line = self.network.machine(machine).inside(&line);
        self.daemons.push(self.start_daemon(&Self::name(machine), &line));
    }

    pub fn nodes(&self) -> Vec<Json> {
        self.heddle("nodes --json").json().list("")
    }

    /// Its row in `nodes`, once it is in this state.
    #[track_caller]
    pub fn await_node(&self, node: u32, state: &str) -> Json {
        let wanted = serde_json::json!({"name": Self::name(node), "state": state});
        let row = wait::some(&wanted.to_string(), || {
            self.nodes().into_iter().find(|row| row.matches(&wanted))
        });
        self.note_cgroups();
        row
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.note_cgroups();
        // A node that stops leaves its containers running, and their cgroups with them.
        if !std::thread::panicking() {
            self.assert_no_containers();
        }
        while self.daemons.pop().is_some() {}
    }
}
