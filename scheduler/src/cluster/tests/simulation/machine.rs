//! A node as its agent and keepers behave, warm containers included.

use std::{collections::VecDeque, sync::Arc};

use heddle_proto::{
    audit::{self, Tasks},
    v1::scheduler_message::Kind as Order,
};

use super::*;

pub struct Machine {
    pub name: &'static str,
    pub capacity: Resources,
    /// The number of the stream that it has open.
    pub stream: Option<u64>,
    /// Nothing gets through either way, and neither side is told.
    pub partitioned: bool,
    pub unhealthy: bool,
    pub inbox: VecDeque<Order>,
    pub outbox: VecDeque<Report>,
    pub held: BTreeMap<ContainerId, Held>,
    /// Each record, with the ends of tasks that must go before it.
    ended: Vec<(Arc<Sealed>, Vec<v1::TaskEnd>)>,
    tokens: BTreeSet<String>,
}

#[derive(Default)]
pub struct Held {
    pub size: Resources,
    pub started: bool,
    pub is_master: bool,
    warm: Option<u32>,
    stop: Option<Cause>,
    queue: VecDeque<v1::AttemptId>,
    running: Option<v1::AttemptId>,
    tasks: u64,
    unaccepted: Vec<v1::TaskEnd>,
}

/// What has really been run, on any node.
#[derive(Default)]
pub struct History {
    pub containers: BTreeSet<ContainerId>,
    pub tasks: BTreeMap<(ApplicationId, u64), u32>,
}

impl Held {
    fn status(&self, id: ContainerId) -> v1::ContainerStatus {
        if self.started { running(id, self.size) } else { localizing(id, self.size, 0) }
    }

    fn take(&mut self, assign: v1::Assign) {
        assert!(assign.tasks.is_empty() || assign.spec.is_some());
        self.unaccepted.retain(|end| end.number > assign.accepted);
        let job = assign.job;
        let id = |it: v1::AssignedTask| v1::AttemptId {
            job: job.clone(),
            index: it.index,
            attempt: it.attempt,
        };
        self.queue.extend(assign.tasks.into_iter().map(id));
    }

    fn end_task(&mut self, failed: bool) -> Option<v1::TaskEnd> {
        let id = Some(self.running.take()?);
        self.unaccepted.push(v1::TaskEnd { id, number: self.tasks, failed, ..Default::default() });
        self.unaccepted.last().cloned()
    }
}

fn news(id: ContainerId, ends: Vec<v1::TaskEnd>) -> v1::TaskReport {
    v1::TaskReport { container: id.to_string(), ends, ..Default::default() }
}

/// Until then its agent is fetching, and the keeper knows nothing of it.
fn has_inputs(task: &v1::AttemptId, disk: &Disk) -> bool {
    let job = task.job.parse().unwrap();
    let Some(graph) = disk.applications[&job].0.request.kind.graph() else { return true };
    let ranges = graph.vertices.iter().scan(0, |next, vertex| {
        Some((&vertex.name, std::mem::replace(next, *next + vertex.tasks)..*next))
    });
    let ranges: BTreeMap<_, _> = ranges.collect();
    let is_done = |index| disk.accepted.get(&(job, index)) == Some(&v1::TaskOutcome::Succeeded);
    graph.edges.iter().filter(|edge| ranges[&edge.to].contains(&task.index)).all(|edge| {
        let (mut producers, consumers) = (ranges[&edge.from].clone(), &ranges[&edge.to]);
        match edge.kind() {
            v1::EdgeKind::OneToOne => is_done(producers.start + task.index - consumers.start),
            _ => producers.all(is_done),
        }
    })
}

impl Machine {
    pub fn new(name: &'static str, capacity: Resources) -> Self {
        let (inbox, outbox, held, ended, tokens) = Default::default();
        let (stream, partitioned, unhealthy) = (None, false, false);
        Self { name, capacity, stream, partitioned, unhealthy, inbox, outbox, held, ended, tokens }
    }

    pub fn say(&mut self, report: Report) {
        self.outbox.extend(self.stream.map(|_| report));
    }

    pub fn cut(&mut self) {
        self.stream = None;
        self.inbox.clear();
        self.outbox.clear();
    }

    /// What follows the scheduler's welcome.
    pub fn open(&mut self, stream: u64, disk: &Disk) {
        self.stream = Some(stream);
        self.say(health(self.unhealthy));
        self.ended.retain(|(sealed, _)| !disk.reported.contains(&sealed.record.container));
        for (sealed, ends) in self.ended.clone() {
            self.send_record(sealed, ends);
        }
        self.say(Report::Inventory(self.held.iter().map(|(&id, held)| held.status(id)).collect()));
    }

    fn send_record(&mut self, sealed: Arc<Sealed>, ends: Vec<v1::TaskEnd>) {
        if !ends.is_empty() {
            self.say(Report::Tasks(news(sealed.record.container, ends)));
        }
        self.say(Report::Record(sealed));
    }

    pub fn obey(&mut self, order: Order) {
        match order {
            Order::Launch(launch) => self.launch(launch),
            Order::Stop(stop) => {
                if let Some(held) = self.held.get_mut(&stop.container.parse().unwrap())
                    && held.stop.is_none_or(|earlier| earlier == Cause::Released)
                {
                    held.stop = stop.cause.parse().ok();
                }
            }
            Order::Assign(assign) => {
                if let Some(held) = self.held.get_mut(&assign.container.parse().unwrap()) {
                    held.take(assign);
                }
            }
            Order::Recall(id) => {
                let id = id.parse().unwrap();
                let Some(held) = self.held.get_mut(&id) else { return };
                held.queue.clear();
                let (running, ends) = (held.running.clone(), held.unaccepted.clone());
                self.say(Report::Tasks(v1::TaskReport {
                    recalled: true,
                    running,
                    ..news(id, ends)
                }));
            }
            Order::Ended(_) => {}
            order => panic!("{order:?}"),
        }
    }

    fn launch(&mut self, launch: v1::Launch) {
        let id = launch.container.parse().unwrap();
        assert!(launch.token.starts_with(&format!("{id} {} {} ", launch.user, self.name)));
        if !self.tokens.insert(launch.token) || self.held.contains_key(&id) {
            return;
        }
        let size = launch.spec.unwrap().resources.into();
        let warm = launch.warm.as_ref().map(|warm| warm.max_tasks);
        let mut held = Held { size, is_master: launch.master, warm, ..Held::default() };
        launch.warm.into_iter().flat_map(|warm| warm.first).for_each(|first| held.take(first));
        self.say(Report::Status(held.status(id)));
        self.held.insert(id, held);
        let total = self.held.values().fold(Resources::default(), |sum, held| sum + held.size);
        assert!(total.fits_in(self.capacity), "{} is overrun", self.name);
    }

    /// Takes a container one step on. A master goes on until it is told to end.
    pub fn work(&mut self, id: ContainerId, fails: bool, history: &mut History, disk: &Disk) {
        let Some(held) = self.held.get_mut(&id) else { return };
        match (held.stop, held.warm) {
            (Some(Cause::Released), Some(_)) if held.running.is_some() => self.end_task(id, fails),
            (Some(cause), _) => self.end(ended(id, self.name, cause)),
            _ if !held.started => {
                assert!(history.containers.insert(id), "{id} was started twice");
                held.started = true;
                let status = held.status(id);
                self.say(Report::Status(status));
            }
            (_, None) if held.is_master && !fails => {}
            (_, None) => self.end(record(id, self.name, fails.into())),
            _ if held.running.is_some() => self.end_task(id, fails),
            (_, Some(most)) if most > 0 && held.tasks == u64::from(most) => {
                self.end(ended(id, self.name, Cause::Released));
            }
            _ => {
                let Some(task) = held.queue.pop_front_if(|it| has_inputs(it, disk)) else { return };
                *history.tasks.entry((task.job.parse().unwrap(), task.index)).or_default() += 1;
                held.running = Some(task);
                held.tasks += 1;
            }
        }
    }

    fn end_task(&mut self, id: ContainerId, fails: bool) {
        if fails {
            return self.end(record(id, self.name, 1));
        }
        let end = self.held.get_mut(&id).and_then(|held| held.end_task(false));
        self.say(Report::Tasks(news(id, end.into_iter().collect())));
    }

    pub fn end(&mut self, mut record: Record) {
        let Some(mut held) = self.held.remove(&record.container) else { return };
        let interrupted = held.end_task(true).and_then(|end| end.id).map(|id| audit::Attempt {
            job: id.job.parse().unwrap(),
            index: id.index,
            attempt: id.attempt,
            item: None,
            vertex: None,
        });
        record.memory.limit_bytes = held.size.memory;
        record.timeline.started = held.started.then_some(START);
        record.tasks =
            held.warm.map(|_| Tasks { count: held.tasks, interrupted, ..Tasks::default() });
        self.ended.push((sealed(record), held.unaccepted));
        let (sealed, ends) = self.ended[self.ended.len() - 1].clone();
        self.send_record(sealed, ends);
    }

    /// An agent that restarts forgets what had not started. A reboot also takes the keepers, and
    /// with them all that they knew of tasks.
    pub fn restart(&mut self, reboots: bool) {
        self.cut();
        self.held.retain(|_, held| held.started);
        for id in self.held.keys().copied().filter(|_| reboots).collect::<Vec<_>>() {
            self.held
                .insert(id, Held { size: self.held[&id].size, started: true, ..Held::default() });
            self.end(ended(id, self.name, Cause::NodeLost));
        }
    }
}
