//! Fixtures for the whole crate, and a bench that plays the store's part for the core.

mod scenarios;
mod simulation;

use std::{collections::BTreeMap, time::Duration};

use heddle_proto::{
    ApplicationId, Bytes, Cause, ContainerId, Cpus, ExitStatus, NodeName, Resources, Timestamp,
    audit::{Head, Job, Record, Sealed},
    v1::{self, scheduler_message::Kind},
};

use super::*;

pub const START: Timestamp = Timestamp(1_800_000_000_000_000);

pub fn size(mib: u64, cpus: u64) -> Resources {
    Resources { memory: Bytes::mib(mib), cpus: Cpus::whole(cpus) }
}

pub fn node(name: &str) -> NodeName {
    name.parse().unwrap()
}

pub fn container(sequence: u32) -> ContainerId {
    let application = ApplicationId { cluster: 1, sequence };
    ContainerId { application, attempt: 1, epoch: 0, number: 1 }
}

pub fn application(sequence: u32) -> Application {
    let request = Request {
        submitter: 1000,
        token: Some(format!("token-{sequence}")),
        user: "alice".parse().unwrap(),
        name: "job".into(),
        queue: "default".into(),
        asked: size(16, 1),
        leased: false,
    };
    let (container, size) = (container(sequence), request.asked);
    Application {
        container,
        request,
        submitted: START,
        size,
        placement: None,
        kill: None,
        end: None,
    }
}

pub fn record(container: ContainerId, on: &str, code: i32) -> Record {
    let user = "alice".parse().unwrap();
    let record = Record::new(container, user, Job::default(), size(16, 1), Cause::Exited, START);
    Record { node: Some(node(on)), exit_status: ExitStatus(code), ..record }
}

fn running(container: ContainerId, size: Resources) -> v1::ContainerStatus {
    v1::ContainerStatus {
        container: container.to_string(),
        state: v1::ContainerState::Running.into(),
        resources: Some(size.into()),
        started_micros: START.0,
        ..Default::default()
    }
}

fn localizing(container: ContainerId, size: Resources, done_bytes: u64) -> v1::ContainerStatus {
    v1::ContainerStatus {
        state: v1::ContainerState::Localizing.into(),
        started_micros: 0,
        localization: Some(v1::Localization { done_bytes, total_bytes: 0 }),
        ..running(container, size)
    }
}

fn health(unhealthy: bool) -> Report {
    Report::Health(v1::Health { unhealthy, report: if unhealthy { "full\n" } else { "" }.into() })
}

/// Every submission names one of three uploads.
fn spec(id: ApplicationId) -> v1::ContainerSpec {
    let url = format!("upload:///{}/file", id.sequence % 3);
    let local_resources = vec![v1::LocalResource { url, ..Default::default() }];
    v1::ContainerSpec { local_resources, ..Default::default() }
}

struct Bench {
    cluster: Cluster,
    now: Timestamp,
    stored: BTreeMap<ContainerId, Application>,
    /// The record that each application was shown to end with.
    ends: BTreeMap<ContainerId, Record>,
    orders: Vec<(NodeName, Kind)>,
}

impl Bench {
    fn new() -> Self {
        let cluster = Cluster::new(&Config::default(), Past::default(), START);
        Self { cluster, now: START, stored: [].into(), ends: [].into(), orders: Vec::new() }
    }

    fn handle(&mut self, event: Event) -> Result<(), Refusal> {
        let Effects { writes, outputs } = self.cluster.handle(self.now, event)?;
        for write in writes {
            if let Write::Submitted(it, _) | Write::Changed(it) | Write::Noted(it) = write {
                let stored = serde_json::from_value(serde_json::to_value(&it).unwrap());
                self.stored.insert(it.container, stored.unwrap());
            }
        }
        for output in outputs {
            match output {
                Output::Send(node, order) => self.orders.push((node, order)),
                Output::Show(it, Some(sealed)) => {
                    assert!(self.stored[&it.container].end.is_some());
                    let earlier = self.ends.insert(it.container, sealed.record.clone());
                    assert_eq!(earlier, None, "{} ended twice", it.container);
                }
                Output::Show(it, None) => assert!(!self.ends.contains_key(&it.container)),
                Output::Dismiss(_) => {}
            }
        }
        Ok(())
    }

    fn restart(&mut self) {
        let live = self.stored.values().filter(|it| it.end.is_none());
        let past = Past {
            start: self.cluster.next_application.cluster + 1,
            epoch: self.cluster.epoch + 1,
            live: live.map(|it| (it.clone(), spec(it.id()))).collect(),
            head: self.cluster.head.clone(),
        };
        self.cluster = Cluster::new(&self.cluster.config, past, self.now);
    }

    fn submit(&mut self, asked: Resources, leased: bool) -> Result<ContainerId, Refusal> {
        let id = self.cluster.next_application();
        self.handle(Event::Submit(
            Request { asked, leased, ..application(0).request },
            spec(id).into(),
        ))?;
        Ok(self.cluster.applications[&id].application.container)
    }

    fn kill(&mut self, container: ContainerId) {
        let kill = Kill::User { name: "bob".parse().unwrap(), reason: "enough".into() };
        self.handle(Event::Kill(container.application, kill)).unwrap();
    }

    fn report(&mut self, name: &str, report: Report) {
        self.handle(Event::Node(node(name), report)).unwrap();
    }

    fn register(&mut self, name: &str, capacity: Resources) {
        let register = v1::Register { capacity: Some(capacity.into()), ..Default::default() };
        self.report(name, Report::Register(register));
    }

    fn join(&mut self, name: &str, capacity: Resources, held: &[v1::ContainerStatus]) {
        self.register(name, capacity);
        self.report(name, Report::Inventory(held.to_vec()));
    }

    fn finish(&mut self, name: &str, container: ContainerId) {
        let sealed = Sealed::new(record(container, name, 0), &Head::default(), 1);
        self.report(name, Report::Record(sealed.into()));
    }

    fn pass(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.now = self.now + Duration::from_secs(1);
            self.handle(Event::Tick).unwrap();
        }
    }
}
