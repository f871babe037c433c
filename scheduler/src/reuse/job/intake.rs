//! A job is given its tasks.

use heddle_proto::{Bytes, v1};

use super::{Job, queue::Lane};
use crate::reuse::{Settings, TaskRefusal};

impl Job {
    /// The part of a request that is new, if any.
    pub fn news(
        &self,
        mut request: v1::AddTasksRequest,
        settings: &Settings,
    ) -> Result<Option<v1::AddTasksRequest>, TaskRefusal> {
        let (has, first) = (self.backlog.added, request.first_index);
        let known = has.checked_sub(first).ok_or(TaskRefusal::Gap { has, first })?;
        let listed = known.min(request.tasks.len() as u64);
        request.tasks.drain(..listed as usize);
        request.first_index = has;
        request.range = request.range.filter(|range| range.count > known - listed);
        if let Some(range) = &mut request.range {
            let at =
                |offset: u64| i128::from(range.start) + i128::from(range.step) * i128::from(offset);
            i64::try_from(at(range.count - 1)).map_err(|_| TaskRefusal::Range)?;
            range.start = at(known - listed) as i64;
            range.count -= known - listed;
        }
        let count =
            request.range.map_or(0, |it| it.count).saturating_add(request.tasks.len() as u64);
        let (total, declared) = (has.saturating_add(count), self.progress.tasks);
        let is_miscounted = total > declared || (request.close && total < declared);
        let most_bytes = settings.max_waiting_size.times(2.0);
        match count {
            1.. if self.progress.closed => Err(TaskRefusal::Closed),
            _ if self.is_graph() && is_miscounted => Err(TaskRefusal::Count(declared)),
            0 => Ok((request.close && !self.progress.closed).then_some(request)),
            _ if total > settings.max_tasks => Err(TaskRefusal::TooMany(settings.max_tasks)),
            _ if self.bytes() <= most_bytes => Ok(Some(request)),
            _ if self.is_graph() => Err(TaskRefusal::TooLarge(most_bytes)),
            _ => Err(TaskRefusal::Full(self.bytes())),
        }
    }

    /// Takes what [`Self::news`] gave.
    pub fn add(&mut self, request: &v1::AddTasksRequest) {
        self.backlog.add(&request.tasks, request.range);
        self.progress.closed |= request.close;
        self.progress.items_digest = request.items_digest;
        if !self.is_graph() {
            let (vertex, added) = (&mut self.vertices[0], self.backlog.added);
            let new = std::mem::replace(&mut vertex.tasks.end, added)..added;
            vertex.untouched.add(new.clone());
            vertex.queue.add(Lane::first(0), None, new);
            self.progress.tasks = added;
        }
    }

    /// What the bodies in its backlog take.
    pub fn bytes(&self) -> Bytes {
        Bytes(self.backlog.bytes as u64)
    }

    /// The own files of the tasks that may still run.
    pub fn files(&self) -> Vec<v1::LocalResource> {
        let is_kept = |index| self.is_graph() || self.vertices[0].untouched.contains(index);
        let touched = self.vertices.iter().flat_map(|vertex| vertex.touched.values());
        let bodies =
            touched.filter_map(|task| task.body.clone()).chain(self.backlog.listed(is_kept));
        bodies.flat_map(|body| body.local_resources).collect()
    }
}
