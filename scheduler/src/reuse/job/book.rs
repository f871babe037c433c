//! Attempts go out and come back. A result has the same effect when it is read from the store, so
//! a restart needs no logic of its own.

use heddle_proto::{
    Cause, NodeName,
    v1::{self, AttemptKind, TaskOutcome},
};

use super::{
    Job,
    blame::is_launch_failure,
    edges::Link,
    queue::{Home, Lane, Turn},
    task::{Attempt, AttemptState, Event, Task, TaskState, Tries},
    vertex::Vertex,
};
use crate::reuse::tally;

impl Job {
    pub fn take_next(&mut self, lane: Lane, node: &NodeName) -> Option<Attempt> {
        let index = self.vertices[lane.vertex].queue.next(lane, node)?;
        let mut attempt = self.take(index, self.tries(index).made.saturating_add(1))?;
        if let Turn::Copy(_) = lane.turn {
            attempt.kind = AttemptKind::Speculative;
        }
        Some(attempt)
    }

    /// For a waiting task that turns out to be in a container. Without a number, any attempt will do.
    pub fn claim(&mut self, index: u64, number: Option<u32>) -> Option<Attempt> {
        let vertex = &self.vertices[self.vertex_of(index)?];
        let next = self.tries(index).made.saturating_add(1);
        let number = number.unwrap_or(next);
        let is_copy = vertex.options.speculate && number.checked_sub(next) == Some(1);
        if vertex.state_of(index) != TaskState::Waiting || !(number == next || is_copy) {
            return None;
        }
        let attempt = self.take(index, number)?;
        Some(if is_copy { Attempt { kind: AttemptKind::Speculative, ..attempt } } else { attempt })
    }

    fn take(&mut self, index: u64, number: u32) -> Option<Attempt> {
        let vertex = self.step(index, Event::Handed, |_, it| it.made = it.made.max(number))?;
        let kind = if number == 1 { AttemptKind::First } else { AttemptKind::Retry };
        Some(Attempt { vertex, index, number, kind, state: AttemptState::Assigned, copied: false })
    }

    /// The attempt has yet to start, so its number can be used again.
    pub fn put_back(&mut self, attempt: Attempt) {
        self.step(attempt.index, Event::Dropped, |_, tries| {
            tries.made -= u32::from(tries.made == attempt.number);
        });
    }

    pub fn ask_for_copy(&mut self, index: u64) {
        self.step(index, Event::Lagged, |_, _| {});
    }

    pub fn call_off_copy(&mut self, index: u64) {
        self.step(index, Event::Spared, |_, _| {});
    }

    /// Returns whether the task was still waiting. A graph cannot do without any.
    pub fn cancel(&mut self, index: u64) -> bool {
        let attempt = if self.is_graph() { None } else { self.claim(index, None) };
        let Some(Attempt { number, .. }) = attempt else { return false };
        let (outcome, end) = (TaskOutcome::Cancelled.into(), Some(self.bare_end(index, number)));
        self.accept(v1::TaskResult { outcome, end, ..Default::default() });
        true
    }

    /// Takes the result of an attempt that was out, or news that a success no longer stands.
    pub fn accept(&mut self, result: v1::TaskResult) {
        self.enter(&result);
        self.unsaved.push(result);
    }

    /// Enters a stored result again.
    pub fn replay(&mut self, result: &v1::TaskResult) {
        let id = result.end.as_ref().and_then(|end| end.id.as_ref());
        let is_loss = result.outcome() == TaskOutcome::OutputLost;
        if id.is_some_and(|id| is_loss || self.take(id.index, id.attempt).is_some()) {
            self.enter(result);
        }
        self.unneeded.clear();
        self.saved += 1;
    }

    fn enter(&mut self, result: &v1::TaskResult) -> Option<()> {
        let (end, outcome) = (result.end.as_ref()?, result.outcome());
        let id = end.id.as_ref()?;
        let event = match outcome {
            TaskOutcome::Retried | TaskOutcome::Killed => Event::Dropped,
            TaskOutcome::OutputLost => Event::Undone,
            _ => Event::Decided,
        };
        if event == Event::Undone {
            self.vertices[self.vertex_of(id.index)?].outputs.get(id.index)?;
        }
        let at =
            self.step(id.index, event, |vertex, tries| note(vertex, tries, result, end, id))?;
        match outcome {
            TaskOutcome::Succeeded => self.progress.succeeded += 1,
            TaskOutcome::OutputLost => self.progress.succeeded -= 1,
            TaskOutcome::Cancelled => self.progress.cancelled += 1,
            TaskOutcome::Retried | TaskOutcome::Killed => {}
            TaskOutcome::Failed | TaskOutcome::Unspecified => self.count_failure(at, id, result),
        }
        let was_made = !matches!(outcome, TaskOutcome::Cancelled | TaskOutcome::OutputLost);
        self.progress.attempts += u64::from(was_made);
        self.progress.reused += u64::from(end.number > 1);
        Some(())
    }

    fn count_failure(&mut self, at: usize, id: &v1::AttemptId, result: &v1::TaskResult) {
        let why = match result.cause.parse() {
            Ok(Cause::Exited) => format!("exited with {}", result.exit_status),
            _ => result.cause.clone(),
        };
        self.progress.failed += 1;
        tally::add(&mut self.progress.failures, &why, 1);
        if self.is_graph() {
            let task = self.name_task(at, id.index);
            self.doom.get_or_insert(format!("{task} failed on attempt {}: {why}", id.attempt));
        }
    }

    /// The one place where a task's state changes. Returns its vertex, unless the event cannot happen.
    fn step(
        &mut self,
        index: u64,
        event: Event,
        amend: impl FnOnce(&mut Vertex, &mut Tries),
    ) -> Option<usize> {
        let at = self.vertex_of(index)?;
        let before = self.vertices[at].state_of(index);
        let after = before.after(event)?;
        // Its partners' places in their queues depend on its output.
        let affects_partners = matches!(event, Event::Decided | Event::Undone);
        let links = self.vertices[at].sinks.iter().filter(|it| affects_partners && it.is_paired());
        let partners: Vec<_> = links.map(|it| (it.vertex, self.partner(at, index, it))).collect();
        let moved = || partners.iter().copied().chain([(at, index)]);
        for (at, index) in moved() {
            if let Some((lane, home)) = self.place_in_queue(at, index) {
                self.vertices[at].queue.remove(lane, home, index);
            }
        }

        // A graph's tasks may run again, so their bodies stay in the backlog.
        let (keeps, vertex) = (self.is_graph(), &mut self.vertices[at]);
        let mut task = vertex.touched.remove(&index).unwrap_or_else(|| {
            let moves_out = vertex.untouched.remove(index) && !keeps;
            Task { body: moves_out.then(|| self.backlog.take(index)).flatten(), ..Task::default() }
        });
        task.state = after;
        amend(vertex, &mut task.tries);
        for assigned in [&mut vertex.assigned, &mut self.progress.assigned] {
            *assigned = *assigned + u64::from(after.is_out()) - u64::from(before.is_out());
        }
        if after == TaskState::Over {
            self.unneeded.extend(task.body.into_iter().flat_map(|body| body.local_resources));
        } else {
            vertex.touched.insert(index, task);
        }

        for (at, index) in moved() {
            if let Some((lane, home)) = self.place_in_queue(at, index) {
                self.vertices[at].queue.add(lane, home, index..index + 1);
            }
        }
        Some(at)
    }

    /// `None` if the task wants no container.
    fn place_in_queue(&self, at: usize, index: u64) -> Option<(Lane, Home)> {
        let vertex = &self.vertices[at];
        let tries = || vertex.touched.get(&index).map(|task| task.tries).unwrap_or_default();
        let turn = match vertex.state_of(index) {
            TaskState::Waiting if tries().made == 0 => Turn::First,
            TaskState::Waiting => Turn::Retry,
            TaskState::Straggling => Turn::Copy(index),
            TaskState::Running | TaskState::Racing | TaskState::Over => return None,
        };
        let home = self.home(at, index)?.filter(|_| turn == Turn::First);
        Some((Lane { vertex: at, memory: tries().memory, turn }, home))
    }

    pub(super) fn tries(&self, index: u64) -> Tries {
        self.task(index).map(|task| task.tries).unwrap_or_default()
    }

    pub fn body(&self, index: u64) -> v1::Task {
        let own = self.task(index).and_then(|task| task.body.clone());
        own.or_else(|| self.backlog.get(index)).unwrap_or_default()
    }

    fn task(&self, index: u64) -> Option<&Task> {
        self.vertices[self.vertex_of(index)?].touched.get(&index)
    }
}

/// What a result means for its task's tries, and for its vertex.
fn note(
    vertex: &mut Vertex,
    tries: &mut Tries,
    result: &v1::TaskResult,
    end: &v1::TaskEnd,
    id: &v1::AttemptId,
) {
    match result.outcome() {
        TaskOutcome::Succeeded => {
            vertex.succeeded += 1;
            vertex.pace.add(end);
            if vertex.sinks.iter().any(Link::has_data)
                && let Ok(node) = result.node.parse()
            {
                vertex.outputs.add(id, node, end.output_bytes, *tries);
            }
        }
        TaskOutcome::OutputLost => {
            vertex.succeeded -= 1;
            *tries = vertex.outputs.remove(id.index).map_or(*tries, |output| output.tries);
            tries.losses += 1;
        }
        TaskOutcome::Killed => match result.cause.parse() {
            Ok(Cause::MasterRequest) => {}
            Ok(cause) if is_launch_failure(cause) => tries.moves += 1,
            _ => tries.losses += 1,
        },
        TaskOutcome::Retried => match vertex.more_memory(result) {
            more @ Some(_) => tries.memory = tries.memory.max(more),
            None => tries.failures += 1,
        },
        TaskOutcome::Failed | TaskOutcome::Unspecified => vertex.failed += 1,
        TaskOutcome::Cancelled => {}
    }
}
