//! `heddle agent`

use std::path::PathBuf;

use anyhow::Result;
use heddle_agent::control::{self, Command};
use heddle_proto::{Span, daemon::config::Kind};

use crate::console;

/// Where heddle-agent.service listens, whatever its settings say.
const SERVICE_SOCKET: &str = "/run/heddle-agent/control.sock";

/// Run a node: the daemon that starts containers and polices them
#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    after_help = "Examples:
  sudo heddle agent --config /etc/heddle/agent.toml
  sudo heddle agent drain --timeout 10m

/etc/heddle/agent.toml describes every setting and its default. SIGHUP reads them again.
SIGTERM leaves containers running, and the next agent adopts them."
)]
pub struct Agent {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    daemon: super::Daemon,
    /// Where to listen for `drain` and `config reload` [default: control.sock in state_dir]
    #[arg(long, value_name = "SOCKET")]
    control: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Have this machine's node take no more work, end its containers gracefully, and stop
    #[command(after_help = "Examples:
  sudo heddle agent drain
  sudo heddle agent drain --timeout 2h

It returns when the node has stopped. The drain goes on even if this command is interrupted.")]
    Drain {
        /// How long containers have to finish by themselves, before SIGTERM and their grace
        #[arg(long, value_name = "DURATION", default_value = "1m")]
        timeout: Span,
        #[command(flatten)]
        control: Control,
    },
    /// Keep a systemd unit's delegated cgroup open, for a node to put containers in
    #[command(hide = true, after_help = "Examples:\n  ExecStart=/usr/bin/heddle agent hold")]
    Hold,
}

/// The way to this machine's node.
#[derive(clap::Args)]
pub struct Control {
    /// The node's socket [default: the service's, else control.sock in the default state_dir]
    #[arg(long, value_name = "SOCKET")]
    control: Option<PathBuf>,
}

impl Control {
    pub fn ask(self, command: Command) -> Result<Vec<String>> {
        let by_hand = heddle_agent::Config::default().state_dir.join(control::SOCKET);
        let service = PathBuf::from(SERVICE_SOCKET);
        let usual = if by_hand.exists() && !service.exists() { by_hand } else { service };
        Ok(control::ask(&self.control.unwrap_or(usual), command)?)
    }
}

impl Agent {
    pub fn execute(self) -> Result<()> {
        match self.action {
            None => Ok(heddle_agent::run(&self.daemon.begin(Kind::Agent)?, self.control)?),
            Some(Action::Hold) => match heddle_agent::hold_cgroup()? {},
            Some(Action::Drain { timeout, control }) => {
                control.ask(Command::Drain { timeout })?;
                console::print("The node is drained, and has stopped.\n")
            }
        }
    }
}
