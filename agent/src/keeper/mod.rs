//! The keeper: one small process for each container, init of its namespaces and outside its limits.
//!
//! It starts the command, stores its output, measures it, runs the kill sequence and records the
//! end. It outlives the agent and the executor, so a restart of either loses nothing.

mod census;
mod evidence;
mod folders;
mod gauge;
mod input;
mod kill;
mod link;
mod output;
mod sandbox;
mod script;
mod supervise;
mod task;
mod tenant;

use std::{fs::File, io::BufReader, path::PathBuf};

use caps::{CapSet, Capability, CapsHashSet};
use heddle_proto::{Timestamp, daemon::Dir};
use nix::{
    sched::CloneFlags,
    sys::prctl,
    unistd::{Gid, Pid, Uid, setpgid},
};

pub use self::tenant::Tenant;
use self::{census::HostPids, evidence::Witness, folders::Home, link::Link, supervise::Keeper};
use crate::{
    cgroup::Cgroup,
    config::Policy,
    dirs::Disk,
    error::{Context, OsError, OsResult},
    ipc::{
        executor::{KeeperFiles, Launch},
        journal::Entry,
        keeper::{Outcome, Refusal, Task},
    },
    probe::Traces,
};

/// What all of a node's keepers have in common. It comes from the executor, never from the agent.
pub struct Site {
    pub state_dir: PathBuf,
    pub local_dirs: Vec<PathBuf>,
    pub log_dirs: Vec<PathBuf>,
    /// Directories that a container sees as empty, but for its own.
    pub hidden: Vec<PathBuf>,
    /// Work directories outlast their containers, for their tenants to look into.
    pub keeps_work_dirs: bool,
    pub policy: Policy,
    pub agent_uid: u32,
    /// The executor's ids, which a new user namespace no longer shows.
    pub owner: (Uid, Gid),
    pub namespaces: CloneFlags,
}

impl Site {
    pub fn open_local(&self, disk: Disk) -> OsResult<Dir> {
        open_disk(&self.local_dirs, disk)
    }

    pub fn open_logs(&self, disk: Disk) -> OsResult<Dir> {
        open_disk(&self.log_dirs, disk)
    }
}

/// By path, since only what was opened in a mount namespace can be mounted there.
fn open_disk(paths: &[PathBuf], disk: Disk) -> OsResult<Dir> {
    let path =
        paths.get(disk.0).ok_or_else(|| OsError::new("open a disk", "the node has no such"))?;
    Dir::open(path).doing(format_args!("open {}", path.display()))
}

/// A keeper's whole life, in a process that the executor has just forked.
pub fn run(
    site: &Site,
    launch: &Launch,
    files: &KeeperFiles,
    cgroup: Option<&Cgroup>,
    traces: Option<&Traces>,
) -> u8 {
    let _ = prctl::set_name(c"heddle-keeper");
    // A Ctrl-C that is meant for the executor must not reach its keepers.
    let _ = setpgid(Pid::from_raw(0), Pid::from_raw(0));

    let KeeperFiles { listener, task, journal, stdout, stderr } = files;
    let mut link = Link::new(listener);
    let start = || -> Result<(Keeper, Home), Refusal> {
        let host_pids = HostPids::open()?;
        sandbox::map_own_ids(site)?;
        let tenant = Tenant::admit(&launch.user, site)?;
        let task = read_task(task)?;
        let home = sandbox::build(site, launch, &task.links, &tenant)?;
        let localized = Timestamp::now();
        let open = |log: &File| log.try_clone().doing("open the command's logs");
        let logs = [open(stdout)?, open(stderr)?];
        let pipes = task::Pipes::new(&tenant)?;
        shed_privilege(site)?;

        Entry::Starting.append_to(journal).doing("write the container's journal")?;
        let first = task::start(&task, &tenant, &home, pipes, cgroup)?;
        let witness = Witness { cgroup, traces, host_pids };
        Ok((Keeper::new(&task, first, logs, launch.limits.memory, witness, localized)?, home))
    };
    let outcome = match start() {
        Ok((keeper, home)) => {
            let outcome = keeper.supervise(&mut link);
            Outcome { left: home.left_behind(), ..outcome }
        }
        Err(refusal) => Outcome { refusal: Some(refusal), ..Outcome::default() },
    };
    link.deliver(outcome, journal);
    0
}

fn read_task(file: &File) -> OsResult<Task> {
    let task = ciborium::from_reader(BufReader::new(file)).doing("read the command from the agent");
    // The file is in memory, and stays open as long as we live.
    let _ = file.set_len(0);
    task
}

/// Keeps only what it takes to become the tenant, signal and measure its processes, and reset
/// what they inherit.
fn shed_privilege(site: &Site) -> OsResult<()> {
    use Capability::{CAP_KILL, CAP_SETGID, CAP_SETUID, CAP_SYS_PTRACE, CAP_SYS_RESOURCE};
    const ACTION: &str = "drop the keeper's capabilities";
    prctl::set_no_new_privs().doing(ACTION)?;
    if site.namespaces.is_empty() {
        prctl::set_child_subreaper(true).doing("become a subreaper")?;
    }
    let held = caps::read(None, CapSet::Permitted).doing(ACTION)?;
    if held.contains(&Capability::CAP_SETPCAP) {
        crate::sys::process::clear_bounding_set().doing(ACTION)?;
    }
    let needed =
        CapsHashSet::from([CAP_SETUID, CAP_SETGID, CAP_KILL, CAP_SYS_PTRACE, CAP_SYS_RESOURCE]);
    let kept = &held & &needed;
    caps::clear(None, CapSet::Inheritable).doing(ACTION)?;
    caps::set(None, CapSet::Effective, &kept).doing(ACTION)?;
    caps::set(None, CapSet::Permitted, &kept).doing(ACTION)
}
