//! Peers that come from PyPI.

use std::path::PathBuf;
use std::process::Command;

use crate::rounds::time;

/// The Python of an environment that has `package`. It is kept beside this program.
pub fn python(package: &str) -> PathBuf {
    let name = package.split(|c: char| !c.is_alphanumeric()).next().unwrap();
    let dir = std::env::current_exe().unwrap().with_file_name("peers").join(name);
    let python = dir.join("bin/python");
    let mut create = Command::new("/usr/bin/python3");
    create.args(["-m", "venv"]).arg(&dir);
    let mut install = Command::new(&python);
    install.args(["-m", "pip", "install", "--quiet", package]);
    for step in [create, install].into_iter().skip(python.exists().into()) {
        time(step);
    }
    python
}
