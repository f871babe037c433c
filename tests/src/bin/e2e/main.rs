//! Heddle's end-to-end tests. Run as root, with `heddle` and `workload` beside this program.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

#[macro_use]
mod case;

mod audit;
mod bounds;
mod causes;
mod commands;
mod daemons;
mod dags;
mod evidence;
mod failover;
mod files;
mod import;
mod isolation;
mod killing;
mod launch;
mod limits;
mod local;
mod map;
mod memory;
mod monitoring;
mod restarts;
mod reuse;
mod samples;
mod secure;
mod senders;
mod sharing;
mod shuffle;
mod streams;
mod survival;
mod tampering;
mod tenants;

use std::process::ExitCode;

use heddle_tests::{Stage, host};
use libtest_mimic::Arguments;
use nix::sys::stat::{Mode, umask};
use nix::unistd::geteuid;

fn main() -> ExitCode {
    let args = Arguments::from_args();
    umask(Mode::from_bits_truncate(0o022));
    let _stage = (geteuid().is_root() && !args.list).then(Stage::set);

    let topics = [
        launch::cases,
        streams::cases,
        isolation::cases,
        tenants::cases,
        commands::cases,
        local::cases,
        killing::cases,
        memory::cases,
        causes::cases,
        senders::cases,
        evidence::cases,
        audit::cases,
        tampering::cases,
        restarts::cases,
        daemons::cases,
        limits::cases,
        bounds::cases,
        survival::cases,
        files::cases,
        map::cases,
        sharing::cases,
        import::cases,
        reuse::cases,
        shuffle::cases,
        dags::cases,
        secure::cases,
        failover::cases,
        samples::cases,
        monitoring::cases,
    ];
    let (alone, together): (Vec<_>, _) =
        topics.iter().flat_map(|cases| cases()).partition(|case| case.alone);
    let one_by_one = Arguments { test_threads: Some(1), ..args.clone() };
    // Emulated CPUs take turns on one real one, so company would gain nothing.
    let in_company = if host::in_vm() { &one_by_one } else { &args };

    let (mut passed, mut failed, mut skipped) = (0, 0, 0);
    for (args, cases) in [(in_company, together), (&one_by_one, alone)] {
        let trials = cases.into_iter().flat_map(case::Case::into_trials).collect();
        let conclusion = libtest_mimic::run(args, trials);
        passed += conclusion.num_passed;
        failed += conclusion.num_failed;
        skipped += conclusion.num_ignored;
    }
    if !args.list {
        println!("{passed} passed, {failed} failed, {skipped} skipped");
    }
    let in_ci = std::env::var("CI").is_ok_and(|ci| ci == "true");
    ExitCode::from(u8::from(failed > 0 || (in_ci && skipped > 0)))
}
