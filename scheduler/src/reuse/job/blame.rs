//! Whose fault it is when an attempt ends with its container, and what follows from that.

use heddle_proto::{
    Cause,
    audit::{LaunchFailure, Record},
    v1::{self, TaskOutcome},
};

use super::{Attempt, Job, book::is_launch_failure};

/// How often one task is moved for launches that nodes failed, before that counts against it.
const MAX_MOVES: u32 = 3;
/// A task that brings down whatever runs it is not tried for ever.
const MAX_LOSSES: u32 = 100;
/// The longest item that a failed task's result repeats.
const MAX_ITEM: usize = 64 << 10;
/// A job ends once so many attempts in a row have failed without starting.
const MAX_STILLBORN: u32 = 32;

/// What is known of an attempt whose container has ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    /// It may have started, and had no part in the container's end.
    Lost,
    /// The container ended on it.
    Failed,
    /// It was to be the container's first, and the container never came up.
    Stillborn,
}

impl Job {
    /// Enters the attempt's result. Returns whether the node is to be avoided.
    pub fn judge(
        &mut self,
        attempt: Attempt,
        fate: Fate,
        record: &Record,
        end: Option<v1::TaskEnd>,
    ) -> bool {
        let mut result = v1::TaskResult {
            end: Some(end.unwrap_or_else(|| self.bare_end(&attempt))),
            container: record.container.to_string(),
            cause: record.cause.to_string(),
            exit_status: record.exit_status.0,
            limit_bytes: record.memory.limit_bytes.0,
            ..Default::default()
        };
        let v1::JobOptions { never_rerun, retries, .. } = self.plan.options;
        let unborn =
            fate == Fate::Stillborn || (fate == Fate::Failed && is_launch_failure(record.cause));
        let is_shared = unborn && !(fate == Fate::Failed && self.is_own_fault(&attempt, record));
        let is_nodes_fault = record.cause == Cause::DisksFailed
            || record.launch_failure == Some(LaunchFailure::Node)
            // What has worked elsewhere is wrong only here.
            || (is_shared && is_launch_failure(record.cause) && self.book.progress.succeeded > 0);
        let blames_node = unborn && is_nodes_fault;
        let outcome = match fate {
            _ if blames_node && attempt.moves < MAX_MOVES => TaskOutcome::Killed,
            _ if never_rerun && !unborn => TaskOutcome::Failed,
            Fate::Lost if attempt.number - attempt.retries < MAX_LOSSES => TaskOutcome::Killed,
            _ if self.book.more_memory(&result).is_some() => TaskOutcome::Retried,
            _ if attempt.retries < retries => TaskOutcome::Retried,
            _ => TaskOutcome::Failed,
        };
        if outcome == TaskOutcome::Failed && attempt.task.item.len() <= MAX_ITEM {
            result.item = attempt.task.item.clone();
        }
        if is_shared && outcome != TaskOutcome::Killed && self.book.more_memory(&result).is_none() {
            self.stillborn += 1;
            if self.stillborn >= MAX_STILLBORN {
                let why = record.rule.clone().unwrap_or_else(|| record.cause.to_string());
                let why = format!("{MAX_STILLBORN} tries in a row could not start: {why}");
                self.doom.get_or_insert(why);
            }
        } else if fate == Fate::Failed && !unborn {
            self.stillborn = 0;
        }
        result.set_outcome(outcome);
        self.book.accept(attempt, result);
        blames_node
    }

    /// Whether what kept a task from starting may be something that the others do not share.
    fn is_own_fault(&self, attempt: &Attempt, record: &Record) -> bool {
        let program = self.plan.spec.command.first().filter(|_| !self.plan.options.worker);
        let names_program = program.is_some_and(|word| word.windows(2).any(|pair| pair == b"{}"));
        let has_files = !attempt.task.local_resources.is_empty();
        (names_program && is_bad_program(record))
            || (has_files && record.cause == Cause::LocalizationFailed)
    }
}

fn is_bad_program(record: &Record) -> bool {
    matches!(record.launch_failure, Some(LaunchFailure::NotFound | LaunchFailure::NotExecutable))
}
