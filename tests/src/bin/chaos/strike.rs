//! Carries out a fault, lets it last, and heals it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use heddle_tests::fixtures::Disk;
use heddle_tests::{host, wait};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::faults::{Daemon, Fault, Kind};
use crate::ledger::Blow;
use crate::rig::{NODES, Rig, lock};

pub struct Striker<'a> {
    rig: &'a Rig,
    /// What faults are acting on, by machine. Two on one thing would heal each other.
    busy: Mutex<BTreeSet<(u32, &'static str)>>,
}

impl<'a> Striker<'a> {
    pub fn new(rig: &'a Rig) -> Self {
        Self { rig, busy: Mutex::default() }
    }

    /// `None` if there was nothing to strike just now.
    pub fn strike(&self, fault: Fault) -> Option<Blow> {
        let machine = self.machine(fault);
        let thing = match fault.kind {
            Kind::Kill(Daemon::Keeper) | Kind::Pause(Daemon::Keeper) => "keeper",
            Kind::Kill(Daemon::Agent) | Kind::Pause(Daemon::Agent) => "agent",
            Kind::Kill(_) | Kind::Pause(_) | Kind::FailOver => "daemon",
            Kind::Cut(_) => "network",
            Kind::Fill(_) | Kind::FillDepot => "state",
            Kind::FillData | Kind::DamageCache => "data",
        };
        lock(&self.busy).insert((machine, thing)).then_some(())?;
        let began = SystemTime::now();
        let container = self.act(fault, machine);
        lock(&self.busy).remove(&(machine, thing));
        let (kind, healed) = (fault.kind, SystemTime::now());
        Some(Blow { kind, machine, container: container?, began, healed })
    }

    fn machine(&self, Fault { kind, dice, .. }: Fault) -> u32 {
        use {Daemon::*, Kind::*};
        match kind {
            Kill(Leader) | Pause(Leader) | Cut(Leader) | Fill(Leader) | FailOver => {
                self.rig.by_rank()[0]
            }
            Kill(Standby) | Pause(Standby) | Cut(Standby) | Fill(Standby) => self.rig.by_rank()[1],
            Kill(Etcd) | Pause(Etcd) | FillDepot => 0,
            // The last node's daemons live throughout, so that whatever they leak adds up.
            Kill(Executor | Agent) => NODES[dice % (NODES.len() - 1)],
            _ => NODES[dice % NODES.len()],
        }
    }

    /// Gives the container whose keeper it struck, if any.
    fn act(&self, Fault { kind, dice, lasts, .. }: Fault, machine: u32) -> Option<Option<String>> {
        let rig = self.rig;
        let restart = |signal| {
            rig.end(machine, signal);
            sleep(lasts);
            rig.start_on(machine);
        };
        match kind {
            Kind::Kill(Daemon::Etcd) => {
                lock(&rig.etcd).kill();
                sleep(lasts);
                rig.network.machine(0).enter(|| lock(&rig.etcd).start_again());
            }
            Kind::Pause(Daemon::Etcd) => {
                lock(&rig.etcd).signal(Signal::SIGSTOP);
                sleep(lasts);
                lock(&rig.etcd).signal(Signal::SIGCONT);
            }
            Kind::Kill(Daemon::Keeper) | Kind::Pause(Daemon::Keeper) => {
                let mut keepers = keepers(rig, machine);
                let (pid, container) = keepers.swap_remove((dice / 3).checked_rem(keepers.len())?);
                let is_kill = kind == Kind::Kill(Daemon::Keeper);
                if is_kill {
                    send(rig, pid, Signal::SIGKILL)?
                } else {
                    pause(rig, pid, lasts)?
                }
                return Some(Some(container));
            }
            Kind::Kill(Daemon::Agent) => send(rig, rig.agent(machine)?, Signal::SIGKILL)?,
            Kind::Pause(Daemon::Agent) => pause(rig, rig.agent(machine)?, lasts)?,
            Kind::Kill(_) => restart(Signal::SIGKILL),
            Kind::Pause(_) => pause(rig, rig.pid(machine)?, lasts)?,
            Kind::FailOver => restart(Signal::SIGTERM),
            Kind::Cut(_) => {
                rig.network.cut(machine);
                sleep(lasts);
                rig.network.heal(machine);
            }
            Kind::Fill(_) | Kind::FillDepot => fill(&rig.state[&machine], lasts),
            Kind::FillData => fill(&rig.data[&machine], lasts),
            Kind::DamageCache => damage(&rig.local_dir(machine), dice / 3)?,
        }
        Some(None)
    }
}

/// A node's keepers, each with the container whose cgroup it holds open.
pub fn keepers(rig: &Rig, node: u32) -> Vec<(u32, String)> {
    let Some(top) = rig.cgroup(node) else { return Vec::new() };
    let with_container = |pid| {
        let held = host::descriptors(pid);
        let mut below = held.iter().flat_map(|path| path.strip_prefix(top.join("containers")));
        let names: BTreeSet<_> = below.by_ref().filter_map(|path| path.iter().next()).collect();
        Some((pid, names.first().filter(|_| names.len() == 1)?.to_str()?.to_owned()))
    };
    let pids = fs::read_to_string(top.join("keepers/cgroup.procs")).unwrap_or_default();
    pids.lines().flat_map(str::parse).filter_map(with_container).collect()
}

/// Only ever to one of this cluster's processes.
pub fn send(rig: &Rig, pid: u32, signal: Signal) -> Option<()> {
    rig.owns(pid).then(|| kill(Pid::from_raw(pid as i32), signal).ok())?
}

fn pause(rig: &Rig, pid: u32, lasts: Duration) -> Option<()> {
    send(rig, pid, Signal::SIGSTOP)?;
    sleep(lasts);
    // Another fault may have killed it meanwhile.
    send(rig, pid, Signal::SIGCONT).or(Some(()))
}

fn fill(disk: &Disk, lasts: Duration) {
    // It is refused if the disk's use grew in between.
    wait::attempt(|| disk.shrink_to_fit()).unwrap();
    sleep(lasts);
    disk.regain_size();
}

fn damage(local: &Path, dice: usize) -> Option<()> {
    let users = host::entries(local.join("usercache")).into_iter();
    let caches = users.chain([local.into()]).map(|dir| dir.join("filecache"));
    let is_complete = |entry: &PathBuf| !entry.to_string_lossy().ends_with("_tmp");
    let entries = caches.flat_map(host::entries).filter(is_complete);
    let spoil = |(turn, file): (usize, PathBuf)| {
        let open = || File::options().write(true).open(&file);
        match (dice + turn) % 3 {
            0 => open()?.write_all_at(b"damaged", 1000),
            1 => open()?.set_len(1000),
            _ => fs::remove_file(&file),
        }
    };
    let files = entries.flat_map(|entry| [entry.join("data"), entry.join("tree/data")]);
    (files.enumerate().flat_map(spoil).count() > 0).then_some(())
}
