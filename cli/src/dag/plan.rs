//! Turns a job file's graph into a submission and its tasks.

use std::fs::File;

use anyhow::{Context, Result, anyhow, ensure};
use heddle_proto::v1::{self, EdgeKind, submit_request::Kind};

use super::inputs;
use crate::{
    client::Client,
    files::{PerTask, Uploads},
    job_file::{Edge, Graph, Keys, Line, Source, Vertex},
    link::Refusal,
    map::{Array, Batch, Items},
};

const SLOT: &str = "{}";
/// A graph starts only when all its tasks are with the scheduler, which has little room for them.
const MAX_INLINE: usize = 32 << 20;

pub struct Plan {
    pub request: v1::SubmitRequest,
    pub uploads: Uploads,
    parts: Vec<Part>,
}

/// What is kept of a vertex once it is in the request.
struct Part {
    name: String,
    line: Line,
    keys: Keys,
    size: v1::FitRequest,
    tasks: Tasks,
}

enum Tasks {
    /// They have no item, so a `{}` in their command is only text.
    Numbered {
        count: u64,
        has_slot: bool,
    },
    Array(Array, PerTask),
    Listed(Vec<Vec<u8>>, PerTask),
}

impl Plan {
    /// Paths are relative to the current directory. An error begins with its line.
    pub async fn make(graph: Graph, adjust: impl FnOnce(&mut v1::JobOptions)) -> Result<Self> {
        let Graph { job, vertices, edges } = graph;
        let (mut uploads, mut parts) = (Uploads::default(), Vec::new());
        let mut options = v1::JobOptions { worker: false, ..job.reuse.options() };
        for (at, vertex) in vertices.into_iter().enumerate() {
            let mut twins = edges.iter().filter(|it| it.to == at && it.kind == EdgeKind::OneToOne);
            let usual = twins.next().map_or(1, |edge| options.vertices[edge.from].tasks);
            let (vertex, part) = Part::make(vertex, usual, &mut uploads).await?;
            options.vertices.push(vertex);
            parts.push(part);
        }
        for Edge { line, from, to, kind } in edges {
            let (from, to) = (&options.vertices[from], &options.vertices[to]);
            ensure!(
                kind != EdgeKind::OneToOne || from.tasks == to.tasks,
                "{line}: one-to-one needs as many tasks at each end, but {} has {} and {} has {}",
                from.name,
                from.tasks,
                to.name,
                to.tasks
            );
            let (from, to, kind) = (from.name.clone(), to.name.clone(), kind.into());
            options.edges.push(v1::Edge { from, to, kind });
        }
        // On the wire, a job without vertices has to say what it would run.
        let idle = v1::ContainerSpec { command: vec!["true".into()], ..Default::default() };
        let spec = parts.is_empty().then_some(idle);
        adjust(&mut options);
        let (kind, owner) = (Some(Kind::Job(options)), job.work.application.request(true)?);
        Ok(Self { request: v1::SubmitRequest { kind, spec, place: None, ..owner }, uploads, parts })
    }

    /// Adds every task, and closes the job.
    pub async fn feed(&self, client: &Client, job: &str) -> Result<()> {
        let mut batch = Batch::new(client, job);
        for Part { name, tasks, .. } in &self.parts {
            tasks.feed(&mut batch).await.with_context(|| format!("vertex {name}"))?;
        }
        batch.close().await
    }

    /// The line that the scheduler's refusal is about, if it names a vertex.
    pub async fn line_of(&self, client: &Client, error: &anyhow::Error) -> Option<Line> {
        let words = error.downcast_ref::<Refusal>()?.to_string();
        let name = words.strip_prefix("vertex ")?.split_once(": ")?.0;
        let part = self.parts.iter().find(|part| part.name == name)?;
        let fit = client.call(async |stub| stub.fit(part.size.clone()).await).await.ok()?;
        let largest = fit.nodes.first().filter(|_| fit.nodes.iter().all(|it| it.containers == 0));
        let flags: &[&str] = match largest.map(|it| &*it.limited_by) {
            None => &[],
            Some("memory") => &["mem"],
            Some("CPUs") => &["cpus"],
            Some("gpu") => &["gpus", "resource"],
            Some(_) => &["resource"],
        };
        flags.iter().find_map(|flag| part.keys.line(flag)).or(Some(part.line))
    }
}

impl Part {
    /// It has `usual` tasks unless it says otherwise.
    async fn make(vertex: Vertex, usual: u64, uploads: &mut Uploads) -> Result<(v1::Vertex, Self)> {
        let Vertex { name, line, flags, keys } = vertex;
        let blame = |flags: &[&str], error: anyhow::Error| {
            let suspects: Vec<_> = flags.iter().filter_map(|flag| keys.line(flag)).collect();
            let line = if let [only] = suspects[..] { only } else { line };
            anyhow!("{line}: vertex {name}: {error:#}")
        };
        let (described, mut work) = (flags.describe(&name), flags.work);
        let files = work.inputs.per_task();
        let (request, own) = work
            .request(flags.command, true)
            .await
            .map_err(|error| blame(&["file", "archive", "secret", "fetch-credentials"], error))?;
        uploads.join(own);
        let spec = request.spec.unwrap_or_default();
        let sources: &[_] = match keys.line("each-file").or(keys.line("each-line")) {
            Some(_) => &["each-file", "each-line"],
            None => &["file"],
        };
        let tasks =
            Tasks::of(flags.source, usual, files, &spec).map_err(|error| blame(sources, error))?;
        let size = v1::FitRequest { resources: spec.resources, counts: spec.counts.clone() };
        let (spec, place) = (Some(spec), request.place);
        let vertex = v1::Vertex { tasks: tasks.count(), spec, place, ..described };
        Ok((vertex, Self { name, line, keys, size, tasks }))
    }
}

impl Tasks {
    fn of(source: Source, usual: u64, files: PerTask, spec: &v1::ContainerSpec) -> Result<Self> {
        if let Some(array) = source.array {
            return Ok(Self::Array(array, files));
        }
        if let Some(path) = source.each_line {
            let (name, mut items) = (path.display().to_string(), Vec::new());
            let file = File::open(&path).with_context(|| format!("cannot read {name}"))?;
            Items::Stream(name, b'\n', Box::new(file)).each(|item, _| {
                items.push(item);
                true
            })?;
            return Ok(Self::Listed(items, files));
        }
        if let Some(patterns) = source.each_file {
            return Ok(Self::Listed(inputs::expand(&patterns)?, files.or_the_item()?));
        }
        ensure!(files.is_empty(), "a file has a {SLOT}, but its tasks have no items: use array");
        let words = spec.command.iter().map(|word| String::from_utf8_lossy(word));
        let has_slot = words.chain(spec.outputs.iter().map(Into::into)).any(|it| it.contains(SLOT));
        Ok(Self::Numbered { count: source.tasks.map_or(usual, u64::from), has_slot })
    }

    fn count(&self) -> u64 {
        match self {
            Self::Numbered { count, .. } => *count,
            Self::Array(array, _) => array.count(),
            Self::Listed(items, _) => items.len() as u64,
        }
    }

    async fn feed(&self, batch: &mut Batch<'_>) -> Result<()> {
        match self {
            &Self::Numbered { count, has_slot: false } => {
                batch.push_range(v1::TaskRange { start: 0, step: 1, count }).await?;
            }
            &Self::Numbered { count, .. } => {
                for item in (0..count).map(|index| index.to_string().into()) {
                    batch
                        .push(v1::Task { item, argument: SLOT.into(), ..Default::default() })
                        .await?;
                }
            }
            Self::Array(array, files) => match array.as_range().filter(|_| files.is_empty()) {
                Some(range) => batch.push_range(range).await?,
                None => push_each(batch, array.items(), files).await?,
            },
            Self::Listed(items, files) => push_each(batch, items.iter().cloned(), files).await?,
        }
        Ok(())
    }
}

async fn push_each(
    batch: &mut Batch<'_>,
    items: impl Iterator<Item = Vec<u8>>,
    files: &PerTask,
) -> Result<()> {
    for item in items {
        let task = files.task(&item, batch.all_bytes < MAX_INLINE, &mut batch.uploads).await?;
        batch.push(task).await?;
    }
    Ok(())
}
