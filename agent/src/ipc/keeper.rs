//! What the agent and a keeper say to each other.
//!
//! A keeper outlives upgrades, so an agent meets older ones: add fields with defaults, and raise
//! [`VERSION`] for any other change.

use std::{ffi::OsString, time::Duration};

use heddle_proto::{
    Bytes, Cause, Signal, Span, Timestamp,
    audit::{
        Decider, Evidence, ExitedProcess, LaunchFailure, OutputSize, OutsideSignal, Process,
        ProcessEnd, Sample, Sender, Tasks, Timeline,
    },
};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{
    executor::{Place, Secret},
    tasks::{Batch, Beat, Bulk, Loss, News, Session, Warm},
};

pub const VERSION: u32 = 1;

/// The most input in one order.
pub const MAX_INPUT: usize = 64 << 10;

/// What a keeper is born to run. It is never stored, since the environment may hold secrets.
#[derive(Serialize, Deserialize)]
pub struct Charter {
    /// The command, or a warm container's worker. Without one, each task is a process.
    pub program: Option<Program>,
    pub warm: Option<Warm>,
    pub secrets: Vec<Secret>,
    pub stdin: bool,
    pub grace: Duration,
    pub term_first: bool,
    /// The keeper holds to this itself, so that it counts while the agent is down.
    pub timeout: Option<Span>,
    pub log_limit: Bytes,
    pub links: Vec<CacheLink>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Program {
    pub command: Vec<ByteBuf>,
    /// Each is `NAME=value`.
    pub environment: Vec<ByteBuf>,
}

impl Program {
    /// Sets a `NAME=value`, whatever the job asked for.
    pub fn fix(&mut self, variable: &[u8]) {
        let name = variable.split_inclusive(|&byte| byte == b'=').next().unwrap_or(variable);
        self.environment.retain(|other| !other.starts_with(name));
        self.environment.push(ByteBuf::from(variable));
    }
}

/// A cache entry, and its name in the work directory.
#[derive(Serialize, Deserialize)]
pub struct CacheLink {
    pub name: OsString,
    pub place: Place,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Answered with a reading.
    Measure(Question),
    /// Sends a signal to each process that handles it.
    Warn(Signal),
    /// Begins the kill sequence. With `hurry`, whatever is left of the grace is skipped.
    Kill { decision: Decision, hurry: bool },
    /// Keeps the evidence for a kill that is only observed.
    Spare,
    /// Answered with the output's size, once that differs from the last answer.
    AwaitOutput,
    /// Answered once the bytes have been written.
    Input { offset: u64, data: ByteBuf, end: bool },
    /// Queues tasks, and forgets the ends up to the number `accepted`.
    Assign { accepted: u64, batch: Option<Box<Batch>> },
    /// Drops the queue. Answered with news.
    Recall(Session),
    /// Drops the queue, and ends the container after the task in hand.
    Release(Decision),
    /// Answers a status that has a `bulk`, with the size of its partitions.
    Deposited { number: u64, result: Result<Bytes, Loss> },
    /// Answered with a glance.
    Glance,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// Sent first on each connection, and at every change.
    Status(Status),
    Reading(Reading),
    Output(OutputSize),
    Input(InputProgress),
    Tasks(News),
    Beat(Beat),
    Ended(Box<Outcome>),
    Glance(Glance),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    /// Usage above this must be confirmed. Below it, an upper bound will do.
    pub threshold: Bytes,
    /// The probes have seen no change since the last reading.
    pub routine: bool,
    /// Also add up address space; processes younger than this have not settled yet.
    pub virtual_poll: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    pub usage: Bytes,
    pub virtual_total: Bytes,
    pub virtual_settled: Bytes,
}

/// What a container uses, for people to look at. No decision rests on it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Glance {
    pub at: Timestamp,
    pub memory: Bytes,
    /// In all its life. `None` without a cgroup.
    pub cpu_micros: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub cause: Cause,
    pub by: Decider,
    pub rule: String,
    pub at: Timestamp,
}

impl Decision {
    pub fn by_agent(cause: Cause, rule: String) -> Self {
        Self { cause, by: Decider::Agent, rule, at: Timestamp::now() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub version: u32,
    pub started: Timestamp,
    /// The first process's pid on the node, or 0 where each task is another.
    pub pid: u32,
    pub phase: Phase,
    /// Output beyond the log limit is being dropped.
    pub log_full: bool,
    pub bulk: Option<Bulk>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    Running,
    Killing,
    /// These processes have outlasted SIGKILL.
    Stuck(Vec<Process>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InputProgress {
    pub written: u64,
    pub closed: bool,
}

/// Why a command never started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    pub kind: LaunchFailure,
    pub reason: String,
}

impl Refusal {
    /// For what is the job's own fault.
    pub fn setup(reason: impl ToString) -> Self {
        Self { kind: LaunchFailure::Setup, reason: reason.to_string() }
    }

    pub fn node(reason: impl ToString) -> Self {
        Self { kind: LaunchFailure::Node, reason: reason.to_string() }
    }
}

impl From<crate::error::OsError> for Refusal {
    fn from(error: crate::error::OsError) -> Self {
        Self::node(error)
    }
}

/// Why a container, or a task, was not started.
#[derive(Clone, Serialize, Deserialize)]
pub enum Unstarted {
    Refused(Refusal),
    Decided(Decision),
}

impl<T: Into<Refusal>> From<T> for Unstarted {
    fn from(refusal: T) -> Self {
        Self::Refused(refusal.into())
    }
}

impl From<Decision> for Unstarted {
    fn from(decision: Decision) -> Self {
        Self::Decided(decision)
    }
}

/// The facts of a container's end. The agent draws the verdict from them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub refusal: Option<Refusal>,
    pub process: Option<ProcessEnd>,
    /// The decision that began the kill sequence, if one came before the first process ended.
    pub decision: Option<Decision>,
    pub timeline: Timeline,
    pub evidence: Evidence,
    pub output: OutputSize,
    pub highest_reading: Bytes,
    /// When a reading last found it within its limit.
    pub last_within_limit: Option<Timestamp>,
    pub oom: OomEvents,
    pub observed: Option<Observed>,
    /// The first few things that the command left in its work directory.
    pub left: Vec<String>,
    /// For a warm container. If it ended on a task, all of the above is that task's.
    pub tasks: Option<Tasks>,
    /// The job of its last task.
    pub job: Option<TaskJob>,
    /// What was wrong with the first process's exit, whatever its code.
    pub untimely: Option<String>,
    /// Why its last task's results were not kept.
    pub results_lost: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskJob {
    pub command: Vec<String>,
    pub timeout: Option<Span>,
}

/// From the cgroup's `memory.events`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct OomEvents {
    /// How often its own ceiling left the kernel with nothing to reclaim.
    pub at_ceiling: u64,
    /// How many of its processes any OOM killer took.
    pub kills: u64,
}

/// What the probes saw of a container.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Observed {
    pub sum: Bytes,
    pub peak_sum: Bytes,
    pub peak_single: Bytes,
    pub shared: bool,
    pub partial: bool,
    pub crossed: Option<Timestamp>,
    pub halted: Option<Timestamp>,
    pub oom_victims: u64,
    pub started: u64,
    pub history: Vec<Sample>,
    pub exited: Vec<ExitedProcess>,
    pub first: Option<Death>,
    /// The latest other process that a signal from outside ended.
    pub struck: Option<Death>,
    /// The latest other process that any other signal ended.
    pub signalled: Option<Death>,
    pub keeper: Option<Death>,
    pub last_signal: Option<OutsideSignal>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Death {
    pub process: ExitedProcess,
    /// Who, outside the container, sent the signal.
    pub sender: Option<Sender>,
}
