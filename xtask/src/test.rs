//! Every check, in order. A failure does not stop the steps after it.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, cmd};

use crate::host::{ALL_FEATURES, Host, TESTED};
use crate::tally::Tally;
use crate::{deb, ebpf, failures, python, tools, vm};

pub fn all(host: &Host) -> Tally {
    let sh = &host.sh;
    let fatal = ["--", "--deny", "warnings"];
    let clippy = cmd!(sh, "cargo clippy --locked --workspace --all-targets {ALL_FEATURES}");
    let git_url = format!("file://{}", host.checkout.display());
    let programs = &host.target.join("release");

    let mut steps = Steps::default();
    steps.check("protoc", || host.require_protoc());
    // Downloads need little CPU, and these steps need no download.
    let fetcher = host.clone();
    let fetching = thread::spawn(move || fetch(&fetcher));
    steps.check("rustfmt", || Ok(cmd!(sh, "cargo fmt --all --check").run()?));
    steps.check("clippy", || Ok(clippy.args(fatal).run()?));
    steps.check("release build", || host.build_complete(&TESTED).map(drop));
    let _ = fetching.join();

    steps.check("probes are fresh", || ebpf::check(host));
    steps.check("clippy on the probes", || Ok(ebpf::cargo(host, "clippy")?.args(fatal).run()?));
    steps.check("ruff", || python::ruff(host));
    steps.check("mypy", || python::mypy(host));
    steps.suite("unit tests", || unit(host));
    steps.suite("end-to-end tests", || end_to_end(host, programs));
    steps.suite("Python tests", || last_total(python::pytest(host, programs)?));
    steps.check("install from a path", || install(host, &["--path", "cli"]));
    steps.check("install from git", || install(host, &["--git", &git_url, "heddle"]));
    steps.check("package", || deb::distribute(host, programs));
    let in_vm = |package| vm::run(host, &vm::Options::suite(programs, package))?.nonempty();
    steps.suite("VM tests", || in_vm(false));
    steps.suite("package in the VM", || in_vm(true));

    println!("\n{}\n{}", failures::recap(), steps.summary);
    steps.total
}

/// Fills the cache. Whatever fails here is tried again, and reported, by the step that needs it.
fn fetch(host: &Host) {
    let _ = host.apt_install(&[&tools::LLVM_PACKAGES[..], &["dpkg-dev", "lintian"]].concat());
    let _ = tools::rust_src(host);
    let _ = tools::for_end_to_end(host);
    let _ = python::environment(host);
    let _ = python::spark(host);
    let _ = python::browser(host);
    let _ = vm::fetch(host);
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
    tools::for_end_to_end(host)?;
    let (totals, success) =
        stream(cmd!(host.sh, "cargo test --locked --workspace --no-fail-fast {ALL_FEATURES}"))?;
    let mut sum = Tally::default();
    totals.into_iter().for_each(|total| sum += total);
    sum.with_exit(success).nonempty()
}

fn end_to_end(host: &Host, programs: &Path) -> Result<Tally> {
    tools::for_end_to_end(host)?;
    last_total(host.as_root(programs.join("e2e"))?)
}

fn last_total(runner: Cmd) -> Result<Tally> {
    let (totals, success) = stream(runner)?;
    totals.last().copied().unwrap_or_default().with_exit(success).nonempty()
}

/// Runs a test runner, and returns the totals that it printed and whether it succeeded.
fn stream(runner: Cmd) -> Result<(Vec<Tally>, bool)> {
    let mut child = Command::from(runner).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let lines = BufReader::new(child.stdout.take().context("no pipe")?).split(b'\n');
    let totals = lines.map_while(Result::ok).filter_map(|line| Tally::relay("", &line)).collect();
    Ok((totals, child.wait()?.success()))
}

/// Installs Heddle outside the checkout, as a user with no `protoc` would, and has it run a job.
fn install(host: &Host, source: &[&str]) -> Result<()> {
    let sh = &host.sh;
    let root = sh.create_temp_dir()?;
    let root = root.path();
    // Unoptimised, it shares most of its dependencies with the unit tests.
    cmd!(sh, "cargo install --debug --locked --root {root} {source...}")
        .env("PROTOC", "/no/protoc")
        .run()?;

    let _dir = sh.push_dir(root);
    let _home = sh.push_env("HEDDLE_HOME", root.join("home"));
    let output = cmd!(sh, "{root}/bin/heddle run -- /bin/echo hello").read();
    let stopped = cmd!(sh, "{root}/bin/heddle local stop").run();
    let output = output?;
    ensure!(output == "hello", "the job printed {output:?} instead of \"hello\"");
    Ok(stopped?)
}
