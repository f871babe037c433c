//! Stays with a job until it ends: prints its tasks' output, fetches their files, and sums up.

use std::{collections::BTreeMap, path::PathBuf, process::ExitCode};

use anyhow::Result;
use heddle_proto::{
    audit::Record,
    v1::{self, FinalStatus, TaskOutcome},
};
use prost::Message;
use tonic::Streaming;

use super::output::Printer;
use crate::{
    FAILED, KILLED,
    client::{Client, RETRY_PAUSE, Target, is_break},
    console,
    link::refusal,
    progress::Bar,
    report::{self, Attempt},
    results::Harvest,
};

/// The summary speaks for the rest.
const MAX_NAMED_FAILURES: u64 = 10;
/// Beyond this, output that waits for its turn is read again when that comes.
const MAX_HELD_BYTES: usize = 64 << 20;
const TASKS_FAILED: u8 = 1;

/// A job's results, across broken connections.
pub struct Results<'a> {
    client: &'a Client,
    request: v1::WatchTasksRequest,
    stream: Option<Streaming<v1::WatchTasksResponse>>,
    /// As it was last seen.
    pub job: v1::Application,
}

impl<'a> Results<'a> {
    /// `job` must mean the same in every call, as `last` may not.
    pub fn new(client: &'a Client, job: &str, follow: bool) -> Self {
        let request = v1::WatchTasksRequest { target: job.into(), skip: 0, follow };
        Self { client, request, stream: None, job: Default::default() }
    }

    pub async fn next(&mut self) -> Result<Option<Vec<v1::TaskResult>>> {
        loop {
            let request = &self.request;
            let stream = match &mut self.stream {
                Some(stream) => stream,
                none => none.insert(
                    self.client.call(async |it| it.watch_tasks(request.clone()).await).await?,
                ),
            };
            match stream.message().await {
                Ok(Some(v1::WatchTasksResponse { results, application })) => {
                    self.request.skip += results.len() as u64;
                    self.job = application.unwrap_or_else(|| std::mem::take(&mut self.job));
                    return Ok(Some(results));
                }
                Ok(None) if !request.follow || self.job.ended_micros > 0 => return Ok(None),
                Err(status) if !is_break(&status) => return Err(refusal(status)),
                Ok(None) | Err(_) => self.stream = None,
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}

/// How a job's tasks are shown.
#[derive(clap::Args, Clone, Copy, Default)]
#[group(skip)]
pub struct Follower {
    /// Print the tasks' output in the order of their items [default: as each ends]
    #[arg(short, long)]
    keep_order: bool,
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
    ) -> Result<ExitCode> {
        let mut results = Results::new(client, job, true);
        let mut printer = Printer::new(client, !self.json);
        let mut harvest = output_dir.map(Harvest::new);
        let (mut order, mut failures) = (Order::default(), 0);
        let mut bar = Bar::of_tasks();
        while let Some(batch) = bar.during(results.next()).await? {
            let mut ready: Vec<_> = batch.into_iter().filter(report::is_final).collect();
            if let Some(harvest) = &mut harvest {
                for result in &mut ready {
                    bar.during(harvest.gather(client, result)).await;
                    // It may have to wait long for its turn.
                    result.end.iter_mut().for_each(|end| end.results = Vec::new());
                }
            }
            if self.keep_order {
                ready = order.release(ready, results.job.ended_micros > 0);
            }
            for result in ready {
                printer.add(&result, &mut bar).await?;
                failures += u64::from(result.outcome() == TaskOutcome::Failed);
                if result.outcome() == TaskOutcome::Failed && failures <= MAX_NAMED_FAILURES {
                    let record = record_of(client, &result.container).await;
                    printer.note(Attempt::of(&result).sentence(record.as_ref()));
                }
            }
            printer.flush(&mut bar).await?;
            let progress = results.job.job.clone().unwrap_or_default();
            bar.total = if progress.closed { progress.tasks } else { 0 };
            bar.done.set(progress.succeeded + progress.failed + progress.cancelled);
            bar.remark = report::hold_up(&results.job);
        }
        drop(bar);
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
        Ok(ExitCode::from(match job.final_status() {
            FinalStatus::Succeeded if is_whole => 0,
            FinalStatus::Succeeded => FAILED,
            FinalStatus::Killed => KILLED,
            _ => TASKS_FAILED,
        }))
    }
}

async fn record_of(client: &Client, container: &str) -> Option<Record> {
    let (_, mut records) = client.explain(Target::Container(container.parse().ok()?)).await.ok()?;
    records.pop().map(|sealed| sealed.record)
}

/// The output of every attempt, those that were tried again too. Returns whether it was whole.
pub async fn print_attempts(client: &Client, job: &str, follow: bool) -> Result<bool> {
    let mut results = Results::new(client, job, follow);
    let (mut printer, mut bar) = (Printer::new(client, true), Bar::of_tasks());
    while let Some(batch) = results.next().await? {
        for result in &batch {
            printer.add(result, &mut bar).await?;
        }
        printer.flush(&mut bar).await?;
    }
    Ok(printer.is_whole)
}

/// Results that came before their turn.
#[derive(Default)]
struct Order {
    next: u64,
    held: BTreeMap<u64, v1::TaskResult>,
    bytes: usize,
}

impl Order {
    /// Once the job is over, no gap will be filled.
    fn release(&mut self, results: Vec<v1::TaskResult>, is_over: bool) -> Vec<v1::TaskResult> {
        for mut result in results {
            if let Some(end) = result.end.as_mut().filter(|_| self.bytes > MAX_HELD_BYTES) {
                end.stdout.iter_mut().chain(&mut end.stderr).for_each(|it| it.data = Vec::new());
            }
            self.bytes += result.encoded_len();
            self.held.insert(Attempt::of(&result).index, result);
        }
        let mut ready = Vec::new();
        while let Some(first) =
            self.held.first_entry().filter(|it| is_over || *it.key() == self.next)
        {
            self.next += 1;
            self.bytes -= first.get().encoded_len();
            ready.push(first.remove());
        }
        ready
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_waits_for_those_before_it_until_the_job_is_over() {
        let mut order = Order::default();
        let mut release = |indexes: &[u64], is_over| {
            let result = |&index| {
                let id = Some(v1::AttemptId { index, ..Default::default() });
                v1::TaskResult {
                    end: Some(v1::TaskEnd { id, ..Default::default() }),
                    ..Default::default()
                }
            };
            let ready = order.release(indexes.iter().map(result).collect(), is_over);
            ready.iter().map(|result| Attempt::of(result).index).collect::<Vec<_>>()
        };
        assert_eq!(release(&[2, 1, 6], false), [0u64; 0]);
        assert_eq!(release(&[0, 4], false), [0, 1, 2]);
        assert_eq!(release(&[], true), [4, 6]);
    }
}
