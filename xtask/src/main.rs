//! `cargo xtask`: Heddle's build, test and benchmark tasks.

mod deb;
mod ebpf;
mod failures;
mod fuzz;
mod host;
mod python;
mod snapshot;
mod steps;
mod tally;
mod test;
mod tools;
mod vm;

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use clap::Parser;
use xshell::cmd;

use crate::host::Host;

/// Builds, tests and measures Heddle, first installing any tool that is missing.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build, then do `heddle run` with the arguments that follow
    Run,
    /// Run every check: probes, lints, unit, end-to-end, Python, install, package and VM tests
    Test,
    /// Build the Debian package and the tarball into target/dist
    Deb(deb::Options),
    /// Rebuild the probes into agent-ebpf/probes.o
    Ebpf {
        /// Change nothing, and fail if the object is stale
        #[arg(long)]
        check: bool,
    },
    /// Write the generated references, the surfaces in compat/, and this version's samples
    Snapshot,
    /// Run the end-to-end tests in a VM, under systemd with full cgroup v2
    Vm(vm::Options),
    /// Fuzz every parser and decoder, guided by coverage
    Fuzz(fuzz::Options),
    /// Run the scheduler's simulation on many more seeds than the unit tests do
    Simulate {
        #[arg(value_name = "FROM..TO", default_value = "0..20000")]
        seeds: String,
    },
    /// Build, then run the benchmarks as root and write their rows in docs/performance.md
    Bench,
    /// Build, then run a load through faults as root, with the arguments that follow
    Chaos,
}

fn main() -> Result<()> {
    let args: Vec<_> = env::args_os().collect();
    // The parser never sees arguments meant for another program: it would eat their `--`.
    let (ours, theirs) = match args.get(1) {
        Some(task) if task == "run" || task == "bench" || task == "chaos" => args.split_at(2),
        _ => args.split_at(args.len()),
    };
    let task = Task::parse_from(ours);
    let host = Host::new()?;
    forget_own_package();
    match task {
        Task::Run => {
            cmd!(host.sh, "cargo build --release --locked --package heddle").quiet().run()?;
            exec(Command::new(host.target.join("release/heddle")).arg("run").args(theirs))
        }
        Task::Test => test::all(&host)?.conclude(),
        Task::Deb(options) => deb::run(&host, &options),
        Task::Ebpf { check: true } => ebpf::check(&host),
        Task::Ebpf { check: false } => ebpf::update(&host),
        Task::Snapshot => snapshot::run(&host),
        Task::Vm(options) => vm::run(&host, &options)?.conclude(),
        Task::Fuzz(options) => fuzz::run(&host, &options),
        Task::Simulate { seeds } => {
            let test = cmd!(host.sh, "cargo test --release --locked --package heddle-scheduler");
            Ok(test.args(["--lib", "simulation"]).env("HEDDLE_SEEDS", seeds).run()?)
        }
        Task::Chaos => {
            tools::for_end_to_end(&host)?;
            let chaos = host.build_complete(&["heddle", "workload", "chaos"])?.join("chaos");
            exec(Command::from(host.as_root(chaos)?).args(theirs))
        }
        Task::Bench => {
            host.require("bwrap", &["bubblewrap"])?;
            host.require("javac", &["default-jdk-headless"])?;
            host.apt_install(&["curl", "iproute2", "python3-venv"])?;
            host.require("cc", &["gcc", "libc6-dev"])?;
            let bench = host.build_complete(&["heddle", "workload", "bench"])?.join("bench");
            exec(Command::from(host.as_root(bench)?).args(theirs))
        }
    }
}

/// Some build scripts watch these, and would rebuild all that depends on them whenever a task
/// followed a plain `cargo build`.
#[allow(unsafe_code)]
fn forget_own_package() {
    let is_ours =
        |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_ours)) {
        // SAFETY: no other thread has been started yet.
        unsafe { env::remove_var(name) };
    }
}

fn exec(command: &mut Command) -> Result<()> {
    Err(command.exec()).with_context(|| format!("cannot run {}", command.get_program().display()))
}
