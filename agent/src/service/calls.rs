//! Answers the scheduler's calls, which carry clients' output, input and logs, manage the cache,
//! check the audit, examine the node and measure its containers.

use std::{sync::Arc, time::Duration};

use heddle_proto::{
    ContainerId, Timestamp,
    trust::Certificate,
    v1::{
        self, OutputStream, call::Kind as Question, node_message::Kind as Out,
        reply::Kind as Answer,
    },
};
use serde_bytes::ByteBuf;
use tokio::{
    sync::Semaphore,
    task::JoinSet,
    time::{Instant, timeout, timeout_at},
};

use super::link::Outbox;
use crate::{
    audit::Archive,
    container::{self, Handle, Node},
    ipc::keeper::{MAX_INPUT, Order},
    uplink::IdentityFiles,
};

const NO_SUCH_ID: &str = "that is no container's id";
const MAX_ACCOUNTS: usize = 64;
const TIME_FOR_ACCOUNTS: Duration = Duration::from_secs(5);
const MAX_CALLS: usize = 8192;
/// How long a reader is kept waiting for output before it is told that there is none yet.
const LONG_POLL: Duration = Duration::from_secs(20);
/// An order can be lost with its connection, so it is repeated until it is answered.
const REPEAT: Duration = Duration::from_secs(5);

/// Each may take a helper process, and be slow. So unlike a reader of output, it holds no place in
/// the node's stream meanwhile.
static LOG_READERS: Semaphore = Semaphore::const_new(16);

/// The calls in hand. They end with the stream that they came by.
#[derive(Default)]
pub struct Calls(JoinSet<()>);

impl Calls {
    pub async fn answer(&mut self, node: &Arc<Node>, call: v1::Call, outbox: &Outbox) {
        let reply = move |answer| Out::Reply(v1::Reply { id: call.id, kind: Some(answer) });
        while self.0.try_join_next().is_some() {}
        if self.0.len() >= MAX_CALLS {
            return drop(outbox.send(reply(Answer::Busy(true))).await);
        }
        let (node, outbox) = (Arc::clone(node), outbox.clone());
        self.0.spawn(async move {
            let answer = match call.kind {
                Some(Question::ReadOutput(read)) => {
                    await_output(&node, &read).await;
                    // The place in the queue comes first, which bounds the output held in memory.
                    let Ok(place) = outbox.reserve().await else { return };
                    let answer = read_output(&node, &read).await;
                    return place.send(reply(answer.map_or_else(Answer::Error, Answer::Output)));
                }
                Some(Question::ReadLogFile(read)) => {
                    let Ok(_turn) = LOG_READERS.acquire().await else { return };
                    let answer = read_log(&node, &read.container, &read.name, read.offset).await;
                    let answer =
                        answer.map_or_else(Answer::Error, |data| Answer::Chunk(v1::Chunk { data }));
                    return drop(outbox.send(reply(answer)).await);
                }
                Some(Question::ListLogs(container)) => {
                    let Ok(_turn) = LOG_READERS.acquire().await else { return };
                    match container.parse() {
                        Ok(container) => Answer::LogFiles(node.logs.list(container).await),
                        Err(_) => Answer::Error(NO_SUCH_ID.into()),
                    }
                }
                Some(Question::Cache(command)) => {
                    Answer::CacheEntries(node.cache.manage(command).await)
                }
                Some(Question::WriteInput(write)) => {
                    Answer::InputClosed(write_input(&node, write).await.is_none())
                }
                Some(Question::VerifyChains(verify)) => Answer::Verification(
                    node.on_disk(move |state| Archive::new(&state.at(".")).verify(&verify.heads))
                        .await,
                ),
                Some(Question::Examine(request)) => {
                    Answer::Examination(examine(&node, request).await)
                }
                Some(Question::Measure(wanted)) => {
                    Answer::Measurements(container::measure(&node, wanted).await)
                }
                None => Answer::Error("this node's agent does not know that call".into()),
            };
            let _ = outbox.send(reply(answer)).await;
        });
    }
}

async fn examine(node: &Arc<Node>, request: v1::ExamineRequest) -> v1::Examination {
    let deadline = Instant::now() + TIME_FOR_ACCOUNTS;
    let mut accounts = Vec::new();
    for user in request.users.into_iter().take(MAX_ACCOUNTS) {
        let account = async {
            let name = user.parse().map_err(|error| format!("{error}"))?;
            let answer = timeout_at(deadline, node.executor.account(&name)).await;
            answer.map_err(|_| "the name service did not answer in time".to_owned())
        };
        let account = account.await;
        accounts.push(account.unwrap_or_else(|refusal| v1::Account { user, uid: None, refusal }));
    }
    let certificate = node.on_disk(|state| {
        Certificate::load(&IdentityFiles::within(&state.at(IdentityFiles::FOLDER)).certificate)
    });
    v1::Examination {
        node: node.name.to_string(),
        certificate_expires_micros: certificate.await.map_or(0, |found| found.expires.0),
        clock_micros: Timestamp::now().0,
        accounts,
        services: node.services.addresses(),
        service_faults: node.services.faults(),
        ..Default::default()
    }
}

fn handle(node: &Node, container: &str) -> Option<Handle> {
    node.registry.handle(container.parse().ok()?)
}

/// Returns when there may be something to read, or the container has ended.
async fn await_output(node: &Node, read: &v1::ReadOutput) {
    let Some(mut handle) = handle(node, &read.container).filter(|_| read.wait) else { return };
    let position = read.position.unwrap_or_default();
    let wait = async {
        loop {
            let size = handle.progress.borrow_and_update().output;
            if size.stdout_bytes.0 > position.stdout || size.stderr_bytes.0 > position.stderr {
                return Some(());
            }
            // While its results are being sent, it takes no orders.
            let _ = handle.orders.send(Order::AwaitOutput).await;
            handle.progress.changed().await.ok()?;
        }
    };
    let _ = timeout(LONG_POLL, wait).await;
}

async fn read_output(node: &Node, read: &v1::ReadOutput) -> Result<v1::OutputPieces, String> {
    let position = read.position.unwrap_or_default();
    let piece = async |stream: OutputStream, name: &[u8], offset| {
        let data = read_log(node, &read.container, name, offset).await?;
        Ok::<_, String>(v1::Output { stream: stream.into(), offset, data })
    };
    let (stdout, stderr) = tokio::try_join!(
        piece(OutputStream::Stdout, b"stdout", position.stdout),
        piece(OutputStream::Stderr, b"stderr", position.stderr),
    )?;
    let pieces = [stdout, stderr].into_iter().filter(|piece| !piece.data.is_empty());
    Ok(v1::OutputPieces { pieces: pieces.collect() })
}

async fn read_log(
    node: &Node,
    container: &str,
    name: &[u8],
    offset: u64,
) -> Result<Vec<u8>, String> {
    let container: ContainerId = container.parse().map_err(|_| NO_SUCH_ID)?;
    // One that has yet to be given a disk has no files.
    let is_starting = |status: v1::ContainerStatus| status.state() == v1::ContainerState::Starting;
    let was_starting = node.registry.status(container).is_some_and(is_starting);
    let data = node.logs.read(container, name, offset).await;
    data.or_else(|error| if was_starting { Ok(Vec::new()) } else { Err(error) })
}

/// `None` once the container takes no more.
async fn write_input(node: &Node, write: v1::WriteInput) -> Option<()> {
    let mut handle = handle(node, &write.container)?;
    let input = write.input?;
    let pieces = input
        .data
        .chunks(MAX_INPUT)
        .map(|data| (data, false))
        .chain(input.end.then_some((&[][..], true)));
    let mut offset = input.offset;
    for (data, end) in pieces {
        let after = offset.saturating_add(data.len() as u64);
        loop {
            handle
                .orders
                .send(Order::Input { offset, data: ByteBuf::from(data), end })
                .await
                .ok()?;
            let taken = handle.progress.wait_for(|progress| {
                progress.input.closed || !end && progress.input.written >= after
            });
            match timeout(REPEAT, taken)
                .await
                .map(|progress| progress.is_ok_and(|progress| !progress.input.closed))
            {
                Ok(true) => break,
                Ok(false) => return None,
                Err(_) => {}
            }
        }
        offset = after;
    }
    Some(())
}
