//! What a container looked like when its end was decided. Every pid is the node's own.

use serde::{Deserialize, Serialize};

use super::ProcessEnd;
use crate::{Bytes, Signal, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    pub memory: Option<MemoryUse>,
    /// The largest processes that were alive, largest first.
    pub processes: Vec<Process>,
    /// How many were alive, listed or not.
    pub process_count: u32,
    /// Usage each time that it had moved by a step, oldest first. Only the latest 64 are kept.
    pub history: Vec<Sample>,
    /// The latest processes to end, and the largest of all that did.
    pub exited: Vec<ExitedProcess>,
    /// How many processes it ever had. `None` without probes.
    pub processes_started: Option<u64>,
    /// The latest signal that a process outside sent to one inside, even if it was survived.
    pub last_outside_signal: Option<OutsideSignal>,
    /// How often a fork or a new thread was refused at the pid limit.
    pub pids_refused: u64,
    /// Processes that were still there long after SIGKILL.
    pub outlasted_sigkill: Vec<Process>,
    pub cpu: Option<CpuUse>,
    pub pressure: Option<Pressure>,
    /// The last 4 KiB.
    pub stderr_tail: String,
}

/// Memory by kind. `None` is a kind that the host mode cannot see.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MemoryUse {
    /// What counts against the limit: anonymous, shared and kernel memory, each page once.
    pub usage_bytes: Bytes,
    pub anonymous_bytes: Bytes,
    pub shared_bytes: Bytes,
    pub kernel_bytes: Option<Bytes>,
    /// Page cache, which never counts.
    pub file_bytes: Bytes,
    /// Address space, which counts only under the virtual-memory check.
    pub virtual_bytes: Bytes,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    /// `None` for a process whose parent is the keeper.
    pub parent: Option<u32>,
    /// Cut short after about 1,024 characters.
    pub command: Vec<String>,
    /// The kernel's state letter.
    pub state: char,
    /// Its share of the usage.
    pub memory_bytes: Bytes,
}

/// A process that the probes saw end, however briefly it lived.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExitedProcess {
    #[serde(flatten)]
    pub end: ProcessEnd,
    /// The kernel's short name for it.
    pub command: String,
    pub started: Timestamp,
    pub ended: Timestamp,
    /// The kernel's figure: it includes mapped files, and what it shared with its parent before `exec`.
    pub max_resident_bytes: Bytes,
}

/// A process outside the container, as it was when it sent a signal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sender {
    pub pid: u32,
    pub uid: u32,
    /// Who logged in, whatever `sudo` came after. `None` if nobody did, as for a service.
    pub login_uid: Option<u32>,
    /// The kernel's short name for it.
    pub command: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutsideSignal {
    pub at: Timestamp,
    pub signal: Signal,
    pub sender: Sender,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub at: Timestamp,
    pub bytes: Bytes,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CpuUse {
    pub user_micros: u64,
    pub system_micros: u64,
    /// Time held back by its own cap. `None` without the CPU controller.
    pub throttled_micros: Option<u64>,
}

/// For how long at least one of its tasks was stalled, waiting for each resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pressure {
    pub cpu_micros: u64,
    pub memory_micros: u64,
    pub io_micros: u64,
}
