//! A file's vertices and edges, checked and put in order.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};
use clap::{Parser, ValueEnum};
use heddle_proto::{text, v1::EdgeKind};

use super::{Entry, Flags, Keys, Line, Lines, Table, Vertex};

pub struct Graph {
    /// The keys at the top.
    pub job: Flags,
    /// Producers come before their consumers.
    pub vertices: Vec<Vertex>,
    pub edges: Vec<Edge>,
}

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct EdgeFlags {
    #[arg(long)]
    from: String,
    #[arg(long)]
    to: String,
    #[arg(long, value_enum, ignore_case = true)]
    kind: Kind,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    Order,
    #[value(alias = "one_to_one")]
    OneToOne,
    Broadcast,
    #[value(alias = "scatter_gather")]
    ScatterGather,
}

pub struct Edge {
    pub line: Line,
    /// Places among the graph's vertices.
    pub from: usize,
    pub to: usize,
    pub kind: EdgeKind,
}

impl Graph {
    pub(super) fn read(
        top: Vec<Entry>,
        vertices: &[Table],
        edges: &[Table],
        lines: &Lines,
    ) -> Result<Self> {
        let defaults = Keys::read::<Flags>(top, lines)?;
        let job = defaults.parse().context("before the first table")?;
        if let Some(line) = defaults.line("command").filter(|_| vertices.is_empty()) {
            bail!("{line}: nothing runs this command: add a [[vertex]] or a [master]");
        }
        let vertices = vertices.iter().map(|table| Vertex::read(table, &defaults, lines));
        let vertices: Vec<_> = vertices.collect::<Result<_>>()?;
        let mut seen = HashMap::new();
        for Vertex { name, line, .. } in &vertices {
            // They would share a variable, HEDDLE_PARTITIONS_NAME.
            if let Some(other) = seen.insert(name.to_ascii_uppercase().replace('-', "_"), line) {
                bail!("{line}: the name {name} is taken, by the vertex on {other}");
            }
        }
        let edges = edges.iter().map(|table| Edge::read(table, &vertices, lines));
        let mut edges: Vec<_> = edges.collect::<Result<_>>()?;
        let mut joined = HashSet::new();
        for &Edge { line, from, to, .. } in &edges {
            let names = [from, to].map(|end| &vertices[end].name);
            ensure!(
                joined.insert(names),
                "{line}: an edge already joins {} to {}",
                names[0],
                names[1]
            );
        }
        let ranks = Ranking::of(&vertices, &edges)?;
        edges.iter_mut().for_each(|edge| (edge.from, edge.to) = (ranks[edge.from], ranks[edge.to]));
        let mut ranked: Vec<_> = ranks.into_iter().zip(vertices).collect();
        ranked.sort_by_key(|&(rank, _)| rank);
        Ok(Self { job, vertices: ranked.into_iter().map(|(_, vertex)| vertex).collect(), edges })
    }
}

impl Edge {
    fn read(&(line, table): &Table, vertices: &[Vertex], lines: &Lines) -> Result<Self> {
        let keys = Keys::read::<EdgeFlags>(table, lines)?;
        let EdgeFlags { from, to, kind } = keys.parse().context(line)?;
        let place = |key, name: String| {
            vertices.iter().position(|vertex| vertex.name == name).with_context(|| {
                let names: Vec<_> = vertices.iter().map(|vertex| &*vertex.name).collect();
                format!(
                    "{}: there is no vertex '{}' among [{}]",
                    keys.line(key).unwrap_or(line),
                    text::shorten(&name, 100),
                    text::shorten(&names.join(", "), 200)
                )
            })
        };
        let kind = match kind {
            Kind::Order => EdgeKind::Order,
            Kind::OneToOne => EdgeKind::OneToOne,
            Kind::Broadcast => EdgeKind::Broadcast,
            Kind::ScatterGather => EdgeKind::ScatterGather,
        };
        Ok(Self { line, from: place("from", from)?, to: place("to", to)?, kind })
    }
}

/// A walk up the edges, which ranks each vertex after its producers and otherwise as written.
struct Ranking<'a> {
    vertices: &'a [Vertex],
    edges: &'a [Edge],
    ranks: HashMap<usize, usize>,
    /// The edges that led here, from consumer to producer.
    trail: Vec<&'a Edge>,
}

impl<'a> Ranking<'a> {
    fn of(vertices: &'a [Vertex], edges: &'a [Edge]) -> Result<Vec<usize>> {
        let mut ranking = Self { vertices, edges, ranks: HashMap::new(), trail: Vec::new() };
        (0..vertices.len()).map(|vertex| ranking.rank(vertex)).collect()
    }

    fn rank(&mut self, vertex: usize) -> Result<usize> {
        if let Some(&rank) = self.ranks.get(&vertex) {
            return Ok(rank);
        }
        if let Some(start) = self.trail.iter().position(|edge| edge.to == vertex) {
            let cycle = &self.trail[start..];
            let line = cycle.iter().map(|edge| edge.line).fold(cycle[0].line, Line::max);
            let ends = [vertex].into_iter().chain(cycle.iter().rev().map(|edge| edge.to));
            let names: Vec<_> = ends.map(|end| &*self.vertices[end].name).collect();
            bail!("{line}: this edge closes a cycle: {}", text::shorten(&names.join(" -> "), 400));
        }
        for edge in self.edges.iter().filter(|edge| edge.to == vertex) {
            self.trail.push(edge);
            self.rank(edge.from)?;
            self.trail.pop();
        }
        let rank = self.ranks.len();
        self.ranks.insert(vertex, rank);
        Ok(rank)
    }
}
