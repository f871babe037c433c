//! `heddle tasks`

use anyhow::Result;
use heddle_proto::v1::TaskOutcome;

use crate::{
    client::{Client, Server, Target},
    cluster::Need,
    console,
    map::Results,
    report::{Attempt, Table},
};

/// List how each attempt of a job's tasks ended, with its time, CPU and peak memory
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heddle tasks last
  heddle tasks last --failed --json | jq -r .item")]
pub struct Tasks {
    /// A job, or `last`
    id: Target,
    /// Only tasks that failed with no retry left
    #[arg(long)]
    failed: bool,
    /// Go on until the job ends
    #[arg(short, long)]
    follow: bool,
    /// Print an object on each line
    #[arg(long)]
    json: bool,
}

impl Tasks {
    pub async fn execute(self, server: &Server) -> Result<()> {
        let client = Client::connect(server, Need::Scheduler).await?;
        let mut results = Results::new(&client, &client.pin(self.id).await?, self.follow);
        let mut table = Table::new(Attempt::HEADER);
        while let Some(batch) = results.next().await? {
            let wanted =
                batch.iter().filter(|it| !self.failed || it.outcome() == TaskOutcome::Failed);
            let attempts = wanted.map(Attempt::of);
            if self.json {
                let lines = attempts.map(|attempt| Ok(serde_json::to_string(&attempt)? + "\n"));
                console::print(lines.collect::<Result<String>>()?)?;
            } else {
                console::print(table.rows(attempts.map(|attempt| attempt.cells())))?;
            }
        }
        Ok(())
    }
}
