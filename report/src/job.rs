//! How far a job of many tasks has come.

use heddle_proto::{
    Timestamp,
    v1::{self, ApplicationKind, FinalStatus},
};
use serde_json::{Value, json};

use crate::{
    page::Page,
    words::{count, elapsed},
};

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

/// From 0 to 1.
pub fn progress(application: &v1::Application) -> f64 {
    match &application.job {
        _ if application.ended_micros > 0 => 1.0,
        Some(job) if job.tasks > 0 => {
            (job.succeeded + job.failed + job.cancelled) as f64 / job.tasks as f64
        }
        _ => application.progress,
    }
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
    if job.kind() != ApplicationKind::Job || !progress.vertices.is_empty() {
        return;
    }
    if progress.failed > 0 {
        page.field("List", [format!("heddle tasks {} --failed", job.id)]);
    }
    if is_cut_short {
        let again = format!("the same heddle map, with --failed {} added", job.id);
        page.field("Resume", [again, "and with `--each-line -`, if its items are piped in".into()]);
    } else if progress.failed > 0 {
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
