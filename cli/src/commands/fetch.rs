//! `heddle fetch`

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, bail, ensure};
use heddle_proto::{
    audit::Results,
    v1::{self, ApplicationKind, FinalStatus},
};
use heddle_report::dag::Graph;

use crate::{
    FAILED, KILLED,
    client::{Client, Server, Target, TaskResults},
    cluster::Need,
    console, report,
    results::{self, Harvest},
    stream::Interrupts,
};

/// Bring back the files that an ended job's --output matched
#[derive(clap::Args)]
#[command(after_help = "Examples:
  id=$(heddle run --detach --output 'plots/*.png' --file plot.py -- python3 plot.py)
  heddle wait $id && heddle fetch $id --output-dir results

They arrive whole or not at all, and replace files of the same name. They can be fetched again
until they expire.")]
pub struct Fetch {
    /// An application, a container, or `last`
    id: Target,
    /// Where to put them. It is created if it is missing
    #[arg(long, value_name = "DIR", default_value = ".")]
    output_dir: PathBuf,
}

impl Fetch {
    pub async fn execute(self, server: &Server) -> Result<ExitCode> {
        let client = Client::connect(server, Need::Scheduler).await?;
        let (application, records) = client.explain(self.id).await?;
        if let Some(job) = application.as_ref().filter(|it| it.kind() == ApplicationKind::Job) {
            return match Graph::of(job).is_empty() {
                true => of_tasks(&client, &job.id, self.output_dir).await,
                false => of_graph(&client, job, &self.output_dir).await,
            };
        }
        let id = application.map_or(self.id.to_string(), |application| application.id);
        let newest = records.into_iter().map(|sealed| sealed.record).max_by_key(|it| it.ended);
        let record = newest.with_context(|| format!("{id} has not ended: `heddle wait` for it"))?;
        match &record.results {
            Results::Stored { .. } => {}
            Results::Failed { reason } => bail!("the results of {id} were not kept: {reason}"),
            _ if record.timeline.started.is_none() => {
                bail!("{id} has no results: it {}", report::reason(&record))
            }
            _ => bail!("{id} has no results: only what --output matches is kept"),
        }
        let mut interrupts = Interrupts::catch()?;
        tokio::select! {
            fetched = results::fetch(&client, record.container, 0, &self.output_dir) => fetched?,
            _ = interrupts.next() => return Ok(KILLED.into()),
        }
        report::missing_results(&record).inspect(|missing| console::note(missing));
        let news = report::fetched(&record, &self.output_dir).filter(|_| console::is_watched());
        news.inspect(|news| console::note(news));
        Ok(ExitCode::SUCCESS)
    }
}

async fn of_graph(client: &Client, job: &v1::Application, dir: &Path) -> Result<ExitCode> {
    let id = &job.id;
    ensure!(job.ended_micros > 0, "{id} has not ended: `heddle wait` for it");
    ensure!(
        job.final_status() == FinalStatus::Succeeded,
        "{id} did not succeed, so it has no results: see `heddle why {id}`"
    );
    let mut interrupts = Interrupts::catch()?;
    let has_any = tokio::select! {
        committed = results::commit(client, id, dir) => committed?,
        _ = interrupts.next() => return Ok(KILLED.into()),
    };
    ensure!(has_any, "{id} has no results: only what `output` matches is kept");
    Ok(ExitCode::SUCCESS)
}

/// Those of the tasks that have ended so far.
async fn of_tasks(client: &Client, job: &str, dir: PathBuf) -> Result<ExitCode> {
    let (mut results, mut harvest) = (TaskResults::new(client, job, false), Harvest::new(dir));
    while let Some(batch) = results.next().await? {
        for result in batch.iter().filter(|result| report::is_final(result)) {
            harvest.gather(client, Graph::default(), result).await;
        }
    }
    let advice = match results.job.ended_micros {
        0 => " yet: `heddle wait` for it",
        _ => ": only what --output matches is kept",
    };
    ensure!(!harvest.is_barren(), "{job} has no results{advice}");
    Ok(if harvest.is_whole { ExitCode::SUCCESS } else { FAILED.into() })
}
