//! `heddle logs`

use std::process::ExitCode;

use anyhow::Result;
use heddle_proto::v1::OutputStream;

use crate::{
    FAILED,
    client::{Client, Server, Target},
    cluster::Need,
    stream::{Relay, Streams},
};

/// Print a job's output, byte for byte
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heddle logs last
  heddle logs -f application_1727700000000_0042
  heddle logs --stderr last | grep -i error

By default the job's stdout goes to your stdout, and its stderr to your stderr.")]
pub struct Logs {
    /// An application, a container, or `last`
    id: Target,
    /// Go on until the job ends [default: stop after what exists now]
    #[arg(short, long)]
    follow: bool,
    /// Only its stdout
    #[arg(long, conflicts_with = "stderr")]
    stdout: bool,
    /// Only its stderr, on your stdout
    #[arg(long)]
    stderr: bool,
}

impl Logs {
    pub async fn execute(self, server: &Server) -> Result<ExitCode> {
        let streams = match (self.stdout, self.stderr) {
            (true, _) => Streams::Only(OutputStream::Stdout),
            (_, true) => Streams::Only(OutputStream::Stderr),
            _ => Streams::Both,
        };
        let client = Client::connect(server, Need::Scheduler).await?;
        let mut relay = Relay::new(&client, self.id.to_string(), streams);
        relay.copy(self.follow).await?;
        Ok(if relay.incomplete { FAILED.into() } else { ExitCode::SUCCESS })
    }
}
