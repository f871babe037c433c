//! One try of a task.

use std::time::Duration;

use heddle_proto::{
    Bytes, Cause, Timestamp,
    audit::Record,
    v1::{self, TaskOutcome},
};

use crate::{
    sentence::reason,
    words::{elapsed, named_task, quoted},
};

/// Whether no other attempt of its task will follow.
pub fn is_final(result: &v1::TaskResult) -> bool {
    !matches!(
        result.outcome(),
        TaskOutcome::Retried | TaskOutcome::Killed | TaskOutcome::OutputLost
    )
}

/// Such as `succeeded` or `output_lost`.
pub fn outcome(result: &v1::TaskResult) -> String {
    result.outcome().as_str_name().trim_start_matches("TASK_OUTCOME_").to_ascii_lowercase()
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
            outcome: outcome(result),
            item: (!result.item.is_empty()).then(|| String::from_utf8_lossy(&result.item).into()),
            container: given(&result.container),
            cause: given(&result.cause),
            exit_status: (succeeded || !result.cause.is_empty()).then_some(result.exit_status),
            started: seen.map(|end| Timestamp(end.started_micros)),
            ended: seen.map(|end| Timestamp(end.ended_micros)),
            // The kernel does not count the first few pages, and sampling can miss a task.
            peak_bytes: seen.map(|end| Bytes(end.peak_bytes)).filter(|peak| peak.0 > 0),
            cpu_micros: seen.map(|end| end.cpu_micros),
            left: seen.and_then(|end| given(&end.left)),
        }
    }

    /// How it failed, by its container's record if that is at hand.
    pub fn sentence(&self, record: Option<&Record>) -> String {
        let task = named_task(self.index, self.item.as_deref());
        let has_exited = self.cause.unwrap_or_default().parse() == Ok(Cause::Exited);
        if has_exited && record.is_none_or(|record| record.rule.is_none()) {
            return format!("{task} exited with code {}", self.exit_status.unwrap_or(0));
        }
        let how = record.map_or(format!("failed ({})", self.cause.unwrap_or("unknown")), reason);
        let more = self.container.map(|id| format!(". See `heddle why {id}`"));
        format!("{task} {how}{}", more.unwrap_or_default())
    }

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
            known(self.peak_bytes.map(|peak| peak.to_string())),
            known(self.container.map(String::from)),
            notes.into_iter().flatten().collect::<Vec<_>>().join(" "),
        ]
    }
}
