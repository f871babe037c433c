//! A job: a graph of vertices, or one vertex whose number of tasks is open.
//!
//! `task` has the states of tasks and attempts, and `book` moves them. `edges` says which tasks may
//! start, `demand` what that wants of the matcher, `blame` what a container's end means, and
//! `outputs` what must run again.

mod backlog;
mod blame;
mod book;
mod demand;
mod distrust;
mod edges;
mod intake;
mod outputs;
mod progress;
mod queue;
mod runs;
mod task;
mod vertex;

use std::collections::{BTreeMap, BTreeSet};

use heddle_proto::{ContainerId, v1};

use backlog::Backlog;
pub use blame::{Fate, is_launch_failure};
pub use demand::{Demand, Hints};
pub use distrust::Blame;
use distrust::Distrust;
use edges::Link;
pub use outputs::Loss;
pub use queue::{Lane, Turn};
pub use task::{Attempt, AttemptState, TaskState};
use vertex::Vertex;

use super::{Plan, matching::RequestId};

pub struct Job {
    pub plan: Plan,
    pub state: JobState,
    /// Producers come before their consumers.
    pub vertices: Vec<Vertex>,
    deepest: u32,
    backlog: Backlog,
    /// Without its vertices.
    pub progress: v1::JobProgress,
    /// What was last told of that.
    pub shown: v1::JobProgress,
    /// How many results came before `unsaved`.
    pub saved: u64,
    pub unsaved: Vec<v1::TaskResult>,
    pub unneeded: Vec<v1::LocalResource>,
    pub requests: BTreeMap<Lane, (RequestId, Hints)>,
    pub distrust: Distrust,
    /// A look for stragglers and starving vertices is due.
    pub is_watched: bool,
    /// Its end has been announced.
    pub is_announced: bool,
    is_removed: bool,
    stillborn: u32,
    /// Why it cannot succeed.
    doom: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum JobState {
    /// A graph that has yet to be given all its tasks.
    New,
    Running,
    Succeeded,
    Failed(String),
    Killed,
}

impl Job {
    pub fn new(plan: Plan) -> Self {
        let is_graph = !plan.options.vertices.is_empty();
        let declared = if is_graph { &plan.options.vertices[..] } else { &[whole(&plan.options)] };
        let mut vertices: Vec<Vertex> = Vec::new();
        for (options, shape) in declared.iter().zip(&plan.shapes) {
            let options = v1::Vertex { spec: None, place: None, ..options.clone() };
            let first = vertices.last().map_or(0, |last| last.tasks.end);
            vertices.push(Vertex::new(options, shape.clone(), first));
        }
        edges::join(&mut vertices, &plan.options.edges);
        for (at, vertex) in vertices.iter_mut().enumerate() {
            if !vertex.sources.iter().any(Link::is_paired) {
                vertex.queue.add(Lane::first(at), None, vertex.tasks.clone());
            }
        }
        let tasks = vertices.last().map_or(0, |last| last.tasks.end);
        let session = plan.options.session.clone();
        Self {
            state: if is_graph { JobState::New } else { JobState::Running },
            deepest: vertices.iter().map(|vertex| vertex.depth).max().unwrap_or(0),
            plan,
            vertices,
            backlog: Backlog::default(),
            progress: v1::JobProgress { tasks, session, ..Default::default() },
            shown: v1::JobProgress::default(),
            saved: 0,
            unsaved: Vec::new(),
            unneeded: Vec::new(),
            requests: BTreeMap::new(),
            distrust: Distrust::default(),
            is_watched: false,
            is_announced: false,
            is_removed: false,
            stillborn: 0,
            doom: None,
        }
    }

    /// Brings its state up to date with its tasks'. An end is for good.
    pub fn advance(&mut self) {
        let v1::JobProgress { tasks, failed, closed, .. } = self.progress;
        if self.state == JobState::New && closed {
            self.state = JobState::Running;
        }
        if self.state != JobState::Running {
            return;
        }
        let is_through = closed && self.open() == 0;
        let budget = self.plan.options.max_failures.filter(|most| failed > *most);
        self.state = match (self.doom.take(), budget) {
            _ if is_through && failed == 0 => JobState::Succeeded,
            (Some(why), _) if self.is_graph() => JobState::Failed(why),
            _ if is_through => JobState::Failed(format!("{failed} of {tasks} tasks failed")),
            (_, Some(most)) => {
                JobState::Failed(format!("{failed} of its tasks failed, and only {most} may"))
            }
            (Some(why), None) => JobState::Failed(why),
            (None, None) => JobState::Running,
        };
    }

    /// It leaves its pool, and its open tasks count as cancelled.
    pub fn remove(&mut self) {
        if matches!(self.state, JobState::New | JobState::Running) {
            self.state = JobState::Killed;
        }
        (self.is_announced, self.is_removed) = (true, true);
        let files = self.files();
        self.unneeded.extend(files);
    }

    pub fn is_graph(&self) -> bool {
        !self.plan.options.vertices.is_empty()
    }

    /// How many tasks have no final result.
    pub fn open(&self) -> u64 {
        let v1::JobProgress { tasks, succeeded, failed, cancelled, .. } = self.progress;
        tasks - succeeded - failed - cancelled
    }

    /// The containers that hold its tasks.
    pub fn engaged(&self) -> BTreeSet<ContainerId> {
        self.vertices.iter().flat_map(|vertex| vertex.engaged.keys()).copied().collect()
    }

    /// Whether it could not use an idle container: now, later, or after a recall.
    pub fn is_sated(&self) -> bool {
        let is_spread = |vertex: &Vertex| vertex.assigned <= vertex.engaged.len() as u64;
        self.progress.closed
            && self.open() == self.progress.assigned
            && self.vertices.iter().all(is_spread)
    }

    pub fn vertex_of(&self, index: u64) -> Option<usize> {
        let at = self.vertices.partition_point(|vertex| vertex.tasks.end <= index);
        (at < self.vertices.len()).then_some(at)
    }

    pub fn name_task(&self, at: usize, index: u64) -> String {
        let vertex = &self.vertices[at];
        format!("task {} of {}", index - vertex.tasks.start, vertex.options.name)
    }

    /// For an attempt of which no node has made a report.
    pub fn bare_end(&self, index: u64, attempt: u32) -> v1::TaskEnd {
        let id = Some(v1::AttemptId { job: self.plan.id.to_string(), index, attempt });
        v1::TaskEnd { id, ..Default::default() }
    }
}

/// The one vertex of a job that was submitted with none.
fn whole(options: &v1::JobOptions) -> v1::Vertex {
    let v1::JobOptions { worker, slots, retries, max_memory_bytes, tasks_per_container, .. } =
        *options;
    v1::Vertex {
        worker,
        slots,
        retries,
        max_memory_bytes,
        tasks_per_container,
        silence_micros: Some(0),
        ..Default::default()
    }
}
