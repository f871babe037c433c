//! One container's end: what happened, who decided, and under which settings.
//!
//! These field names are a stored format. Add to them, with a default; never rename one.

use serde::{Deserialize, Serialize};

use super::{Evidence, ExitedProcess, Sender, Tasks};
use crate::{
    ApplicationId, Bytes, Cause, ContainerId, Cpus, ExitStatus, Mode, NodeName, Resources, Signal,
    Span, Timestamp, UserName, text, v1,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub container: ContainerId,
    pub application: ApplicationId,
    pub user: UserName,
    /// `None` if it ended while it still waited for a node.
    pub node: Option<NodeName>,
    pub job: Job,
    pub ended: Timestamp,
    pub cause: Cause,
    pub exit_status: ExitStatus,
    pub decided_by: Decider,
    /// The rule that was applied, the reason that a user gave, or why the launch failed.
    pub rule: Option<String>,
    pub launch_failure: Option<LaunchFailure>,
    /// How the first process ended, if it ever started.
    pub process: Option<ProcessEnd>,
    /// Who sent the fatal signal, for `external_signal`.
    pub sender: Option<Sender>,
    /// The process whose death brought the container down, if it was not the first.
    pub victim: Option<ExitedProcess>,
    pub memory: Memory,
    /// `None` in a record that the scheduler wrote, since the settings are the node's.
    pub settings: Option<Settings>,
    pub timeline: Timeline,
    pub evidence: Evidence,
    pub output: OutputSize,
    #[serde(default)]
    pub results: Results,
    /// What it ran, if it was a warm container.
    #[serde(default)]
    pub tasks: Option<Tasks>,
    /// The kill that observe-only mode left undone.
    pub would_have_killed: Option<Spared>,
    /// What could not be known.
    pub gaps: Vec<Gap>,
}

impl Record {
    /// A record with nothing in it yet but the verdict. `ended` also sets its age for retention.
    pub fn new(
        container: ContainerId,
        user: UserName,
        job: Job,
        size: Resources,
        cause: Cause,
        ended: Timestamp,
    ) -> Self {
        Self {
            container,
            application: container.application,
            user,
            node: None,
            job,
            ended,
            cause,
            exit_status: cause.status().unwrap_or(ExitStatus(0)),
            decided_by: Decider::Program,
            rule: None,
            launch_failure: None,
            process: None,
            sender: None,
            victim: None,
            memory: Memory { limit_bytes: size.memory, ..Memory::default() },
            settings: None,
            timeline: Timeline::default(),
            evidence: Evidence::default(),
            output: OutputSize::default(),
            results: Results::default(),
            tasks: None,
            would_have_killed: None,
            gaps: Vec::new(),
        }
    }

    pub fn succeeded(&self) -> bool {
        matches!(
            (self.cause, self.exit_status),
            (Cause::Exited, ExitStatus(0)) | (Cause::Released, _)
        )
    }
}

/// What was submitted. The environment is deliberately absent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub name: String,
    pub queue: String,
    /// Cut short after about 4,096 characters.
    pub command: Vec<String>,
}

impl Job {
    pub fn new(name: &str, queue: &str, spec: &v1::ContainerSpec) -> Self {
        Self {
            name: name.to_owned(),
            queue: queue.to_owned(),
            command: text::words(&spec.command, 4096),
        }
    }
}

/// Who decided that the container should end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Decider {
    /// The command itself, by exiting or crashing.
    Program,
    /// One of the agent's rules.
    Agent,
    /// The probe's rule for a plain runaway, inside the kernel.
    Probe,
    /// The kernel's OOM killer.
    Kernel,
    User {
        name: String,
    },
    Scheduler,
    /// Its application's master.
    Master,
    /// A process outside the container: see `sender`.
    Outside,
    /// See `gaps`.
    Unknown,
}

/// Why a command never started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LaunchFailure {
    /// No such program: a shell's 127.
    NotFound,
    /// The program cannot be executed: a shell's 126.
    NotExecutable,
    /// What the job asked for could not be set up, or policy refused it.
    Setup,
    /// The node was at fault, so another may do better.
    Node,
}

/// Exactly one of `exit_code` and `signal` is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessEnd {
    /// The pid on the node.
    pub pid: u32,
    pub exit_code: Option<u8>,
    pub signal: Option<Signal>,
}

impl ProcessEnd {
    /// From a status as `wait` gives it.
    pub fn new(pid: u32, wait_status: i32) -> Self {
        match wait_status & 0x7f {
            0 => Self { pid, exit_code: Some((wait_status >> 8) as u8), signal: None },
            signal => Self { pid, exit_code: None, signal: Some(Signal(signal)) },
        }
    }

    /// The number that a shell would report.
    pub fn status(self) -> ExitStatus {
        ExitStatus(self.signal.map_or(self.exit_code.unwrap_or(0).into(), |signal| 128 + signal.0))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    pub limit_bytes: Bytes,
    /// The user asked for no particular limit.
    pub limit_is_default: bool,
    pub peak_bytes: Bytes,
    pub peak_source: PeakSource,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PeakSource {
    /// The probe's high-water mark, which misses no moment.
    Probe,
    /// The highest confirmed reading, because pages were shared or there are no probes.
    Reading,
    /// It ended before anything was measured.
    #[default]
    None,
}

/// The settings that were in force.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub mode: Mode,
    pub probes: bool,
    /// The limit plus the headroom in which a SIGTERM handler can run.
    pub ceiling_bytes: Bytes,
    pub observe_only: bool,
    pub virtual_limit_bytes: Option<Bytes>,
    pub warning: Option<Warning>,
    pub cpus: Cpus,
    pub cpu_cap: bool,
    /// `None` where the node cannot enforce one, just as `cpu_cap` is then false.
    pub max_pids: Option<u64>,
    pub log_limit_bytes: Bytes,
    pub grace: Span,
    pub term_first: bool,
    pub timeout: Option<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Warning {
    pub at_bytes: Bytes,
    pub signal: Signal,
}

/// Each step that happened, and when.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Timeline {
    pub allocated: Option<Timestamp>,
    /// Its directories and mounts were ready.
    pub localized: Option<Timestamp>,
    pub started: Option<Timestamp>,
    /// The latest warning signal was sent.
    pub warned: Option<Timestamp>,
    /// Its memory was first seen past the limit.
    pub threshold_crossed: Option<Timestamp>,
    /// The decision to end it was taken.
    pub confirmed: Option<Timestamp>,
    pub sigterm: Option<Timestamp>,
    pub sigkill: Option<Timestamp>,
    /// Its first process ended.
    pub exited: Option<Timestamp>,
    pub empty: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OutputSize {
    pub stdout_bytes: Bytes,
    pub stderr_bytes: Bytes,
    /// Output that could not be stored, as on a full disk.
    pub lost_bytes: Bytes,
}

/// What became of the files that it wrote.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Results {
    /// It asked for none, and left none in its work directory; or it never ran.
    #[default]
    None,
    /// It asked for none, so these were deleted with its work directory. The first few are named.
    Discarded { files: Vec<String> },
    /// The scheduler holds those that its globs matched.
    Stored { files: u64, bytes: Bytes, unmatched_globs: Vec<String> },
    /// It asked for some, and none is kept.
    Failed { reason: String },
}

/// A kill that was only observed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spared {
    pub cause: Cause,
    pub at: Timestamp,
    pub usage_bytes: Bytes,
}

/// Something that the record cannot say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Gap {
    #[strum(
        to_string = "this node has no probes, so it sees neither who sends a signal nor short-lived processes"
    )]
    NoProbes,
    #[strum(
        to_string = "the probes dropped events, so a sender or some memory may have gone unseen"
    )]
    EventsDropped,
    #[strum(to_string = "the container's keeper died first, and most evidence with it")]
    KeeperDied,
    #[strum(to_string = "the node made no report, so nothing is known of how the command fared")]
    NoReport,
}
