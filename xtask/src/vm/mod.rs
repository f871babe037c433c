//! Runs the end-to-end tests, or a script, in a throwaway VM on each kernel.

mod disks;
mod machine;

use std::thread;
use std::time::Instant;

use anyhow::Result;
use clap::{Args, ValueEnum};

use self::machine::Machine;
use crate::host::Host;
use crate::tally::Tally;
use crate::tools;

/// Starts the guest's last line, which ends with the script's exit code.
const VERDICT: &str = "heddle-vm-exit-code=";

#[derive(Args, Default)]
pub struct Options {
    /// Boot only this kernel [default: both at once]
    #[arg(long)]
    kernel: Option<Kernel>,
    /// Run these commands as root instead of the tests, with the last release build on PATH
    #[arg(long, value_name = "COMMANDS", conflicts_with = "test_args")]
    shell: Option<String>,
    /// Filters and options for the test runner
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    test_args: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kernel {
    #[value(name = "6.1")]
    V6_1,
    #[value(name = "6.12")]
    V6_12,
}

impl Kernel {
    fn version(self) -> &'static str {
        match self {
            Self::V6_1 => "6.1",
            Self::V6_12 => "6.12",
        }
    }

    /// The Debian package that depends on the newest image.
    fn metapackage(self) -> &'static str {
        match self {
            Self::V6_1 => "linux-image-cloud-amd64",
            Self::V6_12 => "linux-image-6.12-cloud-amd64",
        }
    }
}

pub fn run(host: &Host, options: &Options) -> Result<Tally> {
    let script = match &options.shell {
        Some(commands) => commands.clone(),
        None => {
            host.build_release(&["heddle", "heddle-tests"])?;
            options
                .test_args
                .iter()
                .fold("exec e2e".to_owned(), |line, arg| line + " " + &quote(arg))
        }
    };
    let built = ["heddle", "workload", "e2e"].map(|name| host.target.join("release").join(name));
    let mut programs: Vec<_> = built.into_iter().filter(|program| program.exists()).collect();
    programs.push(tools::grpcurl(host)?);

    let ci = host.sh.var("CI").map_or(String::new(), |ci| format!("export CI={}", quote(&ci)));
    let work = host.sh.create_temp_dir()?;
    let disks = disks::prepare(host, work.path(), &programs, &format!("{ci}\n{script}\n"))?;

    let kernels = options.kernel.as_ref().map_or(Kernel::value_variants(), std::slice::from_ref);
    let machines = kernels.iter().map(|&kernel| Ok((kernel, Machine::new(host, kernel, &disks)?)));
    let machines = machines.collect::<Result<Vec<_>>>()?;
    let is_script = options.shell.is_some();
    let boot = |(kernel, machine)| thread::spawn(move || judge(kernel, machine, is_script));
    let mut total = Tally::default();
    for running in machines.into_iter().map(boot).collect::<Vec<_>>() {
        total += running.join().unwrap_or(Tally::FAILED);
    }
    Ok(total)
}

/// A script counts as one test.
fn judge(kernel: Kernel, machine: Machine, is_script: bool) -> Tally {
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
