//! The ways in which a container ends.

use std::{fmt, str::FromStr};

use nix::sys::signal::Signal as Named;
use serde::{Deserialize, Serialize};

use crate::{ParseError, serde_as_text};

/// Why a container ended.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Cause {
    /// The command ended by itself, with any code.
    Exited,
    /// It passed its own memory limit, whoever carried out the kill.
    MemoryLimit,
    VirtualMemoryLimit,
    /// The node, or a cgroup above the container, ran out of memory.
    NodeMemory,
    /// A process outside the container sent a fatal signal.
    ExternalSignal,
    /// A fault, or a fatal signal that came from the program itself.
    Crashed,
    Timeout,
    UserRequest,
    /// Its application's master asked for it.
    MasterRequest,
    /// The scheduler took its room back for someone with a better claim.
    Preempted,
    /// It was warm and is not to be used again, or was granted and never started.
    Released,
    /// Its application ended under it, as when the client's lease runs out.
    ApplicationFinished,
    /// The node fell silent, rebooted, or lost track of it.
    NodeLost,
    /// Its node had too few good disks to start it.
    DisksFailed,
    /// It wrote more logs than the node allows.
    LogLimit,
    /// Its work directory grew larger than the node allows.
    DiskLimit,
    /// One of its resources could not be had, so the command never started.
    LocalizationFailed,
    /// The command never started.
    LaunchFailed,
}

impl Cause {
    /// YARN's status for this cause, or `None` where the process's own code stands.
    pub fn status(self) -> Option<ExitStatus> {
        let status = match self {
            Self::Exited | Self::NodeMemory | Self::ExternalSignal | Self::Crashed => return None,
            Self::NodeLost | Self::Released => -100,
            Self::Preempted => -102,
            Self::VirtualMemoryLimit => -103,
            Self::MemoryLimit => -104,
            Self::Timeout | Self::MasterRequest => -105,
            Self::UserRequest => -106,
            Self::ApplicationFinished => -107,
            Self::DisksFailed => -101,
            Self::LogLimit | Self::DiskLimit => -109,
            Self::LocalizationFailed | Self::LaunchFailed => -1000,
        };
        Some(ExitStatus(status))
    }
}

/// A process's code, 128 plus the signal that ended it, or one of YARN's negative statuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExitStatus(pub i32);

impl fmt::Display for ExitStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A signal's number, real-time ones included. It is stored as that number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signal(pub i32);

impl Signal {
    pub const KILL: Self = Self(Named::SIGKILL as i32);

    /// Whether the kernel or the C library raises it when a program goes wrong.
    pub fn is_fault(self) -> bool {
        use Named::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
        matches!(
            self.0.try_into(),
            Ok(SIGABRT | SIGBUS | SIGFPE | SIGILL | SIGSEGV | SIGSYS | SIGTRAP)
        )
    }

    /// Whether a program normally brings it on itself: by a fault, a timer, a limit or a closed pipe.
    pub fn is_self_inflicted(self) -> bool {
        use Named::{SIGALRM, SIGPIPE, SIGPROF, SIGVTALRM, SIGXCPU, SIGXFSZ};
        self.is_fault()
            || matches!(
                self.0.try_into(),
                Ok(SIGALRM | SIGPIPE | SIGPROF | SIGVTALRM | SIGXCPU | SIGXFSZ)
            )
    }

    /// Whether a program can install a handler for it.
    pub fn can_be_handled(self) -> bool {
        (1..=64).contains(&self.0)
            && !matches!(self.0.try_into(), Ok(Named::SIGKILL | Named::SIGSTOP))
    }
}

impl FromStr for Signal {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let upper = text.trim().to_uppercase();
        let named = format!("SIG{}", upper.strip_prefix("SIG").unwrap_or(&upper)).parse::<Named>();
        let number = named.map(|signal| signal as i32).ok().or_else(|| upper.parse().ok());
        let hint = "write a name or a number, such as USR1 or 10";
        number
            .filter(|n| (1..=64).contains(n))
            .map(Self)
            .ok_or_else(|| ParseError::new(text, "a signal", hint))
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match Named::try_from(self.0) {
            Ok(signal) => f.pad(signal.as_str()),
            Err(_) => f.pad(&format!("signal {}", self.0)),
        }
    }
}

serde_as_text!(Cause);
