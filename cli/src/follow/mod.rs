//! Stays with a job until it ends: prints its tasks' output, fetches their files, and sums up.

mod order;
mod printer;

use std::{collections::HashSet, path::PathBuf, process::ExitCode};

use anyhow::Result;
use heddle_proto::v1::{self, FinalStatus, TaskOutcome};
use heddle_report::dag::Graph;
use order::Order;
use printer::Printer;

use crate::{
    FAILED, KILLED,
    client::{Client, TaskResults},
    console,
    dag::{self, Explanation, Filter},
    files::Hints,
    progress::Bar,
    report::{self, Attempt},
    results::{self, Harvest},
};

/// The summary speaks for the rest.
const MAX_NAMED_FAILURES: u64 = 10;
const TASKS_FAILED: u8 = 1;

/// How a job's tasks are shown.
#[derive(clap::Args, Clone, Copy, Default)]
#[group(skip)]
pub struct Follower {
    /// Print the tasks' output in the order of their items [default: as each ends]
    #[arg(short, long)]
    pub keep_order: bool,
    /// Print only a summary on stdout, as an object
    #[arg(long)]
    pub json: bool,
}

impl Follower {
    pub async fn follow(
        self,
        client: &Client,
        job: &str,
        output_dir: Option<PathBuf>,
        mut hints: Option<Hints<'_>>,
    ) -> Result<ExitCode> {
        let mut results = TaskResults::new(client, job, true);
        let mut printer = Printer::new(client, !self.json);
        let mut harvest = output_dir.clone().map(Harvest::new);
        let (mut order, mut failures) = (Order::default(), 0);
        let (mut bar, mut shown, mut announced) = (Bar::of_tasks(), HashSet::new(), HashSet::new());
        while let Some(batch) = bar.during(results.next()).await? {
            let graph = Graph::of(&results.job);
            let mut ready: Vec<_> = batch.into_iter().filter(report::is_final).collect();
            if !graph.is_empty() {
                // A task whose partitions were lost ends twice, and files wait for the whole job.
                ready.retain(|result| shown.insert(Attempt::of(result).index));
                harvest = None;
            }
            if let Some(harvest) = &mut harvest {
                for result in &mut ready {
                    bar.during(harvest.gather(client, graph, result)).await;
                    // It may have to wait long for its turn.
                    result.end.iter_mut().for_each(|end| end.results = Vec::new());
                }
            }
            if self.keep_order {
                ready = order.release(ready, results.job.ended_micros > 0);
            }
            for result in ready {
                printer.add(&result, &mut bar).await?;
                let is_named = result.outcome() == TaskOutcome::Failed && graph.is_empty();
                failures += u64::from(is_named);
                if is_named && failures <= MAX_NAMED_FAILURES {
                    let record = client.record_of(&result.container).await;
                    printer.note(Attempt::of(&result).sentence(record.as_ref()));
                    let stderr = record.map(|it| it.evidence.stderr_tail).unwrap_or_default();
                    if let Some(hint) = hints.and_then(|it| it.on(&result.item, &stderr)) {
                        printer.note(hint);
                        hints = None;
                    }
                }
            }
            for (vertex, news) in dag::finished(graph).filter(|_| console::is_watched()) {
                if announced.insert(vertex) {
                    printer.note(news);
                }
            }
            printer.flush(&mut bar).await?;
            let progress = results.job.job.clone().unwrap_or_default();
            bar.total = if progress.closed { progress.tasks } else { 0 };
            bar.done.set(progress.succeeded + progress.failed + progress.cancelled);
            bar.has_pace = graph.is_empty();
            bar.remark =
                dag::under_way(&results.job).unwrap_or_else(|| report::hold_up(&results.job));
        }
        drop(bar);
        if !Graph::of(&results.job).is_empty() {
            return self.conclude_graph(client, &results.job, output_dir, printer.is_whole).await;
        }
        let progress = results.job.job.clone().unwrap_or_default();
        if progress.closed && progress.tasks == 0 {
            console::note("there were no items to run");
        } else if progress.succeeded > 0 && harvest.as_ref().is_some_and(Harvest::is_barren) {
            console::note("nothing matched --output, in any task");
        }
        let is_whole = printer.is_whole && harvest.is_none_or(|harvest| harvest.is_whole);
        self.conclude(&results.job, is_whole)
    }

    fn conclude(self, job: &v1::Application, is_whole: bool) -> Result<ExitCode> {
        if self.json {
            console::print_json(&report::JobSummary::of(job))?;
        } else if console::is_watched() || job.final_status() != FinalStatus::Succeeded {
            console::eprint(report::job_closing(job));
        }
        Ok(exit_code(job, is_whole))
    }

    async fn conclude_graph(
        self,
        client: &Client,
        job: &v1::Application,
        output_dir: Option<PathBuf>,
        is_whole: bool,
    ) -> Result<ExitCode> {
        let has_succeeded = job.final_status() == FinalStatus::Succeeded;
        if let Some(dir) = output_dir.filter(|_| has_succeeded)
            && !results::commit(client, &job.id, &dir).await?
        {
            console::note("nothing matched `output`, in any task");
        }
        if !has_succeeded {
            console::eprint(Explanation::read(client, &job.id).await?.failure());
        }
        if self.json {
            let mut object = serde_json::json!(report::JobSummary::of(job));
            object["vertices"] = dag::vertex_objects(job);
            console::print_json(&object)?;
        } else if console::is_watched() || !has_succeeded {
            console::eprint(dag::closing(job));
        }
        Ok(exit_code(job, is_whole))
    }
}

fn exit_code(job: &v1::Application, is_whole: bool) -> ExitCode {
    ExitCode::from(match job.final_status() {
        FinalStatus::Succeeded if is_whole => 0,
        FinalStatus::Succeeded => FAILED,
        FinalStatus::Killed => KILLED,
        _ => TASKS_FAILED,
    })
}

/// The output of every attempt, those that were tried again too. Returns whether it was whole.
pub async fn print_attempts(
    client: &Client,
    job: &str,
    filter: &Filter,
    follow: bool,
) -> Result<bool> {
    let mut results = TaskResults::new(client, job, follow);
    let (mut printer, mut bar) = (Printer::new(client, true), Bar::of_tasks());
    while let Some(batch) = results.next().await? {
        let is_wanted = filter.bind(&results.job)?;
        for result in
            batch.iter().filter(|it| is_wanted(it) && it.outcome() != TaskOutcome::OutputLost)
        {
            printer.add(result, &mut bar).await?;
        }
        printer.flush(&mut bar).await?;
    }
    Ok(printer.is_whole)
}
