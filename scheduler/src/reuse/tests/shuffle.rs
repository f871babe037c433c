//! Graphs in the world: how they are written down, and how their tasks come by their inputs.

use std::{ops::Range, time::Duration};

use heddle_proto::{
    ApplicationId, ContainerId,
    v1::{self, EdgeKind, TaskOutcome},
};

use super::{
    Script,
    world::{Job, World},
};
use crate::reuse::Action;

/// Vertices are named `a`, `b` and so on. An edge is written as its two ends, such as `ab`.
pub fn graph(tasks: &[u64], edges: &[(&str, EdgeKind)]) -> v1::JobOptions {
    let vertex = |(tasks, name): (&u64, char)| v1::Vertex {
        name: name.into(),
        tasks: *tasks,
        retries: 3,
        ..Default::default()
    };
    let edge = |(ends, kind): &(&str, EdgeKind)| v1::Edge {
        from: ends[..1].into(),
        to: ends[1..].into(),
        kind: (*kind).into(),
    };
    let vertices = tasks.iter().zip('a'..).map(vertex).collect();
    v1::JobOptions { vertices, edges: edges.iter().map(edge).collect(), ..Default::default() }
}

/// Its consumers may all start before any producer has succeeded.
pub fn eager(mut options: v1::JobOptions) -> v1::JobOptions {
    for vertex in &mut options.vertices {
        (vertex.slow_start, vertex.full_start) = (Some(0.0), Some(0.0));
    }
    options
}

pub fn on(node: &str) -> Option<v1::Place> {
    Some(v1::Place { nodes: vec![node.into()], ..Default::default() })
}

pub fn id_of(result: &v1::TaskResult) -> &v1::AttemptId {
    result.end.as_ref().unwrap().id.as_ref().unwrap()
}

impl Job {
    fn tasks_of(&self, name: &str) -> Range<u64> {
        let vertices = &self.plan.options.vertices;
        let at = vertices.iter().position(|vertex| vertex.name == name).unwrap();
        let first = vertices[..at].iter().map(|vertex| vertex.tasks).sum();
        first..first + vertices[at].tasks
    }

    /// The tasks that this one comes after, and whether it reads from each.
    fn producers(&self, index: u64) -> Vec<(u64, bool)> {
        let mut all = Vec::new();
        for edge in &self.plan.options.edges {
            let (from, to) = (self.tasks_of(&edge.from), self.tasks_of(&edge.to));
            match edge.kind() {
                _ if !to.contains(&index) => {}
                EdgeKind::OneToOne => all.push((from.start + index - to.start, true)),
                kind => all.extend(from.map(|producer| (producer, kind != EdgeKind::Order))),
            }
        }
        all
    }

    pub fn results_of(&self, index: u64) -> Vec<&v1::TaskResult> {
        self.history.results.iter().filter(|result| id_of(result).index == index).collect()
    }

    /// Each of a task's results, as its attempt's number and outcome.
    pub fn story(&self, index: u64) -> Vec<(u32, TaskOutcome)> {
        self.results_of(index).iter().map(|it| (id_of(it).attempt, it.outcome())).collect()
    }

    pub fn vertex(&self, at: usize) -> &v1::VertexProgress {
        &self.history.progress.vertices[at]
    }
}

impl World {
    /// With three nodes, ticks of 10 ms, and a graph that has been given its tasks.
    pub fn running(options: v1::JobOptions, room: usize, script: Script) -> Self {
        let mut world = Self::new(None, room, script);
        (world.nodes, world.tick) = (3, Duration::from_millis(10));
        world.start(options);
        world
    }

    pub fn start(&mut self, options: v1::JobOptions) -> ApplicationId {
        let tasks = options.vertices.iter().map(|vertex| vertex.tasks).sum();
        let id = self.submit(options, Default::default());
        self.add(id, tasks, true);
        id
    }

    /// Returns whether the container's next task can start. Reports what it should have found.
    pub fn fetch(&mut self, id: ContainerId) -> bool {
        let keeper = &self.keepers[&id];
        let is_free = keeper.running.is_none() && keeper.record.is_none();
        let Some(task) = keeper.queue.front().filter(|_| is_free).cloned() else { return false };
        let job = &self.jobs[task.job.parse::<ApplicationId>().unwrap().sequence as usize];
        let (mut is_whole, mut lost) = (true, v1::OutputsLost::default());
        for (index, is_read) in job.producers(task.index) {
            match job.sites.get(&index).cloned() {
                _ if !is_read => {
                    let has_succeeded =
                        job.story(index).iter().any(|it| it.1 == TaskOutcome::Succeeded);
                    assert!(has_succeeded, "{task:?} is out before task {index} has succeeded");
                }
                None => is_whole = false,
                Some((attempt, node)) => {
                    let partition = (task.job.clone(), index, attempt);
                    if !self.disks.get(&node).is_some_and(|disk| disk.contains(&partition)) {
                        lost.sites.push(v1::OutputSite { index, attempt, node });
                    }
                }
            }
        }
        if keeper.connected && !lost.sites.is_empty() {
            self.pool.outputs_lost(job.plan.id, &v1::OutputsLost { certain: true, ..lost.clone() });
        }
        is_whole && lost.sites.is_empty()
    }

    /// It comes back at once, with nothing.
    pub fn lose_node(&mut self, node: &str) {
        self.disks.remove(node);
        self.pool.node_lost(&node.parse().unwrap());
        let there = self.keepers.iter().filter(|(_, keeper)| keeper.node == node);
        there.map(|(id, _)| *id).collect::<Vec<_>>().into_iter().for_each(|id| self.lose(id));
        self.settle();
    }

    pub fn until(&mut self, condition: impl Fn(&Job) -> bool) {
        let deadline = self.now + Duration::from_secs(100);
        while !condition(&self.jobs[0]) {
            assert!(self.now < deadline, "it does not come to that");
            self.pass(1);
        }
    }

    /// The indexes of the tasks that have been handed out, in order, with their containers.
    pub fn handed(&self) -> Vec<(u64, ContainerId)> {
        let assigns = self.log.iter().filter_map(|action| match action {
            Action::Launch { container: id, first: assign, .. } | Action::Assign(id, assign) => {
                Some(assign.tasks.iter().map(|task| (task.index, *id)))
            }
            _ => None,
        });
        assigns.flatten().collect()
    }

    pub fn order_of_tasks(&self) -> Vec<u64> {
        self.handed().into_iter().map(|(index, _)| index).collect()
    }

    /// For each container that was killed, its last task and the reason.
    pub fn kills(&self) -> Vec<(u64, &str)> {
        let handed = self.handed();
        let last = |id| handed.iter().rfind(|(_, container)| container == id).unwrap().0;
        let kills = self.log.iter().filter_map(|action| match action {
            Action::Kill(id, why) => Some((last(id), &**why)),
            _ => None,
        });
        kills.collect()
    }

    /// For whoever must find out why it is stuck.
    pub fn describe(&self) -> String {
        let jobs = self.jobs.iter().filter(|job| job.ending.is_none());
        let jobs = jobs.map(|job| format!("{} {:?}", job.plan.id, job.history.progress));
        let containers = self.keepers.iter().map(|(id, keeper)| {
            format!("{id} on {} has {:?}: {:?}", keeper.node, keeper.queue, self.pool.activity(*id))
        });
        let asks = self.asks.values().filter(|it| it.0.count > 0).map(|it| format!("{it:?}"));
        let last = self.log[self.log.len().saturating_sub(12)..].iter().map(|it| format!("{it:?}"));
        jobs.chain(containers).chain(asks).chain(last).collect::<Vec<_>>().join("\n")
    }

    /// How many containers are asked for, and not granted.
    pub fn asked(&self) -> u32 {
        self.asks.values().map(|(ask, _)| ask.count).sum()
    }
}
