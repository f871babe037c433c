//! `heddle agent`

use anyhow::Result;

/// Run a node: the daemon that starts containers and polices them
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo heddle agent --config /etc/heddle/agent.toml

configs/agent.toml describes every setting and its default.
SIGTERM leaves containers running, and the next agent adopts them.")]
pub struct Agent {
    #[command(flatten)]
    daemon: super::Daemon,
}

impl Agent {
    pub fn execute(self) -> Result<()> {
        Ok(heddle_agent::run(self.daemon.begin()?)?)
    }
}
