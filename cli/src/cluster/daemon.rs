//! The local cluster's processes: finding, spawning and ending one.

use std::{
    fmt,
    fs::File,
    io::{Read, Seek, SeekFrom, Write},
    os::{fd::OwnedFd, unix::process::CommandExt},
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
};

use anyhow::{Context, Result, anyhow};
use heddle_proto::daemon::{Role, notify};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::{Errno, retry_on_intr},
    process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal},
};

use super::{Cluster, Shape};
use crate::sys;

const LOG_LIMIT: &str = "4M";
const TIME_TO_EXIT: Timespec = Timespec { tv_sec: 30, tv_nsec: 0 };

/// What is started as one: the scheduler, or a node with its executor and agent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Member {
    Scheduler,
    Node(u32),
}

impl Member {
    /// The first is the process that is spawned.
    pub fn roles(self) -> &'static [Role] {
        match self {
            Self::Scheduler => &[Role::Scheduler],
            Self::Node(_) => &[Role::Executor, Role::Agent],
        }
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Scheduler => f.write_str("scheduler"),
            Self::Node(number) => write!(f, "node-{number}"),
        }
    }
}

/// A daemon that is running.
#[derive(serde::Serialize)]
pub struct Daemon {
    pub role: Role,
    pub pid: u32,
    pub node: Option<String>,
}

/// A daemon that this process started.
pub(super) struct Spawned {
    pub child: Child,
    log: File,
    log_start: u64,
}

impl Cluster {
    pub fn daemons(&self) -> Result<Vec<Daemon>> {
        let mut daemons = Vec::new();
        for member in self.members_on_disk() {
            for &role in member.roles() {
                let node = (member != Member::Scheduler).then(|| member.to_string());
                daemons.extend(self.holder(member, role)?.map(|pid| Daemon { role, pid, node }));
            }
        }
        Ok(daemons)
    }

    /// Every member that has ever run here, whatever the shape says now.
    pub(super) fn members_on_disk(&self) -> Vec<Member> {
        let entries = self.home.read_dir().into_iter().flatten().flatten();
        let number = |name: &str| name.strip_prefix("node-")?.parse().ok();
        let nodes = entries.filter_map(|entry| number(entry.file_name().to_str()?));
        let mut members: Vec<_> = nodes.map(Member::Node).chain([Member::Scheduler]).collect();
        members.sort();
        members
    }

    pub(super) fn state_dir(&self, member: Member) -> PathBuf {
        self.home.join(member.to_string())
    }

    pub(super) fn holder(&self, member: Member, role: Role) -> Result<Option<u32>> {
        let dir = self.state_dir(member);
        role.holder(&dir)
            .with_context(|| format!("cannot look for the {role} in {}", dir.display()))
    }

    pub(super) fn is_up(&self, member: Member) -> Result<bool> {
        Ok(self.holder(member, member.roles()[0])?.is_some())
    }

    pub(super) fn spawn(&self, shape: &Shape, member: Member) -> Result<Spawned> {
        let settings = self.settings(shape, member)?;
        let log = self.open(format!("{member}.log"))?;
        let log_start = log.metadata()?.len();
        let daemon = if member == Member::Scheduler { "scheduler" } else { "agent" };
        let mut command = Command::new("/proc/self/exe");
        for variable in notify::VARIABLES {
            command.env_remove(variable);
        }
        let mut child = sys::detach(&mut command)
            .arg0("heddle")
            .args([daemon, "--config", "/dev/stdin"])
            .env("HEDDLE_LOG_LIMIT", LOG_LIMIT)
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(log.try_clone()?)
            .spawn()
            .with_context(|| format!("cannot start the local {member}"))?;
        // A daemon that does not take its settings has exited, and its log says why.
        let _ = child.stdin.take().map(|mut pipe| pipe.write_all(settings.as_bytes()));
        Ok(Spawned { child, log, log_start })
    }

    /// Sends `member` SIGTERM, or in the end SIGKILL, and waits until all its daemons have exited.
    pub(super) fn end(&self, member: Member) -> Result<()> {
        let daemons = member.roles().iter().map(|&role| self.pidfd(member, role));
        // The executor takes its agent with it, so the agent is signalled only if it is alone.
        for daemon in daemons.collect::<Result<Vec<_>>>()?.into_iter().flatten() {
            terminate(&daemon).with_context(|| format!("cannot stop the local {member}"))?;
        }
        Ok(())
    }

    fn pidfd(&self, member: Member, role: Role) -> Result<Option<OwnedFd>> {
        while let Some(pid) = self.holder(member, role)? {
            let visible = Pid::from_raw(pid as i32)
                .with_context(|| format!("the local {role} runs in another PID namespace"))?;
            match pidfd_open(visible, PidfdFlags::empty()) {
                // Only if it still holds the lock was the pid not reused in between.
                Ok(pidfd) if self.holder(member, role)? == Some(pid) => return Ok(Some(pidfd)),
                Ok(_) | Err(Errno::SRCH) => {}
                Err(errno) => return Err(errno).context(format!("cannot open the local {role}")),
            }
        }
        Ok(None)
    }
}

fn terminate(daemon: &OwnedFd) -> Result<()> {
    for signals in [&[Signal::TERM, Signal::CONT][..], &[Signal::KILL]] {
        match signals.iter().try_for_each(|&signal| pidfd_send_signal(daemon, signal)) {
            Ok(()) | Err(Errno::SRCH) => {}
            Err(errno) => return Err(errno.into()),
        }
        let mut exit = [PollFd::new(daemon, PollFlags::IN)];
        if retry_on_intr(|| poll(&mut exit, Some(&TIME_TO_EXIT)))? > 0 {
            return Ok(());
        }
    }
    Err(anyhow!("it outlasted SIGKILL"))
}

impl Spawned {
    pub fn terminate(mut self) -> Result<()> {
        // A child's pid cannot be reused until it is waited for.
        if self.child.try_wait()?.is_none() {
            terminate(&pidfd_open(Pid::from_child(&self.child), PidfdFlags::empty())?)?;
            self.child.wait()?;
        }
        Ok(())
    }

    /// The error that it printed before it exited.
    pub fn last_words(&mut self, status: ExitStatus) -> Result<String> {
        let restarted = self.log.metadata()?.len() < self.log_start;
        self.log.seek(SeekFrom::Start(if restarted { 0 } else { self.log_start }))?;
        let mut log = Vec::new();
        self.log.read_to_end(&mut log)?;
        let log = String::from_utf8_lossy(&log);
        Ok(match log.lines().find_map(|line| line.strip_prefix("heddle: ")) {
            Some(error) => error.to_owned(),
            None => format!("{status}; its log ends with '{}'", log.lines().last().unwrap_or("")),
        })
    }
}
