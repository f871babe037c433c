//! Heddle's benchmarks. Run as root on a quiet machine, with `heddle` and `workload` beside this
//! program. A missed target is a result, not a failure.

#![allow(clippy::unwrap_used, reason = "as in the harness, whatever goes wrong is a panic")]

mod allocations;
mod backlog;
mod cache;
mod cold_archive;
mod dags;
mod grants;
mod idle;
mod overshoot;
mod peers;
mod probes;
mod python_tasks;
mod reaction;
mod report;
mod rounds;
mod shuffle;
mod start;
mod stats;
mod tasks;
mod why;

use std::path::PathBuf;
use std::time::Instant;
use std::{fmt, panic};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use heddle_tests::Stage;
use nix::sys::stat::{Mode, umask};
use nix::unistd::geteuid;
use serde::{Deserialize, Serialize};

use crate::report::{Report, Reports};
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
    /// The folder of the `performance.md` in which to replace their rows [default: docs, or none
    /// with --quick]
    #[arg(long, value_name = "DIR")]
    docs: Option<PathBuf>,
}

/// In the table's order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
enum Benchmark {
    /// Tasks a second in warm containers, against `xargs` and HyperQueue
    Warm,
    /// Tasks a second without reuse, against bubblewrap
    Fresh,
    /// Starting a container, against bubblewrap
    Start,
    /// No-op Python tasks a second, against Dask
    PythonTasks,
    /// How far a runaway gets, against Dask's nanny and a poll
    Overshoot,
    /// From passing the memory limit to SIGTERM
    Reaction,
    /// What the probes cost a page fault and a C build
    Probes,
    /// What an idle node and a thousand idle containers cost
    Idle,
    /// Allocations a second through gRPC, with simulated agents and masters
    Grants,
    /// The resource manager alone: allocations a second, and how their cost scales
    Allocations,
    /// A job of many tasks against one of a tenth as many, and a million that wait
    Backlog,
    /// Hits and misses in a cache, against one with a tenth of the entries
    CacheSize,
    /// `heddle why` among many records, against a tenth as many
    Why,
    /// What a resource that is already cached adds to a start
    CacheHit,
    /// Fetching and unpacking a large archive, against `curl | tar` and `sync`
    ColdArchive,
    /// Short tasks in a DAG, against the same under `heddle map`
    Dag,
    /// The scheduler's memory for a wide scatter-gather edge, against other shapes
    Edges,
    /// Bytes a second across a scatter-gather edge, against `cp`
    Shuffle,
    /// Command, Python and JVM tasks with reuse, against without
    Reuse,
}

impl fmt::Display for Benchmark {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.to_possible_value().unwrap().get_name())
    }
}

fn main() -> Result<()> {
    let Options { names, quick, docs } = Options::parse();
    ensure!(geteuid().is_root(), "the benchmarks must run as root");
    umask(Mode::from_bits_truncate(0o022));
    let _stage = Stage::set();

    let effort = if quick { Effort::Quick } else { Effort::Full };
    let docs = docs.or(effort.pick(Some("docs".into()), None));
    let (blank, mut reports, mut failed) = (Report::blank(), Reports::new(), Vec::new());
    let mut names = if names.is_empty() { Benchmark::value_variants().to_vec() } else { names };
    // These leave this process large, and whatever it started after them would seem slow.
    names.sort_by_key(|name| matches!(name, Benchmark::Grants | Benchmark::Allocations));
    for name in names {
        let run = match name {
            Benchmark::Warm => tasks::warm,
            Benchmark::Fresh => tasks::fresh,
            Benchmark::Start => start::run,
            Benchmark::PythonTasks => python_tasks::run,
            Benchmark::Overshoot => overshoot::run,
            Benchmark::Reaction => reaction::run,
            Benchmark::Probes => probes::run,
            Benchmark::Idle => idle::run,
            Benchmark::Grants => grants::run,
            Benchmark::Allocations => allocations::run,
            Benchmark::Backlog => backlog::run,
            Benchmark::CacheSize => cache::size,
            Benchmark::Why => why::run,
            Benchmark::CacheHit => cache::hit,
            Benchmark::ColdArchive => cold_archive::run,
            Benchmark::Dag => dags::rate,
            Benchmark::Edges => dags::edges,
            Benchmark::Shuffle => shuffle::run,
            Benchmark::Reuse => dags::reuse,
        };
        eprint!("bench: {name} ... ");
        let (started, mut report) = (Instant::now(), blank.clone());
        if panic::catch_unwind(panic::AssertUnwindSafe(|| run(effort, &mut report))).is_err() {
            report.row("The benchmark itself", "**failed**".into());
            failed.push(name.to_string());
        }
        eprintln!("{} s", started.elapsed().as_secs());
        // At once, so that an interrupted run keeps what it has finished.
        if let Some(docs) = &docs {
            report::publish(docs, name, &report)?;
        }
        reports.insert(name, report);
    }
    print!("{}", report::table(&reports, effort));
    ensure!(failed.is_empty(), "these benchmarks failed: {}", failed.join(", "));
    Ok(())
}
