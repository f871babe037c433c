//! A stream to a node or a master, which never makes the scheduler wait.

use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::Result;

/// A peer that falls this many messages behind is cut off, and catches up when it reconnects.
const MAX_QUEUED: usize = 1 << 17;

pub struct Outlet<T> {
    queue: mpsc::Sender<Result<T>>,
    closed: watch::Sender<bool>,
}

impl<T> Outlet<T> {
    pub fn new() -> (Self, ReceiverStream<Result<T>>) {
        let (queue, receiver) = mpsc::channel(MAX_QUEUED);
        (Self { queue, closed: watch::Sender::new(false) }, receiver.into())
    }

    /// Nothing follows a message that was dropped.
    pub fn send(&self, message: T) {
        if !*self.closed.borrow() && self.queue.try_send(Ok(message)).is_err() {
            self.closed.send_replace(true);
        }
    }

    pub fn queued(&self) -> usize {
        MAX_QUEUED - self.queue.capacity()
    }

    pub fn close(&self, reason: Status) {
        let _ = self.queue.try_send(Err(reason));
        self.closed.send_replace(true);
    }

    /// Waits until either side has closed it.
    pub async fn closed(&self) {
        let mut closed = self.closed.subscribe();
        tokio::select! {
            _ = closed.wait_for(|closed| *closed) => {}
            () = self.queue.closed() => {}
        }
    }
}
