//! `heddle wait`

use std::process::ExitCode;

use anyhow::Result;

use crate::{
    client::{Client, Server, Target},
    cluster::Need,
    stream::Relay,
};

/// Rejoin a job: all its output from the start, and then its exit code
#[derive(clap::Args)]
#[command(after_help = "Examples:
  id=$(heddle run --detach -- make); heddle wait $id
  heddle wait last > output.txt

The exit code is that of `heddle run`. Ctrl-C only leaves: the job goes on.
Its results stay with the scheduler, for `heddle fetch`.")]
pub struct Wait {
    /// An application, a container, or `last`
    id: Target,
}

impl Wait {
    pub async fn execute(self, server: &Server) -> Result<ExitCode> {
        let client = Client::connect(server, Need::Everything).await?;
        Relay::new(&client, self.id.to_string()).finish(None, None).await
    }
}
