//! A job's tasks on their way in, and its results on their way out.

use std::time::Duration;

use heddle_proto::v1;
use tokio::{sync::watch, time::timeout};
use tonic::Status;

use super::{Feed, Result, Service, board::Shown, checks, invalid};
use crate::cluster::{Application, Event, Kind};

/// Room can appear with no change that clients see.
const BACKLOG_PAUSE: Duration = Duration::from_millis(100);

pub fn check_is_job(application: &Application) -> Result<&v1::JobOptions> {
    match &application.request.kind {
        Kind::Job(options) => Ok(options),
        _ => Err(Status::failed_precondition(format!("{} is no job of tasks", application.id))),
    }
}

impl Service {
    /// Returns the uploads that must be made first, if any.
    pub(super) async fn take_tasks(
        &self,
        mut shown: watch::Receiver<Shown>,
        mut added: v1::AddTasksRequest,
    ) -> Result<Vec<String>> {
        let job = shown.borrow().application.clone();
        checks::added(&mut added, check_is_job(&job)?).map_err(invalid)?;
        // A repeat may find that the first has already ended the job.
        let taken = job.job.as_ref().filter(|progress| progress.closed).map(|it| it.tasks);
        let count =
            added.tasks.len() as u64 + added.range.map_or(0, |range| range.count.min(1 << 62));
        if job.end.is_some() && taken >= Some(added.first_index.saturating_add(count)) {
            return Ok(Vec::new());
        }
        while count > 0 && self.hub.inspect(|cluster| cluster.is_backlogged(job.id)) {
            if let Ok(Err(_)) = timeout(BACKLOG_PAUSE, shown.changed()).await {
                break;
            }
        }
        let named: Vec<_> = added.tasks.iter().flat_map(|it| it.local_resources.clone()).collect();
        let claim = self.claim(&job.request.submitter, &named).await?;
        if !claim.missing.is_empty() {
            return Ok(claim.missing);
        }
        added.target.clear();
        self.hub.ask(Event::AddTasks(job.id, added))?;
        drop(claim);
        self.hub.settled().await.map(|()| Vec::new())
    }

    pub(super) async fn feed_tasks(
        self,
        mut shown: watch::Receiver<Shown>,
        v1::WatchTasksRequest { mut skip, follow, .. }: v1::WatchTasksRequest,
        feed: Feed<v1::WatchTasksResponse>,
    ) -> Result<()> {
        loop {
            // Seen before the read, so that every result which it counts is in the store.
            let job = shown.borrow_and_update().application.clone();
            let id = job.id;
            let (results, more) = self.read(move |store| store.results(id, skip)).await?;
            skip += results.len() as u64;
            let application = (!more).then(|| self.describe(&job));
            feed.send(v1::WatchTasksResponse { results, application }).await?;
            if more {
                continue;
            } else if job.end.is_some() || !follow {
                return Ok(());
            }
            // The board lets go of a job only after it has shown its end.
            shown.changed().await.map_err(super::stopping)?;
        }
    }
}
