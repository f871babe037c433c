//! What `heddle why` says of a graph: its first failure, or else where its time went.

use std::time::Duration;

use anyhow::Result;
use heddle_proto::{
    Cause,
    audit::Record,
    text,
    v1::{self, FinalStatus},
};
use heddle_report::dag::{Graph, Run, Spent, Step, critical_path, first_failure};
use serde_json::{Value, json};

use super::{Listed, add_vertices, vertex_objects};
use crate::{
    client::Client,
    map::{Results, record_of},
    report::{self, Page, Table, count},
};

const STDERR_LINES: usize = 10;
const MAX_RETRIES_SHOWN: usize = 5;

pub struct Explanation {
    job: v1::Application,
    results: Vec<v1::TaskResult>,
    /// That of the container that the first failure ended.
    record: Option<Record>,
}

impl Explanation {
    pub async fn read(client: &Client, job: &str) -> Result<Self> {
        let (job, results) = Results::new(client, job, false).outline().await?;
        let mut explanation = Self { job, results, record: None };
        if let Some(first) = explanation.failures().first() {
            explanation.record = record_of(client, &first.result.container).await;
        }
        Ok(explanation)
    }

    fn failures(&self) -> Vec<Run<'_>> {
        match self.job.final_status() {
            FinalStatus::Succeeded => Vec::new(),
            _ => first_failure(&self.results),
        }
    }

    /// With the job's `status` between its failure and its vertices.
    pub fn around(&self, mut status: Page) -> String {
        add_vertices(&mut status, &self.job);
        match self.failure() {
            failure if failure.is_empty() => format!("{status}{}", self.path()),
            failure => format!("{failure}\n{status}"),
        }
    }

    /// Empty unless a task has failed, and has not succeeded since.
    pub fn failure(&self) -> Page {
        let (mut page, failures) = (Page::default(), self.failures());
        let [first, retries @ ..] = &failures[..] else { return page };
        let graph = Graph::of(&self.job);
        let (task, record) = (graph.task(first.index), self.record.as_ref());
        let item = failures.iter().find_map(|run| Listed::of(graph, run.result).attempt.item);
        let how = record.map_or_else(|| ending(first.result), report::reason);
        page.line(format_args!("The first failure: {task} {how}."));
        let v1::TaskResult { container, node, .. } = first.result;
        page.field("Item", item.map(|item| text::shorten(&item, 200)));
        page.field("Attempt", [format!("{}, on {node}", first.attempt)]);
        page.field("Stderr", record.into_iter().flat_map(|record| stderr(record, first.result)));
        let retry = |run: &Run| {
            format!("attempt {} {}, on {}", run.attempt, ending(run.result), run.result.node)
        };
        page.field("Then", retries.iter().rev().take(MAX_RETRIES_SHOWN).rev().map(retry));
        page.field("Advice", record.into_iter().flat_map(report::advice));
        page.field("More", [format!("heddle why {container}")]);
        page
    }

    fn path(&self) -> Page {
        let (mut page, graph) = (Page::default(), Graph::of(&self.job));
        let steps = critical_path(&self.job, &self.results);
        if steps.is_empty() {
            return page;
        }
        let total: u64 = steps.iter().map(|step| step.spent.total()).sum();
        let share = |(at, (name, _)): (usize, (&str, u64))| {
            let part: u64 = steps.iter().map(|step| step.spent.parts()[at].1).sum();
            format!("{:.0}% {name}", 100.0 * part as f64 / total.max(1) as f64)
        };
        let shares: Vec<_> = Spent::default().parts().into_iter().enumerate().map(share).collect();
        page.gap();
        page.line(format_args!(
            "The critical path{} has {}, and took {}: {}.",
            if self.job.ended_micros == 0 { " so far" } else { "" },
            count(steps.len() as u64, "attempt", "attempts"),
            elapsed(total),
            shares.join(", ")
        ));
        let row = |Step { run, spent }: &Step| {
            let [waiting, starting, fetching, running] = spent.parts().map(|(_, it)| elapsed(it));
            let (task, node) = (graph.task(run.index).to_string(), run.result.node.clone());
            [task, run.kind().into(), run.outcome(), node, waiting, starting, fetching, running]
        };
        let header =
            ["TASK", "KIND", "OUTCOME", "NODE", "WAITING", "STARTING", "FETCHING", "RUNNING"];
        let table = Table::new(header).rows(steps.iter().map(row)).to_string();
        table.lines().for_each(|line| page.line(format_args!("  {line}")));
        page
    }

    pub fn add_to(&self, object: &mut Value) {
        let graph = Graph::of(&self.job);
        let step = |Step { run, spent }| {
            let mut object = json!(Listed::of(graph, run.result));
            object["spent"] = json!(spent);
            object
        };
        let first = self.failures().first().map(|run| {
            let mut object = json!(Listed::of(graph, run.result));
            object["record"] = json!(self.record);
            object
        });
        object["vertices"] = vertex_objects(&self.job);
        object["first_failure"] = json!(first);
        object["critical_path"] =
            critical_path(&self.job, &self.results).into_iter().map(step).collect();
    }
}

fn elapsed(micros: u64) -> String {
    if micros == 0 { "-".into() } else { report::elapsed(Duration::from_micros(micros)) }
}

/// For an attempt whose record is not at hand.
fn ending(result: &v1::TaskResult) -> String {
    match result.cause.parse() {
        Ok(Cause::Exited) => format!("exited with code {}", result.exit_status),
        _ => format!("failed ({})", result.cause),
    }
}

/// The container's last lines, without those of the tasks before.
fn stderr(record: &Record, result: &v1::TaskResult) -> Vec<String> {
    let tail = &record.evidence.stderr_tail;
    let own = result.end.as_ref().and_then(|end| end.stderr.as_ref());
    let start = own.map_or(0, |own| tail.len().saturating_sub(own.length as usize));
    let lines: Vec<_> = tail[tail.floor_char_boundary(start)..].trim_end().lines().collect();
    let shown = |line: &&str| format!("│ {}", text::shorten(&line.replace('\t', "    "), 200));
    lines[lines.len().saturating_sub(STDERR_LINES)..].iter().map(shown).collect()
}
