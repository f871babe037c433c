//! What must hold after every event, and once all is over.

use super::{tenants::workload, *};

impl World {
    /// This costs too much for every event, so it follows each step.
    pub fn audit_the_indexes(&mut self) {
        self.handle(Event::Tick);
        self.cluster.rm.audit().unwrap();
    }

    pub fn audit(&mut self) {
        let cluster = &self.cluster;
        let mut census = Census::default();
        for (name, node) in &cluster.nodes {
            census.count(node, 1);
            let room = cluster.rm.room(name);
            let booked = node.containers.len() + node.strays.len();
            assert_eq!((room.containers, room.open), (booked, node.is_open()), "on {name}");
            assert!(
                room.capacity.is_none_or(|it| room.allocated.fits_in(&it)),
                "{name} is overcommitted"
            );
        }
        assert_eq!(census, cluster.census);

        let mut in_x = Bytes(0);
        for (id, container) in &cluster.containers {
            let (node, size) = cluster.rm.booking(*id).unwrap();
            assert_eq!((node, size.resources), (container.node(), container.size));
            assert!(cluster.nodes[node].containers.contains(id));
            if let Some(holder) = container.holder {
                let user = |id| &self.disk.applications[&id].0.request.user;
                assert_eq!(
                    &cluster.applications[&holder].application.request.user,
                    user(id.application)
                );
                self.has_recycled = true;
            }
            if cluster.applications[&container.owner()].application.request.queue == "x" {
                in_x = in_x + container.size.memory;
            }
        }
        let placed: usize = cluster.nodes.values().map(|node| node.containers.len()).sum();
        let owned: u32 = cluster.applications.values().map(|live| live.containers).sum();
        assert_eq!((placed, owned as usize), (cluster.containers.len(), placed));
        // Only a reload or a restart leaves a queue above its ceiling, and it then takes no more.
        let before = self.in_x.replace(in_x).unwrap_or(in_x);
        assert!(in_x <= Bytes::mib(CEILINGS[self.settings]).max(before), "x passed its ceiling");
    }

    /// `order` is about to leave the scheduler.
    pub fn audit_order(&self, order: &Order) {
        let assign = match order {
            Order::Assign(assign) => Some(assign),
            Order::Launch(launch) => {
                let stored = self.disk.containers.get(&launch.container.parse().unwrap());
                let ended = self.disk.records.contains_key(&launch.container.parse().unwrap());
                assert!(
                    ended || stored.is_some_and(|it| it.program.is_some()),
                    "a launch is not durable"
                );
                launch.warm.as_ref().and_then(|warm| warm.first.as_ref())
            }
            _ => None,
        };
        for (assign, task) in
            assign.iter().flat_map(|it| it.tasks.iter().map(move |task| (it, task)))
        {
            let key = (assign.job.parse().unwrap(), task.index);
            assert!(!self.disk.accepted.contains_key(&key), "{key:?} is done, and is to run again");
        }
    }

    pub fn audit_the_end(&self) {
        let Self { cluster, disk, history, .. } = self;
        assert!(cluster.applications.is_empty() && cluster.containers.is_empty());
        assert!(cluster.holdings.is_empty() && disk.containers.is_empty());
        assert!(cluster.rm.is_vacant() && cluster.jobs.is_empty());
        assert!(cluster.timers.are_for_nodes());
        assert_eq!(cluster.uploads, Uploads::default());
        assert!(cluster.nodes().all(|node| node.containers == 0));
        assert!(history.containers.iter().all(|id| disk.records.contains_key(id)));
        for (&id, (application, _)) in &disk.applications {
            let Kind::Job(options) = &application.request.kind else { continue };
            let job = application.job.as_deref().cloned().unwrap_or_default();
            let tasks = (id, 0)..(id, u64::MAX);
            let count = |outcome| {
                disk.accepted.range(tasks.clone()).filter(|(_, it)| **it == outcome).count() as u64
            };
            assert_eq!(job.succeeded, count(v1::TaskOutcome::Succeeded), "{id}");
            assert_eq!(job.failed, count(v1::TaskOutcome::Failed), "{id}");
            let declared = application.request.kind.graph().map(|_| workload(id).into());
            let total = declared.unwrap_or(disk.tasks_of(id));
            assert_eq!(job.succeeded + job.failed + job.cancelled, total, "{id}");
            if application.final_status() == Some(FinalStatus::Succeeded) {
                assert_eq!(
                    disk.accepted.range(tasks.clone()).count(),
                    workload(id) as usize,
                    "{id}"
                );
            }
            for (&(_, index), &outcome) in disk.accepted.range(tasks.clone()) {
                let ran = history.tasks.contains_key(&(id, index));
                assert!(ran || outcome != v1::TaskOutcome::Succeeded, "{id} {index} never ran");
            }
            let most_runs = history.tasks.range(tasks).map(|(_, &runs)| runs).max();
            assert!(!options.never_rerun || most_runs <= Some(1), "{id} reran a task");
        }
    }
}
