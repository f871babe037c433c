//! Every check, in order. A failure does not stop the steps after it.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, cmd};

use crate::host::Host;
use crate::tally::Tally;
use crate::{ebpf, tools, vm};

pub fn all(host: &Host) -> Tally {
    let sh = &host.sh;
    let fatal = ["--", "--deny", "warnings"];
    let clippy = cmd!(sh, "cargo clippy --locked --workspace --all-targets {fatal...}");
    let git_url = format!("file://{}", host.checkout.display());

    let mut steps = Steps::default();
    steps.check("probes are fresh", || ebpf::check(host));
    steps.check("rustfmt", || Ok(cmd!(sh, "cargo fmt --all --check").run()?));
    steps.check("clippy", || Ok(clippy.run()?));
    steps.check("clippy on the probes", || Ok(ebpf::cargo(host, "clippy")?.args(fatal).run()?));
    steps.suite("unit tests", || unit(host));
    steps.suite("end-to-end tests", || end_to_end(host));
    steps.check("install from a path", || install(host, &["--path", "cli"]));
    steps.check("install from git", || install(host, &["--git", &git_url, "heddle"]));
    steps.suite("VM tests", || vm::run(host, &vm::Options::default())?.nonempty());

    println!("\n{}", steps.summary);
    steps.total
}

#[derive(Default)]
struct Steps {
    total: Tally,
    summary: String,
}

impl Steps {
    /// A step that counts as one test.
    fn check(&mut self, name: &str, run: impl FnOnce() -> Result<()>) {
        self.suite(name, || run().map(|()| Tally::PASSED));
    }

    fn suite(&mut self, name: &str, run: impl FnOnce() -> Result<Tally>) {
        println!("\n== {name}");
        let started = Instant::now();
        let tally = run().unwrap_or_else(|error| {
            eprintln!("xtask: {error:#}");
            Tally::FAILED
        });
        let verdict = if tally.is_good() { "ok" } else { "FAILED" };
        self.summary += &format!("{verdict:6} {:4} s  {name}\n", started.elapsed().as_secs());
        self.total += tally;
    }
}

fn unit(host: &Host) -> Result<Tally> {
    let (totals, success) =
        stream(cmd!(host.sh, "cargo test --locked --workspace --no-fail-fast"))?;
    let mut sum = Tally::default();
    totals.into_iter().for_each(|total| sum += total);
    sum.with_exit(success).nonempty()
}

fn end_to_end(host: &Host) -> Result<Tally> {
    host.require("jq", &["jq"])?;
    host.apt_install(&["curl", "iproute2", "openssl", "python3-venv", "zip", "zstd"])?;
    tools::grpcurl(host)?;
    tools::seaweedfs(host)?;
    let e2e = host.build_release(&["heddle", "heddle-tests"])?.join("e2e");
    let (totals, success) = stream(host.as_root(e2e)?)?;
    totals.last().copied().unwrap_or_default().with_exit(success).nonempty()
}

/// Runs a test runner, and returns the totals that it printed and whether it succeeded.
fn stream(runner: Cmd) -> Result<(Vec<Tally>, bool)> {
    let mut child = Command::from(runner).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let lines = BufReader::new(child.stdout.take().context("no pipe")?).split(b'\n');
    let totals = lines.map_while(Result::ok).filter_map(|line| Tally::relay("", &line)).collect();
    Ok((totals, child.wait()?.success()))
}

/// Installs Heddle outside the checkout, as a user would, and has it run a job.
fn install(host: &Host, source: &[&str]) -> Result<()> {
    let sh = &host.sh;
    let root = sh.create_temp_dir()?;
    let root = root.path();
    cmd!(sh, "cargo install --locked --root {root} {source...}").run()?;

    let _dir = sh.push_dir(root);
    let _home = sh.push_env("HEDDLE_HOME", root.join("home"));
    let output = cmd!(sh, "{root}/bin/heddle run -- /bin/echo hello").read();
    let stopped = cmd!(sh, "{root}/bin/heddle local stop").run();
    let output = output?;
    ensure!(output == "hello", "the job printed {output:?} instead of \"hello\"");
    Ok(stopped?)
}
