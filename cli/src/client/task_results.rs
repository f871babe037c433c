//! Reads a job's results from the scheduler.

use anyhow::Result;
use heddle_proto::v1;
use tonic::Streaming;

use super::{Client, RETRY_PAUSE, is_break};
use crate::link::refusal;

/// A job's results, across broken connections.
pub struct TaskResults<'a> {
    client: &'a Client,
    request: v1::WatchTasksRequest,
    stream: Option<Streaming<v1::WatchTasksResponse>>,
    /// As it was last seen.
    pub job: v1::Application,
}

impl<'a> TaskResults<'a> {
    /// `job` must mean the same in every call, as `last` may not.
    pub fn new(client: &'a Client, job: &str, follow: bool) -> Self {
        let request = v1::WatchTasksRequest { target: job.into(), skip: 0, follow };
        Self { client, request, stream: None, job: Default::default() }
    }

    pub async fn next(&mut self) -> Result<Option<Vec<v1::TaskResult>>> {
        loop {
            let request = &self.request;
            let stream = match &mut self.stream {
                Some(stream) => stream,
                none => none.insert(
                    self.client.call(async |it| it.watch_tasks(request.clone()).await).await?,
                ),
            };
            match stream.message().await {
                Ok(Some(v1::WatchTasksResponse { results, application })) => {
                    self.request.skip += results.len() as u64;
                    self.job = application.unwrap_or_else(|| std::mem::take(&mut self.job));
                    return Ok(Some(results));
                }
                Ok(None) if !request.follow || self.job.ended_micros > 0 => return Ok(None),
                Err(status) if !is_break(&status) => return Err(refusal(status)),
                Ok(None) | Err(_) => self.stream = None,
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// The job and all its results, without what the tasks wrote.
    pub async fn outline(mut self) -> Result<(v1::Application, Vec<v1::TaskResult>)> {
        let mut all = Vec::new();
        while let Some(mut batch) = self.next().await? {
            batch.iter_mut().for_each(heddle_report::dag::drop_bytes);
            all.append(&mut batch);
        }
        Ok((self.job, all))
    }
}
