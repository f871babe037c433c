//! A job's attempts, and what they say of it.

use heddle_proto::v1::{self, FinalStatus, TaskOutcome};
use heddle_report::dag::{self, Graph, Listed, Run, Step};
use maud::{Markup, html};

use crate::console::{
    parts::{self, ROWS, badge, card, words},
    visit::{Asked, Result, Visit},
};

/// How many of a job's attempts one page reads.
const WINDOW: u64 = 5000;
/// Results carry their tasks' output, so fewer are read where that is long.
const MAX_BATCHES: usize = 32;
const LATEST: usize = 20;

/// Some of them, in the order that they ended.
pub struct Attempts<'a> {
    pub job: &'a v1::Application,
    pub results: Vec<v1::TaskResult>,
    pub from: u64,
    pub total: u64,
}

impl<'a> Attempts<'a> {
    pub async fn read(visit: &Visit, job: &'a v1::Application) -> Result<Self> {
        // Cancellations and lost outputs are results too, so there may be more than this.
        let made = job.job.as_ref().map_or(0, |progress| progress.attempts);
        let from: u64 = visit.asked.parsed("from")?.unwrap_or(made.saturating_sub(WINDOW));
        let request = v1::WatchTasksRequest { target: job.id.clone(), skip: from, follow: false };
        let mut batches = visit.scheduler().watch_tasks(request).await?.into_inner();
        let (mut results, mut has_more) = (Vec::new(), false);
        for _ in 0..MAX_BATCHES {
            let Some(mut batch) = batches.message().await? else { break };
            batch.results.iter_mut().for_each(dag::drop_bytes);
            results.append(&mut batch.results);
            has_more = batch.application.is_none() || results.len() as u64 > WINDOW;
            if results.len() as u64 >= WINDOW {
                results.truncate(WINDOW as usize);
                break;
            }
        }
        let seen = if results.is_empty() { 0 } else { from.saturating_add(results.len() as u64) };
        Ok(Self { job, results, from, total: made.max(seen.saturating_add(has_more.into())) })
    }

    pub fn pager(&self, asked: &Asked) -> Markup {
        let read = self.results.len() as u64;
        let size =
            if read > 0 && self.from.saturating_add(read) < self.total { read } else { WINDOW };
        parts::pager(asked, "from", (self.from, size), self.total)
    }

    /// What `heddle why` says of a graph: its first failure, or else its critical path.
    pub async fn account(&self, visit: &Visit) -> Markup {
        let graph = Graph::of(self.job);
        if graph.is_empty() {
            return html! {};
        }
        if self.from > 0 || (self.results.len() as u64) < self.total {
            return html! { .card { p .empty {
                "This page reads only some of its attempts. " kbd { "heddle why " (self.job.id) }
                " reads them all, for the first failure or the critical path."
            } } };
        }
        let failures = dag::first_failure(&self.results);
        let first = failures.first().filter(|_| self.job.final_status() != FinalStatus::Succeeded);
        let Some(first) = first else { return self.path() };
        let container = &first.result.container;
        let record = visit.explain(container).await.ok().and_then(|(_, mut all)| all.pop());
        let report = dag::failure_report(graph, &failures, record.as_ref());
        let text = report.to_string();
        let body = html! {
            p .gist.bad { (text.lines().next().unwrap_or_default()) }
            (parts::facts(&report, &["More"]))
        };
        card("What went wrong", parts::container_link(container), body)
    }

    fn path(&self) -> Markup {
        let steps = dag::critical_path(self.job, &self.results);
        if steps.is_empty() {
            return html! {};
        }
        let row = |step: &Step| {
            let [task, kind, outcome, node, times @ ..] = step.cells(Graph::of(self.job));
            html! { tr {
                td { b { (task) } } td { (kind) } td { (badge(&outcome)) }
                td { (parts::node_link(&node)) }
                @for time in times { td .number { (time) } }
            } }
        };
        let headings =
            ["Task", "Kind", "Outcome", "Node", ">Waiting", ">Starting", ">Fetching", ">Running"];
        let body = html! {
            p .gist { (dag::path_sentence(self.job, &steps)) }
            (parts::table(&headings, "", steps.iter().take(ROWS).map(row)))
            @if steps.len() > ROWS { p .empty { "And " (steps.len() - ROWS) " more." } }
        };
        card("Where the time went", html! {}, body)
    }

    pub fn table(&self) -> Markup {
        let graph = Graph::of(self.job);
        let mut shown: Vec<_> = self.results.iter().rev().collect();
        shown.sort_by_key(|it| {
            (it.outcome() != TaskOutcome::Failed, it.cause.is_empty(), Run::of(it).attempt < 2)
        });
        let row = |result: &&v1::TaskResult| {
            let listed = Listed::of(graph, result);
            let [_, _, number, kind, outcome, time, cpu, peak, _, _, note] = listed.cells();
            let (task, container) = (graph.task(Run::of(result).index), &result.container);
            let stdout = result.end.as_ref().and_then(|end| end.stdout.as_ref());
            html! {
                tr data-key={ (task) " " (number) " " (outcome) } {
                    td { b { (task) } } td .number { (number) } td { (kind) }
                    td { (badge(&outcome)) }
                    @for figure in [time, cpu, peak] { td .number { (figure) } }
                    td { (parts::container_link(container)) }
                    td { (parts::node_link(&result.node)) }
                    td .prose { (words(&note)) }
                    td { @if let Some(stdout) = stdout.filter(|it| it.length > 0) {
                        a href={ "/containers/" (container) "/logs?name=stdout&from="
                            (stdout.offset) } { "output" }
                    } }
                }
            }
        };
        let headings = [
            "Task",
            ">Try",
            "Kind",
            "Outcome",
            ">Time",
            ">CPU",
            ">Peak",
            "Container",
            "Node",
            "Note",
            "Log",
        ];
        parts::table(&headings, "No attempt has ended.", shown.iter().take(LATEST).map(row))
    }
}
