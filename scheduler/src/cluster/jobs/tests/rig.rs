//! Sessions on nodes whose containers finish a task whenever a test says so.

use std::{collections::VecDeque, time::Duration};

use heddle_proto::{Resources, v1::scheduler_message::Kind as Order};

use super::*;
use crate::cluster::{
    Answer, Graph,
    tests::{ended, running, spec},
};

pub struct Rig {
    pub bench: Bench,
    /// Each node, with how many containers it has room for.
    nodes: Vec<(&'static str, u64)>,
    /// The tasks in hand, oldest first.
    pub busy: VecDeque<(ContainerId, v1::AttemptId)>,
    /// How many tasks each container has ended.
    pub containers: BTreeMap<ContainerId, u64>,
    pub launches: usize,
    /// The nodes that were told to drop a job's partitions.
    pub relieved: Vec<String>,
    /// The vertex of each task, in the order that they were handed out.
    pub started: String,
    pub assigns: Vec<v1::Assign>,
}

pub fn vertex(name: &str, tasks: u64) -> v1::Vertex {
    v1::Vertex { name: name.into(), tasks, ..Default::default() }
}

pub fn alone(vertex: v1::Vertex) -> v1::JobOptions {
    v1::JobOptions { vertices: vec![vertex], ..Default::default() }
}

/// Each vertex feeds the next.
pub fn chain(kind: v1::EdgeKind, vertices: &[v1::Vertex]) -> v1::JobOptions {
    let edge = |pair: &[v1::Vertex]| v1::Edge {
        from: pair[0].name.clone(),
        to: pair[1].name.clone(),
        kind: kind.into(),
    };
    let edges = vertices.windows(2).map(edge).collect();
    v1::JobOptions { vertices: vertices.into(), edges, ..Default::default() }
}

impl Rig {
    pub fn new(nodes: &[(&'static str, u64)]) -> Self {
        let bench = Bench::new("[reuse]\nqueue_ahead = '0s'");
        let (busy, containers, launches, relieved, started, assigns) = Default::default();
        let mut rig = Self {
            bench,
            nodes: nodes.into(),
            busy,
            containers,
            launches,
            relieved,
            started,
            assigns,
        };
        rig.join();
        rig
    }

    fn join(&mut self) {
        for (name, room) in self.nodes.clone() {
            let here = self.containers.keys().filter(|id| self.node_of(**id) == name);
            let held: Vec<_> = here.map(|id| running(*id, SMALL)).collect();
            self.bench.join(name, size(128 * room, room), &held);
        }
        self.obey();
    }

    pub fn restart(&mut self) {
        self.bench.restart();
        self.join();
    }

    pub fn node_of(&self, id: ContainerId) -> String {
        self.bench.disk.containers[&id].node().to_string()
    }

    pub fn session(&mut self, by: &str, options: v1::SessionOptions) -> ApplicationId {
        let session = request(by, Resources::default(), Kind::Session(options.into()));
        self.bench.submit(Request { name: String::new(), ..session }).unwrap()
    }

    pub fn try_submit(
        &mut self,
        request: Request,
        sizes: impl Iterator<Item = Resources>,
    ) -> Result<ApplicationId, Refusal> {
        let count = request.kind.graph().unwrap().vertices.iter().map(|it| it.tasks).sum();
        let graph = Graph { specs: sizes.map(|size| spec(size, 7)).collect(), heritage: None };
        let Answer::Submitted(id) = self.bench.handle(Event::SubmitGraph(request, graph))? else {
            panic!()
        };
        let range = Some(v1::TaskRange { start: 0, step: 1, count });
        let tasks = v1::AddTasksRequest { range, close: true, ..Default::default() };
        self.bench.handle(Event::AddTasks(id, tasks))?;
        self.obey();
        Ok(id)
    }

    pub fn submit(&mut self, session: ApplicationId, options: v1::JobOptions) -> ApplicationId {
        let by = self.bench.shown[&session].request.user.to_string();
        let sizes = std::iter::repeat_n(SMALL, options.vertices.len());
        let kind = Kind::Job(v1::JobOptions { session: session.to_string(), ..options }.into());
        self.try_submit(request(&by, SMALL, kind), sizes).unwrap()
    }

    fn say(&mut self, id: ContainerId, report: v1::TaskReport) {
        let report = v1::TaskReport { container: id.to_string(), ..report };
        self.bench.report(&self.node_of(id), Report::Tasks(report));
    }

    pub fn obey(&mut self) {
        while !self.bench.orders.is_empty() {
            match self.bench.orders.remove(0) {
                (node, Order::Launch(launch)) => {
                    let id = launch.container.parse().unwrap();
                    self.launches += 1;
                    self.containers.insert(id, 0);
                    self.take(launch.warm.unwrap().first.unwrap());
                    self.bench.report(node.as_str(), Report::Status(running(id, SMALL)));
                }
                (_, Order::Assign(assign)) => self.take(assign),
                (_, Order::Recall(id)) => {
                    let id = id.parse().unwrap();
                    let running = self.busy.iter().find(|it| it.0 == id).map(|it| it.1.clone());
                    self.say(id, v1::TaskReport { recalled: true, running, ..Default::default() });
                }
                (node, Order::Stop(stop)) => {
                    let id = stop.container.parse().unwrap();
                    self.busy.retain(|(container, _)| *container != id);
                    self.containers.remove(&id);
                    self.bench.end(ended(id, node.as_str(), stop.cause.parse().unwrap()));
                }
                (node, Order::Ended(_)) => self.relieved.push(node.to_string()),
                _ => {}
            }
        }
    }

    fn take(&mut self, assign: v1::Assign) {
        for &v1::AssignedTask { index, attempt, .. } in &assign.tasks {
            let id = v1::AttemptId { job: assign.job.clone(), index, attempt };
            self.busy.push_back((assign.container.parse().unwrap(), id));
            self.started += &assign.vertex;
        }
        self.assigns.push(assign);
    }

    /// Lets one of the tasks in hand succeed.
    pub fn finish(&mut self, nth: usize) {
        let (container, id) = self.busy.remove(nth).unwrap();
        let number = *self.containers.entry(container).and_modify(|ran| *ran += 1).or_default();
        let ends = vec![v1::TaskEnd { id: Some(id), number, ..Default::default() }];
        self.say(container, v1::TaskReport { ends, ..Default::default() });
        self.obey();
    }

    /// Finishes the oldest task until none is in hand, and gives the order that all started in.
    pub fn run(&mut self) -> &str {
        while !self.busy.is_empty() {
            self.finish(0);
        }
        &self.started
    }

    pub fn pass(&mut self, millis: u64) {
        for _ in 0..millis / 50 {
            self.bench.now = self.bench.now + Duration::from_millis(50);
            for (name, _) in &self.nodes {
                self.bench.report(name, Report::Heartbeat);
            }
            self.bench.handle(Event::Tick).unwrap();
            self.obey();
        }
    }

    /// The scheduler restarts, and this node is never heard from again.
    pub fn restart_without(&mut self, name: &str) {
        self.nodes.retain(|(other, _)| *other != name);
        self.restart();
        self.pass(self.bench.cluster.config().node_timeout.as_micros() / 1000 + 100);
    }
}
