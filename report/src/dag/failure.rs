//! The failure that a job's other troubles followed from.

use std::collections::HashSet;

use heddle_proto::v1::{self, TaskOutcome};

use super::Run;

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
