//! What clients submit, and how their masters behave.

use std::collections::VecDeque;

use heddle_proto::v1::master_event::Kind as Told;

use super::*;

/// One attempt's master, which wants a few containers to succeed.
#[derive(Default)]
pub struct Master {
    pub stream: Option<u64>,
    pub inbox: VecDeque<Told>,
    is_registered: bool,
    live: BTreeSet<ContainerId>,
    received: u32,
    succeeded: u32,
    has_finished: bool,
}

/// How many tasks a job has, or how many containers a master needs.
pub fn workload(id: ApplicationId) -> u32 {
    1 + id.sequence * 5 % 12
}

/// Shares a job's tasks out among some vertices, and joins those at random.
fn add_graph(options: &mut v1::JobOptions, mut left: u64, rng: &mut fastrand::Rng) {
    use v1::EdgeKind::{Broadcast, OneToOne, Order, ScatterGather};
    while left > 0 {
        let (name, tasks) = (format!("v{}", options.vertices.len()), rng.u64(..=left.min(4)));
        for from in &options.vertices {
            let kinds = [Order, Broadcast, ScatterGather, OneToOne];
            let kind = kinds[rng.usize(..3 + usize::from(from.tasks == tasks))].into();
            let edge = v1::Edge { from: from.name.clone(), to: name.clone(), kind };
            options.edges.extend(rng.bool().then_some(edge));
        }
        options.vertices.push(v1::Vertex {
            name,
            tasks,
            slots: rng.u32(..3),
            retries: rng.u32(..4),
            slow_start: rng.bool().then_some(0.0),
            stage: rng.bool().then(|| rng.u32(..3)),
            ..Default::default()
        });
        left -= tasks;
    }
    options.never_rerun = false;
}

impl World {
    pub fn submit(&mut self) {
        let rng = &mut self.rng;
        let by = ["alice", "bob", "carol"][rng.usize(..if self.favours_graphs { 1 } else { 3 })];
        let is_session = |it: &&Application| {
            matches!(it.request.kind, Kind::Session(_)) && it.request.user.as_str() == by
        };
        let session = self.disk.live().filter(is_session).map(|it| it.id.to_string());
        let session = rng.choice(session.collect::<Vec<_>>());
        let mut asked = size([64, 128, 256, 512][rng.usize(..4)], rng.u64(..3));
        let mut kind = match rng.u8(if self.favours_graphs { 3..10 } else { 0..12 }) {
            0..3 => Kind::Container,
            3..8 => Kind::Job(Wire::from(v1::JobOptions {
                session: session.filter(|_| rng.u8(..4) > 0).unwrap_or_default(),
                slots: rng.u32(..4),
                retries: rng.u32(..3),
                never_rerun: rng.u8(..4) == 0,
                tasks_per_container: [0, 0, 1, 3][rng.usize(..4)],
                group: ["", "g"][rng.usize(..2)].into(),
                ..Default::default()
            })),
            8..10 => Kind::Session(Wire::from(v1::SessionOptions {
                min_held: rng.u32(..4).saturating_sub(1),
                timeout_micros: Some(3_000_000),
                task_queues: rng.i32(1..3),
                dag_priority: rng.i32(1..3),
                vertex_priority: rng.i32(1..3),
                ready_first: rng.bool(),
                delay_micros: [None, Some(0), Some(400_000)][rng.usize(..3)],
                recycling: [0, 1, 1, 2, 2, 2][rng.usize(..6)],
            })),
            _ => {
                asked = size(64, 1);
                let (unmanaged, keep_containers) = (rng.u8(..3) == 0, rng.bool());
                Kind::Master(
                    v1::MasterOptions { unmanaged, keep_containers, ..Default::default() }.into(),
                )
            }
        };
        let mut specs = Vec::new();
        if let Kind::Job(options) = &kind
            && (self.favours_graphs || rng.u8(..3) == 0)
        {
            let mut options = v1::JobOptions::clone(options);
            add_graph(&mut options, workload(self.cluster.next_application).into(), rng);
            let draw = || spec(size([128, 128, 128, 256][rng.usize(..4)], 1), 0);
            specs.resize_with(options.vertices.len(), draw);
            kind = Kind::Job(options.into());
        }
        let nodes = rng.choice(["a", "c"]).filter(|_| rng.u8(..4) == 0).map(String::from);
        let request = Request {
            queue: ["x", "y"][rng.usize(..2)].into(),
            name: String::new(),
            priority: rng.i32(..2).max(0),
            leased: rng.u8(..4) == 0,
            place: v1::Place { nodes: nodes.into_iter().collect(), ..Default::default() }.into(),
            ..request(by, asked, kind)
        };
        let spec = spec(asked, rng.u32(..3));
        self.handle(match specs.is_empty() {
            true => Event::Submit(request, spec),
            false => Event::SubmitGraph(request, Graph { specs, heritage: None }),
        });
    }

    /// Lets the client or the master of an application do its next thing. Like a real one, it goes
    /// by what is durable, so it often repeats itself.
    pub fn serve(&mut self, id: ApplicationId) {
        let Some((application, _)) = self.disk.applications.get(&id) else { return };
        match &application.request.kind {
            Kind::Job(_) => {
                let (first_index, total) = (self.disk.tasks_of(id), u64::from(workload(id)));
                let count = u64::min(5, total - first_index);
                let range = Some(v1::TaskRange { start: first_index as i64, step: 1, count });
                let close = first_index + count == total;
                let tasks = v1::AddTasksRequest { first_index, range, close, ..Default::default() };
                if count > 0 {
                    self.handle(Event::AddTasks(id, tasks));
                }
            }
            Kind::Master(options) if options.unmanaged => self.run_master((id, None)),
            Kind::Master(_) => {
                let reachable =
                    self.machines.iter().filter(|it| it.stream.is_some() && !it.partitioned);
                let held = reachable.flat_map(|machine| &machine.held);
                let masters =
                    held.filter(|(own, it)| own.application == id && it.is_master && it.started);
                for own in masters.map(|(&own, _)| own).collect::<Vec<_>>() {
                    self.run_master((id, Some(own)));
                }
            }
            Kind::Container | Kind::Session(_) => {}
        }
    }

    fn call(&mut self, (application, caller): MasterId, call: MasterCall) -> bool {
        self.handle(Event::Master { application, caller, call })
    }

    fn run_master(&mut self, id: MasterId) {
        let master = self.masters.entry(id).or_default();
        if master.has_finished {
            // Every other one lingers.
            if let Some(own) = id.1.filter(|own| own.application.sequence % 2 == 0) {
                self.machines.iter_mut().for_each(|it| it.end(record(own, it.name, 0)));
            }
        } else if master.stream.is_none() {
            let believed = master.live.iter().copied().collect();
            self.streams += 1;
            let earlier = self.listening.insert(id.0, self.streams);
            if self.call(id, MasterCall::Register(believed)) {
                let master = self.masters.get_mut(&id).unwrap();
                (master.stream, master.is_registered) = (Some(self.streams), false);
                master.inbox.clear();
            } else {
                self.listening.remove(&id.0);
                self.listening.extend(earlier.map(|stream| (id.0, stream)));
            }
        } else {
            let news = self.rng.usize(1..8).min(master.inbox.len());
            let news: Vec<_> = master.inbox.drain(..news).collect();
            news.into_iter().for_each(|told| self.heed(id, told));
            self.ask_or_finish(id);
        }
    }

    fn heed(&mut self, id: MasterId, told: Told) {
        let master = self.masters.get_mut(&id).unwrap();
        let grants = match told {
            Told::Registered(registered) => {
                master.is_registered = true;
                master.live.clear();
                registered.containers
            }
            Told::Granted(grant) => {
                master.received += 1;
                vec![grant]
            }
            Told::Completed(line) => {
                let record = Sealed::open(&line).unwrap().record;
                master.live.remove(&record.container);
                master.succeeded += u32::from(record.cause == Cause::Exited && record.succeeded());
                return;
            }
            Told::Preempting(_) | Told::Node(_) => return,
        };
        master
            .live
            .extend(grants.iter().map(|grant| grant.container.parse::<ContainerId>().unwrap()));
        for grant in grants.into_iter().filter(|grant| !grant.token.is_empty()) {
            let container = grant.container.parse().unwrap();
            let mischief = if self.is_calm { 9 } else { self.rng.u8(..10) };
            if mischief > 1 {
                self.call(id, MasterCall::Start(container, spec(size(0, 0), 3)));
            }
            if mischief == 1 || mischief == 2 {
                self.call(id, MasterCall::Stop { container, reason: String::new() });
            }
        }
    }

    fn ask_or_finish(&mut self, id: MasterId) {
        let master = &self.masters[&id];
        let needed = workload(id.0).min(4).saturating_sub(master.succeeded);
        if master.is_registered && needed == 0 {
            let status = v1::FinalStatus::Succeeded;
            let is_accepted =
                self.call(id, MasterCall::Finish { status, diagnostics: String::new() });
            self.commit(usize::MAX);
            self.masters.get_mut(&id).unwrap().has_finished = is_accepted;
        } else if master.is_registered {
            let (count, received) =
                (needed.saturating_sub(master.live.len() as u32), master.received);
            let resources = Some(size(256, 1).into());
            let asks = vec![v1::Ask { count, received, resources, ..Default::default() }];
            self.call(id, MasterCall::Allocate { asks, progress: None });
        }
    }
}
