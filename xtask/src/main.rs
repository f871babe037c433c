//! `cargo xtask`: Heddle's build, test and benchmark tasks.

mod ebpf;
mod host;
mod tools;

use anyhow::Result;
use clap::Parser;

use crate::host::Host;

/// Builds, tests and measures Heddle, first installing any tool that is missing.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Rebuild the probes into agent-ebpf/probes.o
    Ebpf {
        /// Change nothing, and fail if the object is stale
        #[arg(long)]
        check: bool,
    },
}

fn main() -> Result<()> {
    let host = Host::new()?;
    match Task::parse() {
        Task::Ebpf { check: true } => ebpf::check(&host),
        Task::Ebpf { check: false } => ebpf::update(&host),
    }
}
