//! Checks a job's vertices and edges. A fault in one vertex is told as `vertex NAME: ...`.

use std::collections::{BTreeMap, BTreeSet};

use heddle_proto::{
    Bytes,
    v1::{self, EdgeKind},
};
use prost::Message;

use super::{Check, quoted, require};

const MAX_VERTICES: usize = 1000;
const MAX_EDGES: usize = 10_000;
const MAX_NAME: usize = 64;
/// Without the vertices' specs. This part is stored again whenever the job changes.
const MAX_GRAPH: Bytes = Bytes::mib(2);

/// Takes each vertex's spec out of the options, which outlive the job and so must hold no secret.
pub fn graph(options: &mut v1::JobOptions) -> Result<Vec<v1::ContainerSpec>, String> {
    let v1::JobOptions { vertices, edges, .. } = &*options;
    for (what, count, most) in
        [("vertices", vertices.len(), MAX_VERTICES), ("edges", edges.len(), MAX_EDGES)]
    {
        require(count <= most, || format!("a job may have {most} {what}, and this has {count}"))?;
    }
    require(!vertices.is_empty() || options.resume.is_empty(), || {
        "only a job with vertices can resume another".into()
    })?;
    require(vertices.is_empty() || !options.never_rerun, || {
        "a job with vertices reruns tasks whose outputs are lost, so it cannot be never_rerun"
            .into()
    })?;
    check_names(vertices)?;
    check_edges(vertices, edges)?;
    let specs = options.vertices.iter_mut().map(|vertex| {
        let spec = check_vertex(vertex).and_then(|()| super::spec(vertex.spec.take()));
        spec.map_err(|problem| format!("vertex {}: {problem}", vertex.name))
    });
    let specs = specs.collect::<Result<_, _>>()?;
    require(options.encoded_len() as u64 <= MAX_GRAPH.0, || {
        format!("the vertices and edges are larger than {MAX_GRAPH}: name fewer places")
    })?;
    Ok(specs)
}

fn check_names(vertices: &[v1::Vertex]) -> Check {
    let mut seen = BTreeMap::new();
    vertices.iter().try_for_each(|v1::Vertex { name, .. }| {
        let is_plain = name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it));
        require(is_plain && (1..=MAX_NAME).contains(&name.len()), || {
            let name = quoted(name.as_bytes());
            format!("{name} cannot name a vertex: use 1 to {MAX_NAME} letters, digits, - and _")
        })?;
        // As it appears in the names of variables.
        match seen.insert(name.to_ascii_uppercase().replace('-', "_"), name) {
            None => Ok(()),
            Some(other) if other == name => Err(format!("vertex {name}: another has that name")),
            Some(other) => Err(format!("vertex {name}: its name is too like that of {other}")),
        }
    })
}

fn check_vertex(vertex: &v1::Vertex) -> Check {
    for (what, share) in [("slow_start", vertex.slow_start), ("full_start", vertex.full_start)] {
        require(share.is_none_or(|it| (0.0..=1.0).contains(&it)), || {
            format!("{what} is a share, from 0 to 1")
        })?;
    }
    require(
        vertex.slow_start.zip(vertex.full_start).is_none_or(|(slow, full)| slow <= full),
        || "full_start is less than slow_start: raise it".into(),
    )?;
    require((vertex.rack_fallback, vertex.any_fallback) != (Some(false), Some(true)), || {
        "any_fallback needs rack_fallback: turn on both, or neither".into()
    })?;
    vertex.place.iter().try_for_each(super::place)
}

/// Every edge leads forwards, so there is no cycle.
fn check_edges(vertices: &[v1::Vertex], edges: &[v1::Edge]) -> Check {
    let places: BTreeMap<_, _> = vertices.iter().map(|it| &it.name).zip(0..).collect();
    let place = |name: &String| {
        let unknown = || format!("an edge names {}, which is no vertex", quoted(name.as_bytes()));
        places.get(name).copied().ok_or_else(unknown)
    };
    let mut seen = BTreeSet::new();
    edges.iter().try_for_each(|edge @ v1::Edge { from, to, .. }| {
        let ends: (usize, usize) = (place(from)?, place(to)?);
        let (producers, consumers) = (vertices[ends.0].tasks, vertices[ends.1].tasks);
        let problem = match edge.kind() {
            _ if ends.0 >= ends.1 => "is part of a cycle, or leads to an earlier vertex".into(),
            _ if !seen.insert(ends) => "is there twice".into(),
            EdgeKind::Unspecified => "has no kind that this scheduler knows".into(),
            EdgeKind::OneToOne if producers != consumers => {
                format!("is one-to-one, but joins {producers} tasks to {consumers}")
            }
            _ => return Ok(()),
        };
        Err(format!("vertex {to}: the edge from {from} {problem}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edge(from: &str, to: &str, kind: EdgeKind) -> v1::Edge {
        v1::Edge { from: from.into(), to: to.into(), kind: kind.into() }
    }

    fn sound() -> v1::JobOptions {
        let spec = v1::ContainerSpec { command: vec!["true".into()], ..Default::default() };
        let vertex = |(name, tasks): (&str, u64)| v1::Vertex {
            name: name.into(),
            tasks,
            spec: Some(spec.clone()),
            ..Default::default()
        };
        let vertices = [("a-1", 2), ("b", 3)].map(vertex).into();
        let edges = vec![edge("a-1", "b", EdgeKind::Broadcast)];
        v1::JobOptions { vertices, edges, ..Default::default() }
    }

    #[test]
    fn a_sound_graph_is_left_without_its_specs() {
        let mut options = sound();
        assert_eq!(graph(&mut options).unwrap().len(), 2);
        assert!(options.vertices.iter().all(|vertex| vertex.spec.is_none()));
    }

    #[test]
    fn each_fault_is_named_with_its_vertex() {
        use EdgeKind::{OneToOne, Order, Unspecified};
        let cases: [(fn(&mut v1::JobOptions), _); 14] = [
            (|it| it.edges.push(edge("b", "a-1", Order)), "vertex a-1: the edge from b is part"),
            (|it| it.edges.push(edge("b", "b", Order)), "vertex b: the edge from b is part"),
            (|it| it.edges.push(edge("a-1", "b", Order)), "vertex b: the edge from a-1 is there"),
            (|it| it.edges[0].set_kind(OneToOne), "vertex b: the edge from a-1 is one-to-one"),
            (|it| it.edges[0].set_kind(Unspecified), "vertex b: the edge from a-1 has no kind"),
            (|it| it.edges[0].to = "c\n".into(), r"an edge names 'c\n'"),
            (|it| it.vertices[1].name = "A_1".into(), "vertex A_1: its name is too like"),
            (|it| it.vertices[1].name = "../x".into(), "'../x' cannot name a vertex"),
            (|it| it.vertices[1].spec = None, "vertex b: the command is empty"),
            (|it| it.vertices[1].slow_start = Some(f64::NAN), "vertex b: slow_start is a share"),
            (|it| it.vertices.resize(1001, Default::default()), "a job may have 1000 vertices"),
            (|it| it.never_rerun = true, "a job with vertices reruns"),
            (|it| it.vertices.clear(), "an edge names 'a-1'"),
            (|it| (it.vertices, it.resume) = (Vec::new(), "last".into()), "only a job with"),
        ];
        for (change, expected) in cases {
            let mut options = sound();
            change(&mut options);
            let message = graph(&mut options).unwrap_err();
            assert!(message.starts_with(expected), "{message:?} is not {expected:?}");
        }
    }
}
