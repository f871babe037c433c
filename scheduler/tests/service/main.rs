//! The whole scheduler over a real socket, with this test as both client and node.
#![cfg(test)]

mod files;
mod graphs;

use std::{thread, time::Duration};

use heddle_proto::{
    Bytes, Cause, ContainerId, Cpus, Resources, Span, Timestamp,
    audit::{Chain, Head, Job, Record, Sealed},
    daemon::{
        Dir,
        config::{Kind, Source},
    },
    v1::{
        self, attach_response::Event, call, node_link_client::NodeLinkClient,
        node_message::Kind as Says, reply, scheduler_client::SchedulerClient,
        scheduler_message::Kind as Hears,
    },
};
use heddle_scheduler::Config;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{
    Code, Streaming,
    transport::{Channel, Endpoint},
};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

const CAPACITY: Resources = Resources { memory: Bytes::mib(512), cpus: Cpus::whole(2) };
const SHUFFLE: &str = "unix:///shuffle.sock";

struct Node {
    says: mpsc::Sender<v1::NodeMessage>,
    hears: Streaming<v1::SchedulerMessage>,
}

impl Node {
    async fn join(channel: &Channel, containers: Vec<v1::ContainerStatus>) -> Self {
        let (says, said) = mpsc::channel(8);
        let (name, capacity, protocol) = ("a".into(), Some(CAPACITY.into()), v1::PROTOCOL);
        let services = [("shuffle".into(), SHUFFLE.into())].into();
        let register = v1::Register { name, capacity, protocol, services, ..Default::default() };
        says.send(v1::NodeMessage { kind: Some(Says::Register(register)) }).await.unwrap();
        let joined = NodeLinkClient::new(channel.clone()).join(ReceiverStream::new(said)).await;
        let mut node = Self { says, hears: joined.unwrap().into_inner() };
        assert!(matches!(node.hear().await, Hears::Welcome(_)));
        node.say(Says::Inventory(v1::Inventory { containers })).await;
        node
    }

    async fn say(&self, kind: Says) {
        self.says.send(v1::NodeMessage { kind: Some(kind) }).await.unwrap();
    }

    async fn hear(&mut self) -> Hears {
        self.hears.message().await.unwrap().unwrap().kind.unwrap()
    }

    /// Answers the next call, and returns what it asked.
    async fn answer(&mut self, reply: reply::Kind) -> call::Kind {
        let Hears::Call(call) = self.hear().await else { panic!("expected a call") };
        self.say(Says::Reply(v1::Reply { id: call.id, kind: Some(reply) })).await;
        call.kind.unwrap()
    }
}

fn stdout(offset: u64, text: &str) -> v1::Output {
    v1::Output { stream: v1::OutputStream::Stdout.into(), offset, data: text.into() }
}

fn pieces(piece: v1::Output) -> reply::Kind {
    reply::Kind::Output(v1::OutputPieces { pieces: vec![piece] })
}

/// The next event that is not a change of state.
async fn next(events: &mut Streaming<v1::AttachResponse>) -> Option<Event> {
    loop {
        match events.message().await.unwrap()?.event {
            Some(Event::Application(_)) => {}
            event => return event,
        }
    }
}

fn submission(token: &str, memory: Bytes) -> v1::SubmitRequest {
    let resources = Some(Resources { memory, cpus: Cpus(0) }.into());
    let spec =
        v1::ContainerSpec { command: vec!["/bin/echo".into()], resources, ..Default::default() };
    v1::SubmitRequest {
        token: token.into(),
        user: "alice".into(),
        spec: Some(spec),
        ..Default::default()
    }
}

async fn script(channel: Channel) {
    let mut health = HealthClient::new(channel.clone());
    health.check(HealthCheckRequest { service: "heddle.v1.Scheduler".into() }).await.unwrap();
    let mut client = SchedulerClient::new(channel.clone());
    let mut node = Node::join(&channel, Vec::new()).await;
    let refusal = client.submit(submission("big", Bytes::gib(1))).await.unwrap_err();
    assert!(refusal.message().ends_with("--mem 512M --cpus 2"), "{refusal}");

    // One token is one application, even when its submissions overlap.
    let (mut twin, request) = (client.clone(), submission("once", Bytes(0)));
    let (first, second) = tokio::join!(client.submit(request.clone()), twin.submit(request));
    let target = first.unwrap().into_inner().application;
    assert_eq!(second.unwrap().into_inner().application, target);
    let Hears::Launch(launch) = node.hear().await else { panic!("expected a launch") };
    assert_eq!((&*launch.name, launch.default_memory), ("echo", true));
    let container: ContainerId = launch.container.parse().unwrap();

    // Output is relayed past a busy node, and from where it stood past a new stream.
    let attach = v1::AttachRequest { target: "last".into(), position: None, follow: true };
    let mut events = client.attach(attach).await.unwrap().into_inner();
    let status = v1::ContainerStatus {
        container: launch.container,
        state: v1::ContainerState::Running.into(),
        started_micros: 1,
        ..Default::default()
    };
    node.say(Says::Status(status.clone())).await;
    node.answer(reply::Kind::Busy(true)).await;
    node.answer(pieces(stdout(0, "one"))).await;
    assert_eq!(next(&mut events).await, Some(Event::Output(stdout(0, "one"))));
    node.hear().await;
    let mut replaced = std::mem::replace(&mut node, Node::join(&channel, vec![status]).await);
    assert_eq!(replaced.hears.message().await.unwrap_err().code(), Code::Aborted);
    let Hears::Call(v1::Call { kind: Some(call::Kind::ReadOutput(read)), .. }) = node.hear().await
    else {
        panic!("expected a read")
    };
    assert_eq!(read.position.unwrap().stdout, 3);

    // A kill returns with the end, and the record follows the last of the output.
    let (user, now) = ("alice".parse().unwrap(), Timestamp::now());
    let mut record =
        Record::new(container, user, Job::default(), CAPACITY, Cause::UserRequest, now);
    record.node = "a".parse().ok();
    record.output.stdout_bytes = Bytes(6);
    let sealed = Sealed::new(record, &Head::default(), 1);
    let kill = client.kill(v1::KillRequest { target: target.clone(), reason: "why not".into() });
    let (killed, _) = tokio::join!(kill, async {
        assert!(matches!(node.hear().await, Hears::Stop(stop) if stop.rule == "why not"));
        node.say(Says::Record(sealed.line.clone())).await;
        node.answer(pieces(stdout(3, "two"))).await
    });
    assert_eq!(killed.unwrap().into_inner().application.unwrap().exit_status, -106);
    assert_eq!(next(&mut events).await, Some(Event::Output(stdout(3, "two"))));
    assert_eq!(next(&mut events).await, Some(Event::Record(sealed.line.clone())));
    assert_eq!(next(&mut events).await, None);

    let explained = client.explain(v1::ExplainRequest { target: container.to_string() }).await;
    assert_eq!(explained.unwrap().into_inner().records, [&*sealed.line]);
    let (verified, asked) = tokio::join!(
        client.verify_audit(v1::VerifyAuditRequest::default()),
        node.answer(reply::Kind::Verification(v1::Verification::default())),
    );
    let heads = vec![sealed.head().to_wire(Chain::Failures)];
    assert_eq!(asked, call::Kind::VerifyChains(v1::VerifyChains { heads }));
    let copy = verified.unwrap().into_inner().nodes.remove(0).scheduler_copy;
    assert_eq!(copy, Some(v1::Verification { records: 1, flaw: String::new() }));

    // A follower sees what is stored, then the scheduler's record of a node that fell silent.
    let follow = v1::ListRecordsRequest { follow: true, ..Default::default() };
    let mut records = client.list_records(follow).await.unwrap().into_inner();
    assert_eq!(records.message().await.unwrap().unwrap().records, [&*sealed.line]);
    let target = client
        .submit(v1::SubmitRequest { leased: true, ..submission("lost", Bytes(0)) })
        .await
        .unwrap()
        .into_inner()
        .application;
    let attach = v1::AttachRequest { target, position: None, follow: true };
    let mut events = client.attach(attach).await.unwrap().into_inner();
    assert!(matches!(next(&mut events).await, Some(Event::OutputLost(_))));
    let lost = records.message().await.unwrap().unwrap().records.remove(0);
    assert_eq!(Sealed::open(&lost).unwrap().record.cause, Cause::NodeLost);
    assert_eq!(next(&mut events).await, Some(Event::Record(lost)));
}

/// Runs a scheduler for one script, and waits for it to exit when idle.
async fn play(config: Config, script: impl AsyncFnOnce(Channel)) {
    let home = tempfile::tempdir().unwrap();
    let socket = home.path().join("deep".repeat(30)).join("scheduler.sock");
    let config = Config {
        state_dir: home.path().join("state"),
        socket: socket.clone(),
        exit_when_idle: Some(Span::secs(2)),
        ..config
    };
    let file = home.path().join("scheduler.toml");
    std::fs::write(&file, toml::to_string(&config).unwrap()).unwrap();
    let source = Source::new(Kind::Scheduler, Some(file));
    let scheduler = thread::spawn(move || heddle_scheduler::run(&source, axum::Router::new()));
    let test = async {
        while !socket.exists() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        let (_dir, reach) = Dir::around(&socket).unwrap();
        let endpoint = Endpoint::try_from(format!("unix://{}", reach.display())).unwrap();
        script(endpoint.connect().await.unwrap()).await;
        while socket.exists() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), test).await.unwrap();
    scheduler.join().unwrap().unwrap();
}

#[tokio::test]
async fn a_scheduler_serves_a_client_and_a_node_and_exits_when_idle() {
    play(Config { node_timeout: Span::secs(2), ..Config::default() }, script).await;
}
