//! How far a job has come, as its users see it.

use heddle_proto::v1::{self, VertexState};

use super::{Job, JobState, edges::Gate, vertex::Vertex};

impl Job {
    /// Without the edges, which never change.
    pub fn describe(&self) -> v1::JobProgress {
        let mut progress = self.progress.clone();
        if self.is_graph() {
            progress.vertices =
                (0..self.vertices.len()).map(|at| self.describe_vertex(at)).collect();
        }
        if self.is_removed {
            (progress.cancelled, progress.assigned) = (progress.cancelled + self.open(), 0);
        }
        progress
    }

    fn describe_vertex(&self, at: usize) -> v1::VertexProgress {
        let (vertex, state) = (&self.vertices[at], self.vertex_state(at));
        let is_live = matches!(state, VertexState::Waiting | VertexState::Running);
        v1::VertexProgress {
            name: vertex.options.name.clone(),
            state: state.into(),
            first_index: vertex.tasks.start,
            tasks: vertex.count(),
            assigned: if is_live { vertex.assigned } else { 0 },
            succeeded: vertex.succeeded,
            failed: vertex.failed,
            waiting_for: is_live.then(|| self.hindrance(at)).flatten().unwrap_or_default(),
        }
    }

    /// It follows from the states of its tasks and of the job, so the three cannot disagree.
    fn vertex_state(&self, at: usize) -> VertexState {
        let vertex = &self.vertices[at];
        let has_begun = vertex.untouched.count() < vertex.count();
        let may_begin = self.gate(at) != Gate::Shut && vertex.queue.lanes().next().is_some();
        match self.state {
            _ if vertex.failed > 0 => VertexState::Failed,
            _ if vertex.is_done() => VertexState::Succeeded,
            JobState::Running if has_begun || may_begin => VertexState::Running,
            JobState::New | JobState::Running => VertexState::Waiting,
            JobState::Succeeded | JobState::Failed(_) | JobState::Killed => VertexState::Killed,
        }
    }

    /// What holds back some of a vertex's tasks, other than want of room.
    fn hindrance(&self, at: usize) -> Option<String> {
        let vertex = &self.vertices[at];
        if self.state == JobState::New {
            return Some("tasks to be added".into());
        }
        let begun = vertex.succeeded + vertex.assigned;
        let queued: u64 = vertex.queue.lanes().map(|(_, count)| count).sum();
        let allowed = match self.gate(at) {
            Gate::Shut => 0,
            Gate::Early { allowed, .. } => allowed,
            Gate::Open => u64::MAX,
        };
        if vertex.count() <= allowed.clamp(begun, begun + queued) {
            return None;
        }
        let share = |source: &Vertex| source.succeeded as f64 / source.count() as f64;
        let sources = vertex.sources.iter().map(|link| &self.vertices[link.vertex]);
        let behind =
            sources.filter(|it| !it.is_done()).min_by(|a, b| share(a).total_cmp(&share(b)))?;
        let (name, left) = (&behind.options.name, behind.count() - behind.succeeded);
        Some(format!("{name}, which has {left} of {} tasks to go", behind.count()))
    }
}
