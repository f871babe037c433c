//! Relays a container's streams: its output to a client, and a client's input to it.

use std::{pin::pin, time::Duration};

use heddle_proto::{
    ContainerId, NodeName,
    audit::{Gap, Record},
    v1::{self, OutputStream, attach_response::Event, call, reply},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};
use tonic::Status;

use super::{Feed, Result, Service, board::Shown, calls::CallError, invalid, stopping};

/// A node answers at once for a container that has ended there. Until its record is durable here,
/// it is asked no more often than this.
const EMPTY_READ_PERIOD: Duration = Duration::from_millis(100);

/// One client's view of one application.
pub struct Attachment {
    service: Service,
    shown: watch::Receiver<Shown>,
    feed: Feed<v1::AttachResponse>,
    position: v1::OutputPosition,
    follow: bool,
    /// Cleared once the client has been told that the rest is lost.
    has_output: bool,
}

impl Attachment {
    pub(super) fn new(
        service: Service,
        shown: watch::Receiver<Shown>,
        request: &v1::AttachRequest,
        feed: Feed<v1::AttachResponse>,
    ) -> Self {
        let position = request.position.unwrap_or_default();
        Self { service, shown, feed, position, follow: request.follow, has_output: true }
    }

    pub async fn run(mut self) -> Result<()> {
        let mut now = self.announce().await?;
        while now.application.end.is_none() {
            let source = now.application.started_on().filter(|_| self.has_output).cloned();
            now = match source {
                Some(node) if self.follow => self.follow_output(&node, now).await?,
                Some(node) => return self.catch_up(&node, now.application.container).await,
                None if self.follow => self.next_state().await?,
                None => return Ok(()),
            };
        }
        let sealed = now.record.ok_or_else(|| {
            Status::not_found(format!("the record of {} is no longer kept", now.application.id()))
        })?;
        self.drain(&sealed.record).await?;
        self.send(Event::Record(sealed.line.clone())).await
    }

    /// Makes one call for output, and announces changes of state while that is outstanding.
    async fn follow_output(&mut self, node: &NodeName, mut now: Shown) -> Result<Shown> {
        let (service, asked) = (self.service.clone(), Instant::now());
        let (container, position) = (now.application.container, self.position);
        let mut read = pin!(async {
            let pieces = service.read_output(node, container, position, true).await?;
            if pieces.is_empty() {
                sleep_until(asked + EMPTY_READ_PERIOD).await;
            }
            Ok(pieces)
        });
        while now.application.end.is_none() {
            tokio::select! {
                biased;
                pieces = &mut read => return self.relay(pieces).await.map(|()| now),
                changed = self.shown.changed() => changed.map_err(stopping)?,
            }
            now = self.announce().await?;
        }
        Ok(now)
    }

    /// Relays what a live container has written so far, without chasing a fast writer for ever.
    async fn catch_up(&mut self, node: &NodeName, container: ContainerId) -> Result<()> {
        loop {
            let pieces = self.service.read_output(node, container, self.position, false).await;
            let more = pieces.iter().flatten().any(|piece| piece.data.len() >= v1::MAX_PIECE);
            self.relay(pieces).await?;
            if !more {
                return Ok(());
            }
        }
    }

    /// Relays whatever the record says is left.
    async fn drain(&mut self, record: &Record) -> Result<()> {
        let Some(node) = &record.node else { return Ok(()) };
        if self.has_output && record.gaps.contains(&Gap::NoReport) {
            return self.lose_output(format!("{node} made no report of the container")).await;
        }
        while self.has_output
            && (self.position.stdout < record.output.stdout_bytes.0
                || self.position.stderr < record.output.stderr_bytes.0)
        {
            let before = self.position;
            let pieces = self.service.read_output(node, record.container, before, false).await;
            self.relay(pieces).await?;
            if self.has_output && self.position == before {
                self.lose_output(format!("{node} no longer has it")).await?;
            }
        }
        Ok(())
    }

    async fn relay(&mut self, pieces: Result<Vec<v1::Output>, CallError>) -> Result<()> {
        let pieces = match pieces {
            Ok(pieces) => pieces,
            Err(error) => return self.lose_output(error.to_string()).await,
        };
        for piece in pieces {
            let position = match piece.stream() {
                OutputStream::Stdout => &mut self.position.stdout,
                OutputStream::Stderr => &mut self.position.stderr,
                OutputStream::Unspecified => continue,
            };
            *position = piece.offset.saturating_add(piece.data.len() as u64);
            self.send(Event::Output(piece)).await?;
        }
        Ok(())
    }

    async fn lose_output(&mut self, why: String) -> Result<()> {
        self.has_output = false;
        self.send(Event::OutputLost(why)).await
    }

    async fn next_state(&mut self) -> Result<Shown> {
        self.shown.changed().await.map_err(stopping)?;
        self.announce().await
    }

    async fn announce(&mut self) -> Result<Shown> {
        let now = self.shown.borrow_and_update().clone();
        self.send(Event::Application(self.service.describe(&now.application))).await?;
        Ok(now)
    }

    async fn send(&self, event: Event) -> Result<()> {
        self.feed.send(v1::AttachResponse { event: Some(event) }).await
    }
}

impl Service {
    async fn read_output(
        &self,
        node: &NodeName,
        container: ContainerId,
        position: v1::OutputPosition,
        wait: bool,
    ) -> Result<Vec<v1::Output>, CallError> {
        let read =
            v1::ReadOutput { container: container.to_string(), position: Some(position), wait };
        match self.call(node, call::Kind::ReadOutput(read)).await? {
            reply::Kind::Output(output) => Ok(output.pieces),
            _ => Err(CallError::wrong_reply(node)),
        }
    }

    /// Returns whether the container takes no more input.
    pub(super) async fn write_input(
        &self,
        mut shown: watch::Receiver<Shown>,
        input: v1::Input,
    ) -> Result<bool> {
        if input.data.len() > v1::MAX_PIECE {
            return Err(invalid(format!("send at most {} bytes at a time", v1::MAX_PIECE)));
        }
        let has_ended = |now: &Shown| now.application.end.is_some();
        let begun = shown.wait_for(|now| has_ended(now) || now.application.started_on().is_some());
        let application = begun.await.map_err(stopping)?.application.clone();
        let Some(node) = application.started_on() else { return Ok(true) };
        let write =
            v1::WriteInput { container: application.container.to_string(), input: Some(input) };
        let reply = tokio::select! {
            biased;
            true = async { shown.wait_for(has_ended).await.is_ok() } => return Ok(true),
            reply = self.call(node, call::Kind::WriteInput(write)) => reply,
        };
        match reply {
            Ok(reply::Kind::InputClosed(closed)) => Ok(closed),
            Err(CallError::Gone(_)) => Ok(true),
            Ok(_) => Err(Status::internal(CallError::wrong_reply(node).to_string())),
            Err(error) => Err(Status::failed_precondition(error.to_string())),
        }
    }
}
