//! A graph's vertices and attempts, as they are listed.

use anyhow::{Context, Result, ensure};
use heddle_proto::{
    Timestamp, text,
    v1::{self, FinalStatus, VertexProgress, VertexState},
};
use heddle_report::dag::{Graph, Run, edge_kind};
use serde_json::{Value, json};

use crate::report::{self, Page, Table, count, elapsed, lower_case};

/// Chooses some of a job's tasks.
#[derive(clap::Args, Default, PartialEq)]
#[group(skip)]
pub struct Filter {
    /// Only the tasks of this vertex [default: all]
    #[arg(long, value_name = "NAME")]
    vertex: Option<String>,
    /// Only the task with this index, within its vertex [default: all]
    #[arg(long, value_name = "INDEX")]
    task: Option<u64>,
}

impl Filter {
    pub fn bind(&self, job: &v1::Application) -> Result<impl Fn(&v1::TaskResult) -> bool> {
        let graph = Graph::of(job);
        if let Some(name) = &self.vertex {
            let vertex = graph.vertex(name).with_context(|| {
                format!(
                    "{0} has no vertex '{1}': see `heddle status {0}`",
                    job.id,
                    text::shorten(name, 100)
                )
            })?;
            let tasks = count(vertex.tasks, "task", "tasks");
            ensure!(self.task.is_none_or(|task| task < vertex.tasks), "{name} has {tasks}, from 0");
        }
        Ok(move |result: &v1::TaskResult| {
            let task = graph.task(Run::of(result).index);
            self.vertex.as_deref().is_none_or(|vertex| task.vertex == Some(vertex))
                && self.task.is_none_or(|index| task.index == index)
        })
    }
}

fn state(vertex: &VertexProgress) -> String {
    lower_case(vertex.state().as_str_name())
}

/// Each edge into a vertex, as its producer and its kind.
fn sources<'a>(graph: Graph<'a>, vertex: &str) -> impl Iterator<Item = (&'a str, String)> {
    let edges = graph.edges.iter().filter(move |edge| edge.to == vertex);
    edges.map(|edge| (&*edge.from, edge_kind(edge)))
}

pub fn vertex_objects(job: &v1::Application) -> Value {
    let graph = Graph::of(job);
    let object = |it: &VertexProgress| {
        let edge = |(from, kind)| json!({ "from": from, "kind": kind });
        json!({
            "name": it.name,
            "state": state(it),
            "tasks": it.tasks,
            "running": it.assigned,
            "succeeded": it.succeeded,
            "failed": it.failed,
            "waiting_for": Some(&it.waiting_for).filter(|phrase| !phrase.is_empty()),
            "edges": sources(graph, &it.name).map(edge).collect::<Value>(),
        })
    };
    graph.vertices.iter().map(object).collect()
}

pub fn add_vertices(page: &mut Page, job: &v1::Application) {
    let graph = Graph::of(job);
    if graph.is_empty() {
        return;
    }
    let row = |it: &VertexProgress| {
        let from = sources(graph, &it.name).map(|(from, kind)| format!("{from} ({kind})"));
        [
            it.name.clone(),
            state(it),
            format!("{} of {}", it.succeeded, it.tasks),
            it.assigned.to_string(),
            it.failed.to_string(),
            from.reduce(|all, next| all + ", " + &next).unwrap_or("-".into()),
            it.waiting_for.clone(),
        ]
    };
    let header = ["VERTEX", "STATE", "SUCCEEDED", "RUNNING", "FAILED", "AFTER", "WAITING FOR"];
    page.gap();
    let table = Table::new(header).rows(graph.vertices.iter().map(row)).to_string();
    table.lines().for_each(|line| page.line(format_args!("  {line}")));
}

/// For a progress bar: the vertices that are not done, with those that run first.
pub fn under_way(job: &v1::Application) -> Option<String> {
    let graph = Some(Graph::of(job)).filter(|graph| !graph.is_empty())?;
    let with = |state| graph.vertices.iter().filter(move |vertex| vertex.state() == state);
    let brief = |it: &VertexProgress| {
        let running =
            if it.assigned > 0 { format!(" ({} running)", it.assigned) } else { String::new() };
        format!("{} {}/{}{running}", it.name, it.succeeded, it.tasks)
    };
    let vertices = with(VertexState::Running).chain(with(VertexState::Waiting)).map(brief);
    let hold_up = Some(report::hold_up(job)).filter(|phrase| !phrase.is_empty());
    Some(vertices.chain(hold_up).collect::<Vec<_>>().join(", "))
}

/// The place of each vertex that has succeeded, and a line to say so.
pub fn finished(graph: Graph<'_>) -> impl Iterator<Item = (usize, String)> {
    let all = graph.vertices.iter().enumerate();
    let done = all.filter(|(_, vertex)| vertex.state() == VertexState::Succeeded);
    done.map(|(at, it)| {
        (at, format!("{}: {} succeeded", it.name, count(it.tasks, "task", "tasks")))
    })
}

/// What `submit --wait` says last.
pub fn closing(job: &v1::Application) -> Page {
    let (progress, mut page) = (job.job.clone().unwrap_or_default(), Page::default());
    let took = elapsed(Timestamp(job.ended_micros).since(Timestamp(job.submitted_micros)));
    page.line(format_args!("heddle: {}, in {took}.", report::score(&progress)));
    if job.final_status() != FinalStatus::Succeeded {
        page.field("Ended", Some(job.diagnostics.clone()).filter(|why| !why.is_empty()));
        page.field("Resume", [format!("heddle submit FILE --resume {}", job.id)]);
    }
    page
}
