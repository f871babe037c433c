//! Answers the scheduler's calls, which carry clients' output and input, and check the audit.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    sync::Arc,
    time::Duration,
};

use heddle_proto::{
    ContainerId,
    daemon::Dir,
    v1::{
        self, OutputStream, call::Kind as Question, node_message::Kind as Out,
        reply::Kind as Answer,
    },
};
use serde_bytes::ByteBuf;
use tokio::{task::JoinSet, time::timeout};

use super::link::Outbox;
use crate::{
    audit::Archive,
    container::{Handle, Node},
    dirs,
    ipc::keeper::{MAX_INPUT, Order},
};

const MAX_CALLS: usize = 8192;
/// How long a reader is kept waiting for output before it is told that there is none yet.
const LONG_POLL: Duration = Duration::from_secs(20);
/// An order can be lost with its connection, so it is repeated until it is answered.
const REPEAT: Duration = Duration::from_secs(5);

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
                    let is_live = handle(&node, &read.container).is_some();
                    return place.send(reply(
                        node.on_disk(move |state| read_output(state, &read, is_live)).await,
                    ));
                }
                Some(Question::WriteInput(write)) => {
                    Answer::InputClosed(write_input(&node, write).await.is_none())
                }
                Some(Question::VerifyChains(verify)) => Answer::Verification(
                    node.on_disk(move |state| Archive::new(&state.at(".")).verify(&verify.heads))
                        .await,
                ),
                None => Answer::Error("this node's agent does not know that call".into()),
            };
            let _ = outbox.send(reply(answer)).await;
        });
    }
}

fn handle(node: &Node, container: &str) -> Option<Handle> {
    node.registry.handle(container.parse().ok()?)
}

/// Returns when there may be something to read, or the container is empty.
async fn await_output(node: &Node, read: &v1::ReadOutput) {
    let Some(mut handle) = handle(node, &read.container).filter(|_| read.wait) else { return };
    let position = read.position.unwrap_or_default();
    let wait = async {
        loop {
            let size = handle.progress.borrow_and_update().output;
            if size.stdout_bytes.0 > position.stdout || size.stderr_bytes.0 > position.stderr {
                return Some(());
            }
            handle.orders.send(Order::AwaitOutput).await.ok()?;
            handle.progress.changed().await.ok()?;
        }
    };
    let _ = timeout(LONG_POLL, wait).await;
}

fn read_output(state: &Dir, read: &v1::ReadOutput, is_live: bool) -> Answer {
    let Ok(container) = read.container.parse::<ContainerId>() else {
        return Answer::Error("that is no container's id".into());
    };
    let position = read.position.unwrap_or_default();
    let piece = |(stream, offset): (OutputStream, u64)| {
        let mut file = File::open(state.at(dirs::output(container, stream)))?;
        let mut data = Vec::with_capacity(
            file.metadata()?.len().saturating_sub(offset).min(v1::MAX_PIECE as u64) as usize,
        );
        if data.capacity() > 0 {
            file.seek(SeekFrom::Start(offset))?;
            file.take(v1::MAX_PIECE as u64).read_to_end(&mut data)?;
        }
        Ok(v1::Output { stream: stream.into(), offset, data })
    };
    let pieces: io::Result<Vec<_>> =
        [(OutputStream::Stdout, position.stdout), (OutputStream::Stderr, position.stderr)]
            .into_iter()
            .map(piece)
            .collect();
    match pieces {
        Ok(pieces) => Answer::Output(v1::OutputPieces {
            pieces: pieces.into_iter().filter(|piece| !piece.data.is_empty()).collect(),
        }),
        // Its files are not made yet.
        Err(error) if error.kind() == io::ErrorKind::NotFound && is_live => {
            Answer::Output(v1::OutputPieces::default())
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Answer::Error("it no longer keeps that output".into())
        }
        Err(error) => Answer::Error(format!("its node cannot read its output: {error}")),
    }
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
