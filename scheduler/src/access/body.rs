//! What goes on being enforced while a call's messages flow.

use std::{
    pin::Pin,
    sync::{Arc, Mutex, Weak},
    task::{Context, Poll, ready},
};

use futures_util::{FutureExt, future::BoxFuture};
use http::HeaderMap;
use http_body::Frame;
use prost::bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::{Status, body::Body};

use crate::sync::lock;

/// A request is large past this many bytes.
const SMALL: usize = 128 << 10;

type Polled = Poll<Option<Result<Frame<Bytes>, Status>>>;
type Turn = Mutex<Option<OwnedSemaphorePermit>>;
type AtEnd = Box<dyn Fn(&HeaderMap) + Send>;

/// Ends when its caller's credential lapses.
pub struct Watched {
    body: Body,
    /// `None` once it has.
    lapse: Option<BoxFuture<'static, Status>>,
    /// A response's, which is shown its trailers.
    at_end: Option<AtEnd>,
}

impl Watched {
    pub fn request(body: Body, lapse: BoxFuture<'static, Status>) -> Self {
        Self { body, lapse: Some(lapse), at_end: None }
    }

    pub fn response(
        body: Body,
        lapse: BoxFuture<'static, Status>,
        at_end: impl Fn(&HeaderMap) + Send + 'static,
    ) -> Self {
        Self { body, lapse: Some(lapse), at_end: Some(Box::new(at_end)) }
    }
}

impl http_body::Body for Watched {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Polled {
        let Some(lapse) = &mut self.lapse else { return Poll::Ready(None) };
        let frame = match lapse.poll_unpin(context) {
            Poll::Pending => ready!(Pin::new(&mut self.body).poll_frame(context)),
            Poll::Ready(status) => {
                (self.body, self.lapse) = (Body::empty(), None);
                let mut trailers = HeaderMap::new();
                Some(match self.at_end {
                    Some(_) => status.add_header(&mut trailers).map(|()| Frame::trailers(trailers)),
                    None => Err(status),
                })
            }
        };
        if let (Some(at_end), Some(Ok(frame))) = (&self.at_end, &frame)
            && let Some(trailers) = frame.trailers_ref()
        {
            at_end(trailers);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

/// Reads a large request only when it is its turn among its user's.
pub struct Metered {
    body: Body,
    read: usize,
    waiting: Option<BoxFuture<'static, Option<OwnedSemaphorePermit>>>,
    turn: Weak<Turn>,
}

impl Metered {
    /// The turn is put in `turn`, and ends with that.
    pub fn new(body: Body, turns: Arc<Semaphore>, turn: &Arc<Turn>) -> Self {
        let waiting = Some(turns.acquire_owned().map(Result::ok).boxed());
        Self { body, read: 0, waiting, turn: Arc::downgrade(turn) }
    }
}

impl http_body::Body for Metered {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Polled {
        if self.read > SMALL
            && let Some(waiting) = &mut self.waiting
        {
            let permit = ready!(waiting.poll_unpin(context));
            self.waiting = None;
            if let Some(turn) = self.turn.upgrade() {
                *lock(&turn) = permit;
            }
        }
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        let data = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref());
        self.read = self.read.saturating_add(data.map_or(0, Bytes::len));
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use http_body::Body as _;

    use super::*;

    #[test]
    fn a_large_request_waits_until_the_one_before_it_is_dealt_with() {
        let turns = Arc::new(Semaphore::new(1));
        let request =
            |size, turn: &Arc<Turn>| Metered::new(Body::new("x".repeat(size)), turns.clone(), turn);
        let is_read = |body: &mut Metered| {
            let mut next =
                || poll_fn(|context| Pin::new(&mut *body).poll_frame(context)).now_or_never();
            next().and_then(|_| next()).is_some()
        };
        let (first, second) = (Arc::default(), Arc::default());
        assert!(is_read(&mut request(SMALL + 1, &first)));
        let mut waiting = request(SMALL + 1, &second);
        assert!(!is_read(&mut waiting) && is_read(&mut request(SMALL, &Arc::default())));
        drop(first);
        assert!(is_read(&mut waiting));
    }
}
