//! Allocations through real gRPC: a real scheduler, with simulated agents and masters in this process.

use std::path::PathBuf;
use std::time::Instant;

use heddle_proto::audit::{Head, Job, Record, Sealed};
use heddle_proto::trust::{Address, Tls, dial};
use heddle_proto::v1::{
    self, master_event::Kind as Event, masters_client::MastersClient,
    node_link_client::NodeLinkClient, node_message::Kind as Says,
    scheduler_client::SchedulerClient, scheduler_message::Kind as Hears,
};
use heddle_proto::{Bytes, Cause, Cpus, NodeName, Resources, Timestamp};
use heddle_tests::{Cluster, Setup, wait};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::transport::Channel;

use crate::report::{Bound, Report, count};
use crate::rounds::Effort;

const TARGET: Bound = Bound::AtLeast(50_000.0);
const NODE: Resources = Resources { memory: Bytes::gib(128), cpus: Cpus::whole(32) };
const CONTAINER: Resources = Resources { memory: Bytes::gib(4), cpus: Cpus::whole(1) };
const NODES_ON_CONNECTION: u32 = 100;
const USER: &str = "nobody";

pub fn run(effort: Effort, report: &mut Report) {
    let (nodes, queues, pending) = effort.pick((10_000, 1000, 1_000_000), (100, 10, 10_000));
    let cluster = Cluster::unstarted(Setup::default());
    let (dir, socket) = (cluster.shared("scheduler"), cluster.shared("run/scheduler.sock"));
    let tables: String = (0..queues).map(|queue| format!("[queues.q{queue}]\n")).collect();
    let settings = format!(
        "state_dir = {dir:?}\nsocket = {socket:?}\nnode_timeout = '1h'\n\
         limits = {{ calls_per_second = 0 }}\n\
         masters = {{ grant_timeout = '1h', master_timeout = '1h' }}\n{tables}"
    );
    cluster.share("own.toml", settings, 0o644);
    let _scheduler = cluster.start_daemon("scheduler", "heddle scheduler --config own.toml");
    wait::until("its socket", || socket.exists());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (granted, cycled) = runtime.block_on(measure(socket, nodes, queues, pending));

    let [nodes, queues, pending] = [nodes, queues, pending].map(count);
    report
        .row("Allocations over gRPC", format!("{} a second", count(granted)))
        .given(format!("{nodes} nodes, {queues} queues, {pending} pending"))
        .target(granted, TARGET, " a second");
    let cycled = format!("{} a second", count(cycled));
    report.row("Each also started, launched, recorded and replaced", cycled);
}

async fn measure(socket: PathBuf, nodes: u32, queues: u32, pending: u32) -> (f64, f64) {
    let address = Address::Unix(socket);
    let connect = async || dial(&address, &Tls::default()).await.unwrap();
    let mut agents = Vec::new();
    for group in 0..nodes / NODES_ON_CONNECTION {
        let channel = connect().await;
        let join = |at| join(channel.clone(), format!("node-{group}-{at}").parse().unwrap());
        agents.extend(JoinSet::from_iter((0..NODES_ON_CONNECTION).map(join)).join_all().await);
    }
    let channel = connect().await;
    let (room, (sender, mut grants)) = (nodes * 32, mpsc::channel(4096));
    let master = |queue| master(channel.clone(), queue, (room + pending) / queues, sender.clone());
    JoinSet::from_iter((0..queues).map(master)).join_all().await;

    // A node gets work once it has sent its inventory, so every grant is made with all waiting.
    let started = Instant::now();
    for agent in agents {
        agent.send(Says::Inventory(v1::Inventory::default())).await.unwrap();
    }
    let mut held = Vec::new();
    while held.len() < room as usize {
        grants.recv_many(&mut held, 4096).await;
    }
    let granted = f64::from(room) / started.elapsed().as_secs_f64();

    // A simulated container ends as soon as it is launched, and its room is granted again.
    let (cycles, started) = (held.len() / 16, Instant::now());
    fastrand::Rng::with_seed(0).shuffle(&mut held);
    for (done, grant) in held.into_iter().take(cycles).enumerate() {
        tokio::spawn(start(channel.clone(), grant));
        if done >= cycles / 20 {
            grants.recv().await.unwrap();
        }
    }
    for _ in 0..cycles / 20 {
        grants.recv().await.unwrap();
    }
    (granted, cycles as f64 / started.elapsed().as_secs_f64())
}

async fn start(channel: Channel, v1::Grant { container, token, .. }: v1::Grant) {
    let spec = Some(v1::ContainerSpec { command: vec!["true".into()], ..Default::default() });
    let request = v1::StartContainerRequest { container, token, spec };
    MastersClient::new(channel).start_container(request).await.unwrap();
}

async fn join(channel: Channel, name: NodeName) -> mpsc::Sender<Says> {
    let (says, said) = mpsc::channel(64);
    let (capacity, protocol) = (Some(NODE.into()), v1::PROTOCOL);
    let register =
        v1::Register { name: name.to_string(), capacity, protocol, ..Default::default() };
    says.send(Says::Register(register)).await.unwrap();
    let said = ReceiverStream::new(said).map(|kind| v1::NodeMessage { kind: Some(kind) });
    let mut orders = NodeLinkClient::new(channel).join(said).await.unwrap().into_inner();
    let _welcome = orders.message().await.unwrap();
    let mouth = says.clone();
    tokio::spawn(async move {
        let mut head = Head::default();
        while let Ok(Some(v1::SchedulerMessage { kind })) = orders.message().await {
            let Some(Hears::Launch(launch)) = kind else { continue };
            let (id, user) = (launch.container.parse().unwrap(), USER.parse().unwrap());
            let record =
                Record::new(id, user, Job::default(), CONTAINER, Cause::Exited, Timestamp::now());
            let sealed = Sealed::new(Record { node: Some(name.clone()), ..record }, &head, 1);
            head = sealed.head();
            says.send(Says::Record(sealed.line)).await.unwrap();
        }
    });
    mouth
}

/// Returns once it has asked.
async fn master(channel: Channel, queue: u32, count: u32, grants: mpsc::Sender<v1::Grant>) {
    let options = v1::MasterOptions { unmanaged: true, ..Default::default() };
    let (queue, kind) = (format!("q{queue}"), Some(v1::submit_request::Kind::Master(options)));
    let request = v1::SubmitRequest { user: USER.into(), queue, kind, ..Default::default() };
    let submitted = SchedulerClient::new(channel.clone()).submit(request).await;
    let application = submitted.unwrap().into_inner().application;
    let mut client = MastersClient::new(channel);
    let request =
        v1::RegisterMasterRequest { application: application.clone(), containers: Vec::new() };
    let mut events = client.register_master(request).await.unwrap().into_inner();
    let asks = vec![v1::Ask { count, resources: Some(CONTAINER.into()), ..Default::default() }];
    client.allocate(v1::AllocateRequest { application, asks, progress: None }).await.unwrap();
    tokio::spawn(async move {
        while let Ok(Some(event)) = events.message().await {
            if let Some(Event::Granted(grant)) = event.kind {
                let _over = grants.send(grant).await;
            }
        }
    });
}
