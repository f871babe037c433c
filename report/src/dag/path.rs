//! The chain of attempts that decided how long a job took.

use std::{collections::BTreeMap, iter, time::Duration};

use heddle_proto::v1::{self, TaskOutcome};

use super::{Graph, Run};
use crate::{count, elapsed};

/// One attempt, and the part of the job's time that it accounts for.
pub struct Step<'a> {
    pub run: Run<'a>,
    pub spent: Spent,
}

impl Step<'_> {
    pub const HEADER: [&'static str; 8] =
        ["TASK", "KIND", "OUTCOME", "NODE", "WAITING", "STARTING", "FETCHING", "RUNNING"];

    pub fn cells(&self, graph: Graph) -> [String; 8] {
        let Self { run, spent } = self;
        let [waiting, starting, fetching, running] = spent.parts().map(|(_, it)| span(it));
        let (task, node) = (graph.task(run.index).to_string(), run.result.node.clone());
        [task, run.kind().into(), run.outcome(), node, waiting, starting, fetching, running]
    }
}

fn span(micros: u64) -> String {
    if micros == 0 { "-".into() } else { elapsed(Duration::from_micros(micros)) }
}

/// Time counts only once the step before is over, so the steps' times never overlap.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct Spent {
    /// For a container.
    pub waiting_micros: u64,
    /// For that to be launched, or to finish the tasks ahead.
    pub starting_micros: u64,
    pub fetching_micros: u64,
    pub running_micros: u64,
}

impl Spent {
    pub fn parts(self) -> [(&'static str, u64); 4] {
        [
            ("waiting", self.waiting_micros),
            ("starting", self.starting_micros),
            ("fetching", self.fetching_micros),
            ("running", self.running_micros),
        ]
    }

    pub fn total(self) -> u64 {
        self.parts().iter().map(|(_, micros)| micros).sum()
    }
}

/// From the job's submission to its last success so far.
pub fn critical_path<'a>(job: &v1::Application, results: &'a [v1::TaskResult]) -> Vec<Step<'a>> {
    let runs: Runs = Run::all(job, results).map(|run| ((run.index, run.attempt), run)).collect();
    let last = runs.values().copied().filter(has_succeeded).max_by_key(|run| run.ended);
    let graph = Graph::of(job);
    let backwards: Vec<_> = iter::successors(last, |run| awaited(graph, &runs, run)).collect();
    let mut now = job.submitted_micros;
    let step = |&run: &Run<'a>| {
        let mut until = |mark: u64| {
            let span = mark.min(run.ended).saturating_sub(now);
            now += span;
            span
        };
        let spent = Spent {
            waiting_micros: until(run.assigned),
            starting_micros: until(run.fetching),
            fetching_micros: until(run.started),
            running_micros: until(run.ended),
        };
        Step { run, spent }
    };
    backwards.iter().rev().map(step).collect()
}

pub fn path_sentence(job: &v1::Application, steps: &[Step]) -> String {
    let total: u64 = steps.iter().map(|step| step.spent.total()).sum();
    let share = |(at, (name, _)): (usize, (&str, u64))| {
        let part: u64 = steps.iter().map(|step| step.spent.parts()[at].1).sum();
        format!("{:.0}% {name}", 100.0 * part as f64 / total.max(1) as f64)
    };
    let shares: Vec<_> = Spent::default().parts().into_iter().enumerate().map(share).collect();
    format!(
        "The critical path{} has {}, and took {}: {}.",
        if job.ended_micros == 0 { " so far" } else { "" },
        count(steps.len() as u64, "attempt", "attempts"),
        span(total),
        shares.join(", ")
    )
}

/// By index and attempt.
type Runs<'a> = BTreeMap<(u64, u32), Run<'a>>;

fn has_succeeded(run: &Run) -> bool {
    run.result.outcome() == TaskOutcome::Succeeded
}

/// What `run` could not start without, and got last. Its key is smaller, so every chain ends.
fn awaited<'a>(graph: Graph, runs: &Runs<'a>, run: &Run) -> Option<Run<'a>> {
    // A straggler holds the job up only until its copy is made.
    let earlier = runs.range((run.index, 0)..(run.index, run.attempt)).next_back();
    let earlier = earlier.map(|(_, &it)| Run { ended: it.ended.min(run.assigned), ..it });
    let producers = graph.producers(run.index).filter(|indexes| indexes.end <= run.index);
    let producers = producers.flat_map(|indexes| runs.range((indexes.start, 0)..(indexes.end, 0)));
    // One that was run again afterwards, for another consumer's sake, did not feed this one.
    let fed =
        producers.map(|(_, &it)| it).filter(|it| has_succeeded(it) && it.assigned <= run.ended);
    fed.chain(earlier).max_by_key(|it| it.ended)
}
