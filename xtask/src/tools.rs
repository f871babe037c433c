//! Finds the tools that the tasks need, and installs those that are missing.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::cmd;

use crate::host::Host;

const BPF_LINKER: &str = "0.13.0";
pub const LLVM_PACKAGES: [&str; 2] = ["llvm-22-dev", "libpolly-22-dev"];
const LLVM: &str = "/usr/lib/llvm-22";

/// Puts `bpf-linker` and LLVM's tools on `PATH`.
pub fn bpf_linker(host: &Host) -> Result<()> {
    host.apt_install(&LLVM_PACKAGES)?;
    host.prepend_path(&Path::new(LLVM).join("bin"))?;
    let dir = host.cached(&format!("bpf-linker-{BPF_LINKER}"), |dir| {
        let install = cmd!(host.sh, "cargo install bpf-linker --version {BPF_LINKER} --locked")
            .args(["--no-default-features", "--features", "llvm-22", "--root"])
            .arg(dir);
        Ok(install.env("LLVM_PREFIX", LLVM).env_remove("CARGO_TARGET_DIR").run()?)
    })?;
    host.prepend_path(&dir.join("bin"))
}

/// The standard library's source, for the compiler in use.
pub fn rust_src(host: &Host) -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let in_sysroot = Path::new(&cmd!(host.sh, "rustc --print sysroot").read()?).join(LIBRARY);
    if in_sysroot.exists() || cmd!(host.sh, "rustup component add rust-src").run().is_ok() {
        return Ok(in_sysroot);
    }
    let rustc = cmd!(host.sh, "rustc --version").read()?;
    let version = rustc.split(' ').nth(1).context("rustc printed no version")?;
    Ok(conda_forge(host, &format!("rust-src={version}"))?.join(LIBRARY))
}

pub fn grpcurl(host: &Host) -> Result<PathBuf> {
    on_path(host, "grpcurl", "grpcurl")
}

/// Puts on `PATH` whatever the end-to-end tests run.
pub fn for_end_to_end(host: &Host) -> Result<()> {
    host.require("jq", &["jq"])?;
    host.require("javac", &["default-jdk-headless"])?;
    host.apt_install(&[
        "curl",
        "iproute2",
        "libnss-systemd",
        "openssl",
        "python3-venv",
        "zip",
        "zstd",
    ])?;
    grpcurl(host)?;
    on_path(host, "weed", "seaweedfs")?;
    unpacked(host, "prometheus", "prometheus")?;
    unpacked(host, "etcd", "etcd-server")
}

/// Puts a Debian package's program on `PATH`. Installing it would start a service.
fn unpacked(host: &Host, program: &str, package: &str) -> Result<()> {
    if host.has(program) {
        return Ok(());
    }
    let dir = host.cached(package, |dir| host.apt_unpack(dir, &[package]))?;
    host.prepend_path(&dir.join("usr/bin"))
}

/// Puts a conda-forge package's program on `PATH`, and returns where it lies.
fn on_path(host: &Host, program: &str, package: &str) -> Result<PathBuf> {
    if let Some(found) = host.which(program) {
        return Ok(found);
    }
    let bin = conda_forge(host, package)?.join("bin");
    host.prepend_path(&bin)?;
    Ok(bin.join(program))
}

/// The prefix in which a conda-forge package is installed.
fn conda_forge(host: &Host, package: &str) -> Result<PathBuf> {
    let dir = host.cached(&package.replace('=', "-"), |dir| {
        ensure!(
            host.has("micromamba"),
            "install {package} yourself, or put micromamba on PATH to have it fetched"
        );
        let create = cmd!(host.sh, "micromamba create --yes --quiet --prefix {dir}/env");
        Ok(create.args(["--override-channels", "--channel", "conda-forge", package]).run()?)
    })?;
    Ok(dir.join("env"))
}
