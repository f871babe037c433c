//! What joins a job's vertices, and when that lets a task start.

use heddle_proto::v1::{self, EdgeKind};

use super::{Job, JobState, queue::Home, vertex::Vertex};

const SLOW_START: f64 = 0.25;
const FULL_START: f64 = 0.75;

/// An edge, as one of its ends sees it.
#[derive(Clone, Copy, PartialEq)]
pub struct Link {
    pub vertex: usize,
    pub kind: EdgeKind,
}

/// What a vertex's sources allow. One-to-one edges hold back single tasks instead.
#[derive(Clone, Copy, PartialEq)]
pub enum Gate {
    Shut,
    /// So many of its tasks may have begun, though their inputs are not all there. That share of
    /// its least advanced source has succeeded.
    Early {
        allowed: u64,
        share: f64,
    },
    Open,
}

impl Link {
    pub fn has_data(&self) -> bool {
        self.kind != EdgeKind::Order
    }

    pub fn is_paired(&self) -> bool {
        self.kind == EdgeKind::OneToOne
    }
}

/// Edges lead forwards, which has been checked.
pub fn join(vertices: &mut [Vertex], edges: &[v1::Edge]) {
    let find = |name: &str| vertices.iter().position(|it| it.options.name == name);
    let ends = edges.iter().filter_map(|it| Some((find(&it.to)?, find(&it.from)?, it.kind())));
    let mut ends: Vec<_> = ends.filter(|(to, from, _)| from < to).collect();
    ends.sort_unstable();
    for (to, from, kind) in ends {
        vertices[from].sinks.push(Link { vertex: to, kind });
        vertices[to].depth = vertices[to].depth.max(vertices[from].depth + 1);
        let mut links = vec![Link { vertex: from, kind }];
        // An empty vertex is done at once, but what it comes after still comes first.
        if vertices[from].tasks.is_empty() {
            let before = vertices[from].sources.iter();
            links.extend(before.map(|link| Link { kind: EdgeKind::Order, ..*link }));
        }
        vertices[to].sources.extend(links);
        vertices[to].sources.sort_by_key(|link| (link.vertex, link.kind));
        vertices[to].sources.dedup();
    }
}

impl Job {
    pub fn gate(&self, at: usize) -> Gate {
        let vertex = &self.vertices[at];
        if self.state != JobState::Running {
            return Gate::Shut;
        }
        let mut share = 1.0_f64;
        for link in vertex.sources.iter().filter(|link| !link.is_paired()) {
            match &self.vertices[link.vertex] {
                source if source.is_done() => {}
                _ if !link.has_data() => return Gate::Shut,
                source => share = share.min(source.succeeded as f64 / source.count() as f64),
            }
        }
        let slow = vertex.options.slow_start.unwrap_or(SLOW_START);
        let full = vertex.options.full_start.unwrap_or(FULL_START).max(slow);
        match share {
            1.0.. => Gate::Open,
            _ if share < slow => Gate::Shut,
            _ if share >= full => Gate::Early { allowed: vertex.count(), share },
            _ => {
                let allowed = vertex.count() as f64 * (share - slow) / (full - slow);
                Gate::Early { allowed: (allowed.ceil() as u64).max(1), share }
            }
        }
    }

    /// The task at the other end of a one-to-one edge.
    pub(super) fn partner(&self, at: usize, index: u64, link: &Link) -> u64 {
        index - self.vertices[at].tasks.start + self.vertices[link.vertex].tasks.start
    }

    /// `None` unless a task's one-to-one inputs are all there. Its home has the largest.
    pub(super) fn home(&self, at: usize, index: u64) -> Option<Home> {
        let mut largest = None;
        for link in self.vertices[at].sources.iter().filter(|link| link.is_paired()) {
            let output = self.vertices[link.vertex].outputs.get(self.partner(at, index, link))?;
            largest = largest.max(Some((output.bytes, &output.node)));
        }
        Some(largest.map(|(_, node)| node.clone()))
    }

    /// Whether a task cannot get on until another has run.
    pub fn lacks_inputs(&self, at: usize, index: u64) -> bool {
        let mut shared =
            self.vertices[at].sources.iter().filter(|it| it.has_data() && !it.is_paired());
        shared.any(|link| !self.vertices[link.vertex].is_done()) || self.home(at, index).is_none()
    }

    /// For each vertex, whether it lies downstream of one that is picked.
    pub fn downstream(&self, is_picked: impl Fn(usize) -> bool) -> Vec<bool> {
        let mut below: Vec<bool> = Vec::with_capacity(self.vertices.len());
        for vertex in &self.vertices {
            below.push(vertex.sources.iter().any(|it| below[it.vertex] || is_picked(it.vertex)));
        }
        below
    }

    /// The owner and the secret are for the sender to add.
    pub fn wiring(&self, at: usize) -> Option<v1::Wiring> {
        let wire = |link: &Link| {
            let other = &self.vertices[link.vertex];
            v1::Wire {
                vertex: other.options.name.clone(),
                kind: link.kind.into(),
                first_index: other.tasks.start,
                tasks: other.count(),
            }
        };
        let wires = |links: &[Link]| links.iter().filter(|it| it.has_data()).map(wire).collect();
        let vertex = &self.vertices[at];
        self.is_graph().then(|| v1::Wiring {
            first_index: vertex.tasks.start,
            tasks: vertex.count(),
            inputs: wires(&vertex.sources),
            outputs: wires(&vertex.sinks),
            ..Default::default()
        })
    }
}
