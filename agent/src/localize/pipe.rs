//! Joins the stages of a download, so that each works while the others do, in bounded memory.

use std::{
    io::{self, BufRead, Read},
    thread,
};

use bytes::{Buf, Bytes};
use tokio::sync::mpsc;

use super::error::Failure;

/// The size of every buffer that bulk data passes through.
pub const CHUNK: usize = 256 << 10;
const DEPTH: usize = 8;

/// An empty piece is the end. So a stage that vanishes is never taken for one that finished.
type Piece = Result<Bytes, Failure>;

pub struct Inlet(mpsc::Sender<Piece>);

/// Reading it blocks.
pub struct Pipe {
    pieces: mpsc::Receiver<Piece>,
    current: Bytes,
    ended: bool,
}

pub fn pipe() -> (Inlet, Pipe) {
    let (inlet, pieces) = mpsc::channel(DEPTH);
    (Inlet(inlet), Pipe { pieces, current: Bytes::new(), ended: false })
}

/// Reads `from` ahead, on a thread of its own.
pub fn stage(mut from: impl Read + Send + 'static) -> Result<Pipe, Failure> {
    let (Inlet(inlet), pipe) = pipe();
    let pump = move || {
        let mut more = true;
        while more {
            let mut chunk = vec![0; CHUNK];
            let piece =
                fill(&mut from, &mut chunk).map(|length| Bytes::from(chunk).slice(..length));
            more = piece.as_ref().is_ok_and(|bytes| !bytes.is_empty());
            more &= inlet.blocking_send(piece).is_ok();
        }
    };
    let started = thread::Builder::new().name("heddle-unpack".into()).spawn(pump);
    started.map(|_| pipe).map_err(|error| Failure::Interrupted(format!("no thread: {error}")))
}

/// Stops short only at the end.
fn fill(from: &mut impl Read, buffer: &mut [u8]) -> Result<usize, Failure> {
    let mut length = 0;
    while length < buffer.len() {
        match from.read(&mut buffer[length..]).map_err(Failure::reading)? {
            0 => break,
            count => length += count,
        }
    }
    Ok(length)
}

impl Inlet {
    pub async fn send(&self, bytes: Bytes) -> Result<(), Failure> {
        if bytes.is_empty() {
            return Ok(());
        }
        self.0.send(Ok(bytes)).await.map_err(|_| Failure::Abandoned)
    }

    pub async fn end(self, outcome: Result<(), Failure>) {
        let _unread = self.0.send(outcome.map(|()| Bytes::new())).await;
    }

    /// Resolves once nobody reads any more.
    pub async fn closed(&self) {
        self.0.closed().await;
    }
}

impl BufRead for Pipe {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.current.is_empty() && !self.ended {
            self.current = self.pieces.blocking_recv().ok_or(Failure::Abandoned)??;
            self.ended = self.current.is_empty();
        }
        Ok(&self.current)
    }

    fn consume(&mut self, count: usize) {
        self.current.advance(count);
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}
