//! Runs the end-to-end tests, the package's test or a script in a throwaway VM on each kernel.

mod disks;
mod kernel;
mod machine;

use std::path::{Path, PathBuf};
use std::thread;
use std::time::Instant;

use anyhow::Result;
use clap::{Args, ValueEnum};

use self::kernel::Kernel;
use self::machine::Machine;
use crate::host::{Host, TESTED};
use crate::tally::Tally;
use crate::{deb, tools};

#[derive(Args, Default)]
pub struct Options {
    /// Boot only this kernel [default: both, which share the tests; 6.1 for the package]
    #[arg(long)]
    kernel: Option<Kernel>,
    /// Run these commands as root instead of the tests, with the last release build on PATH
    #[arg(long, value_name = "COMMANDS", conflicts_with = "test_args")]
    shell: Option<String>,
    /// Take the Debian package through an upgrade, steps of the clock and a power cut instead
    #[arg(long, conflicts_with = "test_args")]
    package: bool,
    /// Use the `heddle`, `workload` and `e2e` in this folder instead of building them
    #[arg(long, value_name = "DIR")]
    programs: Option<PathBuf>,
    /// Filters and options for the test runner
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    test_args: Vec<String>,
}

impl Options {
    pub fn suite(programs: &Path, package: bool) -> Self {
        Self { programs: Some(programs.into()), package, ..Self::default() }
    }
}

/// Gets all that a run needs but the programs.
pub fn fetch(host: &Host) -> Result<()> {
    let _qemu = machine::qemu(host)?;
    for &kernel in Kernel::value_variants() {
        kernel.image(host)?;
    }
    disks::root(host).map(drop)
}

pub fn run(host: &Host, options: &Options) -> Result<Tally> {
    let programs = match &options.programs {
        Some(programs) => std::path::absolute(programs)?,
        None if options.shell.is_some() => host.target.join("release"),
        None => host.build_complete(&TESTED)?,
    };
    let work = host.sh.create_temp_dir()?;
    let (mut payload, suite) = if options.package {
        let tree = deb::Tree::new(host, &programs)?;
        let old = tree.deb(work.path(), deb::VERSION)?;
        let new = tree.deb(work.path(), &format!("{}+next", deb::VERSION))?;
        (vec![old, new], host.sh.read_file("tests/package.sh")?)
    } else {
        let filters: Vec<_> = options.test_args.iter().map(|arg| quote(arg)).collect();
        let payload = vec![programs.join("heddle"), programs.join("e2e"), tools::grpcurl(host)?];
        (payload, format!("exec e2e {}", filters.join(" ")))
    };
    payload.push(programs.join("workload"));
    payload.retain(|file| file.exists());

    let script = options.shell.as_ref().unwrap_or(&suite);
    let ci = host.sh.var("CI").map_or(String::new(), |ci| format!("export CI={}", quote(&ci)));
    let disks = disks::prepare(host, work.path(), &payload, &format!("{ci}\n{script}\n"))?;

    let kernels = match &options.kernel {
        Some(kernel) => std::slice::from_ref(kernel),
        None if options.package => &[Kernel::Old],
        None => Kernel::value_variants(),
    };
    let machine = |&kernel: &Kernel| {
        let share = if kernels.len() > 1 { kernel.share() } else { "" };
        let settings = format!("systemd.setenv=HEDDLE_TEST_SHARE={share}");
        let mut machine = Machine::new(host, kernel, &disks, &settings)?;
        if !options.package {
            machine.forbid_reboots();
        }
        Ok(machine)
    };
    let machines = kernels.iter().map(machine).collect::<Result<Vec<_>>>()?;
    let is_script = options.shell.is_some();
    let boot = |machine| thread::spawn(move || judge(machine, is_script));
    let mut total = Tally::default();
    for running in machines.into_iter().map(boot).collect::<Vec<_>>() {
        total += running.join().unwrap_or(Tally::FAILED);
    }
    Ok(total)
}

/// A script counts as one test.
fn judge(machine: Machine, is_script: bool) -> Tally {
    let kernel = machine.kernel;
    println!("kernel {}: booting", kernel.version());
    let started = Instant::now();
    let tally = match machine.run() {
        Ok((_, true)) if is_script => Tally::PASSED,
        Ok((tally, success)) => tally.with_exit(success),
        Err(error) => {
            eprintln!("xtask: {error:#}");
            Tally::FAILED
        }
    };
    let verdict = if tally.is_good() { "ok" } else { "FAILED" };
    println!("kernel {}: {verdict} after {} s", kernel.version(), started.elapsed().as_secs());
    tally
}

fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
