//! The audit record of a container's end, and the hash chains that hold such records.

mod chain;
mod evidence;
mod filter;
mod record;
mod retention;
mod sizing;
mod tasks;

pub use chain::{Chain, Flaw, Head, Link, Sealed, Verifier};
pub use evidence::{
    CpuUse, Evidence, ExitedProcess, MemoryUse, OutsideSignal, Pressure, Process, Sample, Sender,
};
pub use record::{
    Decider, Gap, Job, LaunchFailure, Memory, OutputSize, PeakSource, ProcessEnd, Record, Results,
    Settings, Spared, Timeline, Warning,
};
pub use retention::Retention;
pub use sizing::round_up;
pub use tasks::{Attempt, Dirt, TaskRun, Tasks};
