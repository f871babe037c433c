//! The executor's loop: it keeps an agent running, answers it, and reaps every child.

use std::{
    io,
    os::fd::AsFd,
    thread,
    time::{Duration, Instant},
};

use heddle_proto::daemon::{Dir, Role};
use nix::{
    poll::{PollFd, PollFlags, ppoll},
    sys::{
        prctl,
        signal::{SigSet, Signal, kill},
        signalfd::{SfdFlags, SignalFd},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::{Gid, Pid, Uid, getpid, getppid, setgroups, setresgid, setresuid},
};

use super::{Error, layout, requests::Handler};
use crate::{
    Config,
    error::{Context, OsResult},
    host::Host,
    ipc::{
        Channel,
        executor::{Reply, Request},
    },
    keeper::Site,
    service::{self, Setup},
    sys::process::{Birth, clear_bounding_set, reset_signal_actions, spawn},
};

/// The agent's exit code for a fault that a restart would only repeat.
const FATAL: u8 = 125;
/// An agent that keeps dying is started no more often than this.
const RESTART_GAP: Duration = Duration::from_millis(100);

/// Turns the signals that the executor acts on into something to read. Children inherit the mask.
pub fn block_signals() -> OsResult<SignalFd> {
    let signals =
        SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    // An inherited SIG_IGN for SIGCHLD would make the kernel discard exit codes.
    reset_signal_actions();
    (signals | Signal::SIGPIPE | Signal::SIGXFSZ).thread_block().doing("block signals")?;
    SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)
        .doing("watch for signals")
}

struct Agent {
    pid: Pid,
    started: Instant,
    /// `None` once the agent has closed it or misused it.
    channel: Option<Channel<Reply, Request>>,
}

pub fn run(
    config: &Config,
    host: &mut Host,
    site: &Site,
    setup: &Setup,
    signals: &SignalFd,
) -> Result<(), Error> {
    let mut agent = Agent::start(host, setup)?;
    loop {
        let timeout = host.probes.as_mut().ok().and_then(|probes| probes.detach_when_idle());
        let sources = [signals.as_fd()].into_iter().chain(agent.channel.as_ref().map(AsFd::as_fd));
        let mut watched: Vec<_> = sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let _ = ppoll(&mut watched, timeout.map(Into::into), None);
        let signalled = watched[0].any() == Some(true);

        agent.serve(&mut Handler { config, host, site });
        match signalled
            .then(|| signals.read_signal().ok().flatten())
            .flatten()
            .map(|signal| signal.ssi_signo as i32)
        {
            None | Some(libc::SIGHUP) => {}
            Some(libc::SIGCHLD) => match reap(agent.pid) {
                None => {}
                Some(WaitStatus::Exited(_, 0)) => return Ok(()),
                Some(WaitStatus::Exited(_, code)) if code == i32::from(FATAL) => {
                    return Err(Error::AgentFailed);
                }
                Some(status) => {
                    tracing::error!("the agent died ({status:?}); starting another");
                    thread::sleep(RESTART_GAP.saturating_sub(agent.started.elapsed()));
                    agent = Agent::start(host, setup)?;
                }
            },
            Some(_) => {
                // The agent has nothing to save: it is built to be killed at any moment.
                let _ = kill(agent.pid, Signal::SIGKILL).and_then(|()| waitpid(agent.pid, None));
                return Ok(());
            }
        }
    }
}

/// Reaps keepers and helpers, and returns the agent's status if it has ended too.
fn reap(agent: Pid) -> Option<WaitStatus> {
    let ended =
        || waitpid(None, Some(WaitPidFlag::WNOHANG)).ok().filter(|status| status.pid().is_some());
    std::iter::from_fn(ended).filter(|status| status.pid() == Some(agent)).last()
}

impl Agent {
    fn start(host: &Host, setup: &Setup) -> OsResult<Self> {
        let (ours, theirs) = Channel::pair().doing("make a channel to the agent")?;
        let probes = host.probes.as_ref().ok();
        let mut keep = vec![theirs.as_fd(), setup.scheduler_dir.as_fd()];
        keep.extend(probes.into_iter().flat_map(|probes| probes.agent_descriptors()));

        let executor = getpid();
        let agent = || -> Result<(), Error> {
            let state_dir = &setup.config.state_dir;
            let _lock = Role::Agent.claim(state_dir)?;
            let state = Dir::open(state_dir).doing(format_args!("open {}", state_dir.display()))?;
            let disks = layout::open_disks(&setup.config).doing("open the node's disks")?;
            let channel =
                theirs.as_fd().try_clone_to_owned().doing("open the channel to the executor")?;
            confine(host.privileged.then_some(setup.config.agent_uid), executor)
                .doing("drop the agent's privilege")?;
            Ok(service::run(setup, state, disks, channel.into(), probes)?)
        };
        let birth = Birth {
            cgroup: host.cgroups.as_ref().ok().map(|tree| tree.daemons.as_fd()),
            keep,
            ..Birth::default()
        };
        let pid = spawn(birth, || {
            agent().inspect_err(|error| tracing::error!("{error}")).map_or(FATAL, |()| 0)
        });
        Ok(Self {
            pid: pid.doing("start the agent")?,
            started: Instant::now(),
            channel: Some(ours),
        })
    }

    /// Answers a request, if one is waiting.
    fn serve(&mut self, handler: &mut Handler) {
        let Some(channel) = &self.channel else { return };
        match channel.receive().and_then(|(request, descriptors)| {
            channel.send(&handler.handle(request, descriptors), &[])
        }) {
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => {
                if error.kind() == io::ErrorKind::InvalidData {
                    tracing::error!("the agent sent a request that makes no sense: {error}");
                    let _ = kill(self.pid, Signal::SIGKILL);
                }
                self.channel = None;
            }
            _ => {}
        }
    }
}

/// Leaves the agent with no privilege, before it has threads: capabilities are held by each.
fn confine(uid: Option<u32>, executor: Pid) -> io::Result<()> {
    prctl::set_name(c"heddle-agent")?;
    if let Some(id) = uid {
        let (uid, gid) = (Uid::from_raw(id), Gid::from_raw(id));
        clear_bounding_set()?;
        setgroups(&[])?;
        setresgid(gid, gid, gid)?;
        setresuid(uid, uid, uid)?;
    }
    for set in [caps::CapSet::Inheritable, caps::CapSet::Permitted] {
        caps::clear(None, set).map_err(io::Error::other)?;
    }
    prctl::set_no_new_privs()?;
    // A change of uid clears this, so it comes after.
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    SigSet::from(Signal::SIGTERM).thread_unblock()?;
    if getppid() == executor { Ok(()) } else { Err(io::Error::other("the executor has gone")) }
}
