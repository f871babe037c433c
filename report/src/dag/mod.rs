//! What a job's results say about it: where it first went wrong, and where its time went.
//!
//! Results are always in the order that the scheduler accepted them. Their bytes are not needed.

mod failure;
mod listed;
mod path;
#[cfg(test)]
mod tests;
mod trace;

use std::{fmt, ops::Range};

pub use failure::{failure_report, first_failure};
use heddle_proto::v1::{self, AttemptKind, TaskOutcome};
pub use listed::Listed;
pub use path::{Spent, Step, critical_path, path_sentence};
pub use trace::trace;

/// The vertices and edges of a job. One that `heddle map` made has none.
#[derive(Clone, Copy, Default)]
pub struct Graph<'a> {
    pub vertices: &'a [v1::VertexProgress],
    pub edges: &'a [v1::Edge],
}

/// A task as its own command knows it.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct TaskName<'a> {
    pub vertex: Option<&'a str>,
    /// Within its vertex.
    pub index: u64,
}

impl fmt::Display for TaskName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.vertex {
            Some(vertex) => write!(f, "{vertex}[{}]", self.index),
            None => write!(f, "task {}", self.index),
        }
    }
}

impl<'a> Graph<'a> {
    pub fn of(job: &'a v1::Application) -> Self {
        let graph = |it: &'a v1::JobProgress| Self { vertices: &it.vertices, edges: &it.edges };
        job.job.as_ref().map(graph).unwrap_or_default()
    }

    pub fn is_empty(self) -> bool {
        self.vertices.is_empty()
    }

    pub fn vertex(self, name: &str) -> Option<&'a v1::VertexProgress> {
        self.vertices.iter().find(|vertex| vertex.name == name)
    }

    /// The task that has this index in the job.
    pub fn task(self, index: u64) -> TaskName<'a> {
        let at = self.vertices.partition_point(|vertex| indexes(vertex).end <= index);
        let vertex = self.vertices.get(at).filter(|vertex| vertex.first_index <= index);
        TaskName {
            vertex: vertex.map(|vertex| vertex.name.as_str()),
            index: index - vertex.map_or(0, |vertex| vertex.first_index),
        }
    }

    /// The indexes of the tasks that this one waits for, edge by edge.
    fn producers(self, index: u64) -> impl Iterator<Item = Range<u64>> {
        let task = self.task(index);
        let edges = self.edges.iter().filter(move |edge| task.vertex == Some(&edge.to));
        edges.filter_map(move |edge| {
            let all = indexes(self.vertex(&edge.from)?);
            let own = all.start.saturating_add(task.index);
            Some(if edge.kind() == v1::EdgeKind::OneToOne {
                own..own.saturating_add(1)
            } else {
                all
            })
        })
    }
}

/// As a job file spells it.
pub fn edge_kind(edge: &v1::Edge) -> String {
    let kind = edge.kind().as_str_name().trim_start_matches("EDGE_KIND_");
    kind.to_ascii_lowercase().replace('_', "-")
}

/// Drops what its task wrote, which is nearly all of its size.
pub fn drop_bytes(result: &mut v1::TaskResult) {
    if let Some(end) = &mut result.end {
        (end.value, end.results) = Default::default();
        end.stdout.iter_mut().chain(&mut end.stderr).for_each(|it| it.data = Vec::new());
    }
}

fn indexes(vertex: &v1::VertexProgress) -> Range<u64> {
    vertex.first_index..vertex.first_index.saturating_add(vertex.tasks)
}

/// One attempt, with its times in microseconds. They come from several clocks, and may disagree.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub result: &'a v1::TaskResult,
    /// In the job.
    pub index: u64,
    pub attempt: u32,
    assigned: u64,
    pub fetching: u64,
    pub started: u64,
    pub ended: u64,
}

impl<'a> Run<'a> {
    /// One that its node never reported is taken to have started when it was handed over.
    pub fn of(result: &'a v1::TaskResult) -> Self {
        let unknown = v1::TaskEnd::default();
        let end = result.end.as_ref().unwrap_or(&unknown);
        let (index, attempt) = end.id.as_ref().map_or((0, 0), |id| (id.index, id.attempt));
        let assigned = result.assigned_micros;
        let started = if end.started_micros > 0 { end.started_micros } else { assigned };
        let (fetching, ended) =
            (started.saturating_sub(end.fetch_micros), end.ended_micros.max(started));
        Self { result, index, attempt, assigned, fetching, started, ended }
    }

    /// Those that the job itself ran, each once: not those that it took over by resuming.
    pub fn all(job: &v1::Application, results: &'a [v1::TaskResult]) -> impl Iterator<Item = Self> {
        let is_own = |result: &&v1::TaskResult| {
            let id = result.end.as_ref().and_then(|end| end.id.as_ref());
            id.is_some_and(|id| id.job == job.id) && result.outcome() != TaskOutcome::OutputLost
        };
        results.iter().filter(is_own).map(Self::of).filter(|run| run.started > 0)
    }

    pub fn kind(self) -> &'static str {
        match self.result.kind() {
            AttemptKind::Speculative => "speculative",
            AttemptKind::Retry => "retry",
            AttemptKind::Unspecified if self.attempt > 1 => "retry",
            AttemptKind::First | AttemptKind::Unspecified => "first",
        }
    }

    pub fn outcome(self) -> String {
        crate::attempt::outcome(self.result)
    }
}
