//! Relays a container's streams: its output to a client, and a client's input to it.

use std::{pin::pin, time::Duration};

use heddle_proto::{
    NodeName,
    audit::{Gap, Record},
    v1::{self, OutputStream, attach_response::Event, call, reply},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};
use tonic::Status;

use super::{
    Feed, Result, Service,
    board::Shown,
    calls::CallError,
    invalid,
    logs::{Ask, Patience, Pieces, Source},
    stopping,
};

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
}

impl Attachment {
    pub(super) fn new(
        service: Service,
        shown: watch::Receiver<Shown>,
        request: &v1::AttachRequest,
        feed: Feed<v1::AttachResponse>,
    ) -> Self {
        let position = request.position.unwrap_or_default();
        Self { service, shown, feed, position, follow: request.follow }
    }

    pub async fn run(mut self) -> Result<()> {
        let mut now = self.announce().await?;
        while let Some(container) = now.application.container {
            let source = &mut Source::new(self.service.clone(), container);
            while now.application.end.is_none() && now.application.container == Some(container) {
                now = match now.application.started_on().cloned() {
                    Some(node) if self.follow => self.follow_output(source, &node, now).await?,
                    Some(node) => return self.catch_up(source, &node).await,
                    None if self.follow => self.next_state().await?,
                    None => return Ok(()),
                };
            }
            if now.application.container == Some(container) {
                return self.conclude(source, now).await;
            }
            // Its master's next attempt has a container of its own, whose output begins at 0.
            let id = now.application.id;
            if let Some(sealed) = self.service.records(id, Some(container)).await?.pop() {
                self.drain(source, &sealed.record).await?;
            }
            self.position = v1::OutputPosition::default();
        }
        while self.follow && now.application.end.is_none() {
            now = self.next_state().await?;
        }
        Ok(())
    }

    async fn conclude(&mut self, source: &mut Source, ended: Shown) -> Result<()> {
        let sealed = ended.record.ok_or_else(|| {
            Status::not_found(format!("the record of {} is no longer kept", ended.application.id))
        })?;
        self.drain(source, &sealed.record).await?;
        self.send(Event::Record(sealed.line.clone())).await
    }

    /// Makes one read, and announces changes of state while that is outstanding.
    async fn follow_output(
        &mut self,
        source: &mut Source,
        node: &NodeName,
        mut now: Shown,
    ) -> Result<Shown> {
        let (ask, asked) = (Ask::Output { position: self.position, wait: true }, Instant::now());
        let mut read = pin!(async {
            // Whether any output is lost is for the record to say.
            let read = source.read(node, ask, Patience::Full).await.unwrap_or_default();
            if read.pieces.is_empty() {
                sleep_until(asked + EMPTY_READ_PERIOD).await;
            }
            read
        });
        let container = now.application.container;
        while now.application.end.is_none() && now.application.container == container {
            tokio::select! {
                biased;
                read = &mut read => return self.relay(read).await.map(|()| now),
                changed = self.shown.changed() => changed.map_err(stopping)?,
            }
            now = self.announce().await?;
        }
        Ok(now)
    }

    /// Relays what a live container has written so far, without chasing a fast writer for ever.
    async fn catch_up(&mut self, source: &mut Source, node: &NodeName) -> Result<()> {
        match self.relay_until(source, node, Patience::Brief, |_| false).await? {
            Some(why) => self.send(Event::OutputLost(why)).await,
            None => Ok(()),
        }
    }

    /// Relays whatever the record says is left, or with no report, whatever can be had.
    async fn drain(&mut self, source: &mut Source, record: &Record) -> Result<()> {
        let Some(node) = &record.node else { return Ok(()) };
        if record.gaps.contains(&Gap::NoReport) {
            if record.timeline.started.is_some() {
                self.relay_until(source, node, Patience::Brief, |_| false).await?;
            }
            let why = format!("{node} made no report of the container");
            return self.send(Event::OutputLost(why)).await;
        }
        let is_whole = |position: v1::OutputPosition| {
            position.stdout >= record.output.stdout_bytes.0
                && position.stderr >= record.output.stderr_bytes.0
        };
        let why = self.relay_until(source, node, Patience::Full, is_whole).await?;
        if is_whole(self.position) {
            return Ok(());
        }
        let why = why.unwrap_or_else(|| format!("neither {node} nor the scheduler has the rest"));
        self.send(Event::OutputLost(why)).await
    }

    /// Relays until the position is `enough` or there is no more. Returns why a read failed.
    async fn relay_until(
        &mut self,
        source: &mut Source,
        node: &NodeName,
        patience: Patience,
        enough: impl Fn(v1::OutputPosition) -> bool,
    ) -> Result<Option<String>> {
        let mut more = true;
        while more && !enough(self.position) {
            let ask = Ask::Output { position: self.position, wait: false };
            let read = match source.read(node, ask, patience).await {
                Ok(read) => read,
                Err(status) => return Ok(Some(status.message().into())),
            };
            more = read.more;
            self.relay(read).await?;
        }
        Ok(None)
    }

    async fn relay(&mut self, read: Pieces) -> Result<()> {
        for piece in read.pieces {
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
    /// Returns whether the container takes no more input.
    pub(super) async fn write_input(
        &self,
        mut shown: watch::Receiver<Shown>,
        input: v1::Input,
    ) -> Result<bool> {
        if input.data.len() > v1::MAX_PIECE {
            return Err(invalid(format!("send at most {} bytes at a time", v1::MAX_PIECE)));
        }
        let has_ended =
            |now: &Shown| now.application.end.is_some() || now.application.container.is_none();
        let begun = shown.wait_for(|now| has_ended(now) || now.application.started_on().is_some());
        let application = begun.await.map_err(stopping)?.application.clone();
        let Some((node, container)) = application.started_on().zip(application.container) else {
            return Ok(true);
        };
        let write = v1::WriteInput { container: container.to_string(), input: Some(input) };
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
