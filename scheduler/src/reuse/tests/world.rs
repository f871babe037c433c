//! A pool with a store, a resource manager and nodes around it, all checked at each step.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use heddle_proto::{
    ApplicationId, Bytes, Cause, ContainerId, Cpus, NodeName, Resources,
    v1::{self, TaskOutcome},
};

use super::keeper::{Deed, Keeper, News, Script};
use crate::reuse::{Action, History, Plan, Pool, Session, Settings, Shape, Site, Survey, Survivor};

pub const SIZE: Resources = Resources { memory: Bytes::mib(128), cpus: Cpus::whole(1) };
const OWNER: ApplicationId = ApplicationId { cluster: 1, sequence: 0 };

pub struct Job {
    pub plan: Plan,
    pub history: History,
    pub ending: Option<Option<String>>,
    pub launches: u64,
    /// How often each task has started, and what became of it.
    pub starts: BTreeMap<u64, u32>,
    pub finals: BTreeMap<u64, TaskOutcome>,
    /// The attempt and node of each success that stands.
    pub sites: BTreeMap<u64, (u32, String)>,
}

pub struct World {
    pub pool: Pool,
    pub session: Option<Session>,
    pub settings: Settings,
    pub script: Script,
    /// How many containers fit on all the nodes together, which are `n0`, `n1` and so on.
    pub room: usize,
    pub nodes: u64,
    /// How many more seem to fit than do.
    pub false_room: usize,
    /// The attempts whose partitions each node has, by job, index and number.
    pub disks: BTreeMap<String, BTreeSet<(String, u64, u32)>>,
    /// What a step of [`Self::pass`] takes.
    pub tick: Duration,
    pub now: Duration,
    pub jobs: Vec<Job>,
    pub keepers: BTreeMap<ContainerId, Keeper>,
    /// Every action but those that are stored.
    pub log: Vec<Action>,
    pub asks: BTreeMap<u32, (v1::Ask, Vec<NodeName>)>,
    granted: u64,
}

impl Job {
    pub fn store(&mut self, result: v1::TaskResult) {
        let v1::AttemptId { index, attempt, .. } = result.end.clone().unwrap().id.unwrap();
        let (outcome, site) = (result.outcome(), (attempt, result.node.clone()));
        if outcome == TaskOutcome::OutputLost {
            assert_eq!(self.finals.remove(&index), Some(TaskOutcome::Succeeded));
            assert_eq!(self.sites.remove(&index), Some(site));
        } else {
            assert!(!self.finals.contains_key(&index), "task {index} has a result already");
            self.sites.extend((outcome == TaskOutcome::Succeeded).then_some((index, site)));
            let is_final = !matches!(outcome, TaskOutcome::Retried | TaskOutcome::Killed);
            self.finals.extend(is_final.then_some((index, outcome)));
        }
        self.history.results.push(result);
    }
}

impl World {
    pub fn new(session: Option<Session>, room: usize, script: Script) -> Self {
        let (settings, now) = (Settings::default(), Duration::ZERO);
        let pool = Pool::new(settings, session.clone(), 1, now);
        Self {
            pool,
            session,
            settings,
            script,
            room,
            nodes: 2,
            false_room: 0,
            disks: BTreeMap::new(),
            tick: Duration::from_millis(1),
            now,
            jobs: Vec::new(),
            keepers: BTreeMap::new(),
            log: Vec::new(),
            asks: BTreeMap::new(),
            granted: 0,
        }
    }

    /// A vertex without a spec of its own takes the job's.
    pub fn submit(&mut self, options: v1::JobOptions, spec: v1::ContainerSpec) -> ApplicationId {
        let id = ApplicationId { sequence: self.jobs.len() as u32, ..OWNER };
        let shape = |at: usize| {
            let own = options.vertices.get(at).cloned().unwrap_or_default();
            let (spec, place) = (own.spec.unwrap_or(spec.clone()), own.place.unwrap_or_default());
            Shape {
                spec: spec.into(),
                asked: SIZE,
                size: SIZE,
                place,
                near: Vec::new(),
                unfit: Vec::new(),
            }
        };
        let shapes = (0..options.vertices.len().max(1)).map(shape).collect();
        let plan = Plan { id, options, shapes, priority: 0 };
        let (history, starts, finals, sites) = Default::default();
        self.pool.add_job(plan.clone(), History::default());
        self.jobs.push(Job { plan, history, ending: None, launches: 0, starts, finals, sites });
        id
    }

    pub fn add(&mut self, id: ApplicationId, count: u64, close: bool) {
        let history = &mut self.jobs[id.sequence as usize].history;
        let first_index = history.tasks.iter().filter_map(|it| it.range).map(|it| it.count).sum();
        let range = Some(v1::TaskRange { start: first_index as i64, step: 1, count });
        let request = v1::AddTasksRequest { first_index, range, close, ..Default::default() };
        history.tasks.extend(self.pool.add_tasks(id, request).unwrap());
        self.settle();
    }

    /// Submits a job and waits for its end.
    pub fn map(&mut self, options: v1::JobOptions, count: u64) -> &Job {
        let id = self.submit(options, Default::default());
        self.add(id, count, true);
        self.finish();
        &self.jobs[id.sequence as usize]
    }

    pub fn remove(&mut self, id: ApplicationId, ending: Option<String>) {
        self.jobs[id.sequence as usize].ending.get_or_insert(ending);
        let busy = self.pool.engaged(id);
        self.pool.remove_job(id);
        busy.into_iter().for_each(|container| self.carry_out(Action::Abandon(container)));
    }

    pub fn settle(&mut self) {
        loop {
            let free = (self.room.saturating_sub(self.keepers.len()) + self.false_room) as u64;
            let headroom =
                Resources { memory: Bytes(SIZE.memory.0 * free), cpus: Cpus::whole(free) };
            self.pool.survey(Survey { nodes: self.nodes as usize, headroom, epoch_micros: 0 });
            let actions = self.pool.at(self.now, self.settings).settle();
            if actions.is_empty() && !self.grant() {
                assert!(self.pool.next_wake().is_none_or(|due| due > self.now));
                return;
            }
            actions.into_iter().for_each(|action| self.carry_out(action));
        }
    }

    fn grant(&mut self) -> bool {
        let asks = self.asks.values_mut().filter(|(ask, _)| ask.count > 0);
        let first = asks.min_by_key(|(ask, _)| ask.priority);
        let Some((ask, avoid)) = first.filter(|_| self.keepers.len() < self.room) else {
            return false;
        };
        let others = (0..self.nodes).map(|turn| format!("n{}", (self.granted + turn) % self.nodes));
        let nodes: Vec<_> =
            ask.place.iter().flat_map(|it| it.nodes.clone()).chain(others).collect();
        let node =
            nodes.iter().find(|it| !avoid.contains(&it.parse().unwrap())).unwrap_or(&nodes[0]);
        (ask.count, self.granted) = (ask.count - 1, self.granted + 1);
        let id = ContainerId { application: OWNER, attempt: 1, epoch: 0, number: self.granted };
        let size = ask.resources.into();
        self.keepers
            .insert(id, Keeper { node: node.clone(), size, connected: true, ..Default::default() });
        self.pool.granted(id, ask.id, Site { node: node.parse().unwrap(), rack: "r".into() }, size);
        true
    }

    pub fn job(&mut self, id: &str) -> &mut Job {
        &mut self.jobs[id.parse::<ApplicationId>().unwrap().sequence as usize]
    }

    fn order(&mut self, id: ContainerId, order: Action) {
        let keeper = self.keepers.get_mut(&id).unwrap();
        keeper.orders.extend(keeper.connected.then_some(order));
    }

    fn carry_out(&mut self, action: Action) {
        match action.clone() {
            Action::Ask(ask, avoid) => drop(self.asks.insert(ask.id, (ask, avoid))),
            Action::Launch { container, spec, max_tasks, first } => {
                self.job(&first.job).launches += 1;
                let keeper = self.keepers.get_mut(&container).unwrap();
                (keeper.spec, keeper.max_tasks) = ((*spec).clone(), max_tasks);
                self.order(container, Action::Assign(container, first));
            }
            Action::Assign(id, assign) => {
                let (keeper, needed) =
                    (&self.keepers[&id], assign.spec.unwrap_or_default().environment);
                assert!(
                    keeper.stop.is_none()
                        && needed.iter().all(|it| keeper.spec.environment.contains(it))
                );
                self.order(id, action.clone());
            }
            Action::Recall(id) => self.order(id, action.clone()),
            Action::Release(id, _) | Action::Abandon(id) | Action::Kill(id, _) => {
                let cause = match action {
                    Action::Abandon(_) => Cause::ApplicationFinished,
                    Action::Kill(..) => Cause::MasterRequest,
                    _ => Cause::Released,
                };
                self.keepers.get_mut(&id).unwrap().stop = Some(cause);
                self.order(id, action.clone());
            }
            Action::Handed { job, index, container } => {
                return self.jobs[job.sequence as usize].history.handed.push((index, container));
            }
            Action::Results { job, first, results } => {
                let job = &mut self.jobs[job.sequence as usize];
                assert_eq!(first, job.history.results.len() as u64);
                return results.into_iter().for_each(|result| job.store(result));
            }
            Action::Progress(None, progress) => {
                return self.session.as_mut().unwrap().progress = progress;
            }
            Action::Progress(Some(job), progress) => {
                let job = &mut self.jobs[job.sequence as usize];
                assert_eq!(progress.containers, job.launches);
                return job.history.progress = progress;
            }
            Action::JobOver(job, ending) => self.remove(job, ending),
            Action::Idle(..) | Action::Unneeded(..) | Action::SessionOver(_) => {}
        }
        self.log.push(action);
    }

    /// Lets a container take its orders and get on with its tasks.
    pub fn work(&mut self, id: ContainerId) {
        let now = self.now.as_micros() as u64;
        let keeper = self.keepers.get_mut(&id).unwrap();
        while let Some(order) = keeper.orders.pop_front() {
            keeper.obey(id, order);
        }
        keeper.work(id, self.script, now);
        let written = keeper.written.drain(..).map(|it| (it.job, it.index, it.attempt));
        self.disks.entry(keeper.node.clone()).or_default().extend(written);
        if !self.fetch(id) {
            return;
        }
        let keeper = self.keepers.get_mut(&id).unwrap();
        let Some(task) = keeper.start(now) else { return };
        let is_born = !matches!((self.script)(&task, keeper.size, &keeper.node), Deed::Unborn(_));
        let in_hand = self.keepers.values().filter_map(|keeper| keeper.running.as_ref());
        let running = in_hand.filter(|(other, _)| other.job == task.job).count() as u32;
        let Job { plan, starts, finals, .. } = self.job(&task.job);
        let starts = starts.entry(task.index).or_default();
        *starts += u32::from(is_born);
        // The order to kill a race's loser may still be on its way.
        let may_race = plan.options.vertices.iter().any(|vertex| vertex.speculate);
        assert!(may_race || !finals.contains_key(&task.index), "{task:?} starts after its result");
        assert!(!plan.options.never_rerun || *starts <= 1, "{task:?} is rerun");
        assert!(plan.options.slots == 0 || running <= plan.options.slots);
    }

    /// Lets the pool hear a container's next message.
    pub fn hear(&mut self, id: ContainerId) -> Option<()> {
        match self.keepers.get_mut(&id).filter(|keeper| keeper.connected)?.news.pop_front()? {
            News::Report(report) => self.pool.report(id, report),
            News::Record(record) => {
                self.keepers.remove(&id);
                self.pool.ended(&record);
            }
        }
        self.settle();
        Some(())
    }

    pub fn disconnect(&mut self, id: ContainerId) {
        let keeper = self.keepers.get_mut(&id).unwrap();
        (keeper.connected, keeper.orders, keeper.news) = Default::default();
        self.pool.unreachable(id);
    }

    pub fn reconnect(&mut self, id: ContainerId) {
        let keeper = self.keepers.get_mut(&id).unwrap();
        if !std::mem::replace(&mut keeper.connected, true) {
            keeper.news.clear();
            if keeper.record.is_some() {
                return keeper.repeat();
            }
            keeper.orders.extend(keeper.stop.map(|_| Action::Abandon(id)));
            self.pool.rejoined(id, "r");
        }
    }

    pub fn lose(&mut self, id: ContainerId) {
        self.pool.ended(&self.keepers.remove(&id).unwrap().bare_record(id, Cause::NodeLost));
    }

    pub fn restart(&mut self) {
        self.asks.clear();
        self.pool = Pool::new(self.settings, self.session.clone(), 2, self.now);
        for (&container, keeper) in &mut self.keepers {
            (keeper.connected, keeper.orders, keeper.news) = Default::default();
            let (node, spec) = (keeper.node.parse().unwrap(), keeper.spec.clone().into());
            let (max_tasks, place, stopping) =
                (keeper.max_tasks, Default::default(), keeper.stop.is_some());
            self.pool.adopt(Survivor { container, node, spec, max_tasks, place, stopping });
        }
        for job in self.jobs.iter().filter(|job| job.ending.is_none()) {
            self.pool.add_job(job.plan.clone(), job.history.clone());
        }
    }

    /// At each tick, every message arrives.
    pub fn pass(&mut self, ticks: u64) {
        for _ in 0..ticks {
            self.now += self.tick;
            self.settle();
            for id in self.keepers.keys().copied().collect::<Vec<_>>() {
                self.reconnect(id);
                self.work(id);
                while self.hear(id).is_some() {}
            }
        }
    }

    pub fn finish(&mut self) {
        let deadline = self.now + Duration::from_secs(60).max(self.tick * 10_000);
        while self.jobs.iter().any(|job| job.ending.is_none()) {
            assert!(self.now < deadline, "a job does not end:\n{}", self.describe());
            self.pass(1);
        }
        self.pass(2);
    }

    pub fn releases(&self) -> Vec<&str> {
        let all = self.log.iter();
        all.filter_map(|it| if let Action::Release(_, why) = it { Some(&**why) } else { None })
            .collect()
    }
}
