//! `heddle wait`

use std::process::ExitCode;

use anyhow::{Result, bail};
use heddle_proto::v1::ApplicationKind;

use crate::{
    client::{Client, Server, Target},
    cluster::Need,
    follow::Follower,
    stream::{self, Relay},
};

/// Rejoin a job: all its output from the start, and then its exit code
#[derive(clap::Args)]
#[command(after_help = "Examples:
  id=$(heddle run --detach -- make); heddle wait $id
  heddle wait last > output.txt

The exit code is that of `heddle run`, `map` or `submit`. Ctrl-C only leaves: the job goes on.
Its results stay with the scheduler, for `heddle fetch`.")]
pub struct Wait {
    /// An application, a container, or `last`
    id: Target,
    #[command(flatten, next_help_heading = "For a job of tasks")]
    follower: Follower,
}

impl Wait {
    pub async fn execute(self, server: &Server) -> Result<ExitCode> {
        let client = Client::connect(server, Need::Everything).await?;
        let (application, _) = client.explain(self.id).await?;
        let is_whole = !matches!(self.id, Target::Container(_));
        match application.filter(|_| is_whole).map(|it| (it.kind(), it.id)) {
            Some((ApplicationKind::Job, job)) => tokio::select! {
                ended = self.follower.follow(&client, &job, None, None) => ended,
                never = client.keep_local_nodes_up() => never,
            },
            _ if self.follower.json => {
                bail!("--json is for a job of tasks: see `heddle why {} --json`", self.id)
            }
            Some((ApplicationKind::Master | ApplicationKind::Session, id)) => {
                stream::await_attempts(&client, &id, None).await
            }
            _ => Relay::new(&client, self.id.to_string()).finish(None, None).await,
        }
    }
}
