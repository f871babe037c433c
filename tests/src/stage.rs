//! Copies of the programs, where a tenant can reach them.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use tempfile::TempDir;

const PROGRAMS: [&str; 2] = ["heddle", "workload"];
/// Not `/tmp` or `/var/tmp`, since a container has its own.
const PARENT: &str = "/var/cache";

static PATH: OnceLock<PathBuf> = OnceLock::new();

/// Clusters can be made while this lives. Make it once, as root, before any other thread starts: a
/// fork during the copy would leave the programs busy.
pub struct Stage {
    _dir: TempDir,
}

impl Stage {
    /// Takes the programs from beside the running executable.
    pub fn set() -> Self {
        let dir = open_dir(PARENT);
        for program in PROGRAMS {
            let built = std::env::current_exe().unwrap().with_file_name(program);
            let copy = dir.path().join(program);
            if let Err(error) = fs::copy(&built, &copy) {
                panic!("cannot copy {}: {error}", built.display());
            }
            chmod(&copy, 0o755);
        }
        PATH.set(dir.path().into()).expect("there is only one stage");
        Self { _dir: dir }
    }

    /// A new folder with its own links to the programs, so that a process's executable tells whose
    /// it is.
    pub(crate) fn booth() -> TempDir {
        let stage = PATH.get().expect("Stage::set comes first");
        let dir = open_dir(stage);
        for program in PROGRAMS {
            fs::hard_link(stage.join(program), dir.path().join(program)).unwrap();
        }
        dir
    }
}

fn open_dir(parent: impl AsRef<Path>) -> TempDir {
    let dir = TempDir::with_prefix_in("e2e-", parent).unwrap();
    chmod(dir.path(), 0o755);
    dir
}

pub(crate) fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}
