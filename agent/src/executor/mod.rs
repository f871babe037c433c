//! The executor: the node's first process, and the only daemon that stays root.
//!
//! It has one thread and no network, so it forks fast and safely. It does the job of YARN's setuid
//! `container-executor`, and like that it distrusts the agent.

mod layout;
mod remove;
mod requests;
mod supervise;
mod walk;

use std::{fs, path::PathBuf};

use heddle_proto::{
    Mode, NodeName,
    daemon::{Dir, LockError, Role},
};
use nix::{
    sched::CloneFlags,
    sys::{
        resource::{Resource, getrlimit, setrlimit},
        stat::umask,
    },
    unistd::{Gid, User, getegid, geteuid, getgrouplist, gethostname, getpid, getsid},
};

use crate::{
    Config,
    error::{Context, OsError, OsResult},
    host::{self, Host},
    keeper::Site,
    service,
    sys::process::set_priority,
};

/// High enough that busy tenants hardly delay a kill.
const NICE: i32 = -15;
const SLICE_NANOS: u64 = 500_000;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the setting {key} {problem}")]
    Setting { key: &'static str, problem: &'static str },
    #[error(
        "{} cannot be a local or log directory: each must be Heddle's alone, and hold neither another nor the state_dir",
        .0.display()
    )]
    SharedDisk(PathBuf),
    #[error(
        "this node is in {found} mode, but require_mode asks for {required} with probes: `heddle doctor` says what it lacks"
    )]
    WeakMode { found: Mode, required: Mode },
    #[error("the agent could not start, for the reason that it logged")]
    AgentFailed,
    #[error(transparent)]
    Lock(#[from] LockError),
    #[error(transparent)]
    Os(#[from] OsError),
}

/// Runs a node until it is told to stop. The process must still have only one thread.
pub fn run(mut config: Config) -> Result<(), Error> {
    if let Some((key, problem)) = config.fault() {
        return Err(Error::Setting { key, problem });
    }
    umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
    let action = format!("use {} as state_dir", config.state_dir.display());
    config.state_dir = fs::create_dir_all(&config.state_dir)
        .and_then(|()| fs::canonicalize(&config.state_dir))
        .doing(action)?;
    let _lock = Role::Executor.claim(&config.state_dir)?;
    layout::prepare(&mut config)?;

    let signals = supervise::block_signals()?;
    let mut host = Host::establish(&config, Some(&config.state_dir.join("cgroup")));
    let result = prepare(&config, &host)
        .and_then(|(site, setup)| supervise::run(&config, &mut host, &site, &setup, &signals));
    host.leave();
    result
}

fn prepare(config: &Config, host: &Host) -> Result<(Site, service::Setup), Error> {
    let (found, report) = (host.mode(), host.survey(config));
    for check in report.checks.iter().filter(|check| !check.ok) {
        tracing::warn!("{found} mode {}", check.detail);
    }
    let lacks_probes = config.probes && host.probes.is_err();
    if let Some(required) = config
        .require_mode
        .filter(|&required| found < required || required > Mode::Rootless && lacks_probes)
    {
        return Err(Error::WeakMode { found, required });
    }
    let capacity = host::capacity(config)?;
    if let Ok(tree) = &host.cgroups {
        tree.containers.limit_node(capacity.memory, &config.containers, tree.controllers)?;
    }
    take_precedence();
    // Loads the name service's modules once, instead of in every keeper.
    let _ = (User::from_name("root"), getgrouplist(c"root", Gid::from_raw(0)));

    let (scheduler_dir, scheduler) = Dir::around(&config.scheduler)
        .doing(format_args!("open the folder of {}", config.scheduler.display()))?;
    let setup = service::Setup {
        name: config.name.clone().map_or_else(host_name, Ok)?,
        config: config.clone(),
        capacity,
        mode: found,
        controllers: host.controllers(),
        host: report.host,
        containers_cgroup: host.cgroups.as_ref().ok().map(|tree| tree.containers.path().to_owned()),
        scheduler_dir,
        scheduler,
    };
    let site = Site {
        state_dir: config.state_dir.clone(),
        local_dirs: config.local_dirs.clone(),
        log_dirs: config.log_dirs.clone(),
        hidden: layout::hidden(config)?,
        keeps_work_dirs: !config.containers.keep_work_dirs.0.is_zero(),
        policy: config.policy.clone(),
        agent_uid: config.agent_uid,
        owner: (geteuid(), getegid()),
        namespaces: host.namespaces.as_ref().copied().unwrap_or(CloneFlags::empty()),
    };
    Ok((site, setup))
}

fn host_name() -> OsResult<NodeName> {
    const ACTION: &str = "name the node after its host";
    gethostname().doing(ACTION)?.to_string_lossy().parse().doing(ACTION)
}

/// Asks for the CPU first and the OOM killer last. The agent and the keepers inherit this, and
/// tenants do not. Without the privilege for any of it, the node only reacts a little later.
fn take_precedence() {
    let _ = set_priority(NICE, SLICE_NANOS);
    let _ = fs::write("/proc/self/oom_score_adj", "-1000");
    // Where the kernel groups tasks by session, niceness counts only within the group.
    if getsid(None) == Ok(getpid()) {
        let _ = fs::write("/proc/self/autogroup", NICE.to_string());
    }
    let _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
}
