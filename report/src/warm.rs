//! What a warm container's record says of the tasks that it ran.

use heddle_proto::{
    Cause,
    audit::{self, Record},
};

use crate::{
    page::Page,
    words::{count, named_task, quoted},
};

const MAX_RUNS_SHOWN: usize = 40;

/// The subject of a warm container's sentence: the task that it ended on, if there was one.
pub fn subject(record: &Record) -> String {
    let name = quoted(&record.job.name);
    match record.tasks.as_ref().and_then(|tasks| tasks.interrupted.as_ref()) {
        Some(task) => format!("In {name}, {}", attempt(task)),
        None if record.cause == Cause::Released => format!("A container of {name}"),
        None => name,
    }
}

fn attempt(task: &audit::Attempt) -> String {
    let again = (task.attempt > 1).then(|| format!(", on attempt {},", task.attempt));
    let in_graph = task.vertex.as_ref().map(|(vertex, index)| format!("{vertex}[{index}]"));
    in_graph.unwrap_or_else(|| named_task(task.index, task.item.as_deref()))
        + &again.unwrap_or_default()
}

/// The lines of `heddle why` that a warm container has.
pub fn add_history(page: &mut Page, record: &Record) {
    let Some(tasks) = &record.tasks else { return };
    let shown = &tasks.ran[..tasks.ran.len().min(MAX_RUNS_SHOWN)];
    let by_job = shown.chunk_by(|a, b| a.job == b.job).map(|runs| {
        let spans = runs.iter().map(|run| match run.count {
            0 | 1 => run.first.to_string(),
            count => format!("{}-{}", run.first, run.first.saturating_add(count - 1)),
        });
        format!("{}: {}", runs[0].job, spans.collect::<Vec<_>>().join(", "))
    });
    let more = (shown.len() < tasks.ran.len()).then(|| "and more, which --json lists".into());
    let heading = format!("it ran {}, in this order", count(tasks.count, "task", "tasks"));
    page.field(
        "Tasks",
        [heading].into_iter().filter(|_| tasks.count > 0).chain(by_job).chain(more),
    );
    let dirt = tasks.dirtied.iter().map(|dirt| {
        let remedy = if dirt.retired { "the container was retired" } else { "cleaned" };
        format!("{} left {}: {remedy}", attempt(&dirt.task), dirt.left)
    });
    page.field("Hygiene", dirt);
}
