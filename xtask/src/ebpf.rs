//! Builds the probes into the committed object, the same byte for byte on any machine.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Cmd, cmd};

use crate::host::Host;
use crate::tools;

const OBJECT: &str = "agent-ebpf/probes.o";
const TARGET: &str = "bpfel-unknown-none";

pub fn update(host: &Host) -> Result<()> {
    let object = build(host)?;
    // Writing the same bytes again would rebuild everything that embeds them.
    if !is_committed(host, &object) {
        host.sh.write_file(OBJECT, &object)?;
    }
    eprintln!("xtask: {OBJECT} is {} bytes", object.len());
    Ok(())
}

pub fn check(host: &Host) -> Result<()> {
    ensure!(
        is_committed(host, &build(host)?),
        "{OBJECT} is not what this compiler makes of its source: \
         run `cargo xtask ebpf` and commit the result"
    );
    Ok(())
}

fn is_committed(host: &Host, object: &[u8]) -> bool {
    host.sh.read_binary_file(OBJECT).is_ok_and(|committed| committed == object)
}

fn build(host: &Host) -> Result<Vec<u8>> {
    cargo(host, "build")?.run()?;
    let linked = host.target.join("ebpf").join(TARGET).join("probes/probes");
    // The linker has made BTF from the DWARF, which nothing else reads.
    Ok(cmd!(host.sh, "llvm-objcopy --strip-debug {linked} -").output()?.stdout)
}

/// A cargo subcommand aimed at the probes.
pub fn cargo<'a>(host: &'a Host, subcommand: &str) -> Result<Cmd<'a>> {
    tools::bpf_linker(host)?;
    let rust_src = tools::rust_src(host)?;
    // Atomics that return the old value came with v3.
    let mut rustflags = vec!["-Ctarget-cpu=v3".to_owned(), "-Clink-arg=--btf".to_owned()];
    // BTF names source files, so hide where they lie. The last match wins.
    let registries =
        host.sh.read_dir(Path::new(&host.sh.var("CARGO_HOME")?).join("registry/src"))?;
    let remaps = [(&host.checkout, "."), (&rust_src, "/library")]
        .into_iter()
        .chain(registries.iter().map(|registry| (registry, "/crates")));
    rustflags.extend(remaps.map(|(dir, to)| format!("--remap-path-prefix={}={to}", dir.display())));
    let cargo = cmd!(host.sh, "cargo {subcommand} --locked --target {TARGET} --profile probes")
        .args(["--package", "heddle-agent-ebpf", "--bin", "probes", "--features", "probes"])
        .arg("-Zbuild-std=core")
        .env("CARGO_TARGET_DIR", host.target.join("ebpf"))
        .env("CARGO_ENCODED_RUSTFLAGS", rustflags.join("\x1f"))
        .env("RUSTC_WRAPPER", host.checkout.join("xtask/rustc-wrapper"))
        // No `core` is shipped for this target, and building one is an unstable feature.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", rust_src);
    Ok(cargo)
}
