//! The gRPC service.

use std::{io, sync::Arc, time::Duration};

use heddle_proto::v1::{self, shuffle_server::ShuffleServer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::{Semaphore, mpsc},
};
use tokio_stream::{Stream, StreamExt, wrappers::ReceiverStream};
use tonic::{
    Request, Response, Status,
    transport::{Server, server::Connected},
};

use super::store::{Reading, Store};
use crate::threads::blocking;

/// How many reads of the disks are under way at once. A caller that is slow holds none of them.
const READERS: usize = 16;
const CALLS_PER_CONNECTION: u32 = 64;
const MAX_REQUEST: usize = 64 << 10;
const PING_AFTER: Duration = Duration::from_secs(30);

type Answer = Result<v1::FetchPartitionsResponse, Status>;

struct Counter {
    store: Arc<Store>,
    readers: Arc<Semaphore>,
}

/// Serves callers that are known to be nodes.
pub async fn serve<Io>(store: Arc<Store>, callers: impl Stream<Item = Io>)
where
    Io: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static,
{
    let counter = Counter { store, readers: Semaphore::new(READERS).into() };
    let service = ShuffleServer::new(counter).max_decoding_message_size(MAX_REQUEST);
    let server = Server::builder()
        .max_concurrent_streams(CALLS_PER_CONNECTION)
        .http2_keepalive_interval(Some(PING_AFTER));
    if let Err(error) = server.serve_with_incoming(service, callers.map(io::Result::Ok)).await {
        tracing::error!("the shuffle service has stopped: {error}");
    }
}

#[tonic::async_trait]
impl v1::shuffle_server::Shuffle for Counter {
    type FetchPartitionsStream = ReceiverStream<Answer>;

    async fn fetch_partitions(
        &self,
        request: Request<v1::FetchPartitionsRequest>,
    ) -> Result<Response<Self::FetchPartitionsStream>, Status> {
        let reading = self.store.read(request.into_inner())?;
        let (caller, answers) = mpsc::channel(1);
        tokio::spawn(answer(reading, Arc::clone(&self.readers), caller));
        Ok(Response::new(answers.into()))
    }
}

async fn answer(
    mut reading: Reading,
    readers: Arc<Semaphore>,
    caller: mpsc::Sender<Answer>,
) -> Option<()> {
    while !reading.is_done() {
        let (room, _turn) = (caller.reserve().await.ok()?, readers.acquire().await.ok()?);
        let next;
        (next, reading) = blocking(move || (reading.next(), reading)).await.ok()?;
        room.send(Ok(next?));
    }
    Some(())
}
