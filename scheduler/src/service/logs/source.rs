//! Reads a container's logs from its node while that has them, and from the depot otherwise.
//!
//! A node drops a log only once the depot has all of it, so asking in that order misses nothing.
//! Each read is made on a reader's demand, so a slow reader holds up only itself.

use std::{collections::HashMap, time::Duration};

use heddle_proto::{
    ContainerId, NodeName,
    v1::{self, OutputStream, call, reply},
};
use tonic::Status;

use super::{STDERR, STDOUT};
use crate::{
    depot::Reader,
    service::{Result, Service, calls::CallError},
    store::Thing,
};

/// Long enough for an agent to restart. It counts from when the node went away.
const BRIEFLY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub enum Ask<'a> {
    /// Both output streams. With `wait`, a node holds its answer until there is more.
    Output {
        position: v1::OutputPosition,
        wait: bool,
    },
    File {
        name: &'a [u8],
        offset: u64,
    },
}

/// How long to wait for a node that is away, once the depot has given all that it has.
#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    /// Nothing is known to be missing.
    Brief,
    /// Until the node is lost.
    Full,
}

#[derive(Default)]
pub struct Pieces {
    /// None is empty. That of a file names no stream.
    pub pieces: Vec<v1::Output>,
    /// More may have been written by now.
    pub more: bool,
}

pub struct Source {
    service: Service,
    container: ContainerId,
    /// The depot's parts that are half read, by their logs' names.
    open: HashMap<Vec<u8>, Reader>,
}

impl<'a> Ask<'a> {
    fn call(self, container: ContainerId) -> call::Kind {
        let container = container.to_string();
        match self {
            Self::Output { position, wait } => {
                call::Kind::ReadOutput(v1::ReadOutput { container, position: Some(position), wait })
            }
            Self::File { name, offset } => {
                call::Kind::ReadLogFile(v1::ReadLogFile { container, name: name.into(), offset })
            }
        }
    }

    fn pieces(self, reply: reply::Kind) -> Option<Pieces> {
        let mut pieces = match (self, reply) {
            (Self::Output { .. }, reply::Kind::Output(output)) => output.pieces,
            (Self::File { offset, .. }, reply::Kind::Chunk(v1::Chunk { data })) => {
                vec![v1::Output { offset, data, ..Default::default() }]
            }
            _ => return None,
        };
        pieces.retain(|piece| !piece.data.is_empty());
        let more = pieces.iter().any(|piece| piece.data.len() >= v1::MAX_PIECE);
        Some(Pieces { pieces, more })
    }

    fn places(self) -> Vec<(OutputStream, &'a [u8], u64)> {
        match self {
            Self::Output { position, .. } => vec![
                (OutputStream::Stdout, STDOUT, position.stdout),
                (OutputStream::Stderr, STDERR, position.stderr),
            ],
            Self::File { name, offset } => vec![(OutputStream::Unspecified, name, offset)],
        }
    }
}

impl Patience {
    pub async fn await_node(self, service: &Service, node: &NodeName) -> Result<(), CallError> {
        let back = service.await_node(node);
        if self == Self::Full {
            return back.await;
        }
        let deadline = service.hub.away_since(node) + BRIEFLY;
        tokio::time::timeout_at(deadline, back).await.map_err(|_| CallError::Gone(node.clone()))?
    }
}

impl Source {
    pub fn new(service: Service, container: ContainerId) -> Self {
        Self { service, container, open: HashMap::new() }
    }

    /// Gives no pieces at the present end, and NOT_FOUND if neither place has such a log.
    pub async fn read(
        &mut self,
        node: &NodeName,
        ask: Ask<'_>,
        patience: Patience,
    ) -> Result<Pieces> {
        let call = ask.call(self.container);
        loop {
            let mut refusal = None;
            if self.open.is_empty() {
                match self.service.call_if_connected(node, &call).await {
                    Some(Ok(reply)) => {
                        let wrong = || Status::internal(CallError::wrong_reply(node).to_string());
                        return ask.pieces(reply).ok_or_else(wrong);
                    }
                    answer => refusal = answer.and_then(Result::err),
                }
            }
            let pieces = self.aggregated(ask).await?;
            if !pieces.is_empty() {
                return Ok(Pieces { pieces, more: true });
            }
            let at_end = self.is_at_end(ask).await?;
            let patience = if at_end { patience } else { Patience::Full };
            let why = match refusal {
                Some(refusal) => refusal,
                None => match patience.await_node(&self.service, node).await {
                    Ok(()) => continue,
                    Err(gone) => gone,
                },
            };
            let lost = || {
                Status::not_found(match ask {
                    Ask::Output { .. } => format!("{why}, and any aggregated copy has expired"),
                    Ask::File { .. } => format!(
                        "{why}, and the scheduler has no copy: `heddle logs --list` names the \
                         logs that there are"
                    ),
                })
            };
            return at_end.then(Pieces::default).ok_or_else(lost);
        }
    }

    async fn aggregated(&mut self, ask: Ask<'_>) -> Result<Vec<v1::Output>> {
        let (mut before, mut pieces) = (std::mem::take(&mut self.open), Vec::new());
        for (stream, name, offset) in ask.places() {
            let reader = match before.remove(name).filter(|reader| reader.offset == offset) {
                None => self.service.depot.open(&Thing::Logs(self.container), name, offset).await?,
                open => open,
            };
            let Some(reader) = reader.filter(|reader| !reader.is_done()) else { continue };
            let (data, rest) = reader.next().await?;
            pieces.push(v1::Output { stream: stream.into(), offset, data });
            self.open.extend((!rest.is_done()).then(|| (name.into(), rest)));
        }
        Ok(pieces)
    }

    /// Whether the depot has a copy, and nothing of it lies further on.
    async fn is_at_end(&self, ask: Ask<'_>) -> Result<bool> {
        let lengths = self.service.aggregated_lengths(self.container).await?;
        let passed = |(_, name, offset): (_, &[u8], u64)| Some(offset >= *lengths.get(name)?);
        Ok(ask.places().into_iter().filter_map(passed).reduce(|a, b| a && b).unwrap_or(false))
    }
}
