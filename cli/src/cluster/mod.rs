//! The local cluster: a real scheduler and real nodes, started on demand under one directory.

mod daemon;
mod shape;
mod start;
mod stop;

use std::{
    env,
    fs::{self, DirBuilder, File, OpenOptions},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use rustix::process::{geteuid, umask};
pub use shape::Shape;
pub use start::Need;

/// Held while daemons are checked, started or stopped.
const CHANGE_LOCK: &str = "run/change.lock";
/// Shared by every command that is talking to the cluster.
const VISIT_LOCK: &str = "run/visit.lock";

pub struct Cluster {
    home: PathBuf,
}

impl Cluster {
    /// Makes the home if it is missing.
    pub fn create() -> Result<Self> {
        let home = Self::home()?;
        own_dir(&home, 0o755)?;
        own_dir(&home.join("run"), 0o711)?;
        Ok(Self { home: home.canonicalize()? })
    }

    /// `None` if no cluster was ever started in the home. This makes nothing.
    pub fn existing() -> Result<Option<Self>> {
        let home = Self::home()?;
        let used = is_own_dir(&home)? && is_own_dir(&home.join("run"))?;
        used.then(Self::create).transpose()
    }

    pub fn home() -> Result<PathBuf> {
        let set = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let home = set("HEDDLE_HOME")
            .or_else(|| geteuid().is_root().then(|| "/var/lib/heddle-local".into()))
            .or_else(|| Some(set("XDG_STATE_HOME")?.join("heddle")))
            .or_else(|| Some(env::home_dir()?.join(".local/state/heddle")))
            .context("you have no home directory: set HEDDLE_HOME")?;
        std::path::absolute(&home).with_context(|| unusable(&home))
    }

    pub fn socket(&self) -> PathBuf {
        self.home.join("run/scheduler.sock")
    }

    /// While this is held, `stop` allows us a moment to hear how our job ended.
    pub fn visit(&self) -> Result<File> {
        let file = self.open(VISIT_LOCK)?;
        file.lock_shared()?;
        Ok(file)
    }

    async fn lock(&self) -> Result<File> {
        let file = self.open(CHANGE_LOCK)?;
        if file.try_lock().is_ok() {
            return Ok(file);
        }
        Ok(tokio::task::spawn_blocking(|| file.lock().map(|()| file)).await??)
    }

    /// Opens a file of the home for reading and appending, and makes it if need be.
    fn open(&self, name: impl AsRef<Path>) -> Result<File> {
        let path = self.home.join(name);
        let mut options = OpenOptions::new();
        options.read(true).append(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        options.open(&path).with_context(|| format!("cannot open {}", path.display()))
    }
}

fn own_dir(path: &Path, mode: u32) -> Result<()> {
    if !is_own_dir(path)? {
        // The agent and tenants must be able to pass, however strict the caller's umask is.
        let callers = umask(0o022.into());
        let made = DirBuilder::new().recursive(true).mode(mode).create(path);
        umask(callers);
        made.with_context(|| unusable(path))?;
        // Somebody else may have made it first.
        is_own_dir(path)?;
    }
    Ok(())
}

/// False if it is missing. Another user's directory is an error: they could swap what is in it.
fn is_own_dir(path: &Path) -> Result<bool> {
    let found = match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        found => found.with_context(|| unusable(path))?,
    };
    ensure!(found.is_dir(), "{}: it is not a directory", unusable(path));
    let (owner, caller) = (found.uid(), geteuid().as_raw());
    ensure!(
        owner == caller,
        "{}: it belongs to another user (uid {owner}, and you are {caller})",
        unusable(path)
    );
    Ok(true)
}

fn unusable(path: &Path) -> String {
    format!("cannot keep the local cluster in {} (HEDDLE_HOME chooses the place)", path.display())
}
