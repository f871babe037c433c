//! Heddle's benchmarks. Run as root on a quiet machine, with `heddle` and `workload` beside this
//! program. A missed target is a result, not a failure.

#![allow(clippy::unwrap_used, reason = "as in the harness, whatever goes wrong is a panic")]

mod allocations;
mod cache_hit;
mod cold_archive;
mod dags;
mod grants;
mod idle;
mod peers;
mod probes;
mod python_tasks;
mod reaction;
mod report;
mod rounds;
mod start;
mod stats;
mod tasks;
mod why;

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use heddle_tests::Stage;
use nix::sys::stat::{Mode, umask};
use nix::unistd::geteuid;

use crate::report::Report;
use crate::rounds::Effort;

/// Measures Heddle against its peers and targets, and prints a Markdown table.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// The benchmarks to run [default: all]
    names: Vec<Benchmark>,
    /// Only check that they work: few rounds, small sizes and no verdicts
    #[arg(long)]
    quick: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Benchmark {
    /// Starting a container, against bubblewrap
    Start,
    /// From passing the memory limit to SIGTERM, and a runaway's overshoot
    Reaction,
    /// What the probes cost a page fault and a C build
    Probes,
    /// `heddle why` among a million records, against a thousand
    Why,
    /// What a thousand idle containers cost
    Idle,
    /// What a resource that is already cached adds to a start
    CacheHit,
    /// Fetching and unpacking a large archive, against `curl | tar` and `sync`
    ColdArchive,
    /// The resource manager alone: allocations a second, and how their cost scales
    Allocations,
    /// Allocations a second through gRPC, with simulated agents and masters
    Grants,
    /// Tasks a second in warm containers, against `xargs` and HyperQueue
    Warm,
    /// Tasks a second without reuse, against bubblewrap
    Fresh,
    /// A million tasks, against a hundred thousand
    Million,
    /// No-op Python tasks a second, against Dask
    PythonTasks,
    /// Short tasks in a DAG, against the same under `heddle map`
    Dag,
    /// The scheduler's memory for a wide scatter-gather edge, against other shapes
    Edges,
    /// Command, Python and JVM tasks with reuse, against without
    Reuse,
}

fn main() -> Result<()> {
    let Options { names, quick } = Options::parse();
    ensure!(geteuid().is_root(), "the benchmarks must run as root");
    umask(Mode::from_bits_truncate(0o022));
    let _stage = Stage::set();

    let effort = if quick { Effort::Quick } else { Effort::Full };
    let mut report = Report::new(effort);
    for name in if names.is_empty() { Benchmark::value_variants() } else { &names } {
        let run = match name {
            Benchmark::Start => start::run,
            Benchmark::Reaction => reaction::run,
            Benchmark::Probes => probes::run,
            Benchmark::Why => why::run,
            Benchmark::Idle => idle::run,
            Benchmark::CacheHit => cache_hit::run,
            Benchmark::ColdArchive => cold_archive::run,
            Benchmark::Allocations => allocations::run,
            Benchmark::Grants => grants::run,
            Benchmark::Warm => tasks::warm,
            Benchmark::Fresh => tasks::fresh,
            Benchmark::Million => tasks::million,
            Benchmark::PythonTasks => python_tasks::run,
            Benchmark::Dag => dags::rate,
            Benchmark::Edges => dags::edges,
            Benchmark::Reuse => dags::reuse,
        };
        eprint!("bench: {name:?} ... ");
        let started = Instant::now();
        run(effort, &mut report);
        eprintln!("{} s", started.elapsed().as_secs());
    }
    print!("{report}");
    Ok(())
}
