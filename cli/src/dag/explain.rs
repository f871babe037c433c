//! What `heddle why` says of a graph: its first failure, or else where its time went.

use anyhow::Result;
use heddle_proto::{
    audit::Record,
    v1::{self, FinalStatus},
};
use heddle_report::dag::{
    Graph, Run, Step, critical_path, failure_report, first_failure, path_sentence,
};
use serde_json::{Value, json};

use super::{Listed, add_vertices, vertex_objects};
use crate::{
    client::{Client, TaskResults},
    report::{Page, Table},
};

pub struct Explanation {
    job: v1::Application,
    results: Vec<v1::TaskResult>,
    /// That of the container that the first failure ended.
    record: Option<Record>,
}

impl Explanation {
    pub async fn read(client: &Client, job: &str) -> Result<Self> {
        let (job, results) = TaskResults::new(client, job, false).outline().await?;
        let mut explanation = Self { job, results, record: None };
        if let Some(first) = explanation.failures().first() {
            explanation.record = client.record_of(&first.result.container).await;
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
        let (graph, failures) = (Graph::of(&self.job), self.failures());
        failure_report(graph, &failures, self.record.as_ref())
    }

    fn path(&self) -> Page {
        let (mut page, graph) = (Page::default(), Graph::of(&self.job));
        let steps = critical_path(&self.job, &self.results);
        if steps.is_empty() {
            return page;
        }
        page.gap();
        page.line(path_sentence(&self.job, &steps));
        let rows = steps.iter().map(|step| step.cells(graph));
        let table = Table::new(Step::HEADER).rows(rows).to_string();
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
