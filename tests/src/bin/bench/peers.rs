//! Installing, naming and running the peers.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use heddle_tests::Cluster;

use crate::rounds::time;

pub const DASK: &str = "2026.11.0";
pub const HYPERQUEUE: &str = "0.27.0";
/// Tenants run these too, and may not be able to enter the checkout.
const ENVIRONMENTS: &str = "/var/cache/heddle-bench";
/// Bubblewrap with the namespaces of a container.
pub const SANDBOX: &str =
    "bwrap --unshare-pid --unshare-ipc --ro-bind / / --proc /proc --tmpfs /tmp";

/// A program's name and version, as it gives them.
pub fn version(cluster: &Cluster, program: &str) -> String {
    let printed = cluster.exec(&format!("{program} --version")).exits(0).out();
    printed.lines().next().unwrap().to_owned()
}

/// Gives a command a network with nothing but loopback, in case it listens on every interface.
pub fn offline(line: &str) -> String {
    format!(r#"env TMPDIR=$SHARED unshare --net sh -c 'ip link set lo up && exec "$@"' sh {line}"#)
}

/// The numbers on the last line that a command prints. It may take as long as it needs.
pub fn figures(cluster: &Cluster, line: &str) -> Vec<f64> {
    let output = cluster.command(line).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    let printed = String::from_utf8(output.stdout).unwrap();
    printed.lines().last().unwrap().split(' ').map(|word| word.parse().unwrap()).collect()
}

pub fn python_with_dask() -> PathBuf {
    python(&format!("dask[distributed]=={DASK}"))
}

/// The Python of an environment that has `package`, which names its version.
pub fn python(package: &str) -> PathBuf {
    let dir = Path::new(ENVIRONMENTS).join(package.replace("==", "-").replace(['[', ']'], "_"));
    let (python, complete) = (dir.join("bin/python"), dir.join(".complete"));
    if !complete.exists() {
        let mut create = Command::new("/usr/bin/python3");
        create.args(["-m", "venv", "--clear"]).arg(&dir);
        time(create);
        install(&python, package);
        fs::write(complete, "").unwrap();
    }
    python
}

pub fn install(python: &Path, package: &str) {
    let mut pip = Command::new(python);
    pip.args(["-m", "pip", "install", "--quiet", package]);
    time(pip);
}
