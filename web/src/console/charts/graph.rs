//! A job's vertices and edges, in columns from left to right.

use std::collections::HashMap;

use heddle_proto::{text, v1};
use heddle_report::{dag, lower_case};
use maud::{Markup, html};

use crate::console::parts::{percent, tone, words};

const MAX_VERTICES: usize = 100;
const MAX_EDGES: usize = 200;
/// So many have what they wait for spelled out. The others say it when pointed at.
const MAX_WAITING: usize = 8;
const WIDTH: usize = 200;
const HEIGHT: usize = 76;
const BETWEEN_COLUMNS: usize = 120;
const BETWEEN_ROWS: usize = 20;

pub struct Graph {
    /// Each comes after those that it depends on.
    pub vertices: Vec<Vertex>,
    pub edges: Vec<Edge>,
}

#[derive(Default)]
pub struct Vertex {
    pub name: String,
    /// In lower case.
    pub state: String,
    pub tasks: u64,
    /// Those that a container holds now.
    pub assigned: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub waiting_for: String,
}

pub struct Edge {
    pub from: String,
    pub to: String,
    pub kind: String,
}

/// The upper left corner of something.
type Point = (usize, usize);

/// How far down each column is filled.
#[derive(Default)]
struct Columns(Vec<usize>);

impl Columns {
    fn take(&mut self, column: usize, height: usize) -> Point {
        self.0.resize(self.0.len().max(column + 1), 0);
        let y = self.0[column];
        self.0[column] += height + BETWEEN_ROWS;
        (column * (WIDTH + BETWEEN_COLUMNS), y)
    }
}

impl Graph {
    pub fn of(application: &v1::Application) -> Self {
        let graph = dag::Graph::of(application);
        if graph.is_empty() {
            return Self::plain(application);
        }
        let vertex = |it: &v1::VertexProgress| Vertex {
            name: it.name.clone(),
            state: lower_case(it.state().as_str_name()),
            tasks: it.tasks,
            assigned: it.assigned,
            succeeded: it.succeeded,
            failed: it.failed,
            waiting_for: it.waiting_for.clone(),
        };
        let edge = |it: &v1::Edge| Edge {
            from: it.from.clone(),
            to: it.to.clone(),
            kind: dag::edge_kind(it),
        };
        Self {
            vertices: graph.vertices.iter().map(vertex).collect(),
            edges: graph.edges.iter().map(edge).collect(),
        }
    }

    /// A plain job is one vertex, and anything else is one task.
    fn plain(application: &v1::Application) -> Self {
        let v1::JobProgress { tasks, assigned, succeeded, failed, .. } =
            application.job.clone().unwrap_or_else(|| {
                let ended = |status| u64::from(application.final_status() == status);
                let (succeeded, failed) =
                    (ended(v1::FinalStatus::Succeeded), ended(v1::FinalStatus::Failed));
                let assigned = application.containers.min(1).into();
                v1::JobProgress { tasks: 1, assigned, succeeded, failed, ..Default::default() }
            });
        let (name, waiting_for) = (application.name.clone(), application.waiting_for.clone());
        let state = lower_case(application.state().as_str_name());
        Self {
            vertices: vec![Vertex { name, state, tasks, assigned, succeeded, failed, waiting_for }],
            edges: Vec::new(),
        }
    }

    pub fn draw(&self) -> Markup {
        let mut columns = Columns::default();
        let mut placed = HashMap::<&str, (usize, Point)>::new();
        let vertices = &self.vertices[..self.vertices.len().min(MAX_VERTICES)];
        for vertex in vertices {
            let sources = self.edges.iter().filter(|edge| edge.to == vertex.name);
            let column =
                sources.filter_map(|edge| Some(placed.get(&*edge.from)?.0 + 1)).max().unwrap_or(0);
            placed.insert(&vertex.name, (column, columns.take(column, HEIGHT)));
        }
        let ends = self
            .edges
            .iter()
            .filter_map(|it| Some((it, *placed.get(&*it.from)?, *placed.get(&*it.to)?)));
        let edges = ends.take(MAX_EDGES).map(|(edge, (first, from), (last, to))| {
            // An edge passes below the vertices of the columns that it skips.
            let below = (first + 1..last).map(|column| columns.take(column, 0).1).max();
            (first + 1..last)
                .for_each(|column| columns.0[column] = below.unwrap_or(0) + BETWEEN_ROWS);
            arrow(from, below, to, &edge.kind)
        });
        let edges: Vec<_> = edges.collect();
        let width = (columns.0.len() * (WIDTH + BETWEEN_COLUMNS)).saturating_sub(BETWEEN_COLUMNS);
        let height = columns.0.iter().max().map_or(0, |filled| filled - BETWEEN_ROWS);
        let is_whole = vertices.len() == self.vertices.len() && edges.len() == self.edges.len();
        // The page's heading says what a lone vertex waits for.
        let waiting = vertices.iter().filter(|it| !it.waiting_for.is_empty() && vertices.len() > 1);
        html! {
            .padded.scroll.centred { svg .graph width=(width) height=(height) {
                @for edge in edges { (edge) }
                @for vertex in vertices { (vertex.draw(placed[&*vertex.name].1)) }
            } }
            @for vertex in waiting.take(MAX_WAITING) {
                p .gist.waits { b { (words(&vertex.name)) } " waits for " (words(&vertex.waiting_for)) "." }
            }
            @if !is_whole {
                p .empty {
                    "This is part of its " (self.vertices.len()) " vertices and " (self.edges.len())
                        " edges."
                }
            }
        }
    }
}

/// From one vertex to another, by way of the height `below` if there is one.
fn arrow(from: Point, below: Option<usize>, to: Point, kind: &str) -> Markup {
    let (from, to) = ((from.0 + WIDTH, from.1 + HEIGHT / 2), (to.0, to.1 + HEIGHT / 2));
    let half = BETWEEN_COLUMNS / 2;
    let bend = |(x, y): Point, next: usize| {
        format!("C{0} {y} {0} {next} {1} {next}", x + half, x + 2 * half)
    };
    let (path, label) = match below {
        None => (bend(from, to.1), (from.0 + half, (from.1 + to.1) / 2)),
        Some(y) => {
            let last = to.0 - BETWEEN_COLUMNS;
            (format!("{}H{last}{}", bend(from, y), bend((last, y), to.1)), ((from.0 + to.0) / 2, y))
        }
    };
    html! {
        g .edge {
            path d={ "M" (from.0) " " (from.1) (path) "m-7 -4l7 4l-7 4" } {}
            text x=(label.0) y=(label.1.saturating_sub(6)) text-anchor="middle" { (kind) }
        }
    }
}

impl Vertex {
    fn draw(&self, (x, y): Point) -> Markup {
        let done = self.succeeded.saturating_add(self.failed);
        let layers = [
            ("track", self.tasks),
            ("busy", done.saturating_add(self.assigned)),
            ("bad", done),
            ("good", self.succeeded),
        ];
        let waits = if self.waiting_for.is_empty() { "" } else { ", and waits for " };
        html! {
            g .vertex.(tone(&self.state)) transform={ "translate(" (x) " " (y) ")" } {
                title { (words(&self.name)) " is " (self.state) (waits) (words(&self.waiting_for)) }
                rect .box width=(WIDTH) height=(HEIGHT) rx="8" {}
                text .name x="14" y="25" { (text::shorten(&text::line(&self.name), 20)) }
                text x="14" y="45" { (self.succeeded) " of " (self.tasks) }
                text .state x=(WIDTH - 14) y="45" text-anchor="end" { (self.state) }
                svg x="14" y="56" width=(WIDTH - 28) height="6" {
                    @for (class, amount) in layers {
                        rect .(class) height="6" width=(percent(amount, self.tasks)) {}
                    }
                }
            }
        }
    }
}
