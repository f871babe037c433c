//! Turns items into tasks as they are read, and sends those in batches.

use std::{cell::Cell, thread};

use anyhow::Result;
use heddle_proto::{text, v1};
use prost::Message;
use tokio::sync::mpsc;

use super::{Fingerprint, Items};
use crate::{
    client::Client,
    console,
    files::{PerTask, Uploads},
};

const BATCH_TASKS: usize = 4096;
const BATCH_BYTES: usize = 1 << 20;

/// Closes the job whatever happens to the input. `lacks_items` is set if any could not become a
/// task: the job's end may be heard of before this returns.
pub async fn feed(
    client: &Client,
    job: &str,
    items: Items,
    files: &PerTask,
    lacks_items: &Cell<bool>,
) -> Result<()> {
    let mut batch = Batch::new(client, job);
    if let Items::Array(array) = &items
        && let Some(range) = array.as_range().filter(|_| files.is_empty())
    {
        batch.request.range = Some(range);
        return batch.close().await;
    }
    let mut groups = read(items);
    let skip = |problem: String| {
        console::note(problem);
        lacks_items.set(true);
    };
    while let Some(group) = groups.recv().await {
        for item in group.map_err(|error| skip(format!("{error:#}"))).unwrap_or_default() {
            batch.items.get_or_insert_default().add(&item);
            let shown = || text::shorten(&String::from_utf8_lossy(&item), 100);
            match files.task(&item, true, &mut batch.uploads).await {
                Ok(task) => batch.push(task).await?,
                Err(error) => {
                    skip(format!("skipped '{}': {error:#}", shown()));
                    batch.push_skipped().await?;
                }
            }
        }
        if groups.is_empty() && !groups.is_closed() {
            batch.send().await?;
        }
    }
    batch.close().await
}

/// Whether a job has ended under its feeder, and so says why itself.
pub async fn has_ended(client: &Client, job: &str) -> bool {
    let Ok(job) = job.parse() else { return false };
    let known = client.explain(job).await.ok().and_then(|(job, _)| job);
    known.is_some_and(|job| job.ended_micros > 0 || !job.diagnostics.is_empty())
}

/// On a thread of its own, since a pipe may keep it waiting for as long as it likes.
fn read(items: Items) -> mpsc::Receiver<Result<Vec<Vec<u8>>>> {
    let (sender, groups) = mpsc::channel(2);
    thread::spawn(move || {
        let (mut group, mut bytes) = (Vec::new(), 0);
        let outcome = items.each(|item, more_is_at_hand| {
            bytes += item.len();
            group.push(item);
            if more_is_at_hand && group.len() < BATCH_TASKS && bytes < BATCH_BYTES {
                return true;
            }
            bytes = 0;
            sender.blocking_send(Ok(std::mem::take(&mut group))).is_ok()
        });
        let _ = sender.blocking_send(Ok(group));
        let _ =
            outcome.map_err(|error| sender.blocking_send(Err(error.context("no more is read"))));
    });
    groups
}

pub struct Batch<'a> {
    client: &'a Client,
    request: v1::AddTasksRequest,
    pub uploads: Uploads,
    items: Option<Fingerprint>,
    bytes: usize,
    /// With those that have been sent.
    pub all_bytes: usize,
}

impl<'a> Batch<'a> {
    pub fn new(client: &'a Client, job: &str) -> Self {
        let request = v1::AddTasksRequest { target: job.into(), ..Default::default() };
        Self { client, request, uploads: Uploads::default(), items: None, bytes: 0, all_bytes: 0 }
    }

    pub async fn push(&mut self, task: v1::Task) -> Result<()> {
        // What has to be uploaded first goes soon, so that its task need not wait for others'.
        self.bytes += task.encoded_len() + task.local_resources.len() * BATCH_BYTES / 4;
        self.all_bytes += task.encoded_len();
        self.request.tasks.push(task);
        if self.request.tasks.len() >= BATCH_TASKS || self.bytes >= BATCH_BYTES {
            self.send().await?;
        }
        Ok(())
    }

    /// It keeps its index, so that a rerun can still match each task with its item.
    async fn push_skipped(&mut self) -> Result<()> {
        self.request.skipped.push(self.request.first_index + self.request.tasks.len() as u64);
        self.push(v1::Task::default()).await
    }

    pub async fn push_range(&mut self, range: v1::TaskRange) -> Result<()> {
        self.request.range = Some(range).filter(|range| range.count > 0);
        self.send().await
    }

    pub async fn close(mut self) -> Result<()> {
        self.request.close = true;
        self.send().await
    }

    async fn send(&mut self) -> Result<()> {
        let Self { client, request, uploads, .. } = self;
        if request.tasks.is_empty() && request.range.is_none() && !request.close {
            return Ok(());
        }
        request.items_digest = self.items.as_ref().map_or(0, Fingerprint::so_far);
        let add = async || client.call(async |stub| stub.add_tasks(request.clone()).await).await;
        uploads.provide(client, add, |answer| &answer.missing_uploads).await?;
        let ranged = request.range.take().map_or(0, |range| range.count);
        request.first_index += request.tasks.len() as u64 + ranged;
        request.tasks.clear();
        request.skipped.clear();
        (self.uploads, self.bytes) = (Uploads::default(), 0);
        Ok(())
    }
}
