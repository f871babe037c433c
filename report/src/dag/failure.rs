//! The failure that a job's other troubles followed from.

use std::collections::HashSet;

use heddle_proto::{
    Cause,
    audit::Record,
    text,
    v1::{self, TaskOutcome},
};

use super::{Graph, Listed, Run};
use crate::{Page, advice, evidence::last_lines, reason};

const STDERR_LINES: usize = 10;
const MAX_RETRIES_SHOWN: usize = 5;

/// The failed attempts, oldest first, of the task that ended the job. If none did, those of the
/// first task that failed and has not succeeded since. Attempts that were killed are consequences.
pub fn first_failure(results: &[v1::TaskResult]) -> Vec<Run<'_>> {
    let with = |outcome| results.iter().filter(move |it| it.outcome() == outcome).map(Run::of);
    let culprit = with(TaskOutcome::Failed).next().or_else(|| {
        let recovered: HashSet<_> = with(TaskOutcome::Succeeded).map(|run| run.index).collect();
        with(TaskOutcome::Retried).find(|run| !recovered.contains(&run.index))
    });
    let failures = with(TaskOutcome::Retried).chain(with(TaskOutcome::Failed));
    failures.filter(|run| culprit.is_some_and(|culprit| culprit.index == run.index)).collect()
}

/// Empty without `failures`. The `record` is that of the container that the first of them ended.
pub fn failure_report(graph: Graph, failures: &[Run], record: Option<&Record>) -> Page {
    let mut page = Page::default();
    let [first, retries @ ..] = failures else { return page };
    let item = failures.iter().find_map(|run| Listed::of(graph, run.result).attempt.item);
    let how = record.map_or_else(|| ending(first.result), reason);
    page.line(format_args!("The first failure: {} {how}.", graph.task(first.index)));
    let v1::TaskResult { container, node, .. } = first.result;
    page.field("Item", item.map(|item| text::shorten(&item, 200)));
    page.field("Attempt", [format!("{}, on {node}", first.attempt)]);
    page.field("Stderr", record.into_iter().flat_map(|record| stderr(record, first.result)));
    let retry = |run: &Run| {
        format!("attempt {} {}, on {}", run.attempt, ending(run.result), run.result.node)
    };
    page.field("Then", retries.iter().rev().take(MAX_RETRIES_SHOWN).rev().map(retry));
    page.field("Advice", record.into_iter().flat_map(advice));
    page.field("More", [format!("heddle why {container}")]);
    page
}

/// For an attempt whose record is not at hand.
fn ending(result: &v1::TaskResult) -> String {
    match result.cause.parse() {
        Ok(Cause::Exited) => format!("exited with code {}", result.exit_status),
        _ => format!("failed ({})", result.cause),
    }
}

/// The container's last lines, without those of the tasks before.
fn stderr(record: &Record, result: &v1::TaskResult) -> Vec<String> {
    let tail = &record.evidence.stderr_tail;
    let own = result.end.as_ref().and_then(|end| end.stderr.as_ref());
    let start = own.map_or(0, |own| tail.len().saturating_sub(own.length as usize));
    last_lines(&tail[tail.floor_char_boundary(start)..], STDERR_LINES).collect()
}
