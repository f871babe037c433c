//! Fixtures for the whole crate, and the core's own tests.

pub mod bench;
mod disk;
mod masters;
mod nodes;
mod scenarios;
mod simulation;

use heddle_proto::{
    Bytes, Cause, Cpus, ExitStatus, Resources,
    audit::{Job, Record, Sealed},
    v1,
};

use super::*;

pub const START: Timestamp = Timestamp(1_800_000_000_000_000);

pub const fn size(mib: u64, cpus: u64) -> Resources {
    Resources { memory: Bytes::mib(mib), cpus: Cpus::whole(cpus) }
}

pub fn node(name: &str) -> NodeName {
    name.parse().unwrap()
}

pub fn user(name: &str) -> UserName {
    name.parse().unwrap()
}

pub fn container(sequence: u32) -> ContainerId {
    let application = ApplicationId { cluster: 1, sequence };
    ContainerId { application, attempt: 1, epoch: 0, number: 1 }
}

pub fn request(by: &str, asked: Resources, kind: Kind) -> Request {
    Request {
        submitter: user(by),
        by_administrator: false,
        token: None,
        reserved: None,
        user: user(by),
        groups: Vec::new(),
        view_acl: Vec::new(),
        modify_acl: Vec::new(),
        name: "job".into(),
        software: String::new(),
        tags: Vec::new(),
        queue: "default".into(),
        priority: 0,
        place: Wire::default(),
        asked,
        counts: BTreeMap::new(),
        leased: false,
        kind,
    }
}

pub fn application(sequence: u32) -> Application {
    let (own, token) = (container(sequence), Some(format!("token-{sequence}")));
    let request = Request { token, ..request("alice", size(16, 1), Kind::Container) };
    Application {
        container: Some(own),
        ..Application::new(own.application, request, size(16, 1), START)
    }
}

pub fn record(container: ContainerId, on: &str, code: i32) -> Record {
    let record =
        Record::new(container, user("alice"), Job::default(), size(16, 1), Cause::Exited, START);
    Record { node: Some(node(on)), exit_status: ExitStatus(code), ..record }
}

/// The record of a container that ended for a cause of Heddle's.
pub fn ended(container: ContainerId, on: &str, cause: Cause) -> Record {
    Record { cause, ..record(container, on, cause.status().map_or(137, |status| status.0)) }
}

fn sealed(record: Record) -> std::sync::Arc<Sealed> {
    Sealed::new(record, &Head::default(), 1).into()
}

pub fn running(container: ContainerId, size: Resources) -> v1::ContainerStatus {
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
    let report = if unhealthy { "full\n" } else { "" }.into();
    Report::Health(v1::Health { unhealthy, report, leaving: false })
}

pub fn registration(capacity: Resources) -> v1::Register {
    v1::Register { capacity: Some(capacity.into()), ..Default::default() }
}

pub fn spec(asked: Resources, upload: u32) -> Spec {
    let url = format!("upload:///{upload}/file");
    let local_resources =
        vec![v1::LocalResource { url, name: "file".into(), ..Default::default() }];
    let (command, resources) = (vec!["true".into()], Some(asked.into()));
    v1::ContainerSpec { command, resources, local_resources, ..Default::default() }.into()
}

/// A token that shows what was claimed.
fn sign(claim: v1::ContainerClaim, expires: Timestamp) -> String {
    format!("{} {} {} {}", claim.container, claim.user, claim.node, expires.0)
}

fn user_kill() -> Kill {
    Kill::User { name: user("bob"), reason: "enough".into() }
}
