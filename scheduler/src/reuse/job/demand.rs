//! How many containers each of a job's lanes wants, and of what kind.

use std::{collections::BTreeMap, time::Duration};

use heddle_proto::{
    Bytes, Cpus, NodeName, Resources,
    v1::{self, EdgeKind},
};

use super::{
    Job,
    edges::Gate,
    queue::{Lane, Turn},
};
use crate::reuse::{
    Settings,
    matching::{Request, Standing},
    signature::Signature,
};

/// The most containers that one request asks for at a time.
const MAX_ASK: u64 = 4096;
/// The most nodes that a request prefers for their data.
const MAX_HOLDERS: usize = 32;
/// A node is preferred for a scatter-gather edge if it holds one part in so many of the bytes.
const LARGE_PART: u64 = 5;

/// What a vertex wants now.
#[derive(Default)]
pub struct Demand {
    /// The lanes that want containers, with how many.
    pub lanes: Vec<(Lane, u64)>,
    /// A vertex upstream of it wants some.
    pub is_blocked: bool,
    /// It has wanted some for a while, and has none that would ever come free for that.
    pub is_stuck: bool,
    /// One upstream is stuck. Whatever room there seems to be, it must not compete with that one.
    is_behind_stuck: bool,
    /// What it wants depends on the job's room.
    pub is_ramped: bool,
    /// How many more containers it holds than its ramp allows.
    pub excess: u64,
}

/// The parts of a request that change as its job goes on.
#[derive(Clone, Default, PartialEq)]
pub struct Hints {
    ready: bool,
    holders: Vec<NodeName>,
}

impl Job {
    /// For each vertex. `kept` says how many of its slots are spoken for.
    pub fn demand(
        &self,
        headroom: Resources,
        (settings, now): (&Settings, Duration),
        kept: impl Fn(usize) -> u64,
    ) -> Vec<Demand> {
        let held = self.vertices.iter().map(|it| times(it.shape.size, it.engaged.len() as u64));
        let room = held.fold(headroom, |sum, held| sum + held);
        // What the vertices so far hold or want, and whether any of those that want are being served.
        let (mut taken, mut is_moving) = (Resources::default(), false);
        let mut demands: Vec<Demand> = Vec::with_capacity(self.vertices.len());
        for (at, vertex) in self.vertices.iter().enumerate() {
            let (size, engaged) = (vertex.shape.size, vertex.engaged.len() as u64);
            let mut demand = Demand::default();
            for source in vertex.sources.iter().map(|link| &demands[link.vertex]) {
                demand.is_blocked |= source.is_blocked || !source.lanes.is_empty();
                demand.is_behind_stuck |= source.is_behind_stuck || source.is_stuck;
            }
            let mut free = vertex.free_slots().saturating_sub(kept(at));
            match self.gate(at) {
                Gate::Open => {}
                Gate::Shut => free = 0,
                Gate::Early { .. } if demand.is_behind_stuck => free = 0,
                Gate::Early { allowed, share } => {
                    free = free.min(allowed.saturating_sub(vertex.succeeded + vertex.assigned));
                    if demand.is_blocked {
                        // A growing share of the room, or else all that producers have no use for.
                        let share = if is_moving { share.min(settings.ramp_limit) } else { 0.0 };
                        let ramp = (how_many(size, room) as f64 * share) as u64;
                        let most = ramp.max(how_many(size, room.saturating_sub(taken)));
                        free = free.min(most.saturating_sub(engaged));
                        (demand.is_ramped, demand.excess) = (true, engaged.saturating_sub(most));
                    }
                }
            }
            for (lane, waiting) in vertex.queue.lanes() {
                let count = waiting.min(free).min(MAX_ASK);
                free -= count;
                taken = taken + times(vertex.size(lane), count);
                demand.lanes.extend((count > 0).then_some((lane, count)));
            }
            if let (Some((lane, _)), Some(since)) = (demand.lanes.first(), vertex.hungry_since) {
                demand.is_stuck = (engaged == 0 || matches!(lane.turn, Turn::Copy(_)))
                    && now.saturating_sub(since) >= settings.review_every.0;
            }
            taken = taken + times(size, engaged);
            is_moving |= engaged > 0 && !demand.lanes.is_empty();
            demands.push(demand);
        }
        demands
    }

    pub fn hints(&self, lane: Lane) -> Hints {
        let ready = !self.is_graph() || self.gate(lane.vertex) == Gate::Open;
        let v1::Place { nodes, racks, .. } = &self.vertices[lane.vertex].shape.place;
        let follows_data = lane.turn == Turn::First && nodes.is_empty() && racks.is_empty();
        Hints { ready, holders: if follows_data { self.holders(lane.vertex) } else { Vec::new() } }
    }

    /// The nodes where a vertex's waiting tasks would find much of their input.
    fn holders(&self, at: usize) -> Vec<NodeName> {
        let vertex = &self.vertices[at];
        if vertex.queue.homes().next().is_some() {
            return vertex.queue.homes().take(MAX_HOLDERS).cloned().collect();
        }
        let (mut held, mut total) = (BTreeMap::<_, u64>::new(), 0_u64);
        for link in vertex.sources.iter().filter(|link| link.kind == EdgeKind::ScatterGather) {
            for (node, bytes) in self.vertices[link.vertex].outputs.nodes() {
                let sum = held.entry(node).or_default();
                (*sum, total) = (sum.saturating_add(bytes), total.saturating_add(bytes));
            }
        }
        let large = held.into_iter().filter(|(_, bytes)| *bytes > total / LARGE_PART);
        large.map(|(node, _)| node.clone()).collect()
    }

    pub fn request(&self, lane: Lane, hints: Hints, siblings: Vec<NodeName>) -> Request {
        let vertex = &self.vertices[lane.vertex];
        let (mut place, mut near) = (vertex.shape.place.clone(), vertex.shape.near.clone());
        let (spec, options) = (vertex.launch_spec(vertex.size(lane)), &vertex.options);
        let signature = Signature::new(&spec, options.tasks_per_container, &place);
        if lane.turn != Turn::First {
            (place.nodes, place.racks, near) = Default::default();
        }
        Request {
            standing: Standing {
                job: self.plan.id,
                priority: self.plan.priority,
                group: self.plan.options.group.clone(),
                depth: vertex.depth,
                deepest: self.deepest,
                stage: options.stage,
                ready: hints.ready,
                urgent: lane.turn != Turn::First,
            },
            signature,
            affinity: None,
            place,
            near,
            holders: hints.holders,
            avoid: [&self.distrust.avoided[..], &vertex.shape.unfit].concat(),
            siblings,
            rack_fallback: options.rack_fallback,
            any_fallback: options.any_fallback,
        }
    }

    /// Whether a container that has just served a lane may be given more of it without being
    /// matched again: not while tasks are rationed, nor past one that is more urgent.
    pub fn may_go_on(&self, lane: Lane) -> bool {
        let mut lanes = self.vertices[lane.vertex].queue.lanes().map(|(lane, _)| lane);
        let first = lanes.find(|it| it.memory == lane.memory && !matches!(it.turn, Turn::Copy(_)));
        first == Some(lane) && self.gate(lane.vertex) == Gate::Open
    }
}

fn times(size: Resources, count: u64) -> Resources {
    let (memory, cpus) = (size.memory.0.saturating_mul(count), size.cpus.0.saturating_mul(count));
    Resources { memory: Bytes(memory), cpus: Cpus(cpus) }
}

fn how_many(size: Resources, room: Resources) -> u64 {
    let by_cpus = room.cpus.0.checked_div(size.cpus.0).unwrap_or(u64::MAX);
    by_cpus.min(room.memory.0 / size.memory.0.max(1))
}
