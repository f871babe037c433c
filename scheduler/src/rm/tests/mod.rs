//! A cluster on paper. Sizes are in MiB and whole CPUs, and applications are numbered from 1.

mod placement;
mod preemption;
mod properties;
mod queues;
mod sizes;
mod starving;
mod warm;

use std::time::Duration;

use heddle_proto::{Bytes, Cpus, Resources, v1};

use super::*;

const GIB: u64 = 1024;

fn size(mib: u64, cpus: u64) -> Size {
    Resources { memory: Bytes::mib(mib), cpus: Cpus::whole(cpus) }.into()
}

fn with_gpus(size: Size, gpus: u64) -> Size {
    Size { counts: [("gpu".into(), gpus)].into(), ..size }
}

fn want(count: u32, mib: u64, cpus: u64) -> Ask {
    Ask { size: size(mib, cpus), count, ..Ask::default() }
}

fn role(role: Role, ask: Ask) -> Ask {
    Ask { role, ..ask }
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(Into::into).collect()
}

fn app(sequence: u32) -> ApplicationId {
    ApplicationId { cluster: 1, sequence }
}

fn settings(text: &str) -> Settings {
    toml::from_str(text).unwrap()
}

#[track_caller]
fn assert_has(text: &str, phrase: &str) {
    assert!(text.contains(phrase), "{text:?} lacks {phrase:?}");
}

struct Lab {
    rm: ResourceManager,
    now: Timestamp,
    submitted: u32,
    /// The grants that have not been released, oldest first.
    live: Vec<Grant>,
    /// Every other decision.
    orders: Vec<Decision>,
}

impl Lab {
    /// The nodes are named a, b, c and so on.
    fn new(text: &str, capacities: &[Size]) -> Self {
        let settings = settings(text);
        assert_eq!(settings.fault(), None);
        let (rm, now) = (ResourceManager::new(&settings), Timestamp(1_800_000_000_000_000));
        let mut lab = Self { rm, now, submitted: 0, live: Vec::new(), orders: Vec::new() };
        for (name, capacity) in ('a'..).zip(capacities) {
            lab.node(&name.to_string(), capacity.clone(), "", "");
        }
        lab
    }

    fn node(&mut self, name: &str, capacity: Size, rack: &str, labels: &str) {
        let name = name.parse().unwrap();
        self.rm.set_node(&name, &NodeSpec { capacity, rack: rack.into(), labels: words(labels) });
        self.rm.set_open(&name, true);
    }

    /// `who` is `user`, or `user@queue`.
    fn submit(&mut self, who: &str, ask: Ask) -> u32 {
        self.submit_at(0, who, ask)
    }

    fn submit_at(&mut self, priority: i32, who: &str, ask: Ask) -> u32 {
        let (user, queue) = who.split_once('@').unwrap_or((who, "default"));
        self.submitted += 1;
        let application = app(self.submitted);
        self.rm.add(Entry {
            next: ContainerId { application, attempt: 1, epoch: 0, number: 1 },
            queue: queue.into(),
            user: user.parse().unwrap(),
            priority,
            submitted: self.now,
        });
        self.rm.ask(application, 0, ask);
        self.submitted
    }

    /// Says which application got which node: `1a 2b`.
    fn place(&mut self) -> String {
        let mut placed = Vec::new();
        for decision in self.rm.place(self.now) {
            match decision {
                Decision::Grant(grant) => {
                    placed.push(format!("{}{}", grant.container.application.sequence, grant.node));
                    self.live.push(grant);
                }
                order => self.orders.push(order),
            }
        }
        assert_eq!(self.rm.audit(), Ok(()));
        placed.join(" ")
    }

    /// Lets time pass, waking only when asked to.
    fn wait(&mut self, millis: u64) -> String {
        let (end, mut placed) = (self.now + Duration::from_millis(millis), vec![self.place()]);
        while let Some(wake) = self.rm.next_wake().filter(|&wake| wake <= end) {
            self.now = wake;
            placed.push(self.place());
        }
        self.now = end;
        words(&placed.join(" ")).join(" ")
    }

    fn held(&self, sequence: u32) -> Vec<ContainerId> {
        let all = self.live.iter().map(|grant| grant.container);
        all.filter(|id| id.application == app(sequence)).collect()
    }

    fn release(&mut self, id: ContainerId) {
        self.live.retain(|grant| grant.container != id);
        self.rm.release(id);
    }

    /// Ends an application's oldest container.
    fn end(&mut self, sequence: u32) -> String {
        self.release(self.held(sequence)[0]);
        self.place()
    }

    /// Ends the containers that were preempted or wanted back, and says how many there were.
    fn obey(&mut self) -> usize {
        let before = self.live.len();
        for order in std::mem::take(&mut self.orders) {
            if let Decision::Reclaim { container, .. } | Decision::Preempt { container, .. } = order
            {
                self.release(container);
            }
        }
        before - self.live.len()
    }

    fn why(&self, sequence: u32) -> String {
        self.rm.waiting_for(app(sequence)).unwrap_or_default()
    }

    fn queue(&self, path: &str) -> v1::Queue {
        self.rm.queues().into_iter().find(|queue| queue.path == path).unwrap()
    }

    fn reload(&mut self, text: &str) {
        self.rm.reconfigure(&settings(text)).unwrap();
    }
}

fn mib(resources: Option<v1::Resources>) -> u64 {
    resources.unwrap().memory_bytes >> 20
}
