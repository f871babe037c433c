//! How a call asks the daemon to read its settings again.

use tokio::sync::{mpsc, oneshot};

/// The settings that changed but need a restart, or why the old ones stay.
pub type Outcome = Result<Vec<String>, String>;

#[derive(Clone)]
pub struct Reloader(mpsc::Sender<oneshot::Sender<Outcome>>);

pub type Requests = mpsc::Receiver<oneshot::Sender<Outcome>>;

impl Reloader {
    pub fn new() -> (Self, Requests) {
        let (sender, requests) = mpsc::channel(1);
        (Self(sender), requests)
    }

    pub async fn reload(&self) -> Outcome {
        let (answer, outcome) = oneshot::channel();
        let _ = self.0.send(answer).await;
        outcome.await.unwrap_or_else(|_| Err("the scheduler is stopping".into()))
    }
}
