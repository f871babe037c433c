//! `heddle tasks`

use anyhow::Result;
use heddle_proto::v1::TaskOutcome;
use heddle_report::dag::{self, Graph};

use crate::{
    client::{Client, Server, Target, TaskResults},
    cluster::Need,
    console,
    dag::{Filter, Listed},
    report::{Attempt, Table},
};

/// List how each attempt of a job's tasks ended, with its time, CPU and peak memory
#[derive(clap::Args)]
#[command(after_help = "Examples:
  heddle tasks last
  heddle tasks last --failed --json | jq -r .item
  heddle tasks last --vertex sum
  heddle tasks last --trace > trace.json")]
pub struct Tasks {
    /// A job, or `last`
    id: Target,
    /// Only tasks that failed with no retry left
    #[arg(long)]
    failed: bool,
    #[command(flatten)]
    filter: Filter,
    /// Go on until the job ends
    #[arg(short, long)]
    follow: bool,
    /// Print an object on each line
    #[arg(long)]
    json: bool,
    /// Print a timeline of attempts by container, for ui.perfetto.dev or chrome://tracing
    #[arg(long, conflicts_with_all = ["failed", "json", "vertex", "task"])]
    trace: bool,
}

impl Tasks {
    pub async fn execute(self, server: &Server) -> Result<()> {
        let client = Client::connect(server, Need::Scheduler).await?;
        let mut results = TaskResults::new(&client, &client.pin(self.id).await?, self.follow);
        if self.trace {
            let (job, results) = results.outline().await?;
            return console::print_json(&dag::trace(&job, &results));
        }
        let (mut plain, mut full) = (Table::new(Attempt::HEADER), Table::new(Listed::HEADER));
        while let Some(batch) = results.next().await? {
            let (graph, is_wanted) = (Graph::of(&results.job), self.filter.bind(&results.job)?);
            let wanted =
                batch.iter().filter(|it| !self.failed || it.outcome() == TaskOutcome::Failed);
            let attempts = wanted.filter(|it| is_wanted(it)).map(|it| Listed::of(graph, it));
            if self.json {
                let lines = attempts.map(|attempt| Ok(serde_json::to_string(&attempt)? + "\n"));
                console::print(lines.collect::<Result<String>>()?)?;
            } else if graph.is_empty() {
                console::print(plain.rows(attempts.map(|it| it.attempt.cells())))?;
            } else {
                console::print(full.rows(attempts.map(|it| it.cells())))?;
            }
        }
        Ok(())
    }
}
