//! Uploads in, results and logs out, and a node's health.

use heddle_proto::{
    audit::Results,
    v1::{deposit_request::Kind as Deposit, upload_request::Kind as Upload},
};
use sha2::{Digest, Sha256};
use tokio::time::timeout;
use tokio_stream::StreamExt;
use tonic::Status;

use super::*;

type Client = SchedulerClient<Channel>;

fn chunk(data: &[u8]) -> v1::Chunk {
    v1::Chunk { data: data.into() }
}

async fn upload(client: &mut Client, bytes: &[u8]) -> Result<(), Status> {
    let sha256 = format!("{:x}", Sha256::digest(bytes));
    let mut kinds =
        vec![Upload::Header(v1::UploadHeader { sha256, size_bytes: bytes.len() as u64 })];
    kinds.extend(bytes.chunks(v1::MAX_PIECE).map(chunk).map(Upload::Chunk));
    let requests = tokio_stream::iter(kinds).map(|kind| v1::UploadRequest { kind: Some(kind) });
    client.upload(requests).await.map(drop)
}

async fn deposit(
    channel: &Channel,
    header: Deposit,
    bytes: &[u8],
    end: bool,
) -> Result<(), Status> {
    let mut kinds = vec![header];
    kinds.extend(bytes.chunks(v1::MAX_PIECE).map(chunk).map(Deposit::Chunk));
    kinds.extend(end.then_some(Deposit::End(true)));
    let requests = tokio_stream::iter(kinds).map(|kind| v1::DepositRequest { kind: Some(kind) });
    NodeLinkClient::new(channel.clone()).deposit(requests).await.map(drop)
}

async fn deposit_log(channel: &Channel, container: &str, name: &str, offset: u64, text: &str) {
    let (container, user, length) = (container.into(), "alice".into(), text.len() as u64);
    let part = v1::LogPart { container, user, name: name.into(), offset, length };
    let frame = zstd::encode_all(text.as_bytes(), 1).unwrap();
    deposit(channel, Deposit::Log(part), &frame, true).await.unwrap();
}

async fn text(
    chunks: Result<tonic::Response<Streaming<v1::Chunk>>, Status>,
) -> Result<String, Status> {
    let piece = |chunk: v1::Chunk| String::from_utf8(chunk.data).unwrap();
    chunks?.into_inner().map(|chunk| chunk.map(piece)).collect().await
}

fn read_log(name: &str, offset: u64, limit: u64, follow: bool) -> v1::ReadLogRequest {
    v1::ReadLogRequest { target: "last".into(), name: name.into(), offset, limit, follow }
}

fn dropped() -> reply::Kind {
    reply::Kind::Error("no such log".into())
}

impl Node {
    async fn launched(&mut self) -> String {
        let Hears::Launch(launch) = self.hear().await else { panic!("expected a launch") };
        launch.container
    }

    async fn end(&self, container: &str, stdout_bytes: u64, results: Results) {
        let (id, user, now) =
            (container.parse().unwrap(), "alice".parse().unwrap(), Timestamp::now());
        let mut record = Record::new(id, user, Job::default(), CAPACITY, Cause::Exited, now);
        (record.node, record.results) = ("a".parse().ok(), results);
        (record.timeline.started, record.output.stdout_bytes) = (Some(now), Bytes(stdout_bytes));
        self.say(Says::Record(Sealed::new(record, &Head::default(), 1).line)).await;
    }
}

async fn attach(client: &mut Client) -> Streaming<v1::AttachResponse> {
    let attach = v1::AttachRequest { target: "last".into(), position: None, follow: true };
    client.attach(attach).await.unwrap().into_inner()
}

/// Waits for a state of the application that passes.
async fn shown(
    events: &mut Streaming<v1::AttachResponse>,
    wanted: impl Fn(v1::Application) -> bool,
) {
    while let Some(Event::Application(now)) = events.message().await.unwrap().unwrap().event {
        if wanted(now) {
            return;
        }
    }
    panic!("that state never came");
}

async fn uploads_and_results(channel: Channel) {
    let (mut client, mut link) =
        (Client::new(channel.clone()), NodeLinkClient::new(channel.clone()));
    let mut node = Node::join(&channel, Vec::new()).await;

    // An unhealthy node says why, and still takes calls.
    node.say(Says::Health(v1::Health {
        unhealthy: true,
        report: "disk full".into(),
        leaving: false,
    }))
    .await;
    let listed = async |client: &mut Client| {
        client.list_nodes(v1::ListNodesRequest {}).await.unwrap().into_inner().nodes.remove(0)
    };
    while listed(&mut client).await.state() != v1::NodeState::Unhealthy {}
    let entries = vec![v1::CacheEntry { id: 7, ..Default::default() }];
    let (managed, _) = tokio::join!(
        client.manage_cache(v1::ManageCacheRequest::default()),
        node.answer(reply::Kind::CacheEntries(v1::CacheEntries { entries: entries.clone() })),
    );
    assert_eq!(managed.unwrap().into_inner().nodes[0].entries, entries);

    // Nothing is submitted until its upload is here.
    let content = "0123456789".repeat(60_000);
    let sha256 = format!("{:x}", Sha256::digest(&content));
    let mut request = submission("files", Bytes(0));
    let url = format!("upload:///{sha256}/data");
    request.spec.as_mut().unwrap().local_resources =
        vec![v1::LocalResource { name: "data".into(), url, ..Default::default() }];
    let answer = client.submit(request.clone()).await.unwrap().into_inner();
    assert_eq!((&*answer.application, answer.missing_uploads), ("", vec![sha256.clone()]));
    upload(&mut client, content.as_bytes()).await.unwrap();
    let target = client.submit(request).await.unwrap().into_inner().application;
    let mut events = attach(&mut client).await;
    shown(&mut events, |now| now.waiting_for.contains("a is unhealthy (disk full)")).await;

    // A live application keeps its upload, whatever else is sent.
    for size in [600_000, 16 << 20] {
        let refusal = upload(&mut client, &vec![0; size]).await.unwrap_err();
        assert!(refusal.message().contains("depot.uploads.quota"), "{refusal}");
    }
    node.say(Says::Health(v1::Health::default())).await;
    let container = node.launched().await;
    let download =
        |sha256: &str| v1::DownloadRequest { container: container.clone(), sha256: sha256.into() };
    assert!(text(link.download(download(&sha256)).await).await.unwrap() == content);
    assert_eq!(link.download(download("0")).await.unwrap_err().code(), Code::PermissionDenied);

    let localization = Some(v1::Localization { done_bytes: 1, total_bytes: 2 });
    let state = v1::ContainerState::Localizing.into();
    let status = v1::ContainerStatus {
        container: container.clone(),
        state,
        localization,
        ..Default::default()
    };
    node.say(Says::Status(status)).await;
    shown(&mut events, |now| now.container.is_some_and(|it| it.localization == localization)).await;

    // Results count only when whole, and can be fetched once it has ended.
    let results = || Deposit::Results(container.clone());
    let refusal = deposit(&channel, results(), &vec![0; 16 << 20], true).await.unwrap_err();
    assert_eq!(refusal.code(), Code::ResourceExhausted);
    deposit(&channel, results(), b"archive", true).await.unwrap();
    deposit(&channel, results(), b"half", false).await.unwrap_err();
    let fetch = v1::FetchResultsRequest { target, offset: 3, task: 0 };
    assert_eq!(
        client.fetch_results(fetch.clone()).await.unwrap_err().code(),
        Code::FailedPrecondition
    );
    node.end(
        &container,
        0,
        Results::Stored { files: 1, bytes: Bytes(1), unmatched_globs: Vec::new() },
    )
    .await;
    assert!(matches!(next(&mut events).await, Some(Event::Record(_))));
    let fetched = client.fetch_results(fetch).await.unwrap().into_inner().message().await.unwrap();
    assert_eq!(fetched, Some(v1::FetchResultsResponse { size_bytes: 7, data: "hive".into() }));

    assert_eq!(link.download(download(&sha256)).await.unwrap_err().code(), Code::PermissionDenied);
    upload(&mut client, &[0; 600_000]).await.unwrap();
}

async fn logs(channel: Channel) {
    let mut client = Client::new(channel.clone());
    let mut node = Node::join(&channel, Vec::new()).await;
    client.submit(submission("logs", Bytes(0))).await.unwrap();
    let container = node.launched().await;
    let state = v1::ContainerState::Running.into();
    let status = v1::ContainerStatus {
        container: container.clone(),
        state,
        started_micros: 1,
        ..Default::default()
    };
    node.say(Says::Status(status)).await;

    // A follower waits for a log to appear.
    let followed = client.read_log(read_log("app.log", 0, 3, true)).await;
    node.answer(dropped()).await;
    node.answer(reply::Kind::Chunk(chunk(b"begun"))).await;
    assert_eq!(text(followed).await.unwrap(), "beg");

    // A reader in mid-stream goes on when the node drops its copy, and when the node goes away.
    let mut events = attach(&mut client).await;
    node.answer(pieces(stdout(0, "on"))).await;
    deposit_log(&channel, &container, "stdout", 0, "one ").await;
    node.answer(dropped()).await;
    assert_eq!(next(&mut events).await, Some(Event::Output(stdout(0, "on"))));
    assert_eq!(next(&mut events).await, Some(Event::Output(stdout(2, "e "))));
    deposit_log(&channel, &container, "stdout", 4, "two").await;
    node.end(&container, 7, Results::None).await;
    drop(node.says);
    assert_eq!(next(&mut events).await, Some(Event::Output(stdout(4, "two"))));
    assert!(matches!(next(&mut events).await, Some(Event::Record(_))));

    // Logs are taken after the end too, and served with the node gone.
    deposit_log(&channel, &container, "app.log", 0, "begun, done").await;
    let listed = client.list_logs(v1::ListLogsRequest { target: "last".into() }).await;
    let listed = listed.unwrap().into_inner().files.into_iter();
    let listed: Vec<_> =
        listed.map(|it| format!("{} {}", it.name.escape_ascii(), it.size_bytes)).collect();
    assert_eq!(listed, ["app.log 11", "stderr 0", "stdout 7"]);
    for (name, offset, expected) in
        [("stdout", 1, "ne two"), ("stderr", 0, ""), ("app.log", 7, "done")]
    {
        let read = client.read_log(read_log(name, offset, 0, true)).await;
        assert_eq!(text(read).await.unwrap(), expected);
    }

    // What neither place has is an error, never a log that merely looks short.
    let mut node = Node::join(&channel, Vec::new()).await;
    deposit_log(&channel, &container, "stdout", 0, "one ").await;
    for (name, calls, code) in [("other.log", 1, Code::NotFound), ("stdout", 2, Code::DataLoss)] {
        let read = client.read_log(read_log(name, 0, 0, false)).await;
        for _ in 0..calls {
            node.answer(dropped()).await;
        }
        assert_eq!(text(read).await.unwrap_err().code(), code);
    }
}

async fn stalled_reader(channel: Channel) {
    let mut client = Client::new(channel.clone());
    let mut node = Node::join(&channel, Vec::new()).await;
    client.submit(submission("stalled", Bytes(0))).await.unwrap();
    let container = node.launched().await;
    let mut events = attach(&mut client).await;
    node.end(&container, 0, Results::None).await;
    next(&mut events).await;

    // This log has no end, and its first reader takes nothing.
    let _stalled = client.read_log(read_log("endless", 0, 0, false)).await.unwrap();
    let piece = reply::Kind::Chunk(chunk(&vec![0; v1::MAX_PIECE]));
    let mut served = 0;
    while timeout(Duration::from_millis(300), node.answer(piece.clone())).await.is_ok() {
        served += v1::MAX_PIECE;
        assert!(served < 16 << 20, "the scheduler reads on for a reader that takes nothing");
    }
    let other = client.read_log(read_log("short", 0, 0, false)).await;
    let answer = async {
        loop {
            node.answer(reply::Kind::Chunk(chunk(b"done"))).await;
        }
    };
    tokio::select! {
        read = text(other) => assert_eq!(read.unwrap(), "done"),
        () = answer => {}
    }
}

fn config() -> Config {
    let mut config = Config::default();
    config.depot.reserve = Some(Bytes(0));
    config.depot.uploads.quota = Bytes::mib(1);
    config.depot.results.quota = Bytes::mib(1);
    config
}

#[tokio::test]
async fn uploads_reach_a_healthy_node_and_results_come_back() {
    play(config(), uploads_and_results).await;
}

#[tokio::test]
async fn logs_are_served_wherever_they_are() {
    play(config(), logs).await;
}

#[tokio::test]
async fn a_stalled_reader_holds_up_nobody() {
    play(config(), stalled_reader).await;
}
