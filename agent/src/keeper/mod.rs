//! The keeper: one small process for each container, init of its namespaces and outside its limits.
//!
//! It starts the command, stores its output, measures it, runs the kill sequence and records the
//! end. It outlives the agent and the executor, so a restart of either loses nothing.

mod census;
mod evidence;
mod gauge;
mod input;
mod kill;
mod link;
mod output;
mod sandbox;
mod supervise;
mod task;
mod tenant;

use std::{fs::File, io::BufReader, path::PathBuf};

use caps::{CapSet, Capability, CapsHashSet};
use heddle_proto::Timestamp;
use nix::{
    sched::CloneFlags,
    sys::prctl,
    unistd::{Gid, Pid, Uid, setpgid},
};

use self::{census::HostPids, evidence::Witness, link::Link, supervise::Keeper, tenant::Tenant};
use crate::{
    cgroup::Cgroup,
    config::Policy,
    error::{Context, OsResult},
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
    /// Directories that a container sees as empty, but for its own.
    pub hidden: Vec<PathBuf>,
    pub policy: Policy,
    pub agent_uid: u32,
    /// The executor's ids, which a new user namespace no longer shows.
    pub owner: (Uid, Gid),
    pub namespaces: CloneFlags,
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
    let start = || -> Result<Keeper, Refusal> {
        let host_pids = HostPids::open()?;
        sandbox::map_own_ids(site)?;
        let tenant = Tenant::admit(&launch.user, site)?;
        let cwd = sandbox::build(site, launch, &tenant)?;
        let localized = Timestamp::now();
        let open = |log: &File| log.try_clone().doing("open the command's logs");
        let logs = [open(stdout)?, open(stderr)?];
        let pipes = task::Pipes::new(&tenant)?;
        shed_privilege(site)?;

        let task = read_task(task)?;
        Entry::Starting.append_to(journal).doing("write the container's journal")?;
        let first = task::start(&task, &tenant, &cwd, pipes, cgroup)?;
        let witness = Witness { cgroup, traces, host_pids };
        Ok(Keeper::new(&task, first, logs, launch.limits.memory, witness, localized)?)
    };
    let outcome = match start() {
        Ok(keeper) => keeper.supervise(&mut link),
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
