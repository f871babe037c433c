//! Every check. Tests mostly wait, and compilers never do, so those get the CPU that tests leave.

use std::path::Path;
use std::sync::Once;
use std::{fs, panic, thread};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, cmd};

use crate::host::{ALL_FEATURES, Host, TESTED};
use crate::steps::{Steps, last_total, sum_of_totals};
use crate::tally::Tally;
use crate::{deb, ebpf, python, tools, vm};

/// How the end-to-end runner marks the tests that need a quiet machine.
const ALONE: &str = "[alone]";

pub fn all(host: &Host) -> Result<Tally> {
    host.require_protoc()?;
    let (sh, programs) = (&host.sh, &host.target.join("release"));
    let (fetched, prefix) = (&Once::new(), sh.create_temp_dir()?);
    let prefix = prefix.path();
    let in_vm = |package| vm::run(host, &vm::Options::suite(programs, package));
    let end_to_end = |filter: &[&str]| {
        tools::for_end_to_end(host)?;
        last_total(host.as_root(programs.join("e2e"))?.args(filter))
    };

    let mut steps = Steps::default();
    let compiled = thread::scope(|scope| {
        let (fetcher, compiler) = (host.clone(), host.clone());
        scope.spawn(move || fetched.call_once(|| fetch(&fetcher)));
        let compiling = scope.spawn(move || compile(&compiler, fetched, prefix));

        let built = [&TESTED[..], &["chaos"]].concat();
        steps.check("release build", || host.build_complete(&built).map(drop));
        fetched.wait();
        steps.check("ruff", || python::ruff(host));
        steps.check("mypy", || python::mypy(host));
        steps.suite("end-to-end tests", || end_to_end(&["--skip", ALONE]));
        steps.suite("Python tests", || last_total(python::pytest(host, programs)?));
        steps.check("package", || deb::distribute(host, programs));
        steps.suite("package in the VM", || in_vm(true));
        steps.suite("VM tests", || in_vm(false));
        compiling.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
    });

    // From here on, nothing else runs.
    steps.suite("unit tests", || {
        tools::for_end_to_end(host)?;
        sum_of_totals(unit_tests(host).arg("--no-fail-fast"))
    });
    steps.suite("end-to-end tests that run alone", || end_to_end(&[ALONE]));
    steps.suite("a load through faults", || {
        tools::for_end_to_end(host)?;
        last_total(host.as_root(programs.join("chaos"))?)
    });
    for source in ["path", "git"] {
        steps.check(&format!("a job, installed by {source}"), || {
            run_a_job(host, &prefix.join(source))
        });
    }
    steps.merge("In the CPUs' spare time:", compiled);
    Ok(steps.sum_up())
}

/// Fills the cache. Whatever fails here is tried again, and reported, by the step that needs it.
fn fetch(host: &Host) {
    let _ = host.apt_install(&[&tools::LLVM_PACKAGES[..], &deb::TOOLS, &["lintian"]].concat());
    let _ = tools::rust_src(host);
    let _ = tools::for_end_to_end(host);
    let _ = python::environment(host);
    let _ = python::spark(host);
    let _ = python::browser(host);
    let _ = vm::fetch(host);
}

/// The steps that only compute. They may be starved, so none of them may have a deadline.
fn compile(host: &Host, fetched: &Once, prefix: &Path) -> Steps {
    let (sh, fatal) = (&host.sh, ["--", "--deny", "warnings"]);
    if let Err(error) = give_way(host) {
        eprintln!("xtask: the compilers will compete with the tests: {error:#}");
    }
    sh.set_var("CARGO_TERM_QUIET", "true");
    let clippy = cmd!(sh, "cargo clippy --locked --workspace --all-targets {ALL_FEATURES}")
        // Nothing is linked, so libFuzzer itself need not be compiled.
        .arg("--features=heddle-fuzz/engine")
        .env("CUSTOM_LIBFUZZER_PATH", "/no/libfuzzer.a");
    // As for a user with no `protoc`. Unoptimised, it shares most dependencies with the unit tests.
    let install = |source: &str, place: &str| {
        let install = cmd!(sh, "cargo install --debug --locked --{source} {place} heddle");
        Ok(install.arg("--root").arg(prefix.join(source)).env("PROTOC", "/no/protoc").run()?)
    };

    let mut steps = Steps::default();
    steps.check("rustfmt", || Ok(cmd!(sh, "cargo fmt --all --check").run()?));
    steps.check("clippy", || Ok(clippy.args(fatal).run()?));
    steps.check("unit tests' build", || Ok(unit_tests(host).arg("--no-run").run()?));
    steps.check("install by path", || install("path", "cli"));
    steps
        .check("install by git", || install("git", &format!("file://{}", host.checkout.display())));
    fetched.wait();
    steps.check("probes are fresh", || ebpf::check(host));
    steps.check("clippy on the probes", || Ok(ebpf::cargo(host, "clippy")?.args(fatal).run()?));
    steps
}

/// Gives the lowest priority to this thread alone, and to the programs that it starts.
fn give_way(host: &Host) -> Result<()> {
    let thread = fs::read_link("/proc/thread-self")?;
    let id = thread.file_name().context("this thread has no id")?;
    Ok(cmd!(host.sh, "renice -n 19 -p {id}").quiet().ignore_stdout().run()?)
}

fn unit_tests(host: &Host) -> Cmd<'_> {
    cmd!(host.sh, "cargo test --locked --workspace {ALL_FEATURES}")
}

/// With the Heddle that was installed in `prefix`, away from the checkout.
fn run_a_job(host: &Host, prefix: &Path) -> Result<()> {
    let sh = &host.sh;
    let _dir = sh.push_dir(prefix);
    let _home = sh.push_env("HEDDLE_HOME", prefix.join("home"));
    let output = cmd!(sh, "{prefix}/bin/heddle run -- /bin/echo hello").read();
    let stopped = cmd!(sh, "{prefix}/bin/heddle local stop").run();
    let output = output?;
    ensure!(output == "hello", "the job printed {output:?} instead of \"hello\"");
    Ok(stopped?)
}
