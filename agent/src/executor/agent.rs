//! The agent as the executor's child: its birth without privilege, and the two lines to it.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
    time::{Duration, Instant},
};

use heddle_proto::daemon::{Dir, Role, notify};
use nix::{
    sys::{
        prctl,
        signal::{SigSet, Signal, kill},
        wait::waitpid,
    },
    unistd::{Gid, Pid, Uid, getpid, getppid, setgroups, setresgid, setresuid},
};

use super::{Error, layout, requests::Handler};
use crate::{
    error::{Context, OsResult},
    host::Host,
    ipc::{
        Channel,
        executor::{Reply, Request},
    },
    lifeline::{Leave, Lifeline, Pulse},
    service::{self, Setup},
    sys::process::{Birth, clear_bounding_set, spawn},
};

/// The agent's exit code for a fault that a restart would only repeat.
pub const FATAL: u8 = 125;

/// Each line is `None` once the agent has closed it or misused it.
pub struct Agent {
    pub pid: Pid,
    pub started: Instant,
    channel: Option<Channel<Reply, Request>>,
    lifeline: Option<Channel<Leave, Pulse>>,
}

impl Agent {
    pub fn start(host: &Host, setup: &Setup) -> OsResult<Self> {
        let (ours, theirs) = Channel::pair().doing("make a channel to the agent")?;
        let (lifeline, their_lifeline) = Channel::pair().doing("make a channel to the agent")?;
        let probes = host.probes.as_ref().ok();
        let mut keep = vec![theirs.as_fd(), their_lifeline.as_fd()];
        keep.extend(setup.uplink.descriptors());
        keep.extend(probes.into_iter().flat_map(|probes| probes.agent_descriptors()));

        let (executor, pace) = (getpid(), notify::pace());
        let agent = || -> Result<(), Error> {
            let state_dir = &setup.config.state_dir;
            let _lock = Role::Agent.claim(state_dir)?;
            let state = Dir::open(state_dir).doing(format_args!("open {}", state_dir.display()))?;
            let disks = layout::open_disks(&setup.config).doing("open the node's disks")?;
            let own = |end: BorrowedFd| end.try_clone_to_owned().doing("reach the executor");
            let channel = own(theirs.as_fd())?.into();
            let lifeline = Lifeline { channel: own(their_lifeline.as_fd())?.into(), pace };
            // Its key and its token may be for root alone to read.
            let metrics = setup.config.metrics.as_ref().map(|it| it.open()).transpose();
            let metrics = metrics.doing("serve metrics")?;
            confine(host.privileged.then_some(setup.config.agent_uid), executor)
                .doing("drop the agent's privilege")?;
            Ok(service::run(setup, state, disks, channel, probes, lifeline, metrics)?)
        };
        // Under systemd it stays in the executor's unit, where its log is looked for.
        let tree = host.cgroups.as_ref().ok().filter(|_| !notify::is_heard());
        let birth =
            Birth { cgroup: tree.map(|tree| tree.daemons.as_fd()), keep, ..Birth::default() };
        let pid = spawn(birth, || {
            agent().inspect_err(|error| tracing::error!("{error}")).map_or(FATAL, |()| 0)
        });
        Ok(Self {
            pid: pid.doing("start the agent")?,
            started: Instant::now(),
            channel: Some(ours),
            lifeline: Some(lifeline),
        })
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.channel.iter().map(AsFd::as_fd).chain(self.lifeline.iter().map(AsFd::as_fd))
    }

    /// Answers a request, if one is waiting.
    pub fn serve(&mut self, handler: &mut Handler) {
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

    pub fn pulse(&mut self) -> Option<Pulse> {
        match self.lifeline.as_ref()?.receive() {
            Ok((pulse, _)) => return Some(pulse),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(_) => self.lifeline = None,
        }
        None
    }

    /// If it has died, the next one is told.
    pub fn ask_to_leave(&self, patience: Duration) {
        let _ = self.lifeline.as_ref().map(|lifeline| lifeline.send(&Leave { patience }, &[]));
    }

    /// It has nothing to save: it is built to be killed at any moment. It must not be reaped yet.
    pub fn end(&self) {
        let _ = kill(self.pid, Signal::SIGKILL).and_then(|()| waitpid(self.pid, None));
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
