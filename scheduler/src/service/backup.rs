//! Streams a backup as it is made.

use std::io::{self, BufWriter, Write};

use heddle_proto::v1;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Status};

use super::{Result, Service};
use crate::backup;

/// Writing waits for a slow client, and fails once it has gone.
struct Chunks(mpsc::Sender<Result<v1::Chunk>>);

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = bytes.len().min(v1::MAX_PIECE);
        let sent = self.0.blocking_send(Ok(v1::Chunk { data: bytes[..length].to_vec() }));
        sent.map(|()| length).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Service {
    pub(super) fn feed_backup(&self) -> Response<ReceiverStream<Result<v1::Chunk>>> {
        let (sender, receiver) = mpsc::channel(2);
        let (store, config) = (self.store.clone(), self.config.clone());
        tokio::task::spawn_blocking(move || {
            let chunks = BufWriter::with_capacity(v1::MAX_PIECE, Chunks(sender.clone()));
            if let Err(error) = backup::write(&store, &config.state_dir, chunks) {
                let _ = sender
                    .blocking_send(Err(Status::internal(format!("cannot make a backup: {error}"))));
            }
        });
        Response::new(receiver.into())
    }
}
