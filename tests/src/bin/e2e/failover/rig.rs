//! Several schedulers, a node and an etcd, all on the loopback of the test's own network.

use std::fs;
use std::ops::Deref;
use std::path::PathBuf;

use heddle_tests::fixtures::{Etcd, sh};
use heddle_tests::{Cluster, Daemon, Json, Mode, Output, Process, Setup, host, wait};
use nix::sys::signal::Signal;
use serde_json::json;

const SCHEDULERS: usize = 3;

/// As a [`Cluster`], it runs commands as root, on whichever scheduler's socket leads.
pub struct Rig {
    node: Option<Daemon>,
    schedulers: [Option<Process>; SCHEDULERS],
    pub etcd: Etcd,
    cluster: Cluster,
}

impl Deref for Rig {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

pub fn address(scheduler: usize) -> String {
    format!("127.0.0.1:{}", 8030 + scheduler)
}

fn metrics_address(scheduler: usize) -> String {
    format!("127.0.0.1:{}", 9830 + scheduler)
}

/// Every scheduler's, with commas between.
pub fn all(place: impl Fn(usize) -> String) -> String {
    (0..SCHEDULERS).map(place).collect::<Vec<_>>().join(",")
}

impl Rig {
    /// Only etcd runs. The schedulers share one authority, and have no other settings yet.
    pub fn new() -> Self {
        let node = r#"policy = { allowed_system_users = ["daemon"] }"#.into();
        let cluster = Cluster::unstarted(Setup { mode: Mode::Sampling, node, ..Setup::default() });
        let rig = Self { node: None, schedulers: Default::default(), etcd: Etcd::start(), cluster };
        for number in 0..SCHEDULERS {
            let name = format!("scheduler-{number}");
            let copy = if number == 0 { "true" } else { "cp -a ../scheduler-0/authority ." };
            fs::create_dir_all(rig.home().join(&name)).unwrap();
            sh(rig.home().join(&name), copy);
            let places = rig.places(&name, "");
            rig.heddle(&format!("init --listen {} {places}", address(number))).exits(0);
        }
        let sockets = all(|number| rig.socket_of(number));
        let client = rig.shared("../.config/heddle");
        fs::create_dir_all(&client).unwrap();
        fs::write(client.join("client.toml"), format!("server = '{sockets}'")).unwrap();
        rig
    }

    /// The flags that put a daemon's files in the home.
    fn places(&self, name: &str, settings: &str) -> String {
        let (config, home) = (self.config(name), self.home().display());
        fs::create_dir_all(config.parent().unwrap()).unwrap();
        fs::write(&config, settings).unwrap();
        let (config, socket) = (config.display(), format!("{home}/run-{name}/heddle.sock"));
        format!("--config {config} --state-dir {home}/{name} --socket {socket} --no-start")
    }

    fn config(&self, name: &str) -> PathBuf {
        self.home().join(format!("etc-{name}/daemon.toml"))
    }

    pub fn socket_of(&self, scheduler: usize) -> String {
        format!("{}/run-scheduler-{scheduler}/heddle.sock", self.home().display())
    }

    /// Gives every scheduler these settings, and a `[failover]` table with those.
    pub fn configure(&self, settings: &str, failover: &str) {
        let text = format!("{settings}\n[failover]\n{}\n{failover}", self.etcd.settings());
        for number in 0..SCHEDULERS {
            fs::write(self.config(&format!("scheduler-{number}")), &text).unwrap();
        }
    }

    fn shared_dir(&self) -> String {
        format!("depot.shared_dir = {:?}", self.shared("depot"))
    }

    /// Two schedulers, of which the first leads, and the node.
    pub fn start_two(settings: &str, failover: &str) -> Self {
        let mut rig = Self::new();
        rig.configure(&format!("{settings}\n{}", rig.shared_dir()), failover);
        rig.start(0);
        rig.await_roles(0, &[]);
        rig.start(1);
        rig.await_roles(0, &[1]);
        rig.join();
        rig
    }

    pub fn start(&mut self, scheduler: usize) {
        let name = format!("scheduler-{scheduler}");
        let (config, log) = (self.config(&name), self.home().join(format!("{name}.log")));
        let (config, log) = (config.display(), log.display());
        let line = format!("sh -c 'exec heddle scheduler --config {config} >>{log} 2>&1'");
        let mut command = self.command(&line);
        command.env("HEDDLE_SCHEDULER_METRICS__LISTEN", metrics_address(scheduler));
        self.schedulers[scheduler] = Some(Process::spawn(&mut command));
    }

    /// It is alive either way, but ready only if it leads.
    #[track_caller]
    pub fn await_health(&self, scheduler: usize, leads: bool) {
        let urls = format!("http://{}/{{healthz,readyz,metrics}}", metrics_address(scheduler));
        let readiness = if leads { "alive\nnodes: " } else { "alive\nstanding by\n" };
        let metric = format!("heddle_scheduler_leader {}", u8::from(leads));
        wait::until("its health to show its role", || {
            let said = self.exec(&format!("curl -s {urls}")).out();
            said.starts_with(readiness) && said.contains(&metric)
        });
    }

    pub fn send(&self, scheduler: usize, signal: Signal) {
        self.signal(self.schedulers[scheduler].as_ref().unwrap().pid(), signal);
    }

    pub fn stop(&mut self, scheduler: usize) {
        self.send(scheduler, Signal::SIGTERM);
        self.await_exit(scheduler, 0);
    }

    pub fn await_exit(&mut self, scheduler: usize, code: i32) {
        self.schedulers[scheduler].take().unwrap().finish().exits(code);
    }

    /// Kills it, and nothing on its disk can be had again.
    pub fn destroy(&mut self, scheduler: usize) {
        self.schedulers[scheduler] = None;
        sh(self.home(), &format!("cd scheduler-{scheduler}; rm -rf store.redb depot"));
    }

    pub fn log(&self, scheduler: usize) -> String {
        host::read(self.home().join(format!("scheduler-{scheduler}.log")))
    }

    pub fn join(&mut self) {
        let invitation = self.heddle("invite --json").json();
        let (pin, servers) = (invitation.text("/pin"), all(address));
        self.share("token", invitation.text("/token"), 0o600);
        let places = self.places("node-1", &host::read(self.shared("node.toml")));
        let shape = "--name node-1 --mem 4G --cpus 16";
        let line =
            format!("join {servers} --pin {pin} --token-file $SHARED/token {shape} {places}");
        self.heddle(&line).exits(0);
        self.start_node();
    }

    pub fn start_node(&mut self) {
        let line = format!("heddle agent --config {}", self.config("node-1").display());
        self.node = Some(self.start_daemon("node-1", &line));
        wait::until("the node", || self.status().matches(&json!({"nodes": {"running": 1}})));
        self.await_log("node-1", "joined the scheduler");
    }

    /// Once it has handed in every log.
    pub fn stop_node(&mut self) {
        self.assert_no_containers();
        wait::until("the logs to go", || {
            sh(self.node_dir(), "find userlogs -type f").out().is_empty()
        });
        self.node = None;
    }

    pub fn status(&self) -> Json {
        self.heddle("status --json").json()
    }

    /// Runs a command on one scheduler's socket.
    pub fn ask(&self, scheduler: usize, args: &str) -> Output {
        self.heddle(&format!("--server {} {args}", self.socket_of(scheduler)))
    }

    #[track_caller]
    pub fn await_roles(&self, leader: usize, standbys: &[usize]) {
        let standbys: Vec<_> = standbys.iter().copied().map(address).collect();
        wait::until(&format!("{leader} to lead, before {standbys:?}"), || {
            let output = self.ask(leader, "status --json");
            let status = if output.code == Some(0) { output.json().0 } else { Default::default() };
            status["leader"] == address(leader)
                && status["standbys"] == json!(standbys)
                && status["epoch"].is_u64()
        });
    }

    /// The numbers that were appended to a shared file, in order.
    pub fn ran(&self, file: &str) -> Vec<u32> {
        let mut ran: Vec<_> = host::read(self.shared(file)).lines().flat_map(str::parse).collect();
        ran.sort_unstable();
        ran
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        // A node that stops leaves its containers running, and their cgroups with them.
        if !std::thread::panicking() {
            self.assert_no_containers();
        }
    }
}
