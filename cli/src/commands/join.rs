//! `heddle join`

use std::{fs::DirBuilder, os::unix::fs::DirBuilderExt, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use heddle_agent::IdentityFiles;
use heddle_proto::{
    Bytes, Cpus, NodeName,
    daemon::config::Kind,
    trust::{Address, Addresses, pem},
};
use rustix::process::geteuid;

use crate::{
    console,
    flags::values,
    install::{self, Installation, Places, enroll::Applicant},
};

/// Make this machine a node of a cluster, with the command that `init` or `invite` printed
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo heddle join head:8030 --pin 3f9a... --token CAES...
  sudo heddle join head:8030 --pin 3f9a... --token-file /root/token --rack r7 --label gpu

It asks nothing, and is safe to repeat: a node that has joined needs no token, and keeps whatever
settings are not given again. The token is sent only to a scheduler that matches --pin.")]
pub struct Join {
    /// The scheduler, as HOST:PORT, or several with commas
    #[arg(value_name = "SCHEDULER")]
    schedulers: Addresses,
    /// The SHA-256 of the cluster's authority
    #[arg(long, value_name = "HASH", value_parser = pin)]
    pin: String,
    /// The join token. Other users of this machine can read a command line
    #[arg(long, env = "HEDDLE_JOIN_TOKEN", hide_env_values = true, allow_hyphen_values = true)]
    token: Option<String>,
    /// A file that holds the token instead
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The node's name, unique in its cluster [default: the host's]
    #[arg(long)]
    name: Option<NodeName>,
    /// The node's rack [default: default]
    #[arg(long, value_name = "NAME")]
    rack: Option<String>,
    /// A label for the node. May be repeated [default: none]
    #[arg(long, value_name = "NAME")]
    label: Vec<String>,
    /// The memory to offer [default: all, less a reserve for the system]
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true, value_parser = values::size)]
    mem: Option<Bytes>,
    /// The CPUs to offer [default: detected]
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    cpus: Option<Cpus>,
    /// Vouch for the users who are logged in here. The token must allow it
    #[arg(long)]
    gateway: bool,
    #[command(flatten)]
    places: Places,
}

fn pin(text: &str) -> Result<String, &'static str> {
    let is_digest = text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_digest.then(|| text.to_ascii_lowercase()).ok_or("write all 64 hexadecimal digits")
}

impl Join {
    pub async fn execute(self) -> Result<()> {
        let Addresses(schedulers) = self.schedulers;
        if let Some(path) = schedulers.iter().find(|one| matches!(one, Address::Unix(_))) {
            bail!("'{path}' has no port: write HOST:PORT, such as {path}:8030");
        }
        let token = self.token_file.as_deref().map(pem::read).transpose()?.or(self.token);

        let mut installation = Installation::begin(self.places, Kind::Agent, "40-join.toml")?;
        installation.set("scheduler", Some(&schedulers))?;
        installation.set("rack", self.rack)?;
        installation.set("labels", Some(self.label).filter(|labels| !labels.is_empty()))?;
        installation.set("memory", self.mem)?;
        installation.set("cpus", self.cpus)?;
        installation.set("gateway", self.gateway.then_some(true))?;
        let config: heddle_agent::Config = installation.settings()?;
        if let Some((key, problem)) = config.fault() {
            bail!("the setting {key} {problem}");
        }
        // Its certificate will hold the name, which must then outlast a change of the host's.
        let name = self.name.or(config.name).map_or_else(|| install::host_name().parse(), Ok)?;
        installation.set("name", Some(&name))?;

        let folder = config.state_dir.join(IdentityFiles::FOLDER);
        std::fs::create_dir_all(&config.state_dir)
            .and_then(|()| DirBuilder::new().recursive(true).mode(0o700).create(&folder))
            .with_context(|| install::cannot_make(&folder))?;
        let files = IdentityFiles::within(&folder);
        let applicant =
            Applicant { name, gateway: config.gateway, files, schedulers, pin: self.pin };
        let certificate = applicant.enroll(token.as_deref()).await?;
        if geteuid().is_root() {
            IdentityFiles::hand_over(&folder, config.agent_uid)
                .with_context(|| format!("cannot give {} to the agent", folder.display()))?;
        }
        ensure!(
            applicant.is_served_by(&certificate),
            "that token does not allow a gateway: `heddle invite --gateway` makes one that does"
        );

        installation.save(&config.socket)?;
        let holder = certificate.holder;
        console::print(if installation.start()? {
            format!("Joined as {holder}, and started. `heddle nodes` lists it.\n")
        } else {
            format!("Joined as {holder}. To start it:\n\n  {}\n", installation.start_by_hand())
        })
    }
}
