//! `heddle init`

use std::{
    fs::{self, DirBuilder},
    net::{Ipv4Addr, SocketAddr},
    os::unix::fs::{DirBuilderExt, lchown},
    path::Path,
};

use anyhow::{Context, Result};
use heddle_proto::{
    daemon::config::Kind,
    trust::{Address, Addresses, DEFAULT_PORT},
};
use nix::unistd::{User, geteuid};

use super::invite::Invitation;
use crate::{
    client::{Client, Destination},
    console,
    install::{self, Installation, Places},
};

/// The account that the scheduler's unit runs under.
const ACCOUNT: &str = "heddle";

/// Make a cluster's authority, start its scheduler, and print the command that nodes join with
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo heddle init
  sudo heddle init --listen 10.0.0.1:8030 --advertise head.example.org:8030

It is safe to repeat: the authority stays, and so do the settings that are not given again.")]
pub struct Init {
    /// Where to listen for nodes and remote users, over TLS [default: 0.0.0.0:8030]
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// Where they should dial, or several with commas [default: the address of --listen if it is
    /// one machine's, else this host's name]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<Addresses>,
    #[command(flatten)]
    places: Places,
}

impl Init {
    pub async fn execute(self) -> Result<()> {
        let mut installation = Installation::begin(self.places, Kind::Scheduler, "50-init.toml")?;
        let present: heddle_scheduler::Config = installation.settings()?;
        let anywhere = SocketAddr::from((Ipv4Addr::UNSPECIFIED, DEFAULT_PORT));
        let listen = self.listen.or(present.listen).unwrap_or(anywhere);
        // A name that was only guessed from the former address goes with that address.
        let was_guessed = present.listen.is_some_and(|old| present.advertise.0 == [guess(old)]);
        let guessed = (present.advertise.0.is_empty() || was_guessed).then(|| vec![guess(listen)]);
        installation.set("listen", Some(listen))?;
        installation.set("advertise", self.advertise.map(|given| given.0).or(guessed))?;
        let config: heddle_scheduler::Config = installation.settings()?;
        if let Some(fault) = config.fault() {
            anyhow::bail!(fault);
        }

        let sockets = config.socket.parent().context("the setting socket names no file")?;
        make_folder(sockets, 0o755)?;
        make_folder(&config.state_dir, 0o700)?;
        let pin = heddle_scheduler::init_authority(&config)?;
        installation.save(&config.socket)?;
        let started = installation.start()?;
        match Client::open(Destination::socket(config.socket)).await {
            Ok(client) => console::print(Invitation::ask(&client, None, false).await?),
            Err(error) if started => Err(error),
            Err(_) => console::print(format_args!(
                "The cluster's authority is {pin}.\nStart the scheduler, and then `heddle invite` \
                 prints the command for nodes:\n\n  {}\n",
                installation.start_by_hand()
            )),
        }
    }
}

fn guess(listen: SocketAddr) -> Address {
    let ip = listen.ip();
    let host = if ip.is_unspecified() { install::host_name() } else { ip.to_string() };
    Address::Tcp { host, port: listen.port() }
}

/// One that is there already keeps its owner and mode.
fn make_folder(path: &Path, mode: u32) -> Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    let owner = User::from_name(ACCOUNT).ok().flatten().filter(|_| geteuid().is_root());
    let (uid, gid) = owner.map(|owner| (owner.uid.as_raw(), owner.gid.as_raw())).unzip();
    fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| DirBuilder::new().mode(mode).create(path))
        .and_then(|()| lchown(path, uid, gid))
        .with_context(|| install::cannot_make(path))
}
