//! Runs the targets in `fuzz/` under libFuzzer, one after another.

use anyhow::{Result, ensure};
use xshell::cmd;

use crate::host::{ALL_FEATURES, Host};

#[derive(clap::Args)]
pub struct Options {
    /// Only the targets whose names hold this
    #[arg(default_value = "", hide_default_value = true)]
    name: String,
    /// How long each target runs
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
}

const OPTIMISED_ENGINE: &str = "--config=profile.dev.package.libfuzzer-sys.opt-level=2";
/// An input that takes more time or memory than this counts as a fault.
const BOUNDS: [&str; 3] = ["-timeout=10", "-rss_limit_mb=1024", "-max_len=8192"];

pub fn run(host: &Host, options: &Options) -> Result<()> {
    let sh = &host.sh;
    host.require_protoc()?;
    host.require("c++", &["g++"])?;
    // The whole workspace, so that the dependencies are those that the tests have built.
    cmd!(sh, "cargo build --locked --workspace --bin fuzz {ALL_FEATURES}")
        .args(["--features=heddle-fuzz/engine", OPTIMISED_ENGINE])
        .env("RUSTC_WORKSPACE_WRAPPER", host.checkout.join("fuzz/rustc-wrapper"))
        .run()?;
    let program = host.target.join("debug/fuzz");
    let all = cmd!(sh, "{program}").ignore_stderr().read()?;
    let chosen: Vec<_> = all.lines().filter(|name| name.contains(&options.name)).collect();
    ensure!(!chosen.is_empty(), "no target is named so. There are:\n{all}");

    let (time, mut failed) = (format!("-max_total_time={}", options.seconds), Vec::new());
    let words = host.checkout.join("fuzz/words.dict");
    for name in chosen {
        let _dir = sh.push_dir(sh.create_dir(host.target.join("fuzz").join(name))?);
        let fuzz = cmd!(sh, "{program} {BOUNDS...} {time} -dict={words} corpus");
        let fuzz = fuzz.env("HEDDLE_FUZZ", name);
        let output = fuzz.ignore_status().output()?;
        let log = String::from_utf8_lossy(&output.stderr);
        sh.write_file("log", &*log)?;
        if output.status.success() {
            println!("{name:20} {}", log.lines().last().unwrap_or_default());
        } else {
            println!("{name:20} FAILED: its log and input are in {}", sh.current_dir().display());
            failed.push(name);
        }
    }
    ensure!(failed.is_empty(), "faults were found in {}", failed.join(", "));
    Ok(())
}
