//! The thread that writes records, so that the agent never waits on a disk. Records that arrive
//! together share one sync.

use std::{io, path::Path, thread};

use heddle_proto::{
    Timestamp,
    audit::{Chain, Record, Sealed},
};
use tokio::sync::{mpsc, oneshot, watch};

use super::writer::{Retention, Writer};
use crate::dirs;

const MAX_BATCH: usize = 256;

type Submission = (Record, oneshot::Sender<Result<(), String>>);

pub struct Recorder {
    queue: mpsc::Sender<Submission>,
    durable: watch::Receiver<[u64; 2]>,
}

impl Recorder {
    /// `on_durable` hears of each record in its chain's order.
    pub fn start(
        state_dir: &Path,
        config: &heddle_proto::audit::Retention,
        on_durable: impl Fn(Sealed) + Send + 'static,
    ) -> io::Result<Self> {
        let dir = state_dir.join(dirs::AUDIT);
        let mut writers = [
            Writer::open(
                &dir,
                Chain::Failures,
                Retention { age: config.keep_failures.0, size: config.max_failures_size },
            )?,
            Writer::open(
                &dir,
                Chain::Successes,
                Retention { age: config.keep_successes.0, size: config.max_successes_size },
            )?,
        ];
        let (queue, mut submissions) = mpsc::channel::<Submission>(MAX_BATCH);
        let (progress, durable) =
            watch::channel(writers.each_ref().map(|writer| writer.head.sequence));
        thread::Builder::new().name("audit".into()).spawn(move || {
            let mut batch = Vec::new();
            while submissions.blocking_recv_many(&mut batch, MAX_BATCH) > 0 {
                for (chain, writer) in Chain::BOTH.into_iter().zip(&mut writers) {
                    let (records, waiters): (Vec<_>, Vec<_>) =
                        batch.extract_if(.., |(record, _)| Chain::of(record) == chain).unzip();
                    if records.is_empty() {
                        continue;
                    }
                    let result =
                        writer.append(records, Timestamp::now()).map_err(|error| error.to_string());
                    progress.send_modify(|durable| durable[chain as usize] = writer.head.sequence);
                    let result = result.map(|sealed| sealed.into_iter().for_each(&on_durable));
                    waiters.into_iter().for_each(|waiter| drop(waiter.send(result.clone())));
                }
            }
        })?;
        Ok(Self { queue, durable })
    }

    /// Returns once the record is durable.
    pub async fn append(&self, record: Record) -> Result<(), String> {
        let (waiter, result) = oneshot::channel();
        let _ = self.queue.send((record, waiter)).await;
        result.await.unwrap_or_else(|_| Err("the writer has stopped".into()))
    }

    /// The sequence number of a chain's newest durable record.
    pub fn durable(&self, chain: Chain) -> u64 {
        self.durable.borrow()[chain as usize]
    }
}
