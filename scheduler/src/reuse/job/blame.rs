//! Whose fault it is when an attempt ends with its container, and what follows from that.

use heddle_proto::{
    Cause,
    audit::{LaunchFailure, Record},
    v1::{self, TaskOutcome},
};

use super::{Attempt, Blame, Job, TaskState, Vertex};

/// How often one task is moved for launches that nodes failed, before that counts against it.
const MAX_MOVES: u32 = 3;
/// A task that brings down whatever runs it is not tried for ever.
pub const MAX_LOSSES: u32 = 100;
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
    /// `result` says where the attempt ran.
    pub fn succeed(&mut self, result: v1::TaskResult, end: v1::TaskEnd) {
        self.stillborn = 0;
        let outcome = TaskOutcome::Succeeded.into();
        self.accept(v1::TaskResult { outcome, end: Some(end), ..result });
    }

    /// Completes the attempt's result, and enters it. Returns what that says about its node.
    pub fn judge(
        &mut self,
        attempt: Attempt,
        result: v1::TaskResult,
        fate: Fate,
        record: &Record,
    ) -> Option<Blame> {
        let mut result = v1::TaskResult {
            cause: record.cause.to_string(),
            exit_status: record.exit_status.0,
            limit_bytes: record.memory.limit_bytes.0,
            ..result
        };
        result.end.get_or_insert_with(|| self.bare_end(attempt.index, attempt.number));
        let (vertex, tries) = (&self.vertices[attempt.vertex], self.tries(attempt.index));
        let (body, grows) = (self.body(attempt.index), vertex.more_memory(&result).is_some());
        let unborn =
            fate == Fate::Stillborn || (fate == Fate::Failed && is_launch_failure(record.cause));
        let is_shared = unborn && !(fate == Fate::Failed && is_own_fault(vertex, &body, record));
        let is_nodes_fault = record.cause == Cause::DisksFailed
            || record.launch_failure == Some(LaunchFailure::Node)
            // What has worked elsewhere is wrong only here.
            || (is_shared && is_launch_failure(record.cause) && vertex.succeeded > 0);
        let blames_node = unborn && is_nodes_fault;
        let outcome = match fate {
            _ if blames_node && tries.moves < MAX_MOVES => TaskOutcome::Killed,
            _ if self.plan.options.never_rerun && !unborn => TaskOutcome::Failed,
            Fate::Lost if tries.losses < MAX_LOSSES => TaskOutcome::Killed,
            _ if grows || tries.failures < vertex.options.retries => TaskOutcome::Retried,
            // The other attempt has the last word.
            _ if vertex.state_of(attempt.index) == TaskState::Racing => TaskOutcome::Retried,
            _ => TaskOutcome::Failed,
        };
        if outcome == TaskOutcome::Failed && body.item.len() <= MAX_ITEM {
            result.item = body.item;
        }
        if is_shared && outcome != TaskOutcome::Killed && !grows {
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
        self.accept(result);
        match fate {
            _ if blames_node => Some(Blame::Guilty),
            Fate::Failed if !grows => Some(Blame::Suspect),
            _ => None,
        }
    }
}

pub fn is_launch_failure(cause: Cause) -> bool {
    matches!(cause, Cause::LaunchFailed | Cause::LocalizationFailed | Cause::DisksFailed)
}

/// Whether what kept a task from starting may be something that the others do not share.
fn is_own_fault(vertex: &Vertex, body: &v1::Task, record: &Record) -> bool {
    let program = vertex.shape.spec.command.first().filter(|_| !vertex.options.worker);
    let names_program = program.is_some_and(|word| word.windows(2).any(|pair| pair == b"{}"));
    (names_program && is_bad_program(record))
        || (!body.local_resources.is_empty() && record.cause == Cause::LocalizationFailed)
}

fn is_bad_program(record: &Record) -> bool {
    matches!(record.launch_failure, Some(LaunchFailure::NotFound | LaunchFailure::NotExecutable))
}
