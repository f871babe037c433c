//! The linters and tests of the Python code, which run from a cached virtual environment.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Cmd, cmd};

use crate::host::{Host, digest};

/// The environment's `bin` folder. It holds `python/` itself, with its `dev` extra.
pub fn environment(host: &Host) -> Result<PathBuf> {
    const TOOLS: [&str; 3] = ["mypy==1.18.*", "pytest==8.*", "ruff==0.14.*"];
    let recipe = (TOOLS, &host.checkout, host.sh.read_file("python/pyproject.toml")?);
    let dir = host.cached(&format!("python-{}", digest(recipe)), |dir| {
        host.apt_install(&["python3-venv"])?;
        cmd!(host.sh, "/usr/bin/python3 -m venv {dir}/env").run()?;
        let install = cmd!(host.sh, "{dir}/env/bin/pip install --quiet --editable ./python[dev]");
        Ok(install.args(TOOLS).run()?)
    })?;
    // The gRPC stubs lie in the checkout, which the cache outlives.
    cmd!(host.sh, "{dir}/env/bin/python -B python/hatch_build.py").quiet().run()?;
    Ok(dir.join("env/bin"))
}

/// Spark's `bin` folder. It is large, so it is kept apart from an environment that often changes.
pub fn spark(host: &Host) -> Result<PathBuf> {
    const VERSION: &str = "4.0.5";
    let dir = host.cached(&format!("pyspark-{VERSION}"), |dir| {
        let pip = environment(host)?.join("pip");
        let install = cmd!(host.sh, "{pip} install --quiet --no-deps --no-compile --no-cache-dir");
        Ok(install.arg("--target").arg(dir).arg(format!("pyspark=={VERSION}")).run()?)
    })?;
    Ok(dir.join("pyspark/bin"))
}

pub fn ruff(host: &Host) -> Result<()> {
    let bin = environment(host)?;
    cmd!(host.sh, "{bin}/ruff check --no-cache .").run()?;
    Ok(cmd!(host.sh, "{bin}/ruff format --no-cache --check .").run()?)
}

/// What it checks is listed in `pyproject.toml`.
pub fn mypy(host: &Host) -> Result<()> {
    let (bin, cache) = (environment(host)?, host.target.join("mypy"));
    let _dir = host.sh.push_dir("python");
    Ok(cmd!(host.sh, "{bin}/mypy --cache-dir {cache}").run()?)
}

pub fn browser(host: &Host) -> Result<()> {
    host.apt_install(&["chromium", "chromium-driver"])
}

/// It runs as root, with `programs` first on `PATH`.
pub fn pytest<'a>(host: &'a Host, programs: &Path) -> Result<Cmd<'a>> {
    host.prepend_path(&spark(host)?)?;
    host.prepend_path(programs)?;
    browser(host)?;
    let python = host.as_root(environment(host)?.join("python"))?;
    Ok(python.args(["-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", "python/tests"]))
}
