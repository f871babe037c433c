//! The executor: the node's first process, and the only daemon that stays root.
//!
//! It has one thread and no network, so it forks fast and safely. It does the job of YARN's setuid
//! `container-executor`, and like that it distrusts the agent.

mod agent;
mod descriptors;
mod format;
mod layout;
mod requests;
mod supervise;
mod terms;
mod walk;

use std::{fs, path::PathBuf};

use heddle_proto::{
    Mode,
    daemon::{
        LockError, Role,
        config::{ConfigError, Source},
        notify,
    },
};
use nix::{
    sys::{
        resource::{Resource, getrlimit, setrlimit},
        stat::umask,
    },
    unistd::{Gid, User, geteuid, getgrouplist, getpid, getsid},
};

use self::supervise::Executor;
use crate::{
    Config,
    control::{self, Desk},
    error::{Context, OsError, OsResult},
    host::Host,
    policy,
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
    #[error(
        "{} has format version {found}, and this Heddle reads up to {}: run the newer Heddle that wrote it, or choose another state_dir",
        .dir.display(), format::VERSION
    )]
    TooNew { dir: PathBuf, found: u32 },
    #[error("the agent could not start, for the reason that it logged")]
    AgentFailed,
    #[error("the node is starting, reloading or draining")]
    Busy,
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Lock(#[from] LockError),
    #[error(transparent)]
    Os(#[from] OsError),
}

/// Runs a node until it is told to stop. The process must still have only one thread.
pub fn run(source: &Source, control: Option<PathBuf>) -> Result<(), Error> {
    let config: Config = source.load()?;
    terms::vet(source, &config)?;
    umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
    let state_dir = state_dir(&config)?;
    let _lock = Role::Executor.claim(&state_dir)?;
    format::claim(&state_dir)?;
    let desk = Desk::open(&control.unwrap_or_else(|| state_dir.join(control::SOCKET)))?;

    let signals = supervise::block_signals()?;
    let mut host = Host::establish(&config, Some(&state_dir.join("cgroup")));
    take_precedence();
    // Loads the name service's modules once, instead of in every keeper.
    let _ = (User::from_name("root"), getgrouplist(c"root", Gid::from_raw(0)));
    let result = Executor::start(source, config, &mut host).and_then(|it| it.run(&signals, &desk));
    notify::stopping();
    host.leave();
    result
}

fn state_dir(config: &Config) -> OsResult<PathBuf> {
    let agent = geteuid().is_root().then_some(config.agent_uid);
    let path = policy::resolve_out_of_reach(&config.state_dir, agent)?;
    fs::create_dir_all(&path).doing(format_args!("use {} as state_dir", path.display()))?;
    Ok(path)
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
