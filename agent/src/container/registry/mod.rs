//! The containers whose records are not durable yet, and how the rest of the agent reaches them.

mod traffic;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
};

use heddle_proto::{
    ApplicationId, ContainerId, Resources,
    audit::{OutputSize, Sealed},
    v1,
};
use tokio::sync::{Notify, broadcast, mpsc, watch};

use self::traffic::Traffic;
pub use self::traffic::{Inlet, split};
use super::live_use::Sighting;
use crate::{
    ipc::{
        executor::{CgroupId, Limits},
        journal::Plan,
        keeper::{Decision, InputProgress, Order},
        tasks::Session,
    },
    threads::lock,
};

type Statuses = HashMap<ContainerId, v1::ContainerStatus>;

/// News for the scheduler.
#[derive(Clone)]
pub enum Event {
    Changed(ContainerId),
    Tasks(Arc<v1::TaskReport>),
    Recorded(Arc<Sealed>),
}

/// How far a container's streams have come. Its channel closes just before its record is made.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub output: OutputSize,
    pub input: InputProgress,
    /// What it used when somebody last asked.
    pub sighting: Option<Sighting>,
}

#[derive(Clone)]
pub struct Handle {
    /// For the keeper.
    pub orders: mpsc::Sender<Order>,
    pub progress: watch::Receiver<Progress>,
    /// Apart from the orders, so that a stop never waits behind them.
    stop: mpsc::Sender<Decision>,
    wake: Arc<Notify>,
}

/// The container's own end of its [`Handle`].
pub struct Inbox {
    pub orders: mpsc::Receiver<Order>,
    pub progress: watch::Sender<Progress>,
    pub stop: mpsc::Receiver<Decision>,
    pub wake: Arc<Notify>,
    pub inlet: Option<Inlet>,
}

struct Entry {
    handle: Handle,
    status: v1::ContainerStatus,
    cgroup: Option<CgroupId>,
    tasks: Option<Traffic>,
}

#[derive(Default)]
struct Table {
    entries: HashMap<ContainerId, Entry>,
    by_cgroup: HashMap<CgroupId, Arc<Notify>>,
    /// How many of each application's containers still need its directory.
    holders: HashMap<ApplicationId, usize>,
    session: Session,
}

pub struct Registry {
    table: Mutex<Table>,
    events: broadcast::Sender<Event>,
}

impl Default for Registry {
    fn default() -> Self {
        Self { table: Mutex::default(), events: broadcast::Sender::new(1024) }
    }
}

impl Registry {
    fn table(&self) -> MutexGuard<'_, Table> {
        lock(&self.table)
    }

    /// `None` if the container is here already.
    pub(super) fn admit(&self, plan: &Plan) -> Option<Inbox> {
        let (container, Limits { memory, cpus, .. }) = (plan.container, plan.limits);
        let mut table = self.table();
        if table.entries.contains_key(&container) {
            return None;
        }
        let (orders, stop, progress) =
            (mpsc::channel(4), mpsc::channel(4), watch::channel(Progress::default()));
        let handle =
            Handle { orders: orders.0, stop: stop.0, progress: progress.1, wake: Arc::default() };
        let open = || Traffic::open(handle.orders.clone());
        let (tasks, inlet) = plan.warm.is_some().then(open).unzip();
        let inbox = Inbox {
            inlet,
            orders: orders.1,
            stop: stop.1,
            progress: progress.0,
            wake: Arc::clone(&handle.wake),
        };
        let status = v1::ContainerStatus {
            container: container.to_string(),
            state: v1::ContainerState::Starting.into(),
            resources: Some(Resources { memory, cpus }.into()),
            counts: plan.counts.clone(),
            ..Default::default()
        };
        table.entries.insert(container, Entry { handle, status, cgroup: None, tasks });
        *table.holders.entry(container.application).or_default() += 1;
        Some(inbox)
    }

    pub(super) fn route_wakes(&self, container: ContainerId, cgroup: CgroupId) {
        let table = &mut *self.table();
        if let Some(entry) = table.entries.get_mut(&container) {
            entry.cgroup = Some(cgroup);
            table.by_cgroup.insert(cgroup, Arc::clone(&entry.handle.wake));
        }
    }

    pub(super) fn update(
        &self,
        container: ContainerId,
        change: impl FnOnce(&mut v1::ContainerStatus),
    ) {
        if let Some(entry) = self.table().entries.get_mut(&container) {
            change(&mut entry.status);
            let _ = self.events.send(Event::Changed(container));
        }
    }

    /// Notes that a container is empty. Returns whether it was its application's last.
    pub(super) fn vacate(&self, application: ApplicationId) -> bool {
        let holders = &mut self.table().holders;
        let left = holders.remove(&application).unwrap_or(1) - 1;
        holders.extend((left > 0).then_some((application, left)));
        left == 0
    }

    /// Lets go of a container whose record is durable.
    pub fn retire(&self, sealed: Sealed) {
        let mut table = self.table();
        if let Some(cgroup) =
            table.entries.remove(&sealed.record.container).and_then(|entry| entry.cgroup)
        {
            table.by_cgroup.remove(&cgroup);
        }
        let _ = self.events.send(Event::Recorded(Arc::new(sealed)));
    }

    /// For a new stream to the scheduler: every container now, the ends of their tasks that are not
    /// accepted, and whatever happens from this moment on.
    pub fn subscribe(&self) -> (Statuses, Vec<v1::TaskReport>, broadcast::Receiver<Event>) {
        let mut table = self.table();
        table.session.0 += 1;
        let warm = table.entries.iter().filter_map(|(id, it)| Some((*id, it.tasks.as_ref()?)));
        let reports = warm.flat_map(|(id, tasks)| split(id, tasks.unaccepted.iter().cloned()));
        let statuses = table.entries.iter().map(|(id, entry)| (*id, entry.status.clone()));
        (statuses.collect(), reports.collect(), self.events.subscribe())
    }

    /// Whatever happens from this moment on.
    pub fn events(&self) -> broadcast::Receiver<Event> {
        self.events.subscribe()
    }

    pub fn containers(&self) -> Vec<ContainerId> {
        self.table().entries.keys().copied().collect()
    }

    pub fn status(&self, container: ContainerId) -> Option<v1::ContainerStatus> {
        self.table().entries.get(&container).map(|entry| entry.status.clone())
    }

    pub fn handle(&self, container: ContainerId) -> Option<Handle> {
        self.table().entries.get(&container).map(|entry| entry.handle.clone())
    }

    /// The first decision stands, but a kill need not wait for a release.
    pub fn stop(&self, container: ContainerId, decision: Decision) {
        let _ = self.handle(container).map(|handle| handle.stop.try_send(decision));
    }

    /// Has one container look at the probes' counts, or all of them.
    pub fn wake(&self, cgroup: Option<CgroupId>) {
        let table = self.table();
        match cgroup {
            Some(cgroup) => {
                table.by_cgroup.get(&cgroup).into_iter().for_each(|wake| wake.notify_one())
            }
            None => table.by_cgroup.values().for_each(|wake| wake.notify_one()),
        }
    }

    pub fn holds(&self, application: ApplicationId) -> bool {
        self.table().holders.contains_key(&application)
    }

    pub fn count(&self) -> usize {
        self.table().entries.len()
    }
}
