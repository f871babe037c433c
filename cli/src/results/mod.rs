//! Brings an ended job's results from the scheduler into a folder.

mod commit;
mod harvest;
mod owner;
pub mod unpack;

use std::{
    path::Path,
    thread::{self, JoinHandle},
};

use anyhow::{Result, anyhow};
pub use commit::{check_commit, commit};
pub use harvest::Harvest;
use heddle_proto::{ContainerId, v1};
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio_util::io::SyncIoBridge;

use crate::{
    client::{Client, RETRY_PAUSE, is_break},
    link::refusal,
    progress::Bar,
};

/// Makes `dir` if it is missing, and proves that it can be written to.
pub fn check(dir: &Path) -> Result<()> {
    unpack::stage(dir).map(drop)
}

/// `task` is a task's number in a warm container, or else 0. It resumes after a broken connection.
pub async fn fetch(client: &Client, container: ContainerId, task: u64, dir: &Path) -> Result<()> {
    let mut unpacker = Unpacker::start(dir)?;
    let mut bar = Bar::new("fetching results", 0);
    loop {
        let request =
            v1::FetchResultsRequest { target: container.to_string(), offset: bar.done.get(), task };
        let mut pieces =
            client.call(async |stub| stub.fetch_results(request.clone()).await).await?;
        loop {
            let piece = match bar.during(pieces.message()).await {
                Ok(Some(piece)) => piece,
                Ok(None) => return unpacker.finish(),
                Err(status) if is_break(&status) => break,
                Err(status) => return Err(refusal(status)),
            };
            if !bar.during(unpacker.feed(&piece.data)).await {
                return unpacker.finish();
            }
            bar.total = piece.size_bytes;
            bar.done.set(bar.done.get() + piece.data.len() as u64);
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

/// A thread that is waited for even when this is dropped, so that it leaves no hidden folder.
struct Unpacker(Option<(DuplexStream, JoinHandle<Result<()>>)>);

impl Unpacker {
    fn start(dir: &Path) -> Result<Self> {
        let (stage, dir) = (unpack::stage(dir)?, dir.to_owned());
        let (input, archive) = tokio::io::duplex(2 * v1::MAX_PIECE);
        let archive = SyncIoBridge::new(archive);
        let thread =
            thread::Builder::new().spawn(move || unpack::unpack(archive, stage.path(), &dir));
        Ok(Self(Some((input, thread?))))
    }

    /// False if it has failed.
    async fn feed(&mut self, bytes: &[u8]) -> bool {
        let Some((input, _)) = &mut self.0 else { return false };
        input.write_all(bytes).await.is_ok()
    }

    fn finish(&mut self) -> Result<()> {
        let Some((input, thread)) = self.0.take() else { return Ok(()) };
        drop(input);
        thread.join().map_err(|_| anyhow!("unpacking was cut short"))?
    }
}

impl Drop for Unpacker {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}
