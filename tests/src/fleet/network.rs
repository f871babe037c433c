//! Network namespaces on one switch. None of it touches the host's, and all goes with its last user.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::Command;
use std::{process, thread};

use nix::sched::{CloneFlags, setns, unshare};

use crate::Process;

/// A network namespace.
pub struct Machine(File);

impl Machine {
    fn new() -> Self {
        let make = || {
            unshare(CloneFlags::CLONE_NEWNET).unwrap();
            File::open("/proc/thread-self/ns/net").unwrap()
        };
        Self(thread::spawn(make).join().unwrap())
    }

    fn path(&self) -> String {
        format!("/proc/{}/fd/{}", process::id(), self.0.as_raw_fd())
    }

    /// A command line that runs `line` there.
    pub fn inside(&self, line: &str) -> String {
        format!("nsenter --net={} {line}", self.path())
    }

    /// Runs `work` on a thread that is there.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let there = || {
            setns(&self.0, CloneFlags::CLONE_NEWNET).unwrap();
            work()
        };
        thread::scope(|scope| scope.spawn(there).join().unwrap())
    }

    #[track_caller]
    fn ip(&self, commands: &[&str]) {
        for command in commands {
            let line = self.inside(&format!("ip {command}"));
            let mut words = line.split(' ');
            Process::spawn(Command::new(words.next().unwrap()).args(words)).finish().exits(0);
        }
    }
}

/// Machine 0 holds the switch. Machine N has the address 10.77.0.(N+1).
pub struct Network(Vec<Machine>);

impl Network {
    pub const HEAD: &str = "10.77.0.1";

    pub fn new(others: u32) -> Self {
        let head = Machine::new();
        head.ip(&[
            "link set dev lo up",
            // A bridge would otherwise take its address from its ports, which come and go.
            "link add name switch address 02:00:00:00:00:01 up type bridge",
            &format!("address add {}/24 dev switch", Self::HEAD),
        ]);
        let mut network = Self(vec![head]);
        for number in 1..=others {
            let machine = Machine::new();
            let peer = format!("peer name eth0 netns {}", machine.path());
            network.0[0]
                .ip(&[&format!("link add name port{number} up master switch type veth {peer}")]);
            let address = format!("address add 10.77.0.{}/24 dev eth0", number + 1);
            machine.ip(&["link set dev lo up", "link set dev eth0 up", &address]);
            network.0.push(machine);
        }
        network
    }

    pub fn machine(&self, number: u32) -> &Machine {
        &self.0[number as usize]
    }

    /// Its packets vanish both ways, and neither side is told.
    #[track_caller]
    pub fn cut(&self, number: u32) {
        self.0[0].ip(&[&format!("link set dev port{number} nomaster")]);
    }

    #[track_caller]
    pub fn heal(&self, number: u32) {
        self.0[0].ip(&[&format!("link set dev port{number} master switch")]);
    }
}
