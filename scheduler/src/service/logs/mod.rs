//! Lists a container's logs and streams one of them, wherever they are kept.

mod source;

use std::{collections::BTreeMap, time::Duration};

use heddle_proto::{
    ContainerId, NodeName,
    audit::Gap,
    v1::{self, call, reply},
};
use tonic::{Code, Status};

pub use source::{Ask, Patience, Pieces, Source};

use super::{
    Feed, Result, Service, quoted, require,
    target::{Focus, Subject},
};
use crate::store::Thing;

const STDOUT: &[u8] = b"stdout";
const STDERR: &[u8] = b"stderr";
const MAX_NAME: usize = 4096;
/// How often a followed log is asked for while it does not grow.
const FOLLOW_PERIOD: Duration = Duration::from_millis(200);

/// Sizes by name.
type Lengths = BTreeMap<Vec<u8>, u64>;

/// A name is only ever a key here. What it may reach on a node is for the node to say.
pub fn check_name(name: &[u8]) -> Result<(), String> {
    require((1..=MAX_NAME).contains(&name.len()), || {
        format!("a log's name has from 1 to {MAX_NAME} bytes")
    })
}

/// How long a log is known to be at the least. Only the output streams are sure to exist.
fn promised(subject: &Subject, name: &[u8]) -> Option<u64> {
    let output = subject.record.as_ref().map(|record| record.output).unwrap_or_default();
    match name {
        STDOUT => Some(output.stdout_bytes.0),
        STDERR => Some(output.stderr_bytes.0),
        _ => None,
    }
}

impl Service {
    pub(super) async fn logs_of(&self, subject: &Subject) -> Result<Vec<v1::LogFile>> {
        let Subject { container, node: Some(node), has_started: true, .. } = subject else {
            return Ok(Vec::new());
        };
        let mut lengths = loop {
            let on_node = self.node_lengths(node, *container).await;
            let mut lengths = self.aggregated_lengths(*container).await?;
            let is_short = |name| promised(subject, name) > lengths.get(name).copied().or(Some(0));
            let will_do = (subject.has_ended || !lengths.is_empty())
                && !is_short(STDOUT)
                && !is_short(STDERR);
            let patience = if will_do { Patience::Brief } else { Patience::Full };
            if on_node.is_some() || patience.await_node(self, node).await.is_err() {
                lengths.extend(on_node.into_iter().flatten());
                break lengths;
            }
        };
        let silent = [STDOUT, STDERR].into_iter().filter(|name| promised(subject, name) == Some(0));
        let silent: Vec<_> = silent.collect();
        if lengths.is_empty() && silent.len() < 2 {
            return Err(Status::not_found(format!(
                "the logs of {container} have expired, or were lost with {node}"
            )));
        }
        for name in silent {
            lengths.entry(name.into()).or_default();
        }
        let file =
            |(name, size_bytes)| v1::LogFile { container: container.to_string(), name, size_bytes };
        Ok(lengths.into_iter().map(file).collect())
    }

    /// `None` if the node is away.
    async fn node_lengths(&self, node: &NodeName, container: ContainerId) -> Option<Lengths> {
        let list = call::Kind::ListLogs(container.to_string());
        let files = match self.call_if_connected(node, &list).await? {
            Ok(reply::Kind::LogFiles(found)) => found.files,
            _ => Vec::new(),
        };
        Some(files.into_iter().map(|file| (file.name, file.size_bytes)).collect())
    }

    async fn aggregated_lengths(&self, container: ContainerId) -> Result<Lengths> {
        self.read(move |store| store.lengths(&Thing::Logs(container))).await
    }

    pub(super) async fn feed_log(
        self,
        mut focus: Focus,
        request: v1::ReadLogRequest,
        feed: Feed<v1::Chunk>,
    ) -> Result<()> {
        let v1::ReadLogRequest { name, mut offset, limit, follow, .. } = request;
        let end = if limit == 0 { u64::MAX } else { offset.saturating_add(limit) };
        let mut source = Source::new(self, focus.now()?.container);
        while offset < end {
            // Seen before the read, so that the last read comes after the last write.
            let subject = focus.now()?;
            let is_final = subject.has_ended || !follow;
            let read = read_log(&mut source, &subject, &name, offset).await;
            let Pieces { pieces, more } = if is_final { read? } else { read.unwrap_or_default() };
            for v1::Output { mut data, .. } in pieces {
                data.truncate((end - offset).try_into().unwrap_or(usize::MAX));
                offset += data.len() as u64;
                feed.send(v1::Chunk { data }).await?;
            }
            match (more, is_final) {
                (true, _) => {}
                (false, false) => focus.pause(FOLLOW_PERIOD).await,
                (false, true) => return check_whole(&subject, &name, offset, end),
            }
        }
        Ok(())
    }
}

async fn read_log(
    source: &mut Source,
    subject: &Subject,
    name: &[u8],
    offset: u64,
) -> Result<Pieces> {
    let least = promised(subject, name);
    let is_short = least.is_some_and(|least| offset < least);
    let patience = if is_short { Patience::Full } else { Patience::Brief };
    let is_reported = subject.record.as_ref().is_some_and(|record| {
        record.gaps.iter().all(|gap| !matches!(gap, Gap::NoReport | Gap::KeeperDied))
    });
    let read = match &subject.node {
        _ if is_reported && least.is_some() && !is_short => Ok(Pieces::default()),
        Some(node) if subject.has_started => {
            source.read(node, Ask::File { name, offset }, patience).await
        }
        _ if least.is_some() => Ok(Pieces::default()),
        _ => Err(Status::not_found("its command has not started")),
    };
    read.map_err(|status| match status.code() {
        Code::NotFound => Status::not_found(format!(
            "there is no log {} of {}: {}",
            quoted(name),
            subject.container,
            status.message()
        )),
        _ => status,
    })
}

/// A log that stops short of what its record says must not pass for a whole one.
fn check_whole(subject: &Subject, name: &[u8], offset: u64, end: u64) -> Result<()> {
    match promised(subject, name) {
        Some(size) if offset < size.min(end) => Err(Status::data_loss(format!(
            "only {offset} of the {size} bytes of {} are still kept",
            quoted(name)
        ))),
        _ => Ok(()),
    }
}
