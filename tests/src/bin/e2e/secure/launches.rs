//! A real node, under a scheduler that orders what no sound one would.

use std::os::unix::fs::PermissionsExt;
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

use heddle_proto::trust::token::SigningKey;
use heddle_proto::v1::node_link_server::{NodeLink, NodeLinkServer};
use heddle_proto::v1::{self, node_message::Kind as Heard, scheduler_message::Kind as Said};
use heddle_proto::{Timestamp, audit::Sealed};
use heddle_tests::{Cluster, Json, Mode};
use serde_json::json;
use tokio::net::UnixListener;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio_stream::wrappers::{UnboundedReceiverStream, UnixListenerStream};
use tonic::transport::Server;
use tonic::{Request, Response, Status, Streaming};

use crate::case::Case;

const PATIENCE: Duration = Duration::from_secs(30);

pub fn cases() -> Vec<Case> {
    vec![case!(a_node_obeys_only_fresh_tokens_from_the_newest_scheduler)]
}

/// One stream from the node.
struct Line {
    heard: mpsc::Receiver<Heard>,
    said: UnboundedSender<Result<v1::SchedulerMessage, Status>>,
}

/// Hands each stream to the test.
struct Switchboard(mpsc::Sender<Line>);

#[tonic::async_trait]
impl NodeLink for Switchboard {
    type JoinStream = UnboundedReceiverStream<Result<v1::SchedulerMessage, Status>>;
    type DownloadStream = tokio_stream::Empty<Result<v1::Chunk, Status>>;
    type WatchOutputsStream = tokio_stream::Empty<Result<v1::WatchOutputsResponse, Status>>;

    async fn join(
        &self,
        request: Request<Streaming<v1::NodeMessage>>,
    ) -> Result<Response<Self::JoinStream>, Status> {
        let ((hear, heard), (said, to_say)) = (mpsc::channel(), unbounded_channel());
        let mut inbound = request.into_inner();
        tokio::spawn(async move {
            while let Ok(Some(message)) = inbound.message().await {
                let _ = hear.send(message.kind.unwrap());
            }
        });
        let _ = self.0.send(Line { heard, said });
        Ok(Response::new(to_say.into()))
    }

    async fn download(
        &self,
        _: Request<v1::DownloadRequest>,
    ) -> Result<Response<Self::DownloadStream>, Status> {
        Err(Status::unimplemented("there are no files"))
    }

    async fn deposit(
        &self,
        _: Request<Streaming<v1::DepositRequest>>,
    ) -> Result<Response<v1::DepositResponse>, Status> {
        Ok(Response::new(v1::DepositResponse {}))
    }

    async fn watch_outputs(
        &self,
        _: Request<v1::WatchOutputsRequest>,
    ) -> Result<Response<Self::WatchOutputsStream>, Status> {
        Err(Status::unimplemented("there are no graphs"))
    }
}

impl Line {
    fn say(&self, kind: Said) {
        let _ = self.said.send(Ok(v1::SchedulerMessage { kind: Some(kind) }));
    }

    /// Whether the node accepts this scheduler.
    fn welcome(&self, protocol: u32, epoch: u32, key: &SigningKey) -> bool {
        let keys = Some(v1::PublicKeys { keys: vec![key.public()] });
        let heartbeat_micros = 600_000_000;
        self.say(Said::Welcome(v1::Welcome {
            protocol,
            epoch,
            keys,
            heartbeat_micros,
            ..Default::default()
        }));
        self.messages().any(|heard| matches!(heard, Heard::Inventory(_)))
    }

    fn messages(&self) -> impl Iterator<Item = Heard> {
        std::iter::from_fn(|| self.heard.recv_timeout(PATIENCE).ok())
    }

    /// The next record must be of this launch.
    fn order(&self, launch: &v1::Launch) -> Json {
        self.say(Said::Launch(launch.clone()));
        let record = |heard| if let Heard::Record(line) = heard { Some(line) } else { None };
        let sealed = Sealed::open(&self.messages().find_map(record).unwrap()).unwrap();
        let record = Json(serde_json::to_value(sealed.record).unwrap());
        record.assert(json!({"container": launch.container}));
        record
    }
}

/// Its command adds its number to `$SHARED/ran`.
fn launch(cluster: &Cluster, number: u32, key: &SigningKey, expires: Timestamp) -> v1::Launch {
    let (container, user) = (format!("container_1_{number:04}_01_000001"), String::from("nobody"));
    let resources = Some(v1::Resources { memory_bytes: 64 << 20, millicpus: 1000 });
    let claim = v1::ContainerClaim {
        container: container.clone(),
        user: user.clone(),
        node: "node-1".into(),
        resources,
        ..Default::default()
    };
    let kind = Some(v1::claims::Kind::Container(claim));
    let token = key.sign(v1::Claims { expires_micros: expires.0, kind, ..Default::default() });
    let script = format!("printf {number} >>{}", cluster.shared("ran").display());
    let command = ["/bin/sh", "-c", &script].map(Vec::from).into();
    let spec = Some(v1::ContainerSpec { command, resources, ..Default::default() });
    v1::Launch { container, user, token, spec, ..Default::default() }
}

/// It serves until the sender is dropped.
fn listen(cluster: &Cluster) -> (oneshot::Sender<()>, mpsc::Receiver<Line>) {
    let folder = cluster.home().join("mock");
    fs::create_dir_all(&folder).unwrap();
    let socket = folder.join("s");
    let settings = format!(
        "name = 'node-1'\nprobes = false\nstate_dir = {:?}\nscheduler = {socket:?}",
        cluster.node_dir()
    );
    fs::write(cluster.home().join("agent.toml"), settings).unwrap();

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let listener = runtime.block_on(async { UnixListener::bind(&socket).unwrap() });
    fs::set_permissions(&socket, PermissionsExt::from_mode(0o666)).unwrap();
    let ((lines, joined), (alive, dropped)) = (mpsc::channel(), oneshot::channel());
    let server = Server::builder().add_service(NodeLinkServer::new(Switchboard(lines)));
    runtime.spawn(server.serve_with_incoming(UnixListenerStream::new(listener)));
    thread::spawn(move || runtime.block_on(dropped));
    (alive, joined)
}

fn a_node_obeys_only_fresh_tokens_from_the_newest_scheduler() {
    let cluster = Cluster::unstarted(Mode::Sampling);
    let (_serving, joined) = listen(&cluster);
    let agent = format!("heddle agent --config {}/agent.toml", cluster.home().display());
    let start = || cluster.start_daemon("node-1", &agent);
    let next_line = || joined.recv_timeout(PATIENCE).unwrap();
    let (key, rolled) = (SigningKey::new(1, &[1; 32]), SigningKey::new(2, &[2; 32]));
    let soon = Timestamp::now() + Duration::from_secs(600);
    let (ran, refused) =
        (json!({"cause": "exited", "exit_status": 0}), json!({"cause": "launch_failed"}));

    let node = start();
    assert!(!next_line().welcome(v1::PROTOCOL + 1, 5, &key));
    cluster.await_log("node-1", "upgrade this node");
    let line = next_line();
    assert!(line.welcome(v1::PROTOCOL, 5, &key));
    let first = launch(&cluster, 1, &key, soon);
    line.order(&first).assert(ran.clone());
    line.say(Said::Launch(first.clone()));
    for (unsound, reason) in [
        (launch(&cluster, 2, &key, Timestamp(1)), "expired"),
        (launch(&cluster, 3, &rolled, soon), "key is unknown"),
        (v1::Launch { user: "daemon".into(), ..launch(&cluster, 4, &key, soon) }, "another user"),
    ] {
        let record = line.order(&unsound);
        assert!(record.assert(refused.clone()).text("/rule").contains(reason), "{record:?}");
    }
    line.say(Said::Keys(v1::PublicKeys { keys: vec![rolled.public()] }));
    line.order(&launch(&cluster, 5, &rolled, soon)).assert(ran.clone());
    cluster.assert_no_containers();

    drop(node);
    let _node = start();
    assert!(!next_line().welcome(v1::PROTOCOL, 4, &key));
    cluster.await_log("node-1", "has been replaced");
    let line = next_line();
    assert!(line.welcome(v1::PROTOCOL, 6, &key));
    line.say(Said::Launch(first));
    line.say(Said::Launch(launch(&cluster, 5, &key, Timestamp(1))));
    line.order(&launch(&cluster, 6, &key, soon)).assert(ran);
    cluster.assert_no_containers();
    assert_eq!(fs::read_to_string(cluster.shared("ran")).unwrap(), "156");
}
