//! What `init` and `join` do to the machine: add to a daemon's settings, and start its unit.

pub mod enroll;

use std::{
    fs,
    path::{self, Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use heddle_proto::{
    daemon::config::{self, Kind, Source},
    trust::pem,
};
use rustix::process::umask;
use serde::{Serialize, de::DeserializeOwned};

/// Where a daemon's files go, and whether to start it.
#[derive(clap::Args)]
pub struct Places {
    /// The daemon's file of settings. This command writes to FILE.d, and tells clients of the socket
    /// in client.toml.d beside it [default: in /etc/heddle]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where the daemon keeps its state [default: as in its settings]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The daemon's Unix socket [default: as in its settings]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Leave systemd alone
    #[arg(long)]
    no_start: bool,
}

/// One command's additions to one daemon's settings. Nothing is written until `save`.
pub struct Installation {
    kind: Kind,
    file: PathBuf,
    /// The drop-ins' name.
    name: &'static str,
    additions: toml::Table,
    may_start: bool,
}

impl Installation {
    /// Begins with what the same command wrote before.
    pub fn begin(places: Places, kind: Kind, name: &'static str) -> Result<Self> {
        // Daemons and users must be able to read what we make, however strict the caller is.
        umask(0o022.into());
        let file = path::absolute(places.config.unwrap_or_else(|| kind.usual_file()))?;
        // The unit reads no other file.
        let may_start = !places.no_start && file == kind.usual_file();
        let earlier = config::drop_in_dir(&file).join(name);
        let additions = if earlier.exists() { config::load(&earlier)? } else { toml::Table::new() };
        let mut this = Self { kind, file, name, additions, may_start };
        this.set("state_dir", places.state_dir.map(path::absolute).transpose()?)?;
        this.set("socket", places.socket.map(path::absolute).transpose()?)?;
        Ok(this)
    }

    /// With `None`, whatever was set before stays.
    pub fn set(&mut self, key: &str, value: Option<impl Serialize>) -> Result<()> {
        let value = value.map(toml::Value::try_from).transpose().with_context(|| key.to_owned())?;
        self.additions.extend(value.map(|value| (key.to_owned(), value)));
        Ok(())
    }

    /// The settings that are there, with these additions over them.
    pub fn settings<T: Serialize + DeserializeOwned>(&self) -> Result<T> {
        let present: T = Source::any_of(self.kind, [self.file.clone()]).load_with([])?;
        let mut all = toml::Table::try_from(present)?;
        all.extend(self.additions.clone());
        Ok(all.try_into()?)
    }

    /// Also points this machine's users to `socket`. Otherwise, while the daemon was down, their
    /// commands would start a local cluster.
    pub fn save(&self, socket: &Path) -> Result<()> {
        let mut for_clients = toml::Table::new();
        for_clients.insert("server".into(), toml::Value::try_from(socket)?);
        let clients = self.file.with_file_name(crate::client::Settings::FILE);
        for (file, settings) in [(&self.file, &self.additions), (&clients, &for_clients)] {
            let folder = config::drop_in_dir(file);
            fs::create_dir_all(&folder).with_context(|| cannot_make(&folder))?;
            if !file.exists() {
                pem::write(file, "", 0o644)?;
            }
            pem::write(&folder.join(self.name), &toml::to_string(settings)?, 0o644)?;
        }
        Ok(())
    }

    /// Enables and restarts the unit, if there is one to start. Returns whether it did.
    pub fn start(&self) -> Result<bool> {
        let unit = format!("heddle-{}.service", self.kind);
        let systemctl = |verb: &str| {
            Command::new("systemctl").args([verb, &unit]).stdin(Stdio::null()).output()
        };
        let has_unit = || systemctl("cat").is_ok_and(|output| output.status.success());
        if !(self.may_start && Path::new("/run/systemd/system").exists() && has_unit()) {
            return Ok(false);
        }
        for verb in ["enable", "restart"] {
            let output = systemctl(verb).context("cannot run systemctl")?;
            let said = String::from_utf8_lossy(&output.stderr);
            ensure!(
                output.status.success(),
                "cannot {verb} {unit} (`journalctl -u {unit}` says more): {}",
                said.lines().next().unwrap_or_default()
            );
        }
        Ok(true)
    }

    pub fn start_by_hand(&self) -> String {
        format!("heddle {} --config {}", self.kind, self.file.display())
    }
}

pub fn cannot_make(folder: &Path) -> String {
    format!(
        "cannot make {} (this command needs root, or --config and --state-dir)",
        folder.display()
    )
}

pub fn host_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}
