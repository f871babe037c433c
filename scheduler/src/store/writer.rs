//! Commits in batches on a thread of its own, and holds back whatever must wait for them.

use std::{
    iter,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
        mpsc::{self, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use heddle_proto::Timestamp;

use super::{Change, Result, Store};
use crate::cluster::Write;

const MAX_BATCH: usize = 1024;
/// How long a [`Write::Noted`] waits to share another write's commit.
const NOTE_DELAY: Duration = Duration::from_secs(1);
/// How often retention runs while nothing is written.
const PRUNE_PERIOD: Duration = Duration::from_secs(60);

type Action = Box<dyn FnOnce() + Send>;

enum Job {
    Commit(Vec<Change>, Action),
    Note(Vec<Change>),
    Close,
}

/// Its queue is bounded by those who fill it: see [`Writer::backlog`].
#[derive(Clone)]
pub struct Writer {
    jobs: mpsc::Sender<Job>,
    backlog: Arc<AtomicUsize>,
}

/// The other end of a [`Writer`].
pub struct Commits {
    store: Store,
    jobs: mpsc::Receiver<Job>,
    backlog: Arc<AtomicUsize>,
}

impl Writer {
    pub fn new(store: Store) -> (Self, Commits) {
        let (sender, jobs) = mpsc::channel();
        let backlog = Arc::<AtomicUsize>::default();
        (Self { jobs: sender, backlog: backlog.clone() }, Commits { store, jobs, backlog })
    }

    /// Runs `action` once `writes` and all before them are durable, and after earlier actions.
    /// If the store fails first, it is dropped.
    pub fn commit(&self, mut writes: Vec<Change>, action: impl FnOnce() + Send + 'static) {
        if !writes.is_empty()
            && writes.iter().all(|write| matches!(write, Change::Core(Write::Noted(_))))
        {
            let _ = self.jobs.send(Job::Note(std::mem::take(&mut writes)));
        }
        if writes.is_empty() && self.backlog() == 0 {
            return action();
        }
        self.backlog.fetch_add(1, SeqCst);
        let _ = self.jobs.send(Job::Commit(writes, Box::new(action)));
    }

    /// How many actions are waiting.
    pub fn backlog(&self) -> usize {
        self.backlog.load(SeqCst)
    }

    /// Makes [`Commits::run`] return, once it has committed what came before.
    pub fn close(&self) {
        let _ = self.jobs.send(Job::Close);
    }
}

impl Commits {
    pub fn run(self) -> Result<()> {
        let (mut writes, mut actions) = (Vec::new(), Vec::new());
        let mut due = Instant::now();
        let mut closed = false;
        while !closed {
            let first = match self.jobs.recv_timeout(due.saturating_duration_since(Instant::now()))
            {
                Err(RecvTimeoutError::Disconnected) => Some(Job::Close),
                received => received.ok(),
            };
            let waiting = iter::chain(first, self.jobs.try_iter().take(MAX_BATCH));
            for job in waiting {
                match job {
                    Job::Commit(more, action) if more.is_empty() && actions.is_empty() => {
                        self.finish(action);
                    }
                    Job::Commit(more, action) => {
                        writes.extend(more);
                        actions.push(action);
                    }
                    Job::Note(more) => {
                        writes.extend(more);
                        due = due.min(Instant::now() + NOTE_DELAY);
                    }
                    Job::Close => closed = true,
                }
            }
            if closed || !actions.is_empty() || due <= Instant::now() {
                let more_to_prune = self.store.commit(&writes, Timestamp::now())?;
                actions.drain(..).for_each(|action| self.finish(action));
                writes.clear();
                due = Instant::now() + if more_to_prune { Duration::ZERO } else { PRUNE_PERIOD };
            }
        }
        Ok(())
    }

    fn finish(&self, action: Action) {
        action();
        self.backlog.fetch_sub(1, SeqCst);
    }
}
