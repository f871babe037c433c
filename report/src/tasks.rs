//! Jobs of many tasks, and the warm containers that ran them.

use std::time::Duration;

use heddle_proto::{
    Bytes, Cause, Timestamp,
    audit::{self, Record},
    v1::{self, ApplicationKind, FinalStatus, TaskOutcome},
};
use serde_json::{Value, json};

use super::{
    Page, elapsed, lower_case,
    page::{count, quoted},
    reason,
};

const MAX_RUNS_SHOWN: usize = 40;

/// Whether no other attempt of its task will follow.
pub fn is_final(result: &v1::TaskResult) -> bool {
    !matches!(
        result.outcome(),
        TaskOutcome::Retried | TaskOutcome::Killed | TaskOutcome::OutputLost
    )
}

/// One try of a task, in JSON. What is not known is null.
#[derive(serde::Serialize)]
pub struct Attempt<'a> {
    pub index: u64,
    pub attempt: u32,
    pub outcome: String,
    pub item: Option<String>,
    pub container: Option<&'a str>,
    pub cause: Option<&'a str>,
    pub exit_status: Option<i32>,
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    pub peak_bytes: Option<Bytes>,
    pub cpu_micros: Option<u64>,
    pub left: Option<&'a str>,
}

impl<'a> Attempt<'a> {
    pub fn of(result: &'a v1::TaskResult) -> Self {
        let given = |text: &'a String| Some(text.as_str()).filter(|text| !text.is_empty());
        let id = result.end.as_ref().and_then(|end| end.id.as_ref());
        let seen = result.end.as_ref().filter(|end| end.started_micros > 0);
        let succeeded = result.outcome() == TaskOutcome::Succeeded;
        Self {
            index: id.map_or(0, |id| id.index),
            attempt: id.map_or(0, |id| id.attempt),
            outcome: lower_case(result.outcome().as_str_name()),
            item: (!result.item.is_empty()).then(|| String::from_utf8_lossy(&result.item).into()),
            container: given(&result.container),
            cause: given(&result.cause),
            exit_status: (succeeded || !result.cause.is_empty()).then_some(result.exit_status),
            started: seen.map(|end| Timestamp(end.started_micros)),
            ended: seen.map(|end| Timestamp(end.ended_micros)),
            peak_bytes: seen.map(|end| Bytes(end.peak_bytes)),
            cpu_micros: seen.map(|end| end.cpu_micros),
            left: seen.and_then(|end| given(&end.left)),
        }
    }

    /// How it failed, by its container's record if that is at hand.
    pub fn sentence(&self, record: Option<&Record>) -> String {
        let task = named(self.index, self.item.as_deref());
        let has_exited = self.cause.unwrap_or_default().parse() == Ok(Cause::Exited);
        if has_exited && record.is_none_or(|record| record.rule.is_none()) {
            return format!("{task} exited with code {}", self.exit_status.unwrap_or(0));
        }
        let how = record.map_or(format!("failed ({})", self.cause.unwrap_or("unknown")), reason);
        let more = self.container.map(|id| format!(". See `heddle why {id}`"));
        format!("{task} {how}{}", more.unwrap_or_default())
    }
}

fn named(index: u64, item: Option<&str>) -> String {
    format!("task {index}{}", item.map(|item| format!(" ({})", quoted(item))).unwrap_or_default())
}

/// A job or a session in JSON.
#[derive(serde::Serialize)]
pub struct JobSummary<'a> {
    application: &'a str,
    tasks: u64,
    succeeded: u64,
    failed: u64,
    cancelled: u64,
    /// How many were launched.
    containers: u64,
    attempts: u64,
    /// The share of attempts that found their container already used.
    reuse_rate: f64,
    failures: Vec<Value>,
    reuse_lost: Vec<Value>,
    session: Option<String>,
}

impl<'a> JobSummary<'a> {
    pub fn of(job: &'a v1::Application) -> Self {
        let progress = job.job.clone().unwrap_or_default();
        let tallies = |tallies: &[v1::Tally]| {
            tallies.iter().map(|it| json!({ "reason": it.what, "count": it.count })).collect()
        };
        Self {
            application: &job.id,
            tasks: progress.tasks,
            succeeded: progress.succeeded,
            failed: progress.failed,
            cancelled: progress.cancelled,
            containers: progress.containers,
            attempts: progress.attempts,
            reuse_rate: progress.reused as f64 / progress.attempts.max(1) as f64,
            failures: tallies(&progress.failures),
            reuse_lost: tallies(&progress.reuse_lost),
            session: Some(progress.session).filter(|session| !session.is_empty()),
        }
    }
}

/// Such as `97 of 100 tasks succeeded, 3 failed`.
pub fn score(progress: &v1::JobProgress) -> String {
    let v1::JobProgress { tasks, succeeded, failed, cancelled, .. } = *progress;
    let rest =
        [(failed, "failed"), (cancelled, "did not finish")].into_iter().filter(|it| it.0 > 0);
    let rest: String = rest.map(|(number, what)| format!(", {number} {what}")).collect();
    format!("{succeeded} of {} succeeded{rest}", count(tasks, "task", "tasks"))
}

/// What a progress bar should add.
pub fn hold_up(job: &v1::Application) -> String {
    match &job.job {
        Some(it) if it.assigned == 0 && !job.waiting_for.is_empty() => {
            format!("waiting for {}", job.waiting_for)
        }
        Some(it) if it.failed > 0 => format!("{} failed", it.failed),
        _ => String::new(),
    }
}

fn tallied(tallies: &[v1::Tally]) -> impl Iterator<Item = String> {
    tallies.iter().map(|tally| format!("{} x {}", tally.count, tally.what))
}

/// What `map` says last.
pub fn job_closing(job: &v1::Application) -> Page {
    let (progress, mut page) = (job.job.clone().unwrap_or_default(), Page::default());
    let took = elapsed(Timestamp(job.ended_micros).since(Timestamp(job.submitted_micros)));
    let containers = count(progress.containers, "new container", "new containers");
    page.line(format_args!("heddle: {}, in {took} and {containers}.", score(&progress)));
    if job.final_status() != FinalStatus::Succeeded {
        add_failures(&mut page, job, &progress);
    }
    page
}

fn add_failures(page: &mut Page, job: &v1::Application, progress: &v1::JobProgress) {
    let is_cut_short = progress.cancelled > 0 || job.final_status() == FinalStatus::Killed;
    page.field("Ended", Some(job.diagnostics.clone()).filter(|it| is_cut_short && !it.is_empty()));
    page.field("Failures", tallied(&progress.failures));
    if progress.failed > 0 && job.kind() == ApplicationKind::Job && progress.vertices.is_empty() {
        page.field("List", [format!("heddle tasks {} --failed", job.id)]);
        page.field("Rerun", [format!("heddle map --failed {} -- CMD...", job.id)]);
    }
}

/// The lines of `heddle why` that a job or a session has.
pub fn add_job(page: &mut Page, job: &v1::Application) {
    let Some(progress) = &job.job else { return };
    let rate = 100.0 * JobSummary::of(job).reuse_rate;
    let attempts = count(progress.attempts, "attempt", "attempts");
    let launched = count(progress.containers, "container was", "containers were");
    page.field("Session", Some(progress.session.clone()).filter(|session| !session.is_empty()));
    page.field("Tasks", [score(progress)]);
    page.field(
        "Reuse",
        [format!("{rate:.1}% of {attempts} found a used container; {launched} launched")],
    );
    page.field("Reuse lost", tallied(&progress.reuse_lost));
    add_failures(page, job, progress);
}

/// The subject of a warm container's sentence: the task that it ended on, if there was one.
pub(super) fn subject(record: &Record) -> String {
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
    in_graph.unwrap_or_else(|| named(task.index, task.item.as_deref())) + &again.unwrap_or_default()
}

/// The lines of `heddle why` that a warm container has.
pub(super) fn add_history(page: &mut Page, record: &Record) {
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

impl Attempt<'_> {
    pub const HEADER: [&'static str; 8] =
        ["TASK", "TRY", "OUTCOME", "TIME", "CPU", "PEAK", "CONTAINER", "NOTE"];

    pub fn cells(&self) -> [String; 8] {
        let known = |cell: Option<String>| cell.unwrap_or_else(|| "-".into());
        let end =
            self.cause.zip(self.exit_status).map(|(cause, status)| format!("{cause} ({status})"));
        let notes =
            [end, self.item.as_deref().map(quoted), self.left.map(|it| format!("left {it}"))];
        [
            self.index.to_string(),
            self.attempt.to_string(),
            self.outcome.clone(),
            known(self.ended.zip(self.started).map(|(end, start)| elapsed(end.since(start)))),
            known(self.cpu_micros.map(|micros| elapsed(Duration::from_micros(micros)))),
            // The kernel does not count the first few pages, and sampling can miss a task.
            known(self.peak_bytes.filter(|peak| peak.0 > 0).map(|peak| peak.to_string())),
            known(self.container.map(String::from)),
            notes.into_iter().flatten().collect::<Vec<_>>().join(" "),
        ]
    }
}
