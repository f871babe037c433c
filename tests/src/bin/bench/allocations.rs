//! The resource manager alone, on one thread, with simulated nodes.
//!
//! The cluster is kept full. A random container ends, its application asks for another, and the
//! room is placed, as happens in the scheduler after every event.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use heddle_proto::{ApplicationId, Bytes, ContainerId, Cpus, Resources, Timestamp};
use heddle_scheduler::rm::{
    Ask, Decision, Entry, NodeSpec, ResourceManager, Settings, Size, settings,
};

use crate::report::{Bound, Report, TENFOLD, count};
use crate::rounds::{Effort, interleave};
use crate::stats::median;

const TARGET: Bound = Bound::AtLeast(500_000.0);
/// In GiB and CPUs.
const NODE: (u64, u64) = (128, 32);
const SHAPES: [(u64, u64); 6] = [(2, 1), (4, 1), (8, 1), (4, 2), (16, 2), (16, 4)];
/// The simulated time between two events.
const PACE: Duration = Duration::from_micros(20);

#[derive(Clone, Copy)]
struct Scale {
    nodes: u32,
    /// The leaves, a power of ten.
    queues: u32,
    applications: u32,
    pending: u32,
}

pub fn run(effort: Effort, report: &mut Report) {
    let full = Scale { nodes: 10_000, queues: 1000, applications: 10_000, pending: 1_000_000 };
    let (full, events, rounds) = effort.pick(
        (full, 20_000, 12),
        (Scale { nodes: 100, queues: 100, applications: 1000, pending: 10_000 }, 500, 4),
    );
    let Scale { nodes, queues, applications, pending } = full;
    let scales = [
        full,
        Scale { nodes: nodes / 10, ..full },
        Scale { queues: queues / 10, ..full },
        Scale { applications: applications / 10, ..full },
        Scale { pending: pending / 10, ..full },
    ];
    let worlds = scales.map(|scale| RefCell::new(World::new(scale)));
    let [filling] = interleave(rounds / 4, [full], |&scale| World::new(scale).fill_rate);
    let [ours, smaller @ ..] =
        interleave(rounds, worlds.each_ref(), |world| world.borrow_mut().churn(events));

    let [nodes, queues, applications, pending] = [nodes, queues, applications, pending].map(count);
    let scale =
        format!("{nodes} nodes, {queues} queues, {applications} applications, {pending} pending");
    for (state, given, rate) in [
        ("filling the cluster", &*scale, median(&filling)),
        ("cluster full", "each with a release and an ask", 1e6 / median(&ours)),
    ] {
        report
            .row(format!("Allocations in the core, {state}"), format!("{} a second", count(rate)))
            .given(given)
            .target(rate, TARGET, " a second");
    }
    for (what, tenth) in
        ["nodes", "queues", "applications", "waiting tasks"].into_iter().zip(smaller)
    {
        let title = format!("Ten times the {what}: one allocation");
        report.compare(title, (&ours, "µs"), (&tenth, "a tenth"), TENFOLD);
    }
}

struct World {
    rm: ResourceManager,
    now: Timestamp,
    random: fastrand::Rng,
    live: Vec<ContainerId>,
    /// Allocations a second, while the cluster filled.
    fill_rate: f64,
}

impl World {
    fn new(scale: Scale) -> Self {
        let mut rm = ResourceManager::new(&queues(scale.queues));
        for n in 0..scale.nodes {
            let name = format!("node-{n}").parse().unwrap();
            let rack = format!("rack-{}", n / 40);
            rm.set_node(&name, &NodeSpec { capacity: size(NODE), rack, labels: Vec::new() });
            rm.set_open(&name, true);
        }
        let (now, random) = (Timestamp(0), fastrand::Rng::with_seed(0));
        let mut world = Self { rm, now, random, live: Vec::new(), fill_rate: 0.0 };
        // Enough to fill the cluster as well.
        let each = (scale.pending + scale.nodes * NODE.1 as u32) / scale.applications;
        for sequence in 0..scale.applications {
            let application = ApplicationId { cluster: 1, sequence };
            world.rm.add(Entry {
                next: ContainerId { application, attempt: 1, epoch: 0, number: 1 },
                queue: leaf(sequence, scale.queues),
                user: format!("user-{}", sequence / scale.queues % 3).parse().unwrap(),
                priority: 0,
                submitted: now,
            });
            world.ask(application, each);
        }
        let started = Instant::now();
        world.fill_rate = world.place() as f64 / started.elapsed().as_secs_f64();
        world
    }

    fn ask(&mut self, application: ApplicationId, more: u32) {
        let size = size(SHAPES[application.sequence as usize % SHAPES.len()]);
        let count = self.rm.outstanding(application, 0) + more;
        self.rm.ask(application, 0, Ask { size, count, ..Ask::default() });
    }

    fn place(&mut self) -> usize {
        let before = self.live.len();
        self.now = self.now + PACE;
        for decision in self.rm.place(self.now) {
            let Decision::Grant(grant) = decision else { panic!("{decision:?}") };
            self.live.push(grant.container);
        }
        self.live.len() - before
    }

    /// The microseconds for each allocation.
    fn churn(&mut self, events: usize) -> f64 {
        let started = Instant::now();
        let event = |_| {
            let ended = self.live.swap_remove(self.random.usize(..self.live.len()));
            self.rm.release(ended);
            self.ask(ended.application, 1);
            self.place()
        };
        let granted: usize = (0..events).map(event).sum();
        started.elapsed().as_secs_f64() * 1e6 / granted as f64
    }
}

fn size((gib, cpus): (u64, u64)) -> Size {
    Resources { memory: Bytes::gib(gib), cpus: Cpus::whole(cpus) }.into()
}

/// A level for each digit of `n` that is below `leaves`.
fn leaf(n: u32, leaves: u32) -> String {
    let levels = (0..leaves.ilog10()).map(|level| format!("q{}", n / 10_u32.pow(level) % 10));
    levels.collect::<Vec<_>>().join(".")
}

/// Each has ten children, which are guaranteed a tenth of it and may take half.
fn queues(leaves: u32) -> Settings {
    let percent = |percent| Some(settings::Portion::OfParent(settings::Percent(percent)));
    let queue =
        settings::Queue { guarantee: percent(10.0), ceiling: percent(50.0), ..Default::default() };
    let levels = || (1..=leaves.ilog10()).map(|depth| 10_u32.pow(depth));
    let paths = (0..leaves).flat_map(|n| levels().map(move |width| leaf(n, width)));
    Settings { queues: paths.map(|path| (path, queue.clone())).collect(), ..Settings::default() }
}
