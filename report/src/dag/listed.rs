//! A row of `heddle tasks`, and of the console's table of attempts.

use heddle_proto::v1;

use super::{Graph, Run};
use crate::Attempt;

/// An attempt, with its place in the graph. Its `index` is within its vertex.
#[derive(serde::Serialize)]
pub struct Listed<'a> {
    vertex: Option<&'a str>,
    #[serde(flatten)]
    pub attempt: Attempt<'a>,
    kind: &'static str,
    node: Option<&'a str>,
    fetch_micros: Option<u64>,
    input_bytes: Option<u64>,
    output_bytes: Option<u64>,
}

impl<'a> Listed<'a> {
    pub const HEADER: [&'static str; 11] = [
        "VERTEX",
        "TASK",
        "TRY",
        "KIND",
        "OUTCOME",
        "TIME",
        "CPU",
        "PEAK",
        "NODE",
        "CONTAINER",
        "NOTE",
    ];

    pub fn of(graph: Graph<'a>, result: &'a v1::TaskResult) -> Self {
        let run = Run::of(result);
        let (task, seen) =
            (graph.task(run.index), result.end.as_ref().filter(|end| end.started_micros > 0));
        let attempt = Attempt::of(result);
        // A vertex's numbered tasks have only a stand-in for an item.
        let is_real = |item: &String| graph.is_empty() || *item != task.index.to_string();
        let item = attempt.item.filter(is_real);
        Self {
            vertex: task.vertex,
            attempt: Attempt { index: task.index, item, ..attempt },
            kind: run.kind(),
            node: Some(&*result.node).filter(|node| !node.is_empty()),
            fetch_micros: seen.map(|end| end.fetch_micros),
            input_bytes: seen.map(|end| end.input_bytes),
            output_bytes: seen.map(|end| end.output_bytes),
        }
    }

    pub fn cells(&self) -> [String; 11] {
        let [task, attempt, outcome, time, cpu, peak, container, note] = self.attempt.cells();
        let [vertex, node] = [self.vertex, self.node].map(|cell| cell.unwrap_or("-").into());
        [vertex, task, attempt, self.kind.into(), outcome, time, cpu, peak, node, container, note]
    }
}
