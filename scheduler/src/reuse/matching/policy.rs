//! Who is served first, under each of a session's settings.

use std::{cmp::Reverse, time::Duration};

use heddle_proto::{ApplicationId, Bytes, v1};

use super::RequestId;

/// The rank of a job's deepest vertices once it is normalized, and the last that an ask can tell.
const LAST_VERTEX: u32 = (1 << 10) - 1;
/// The last place in line that an ask can tell.
pub const LAST_PLACE: u32 = (1 << 9) - 1;

/// The default is that of a job without a session.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Policy {
    pub min_held: usize,
    pub turns: Turns,
    pub normalize: bool,
    pub ready_first: bool,
    /// In place of the ladder, hints are set aside at this interval.
    pub delay: Option<Duration>,
}

/// How jobs, or groups of them, share containers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Turns {
    #[default]
    Fifo,
    /// By their vertices' ranks, and then in rotation.
    Concurrent,
    /// The one that holds the least memory, and then in rotation.
    Individual,
}

/// What a request's job and vertex are, as far as rank goes.
#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    pub job: ApplicationId,
    /// Larger is more urgent.
    pub priority: i32,
    /// Empty for a job that stands alone.
    pub group: String,
    /// The vertex's distance from a root, and the greatest in its job.
    pub depth: u32,
    pub deepest: u32,
    pub stage: Option<u32>,
    /// All of its producers have finished.
    pub ready: bool,
    /// It goes before its vertex's other tasks, as a retry does.
    pub urgent: bool,
}

/// A request's place within its own queue. Smaller is served first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Order {
    priority: Reverse<i32>,
    unready: bool,
    vertex: u32,
    ordinary: bool,
}

/// What a queue brings to the ranks of its requests.
#[derive(Clone, Copy)]
pub struct Account {
    /// The first of its jobs, which also names it.
    pub first: ApplicationId,
    pub held: Bytes,
    /// When it was last given a container, counted in matches.
    pub served: u64,
}

/// A request's place among all. Smaller is served first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub merit: Merit,
    pub request: RequestId,
}

/// A field that the policy has no use for is the same for all.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Merit {
    priority: Reverse<i32>,
    share: Option<(Bytes, u64)>,
    unready: bool,
    arrival: Option<ApplicationId>,
    vertex: u32,
    ordinary: bool,
    served: Option<u64>,
}

impl From<&v1::SessionOptions> for Policy {
    fn from(options: &v1::SessionOptions) -> Self {
        Self {
            min_held: options.min_held as usize,
            turns: match (options.task_queues(), options.dag_priority()) {
                (v1::TaskQueues::Individual, _) => Turns::Individual,
                (_, v1::DagPriority::Concurrent) => Turns::Concurrent,
                _ => Turns::Fifo,
            },
            normalize: options.vertex_priority() == v1::VertexPriority::Normalize,
            ready_first: options.ready_first,
            delay: options.delay_micros.map(Duration::from_micros),
        }
    }
}

impl Default for Standing {
    fn default() -> Self {
        Self {
            job: ApplicationId { cluster: 0, sequence: 0 },
            priority: 0,
            group: String::new(),
            depth: 0,
            deepest: 0,
            stage: None,
            ready: true,
            urgent: false,
        }
    }
}

impl Policy {
    pub(super) fn order(&self, standing: &Standing) -> Order {
        let &Standing { priority, depth, deepest, stage, ready, urgent, .. } = standing;
        let vertex = match self.normalize {
            true => depth.saturating_mul(LAST_VERTEX) / deepest.max(1),
            false => stage.unwrap_or(depth),
        };
        let unready = self.ready_first && !ready;
        Order { priority: Reverse(priority), unready, vertex, ordinary: !urgent }
    }

    pub(super) fn rank(&self, account: Account, (order, request): (Order, RequestId)) -> Rank {
        let Order { priority, unready, vertex, ordinary } = order;
        let merit = Merit {
            priority,
            share: (self.turns == Turns::Individual).then_some((account.held, account.served)),
            unready,
            arrival: (self.turns == Turns::Fifo).then_some(account.first),
            vertex,
            ordinary,
            served: (self.turns == Turns::Concurrent).then_some(account.served),
        };
        Rank { merit, request }
    }

    /// As much of a rank as fits in an ask. It matters only between requests of different sizes,
    /// since a grant goes to the first request of its size, whichever asked for it.
    pub(super) fn ask_priority(&self, order: Order, place: u32) -> u32 {
        let priority = (1023 - order.priority.0.clamp(-1024, 1023)) as u32;
        let place = if self.turns == Turns::Fifo { place } else { 0 };
        (priority << 21)
            | (u32::from(order.unready) << 20)
            | (place << 11)
            | (order.vertex.min(LAST_VERTEX) << 1)
            | u32::from(order.ordinary)
    }
}
