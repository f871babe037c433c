//! A daemon's metrics and health, over HTTP.
//!
//! The server has a thread of its own, so no scraper delays a decision. It knows nothing by itself:
//! it asks the daemon's loop each time, and so a loop that hangs shows.

mod server;
mod settings;
mod sheet;
#[cfg(test)]
mod tests;

use std::{future, io, thread};

pub use prometheus_client::metrics::histogram::Histogram;
pub use settings::{Endpoint, Settings};
pub use sheet::{Sheet, durations};
use tokio::sync::{mpsc, oneshot};

/// Whether the daemon does its work, and a phrase that says how it stands.
pub type Readiness = Result<String, String>;

enum Question {
    Health(oneshot::Sender<Readiness>),
    Metrics(oneshot::Sender<Sheet>),
}

/// The daemon's end of the server. Without an endpoint it is nothing at all.
pub struct Exporter(Option<mpsc::Receiver<Question>>);

impl Exporter {
    /// The server ends when this is dropped.
    pub fn start(endpoint: Option<Endpoint>) -> io::Result<Self> {
        let Some(endpoint) = endpoint else { return Ok(Self(None)) };
        let (daemon, questions) = mpsc::channel(1);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let serve = move || runtime.block_on(server::serve(endpoint, daemon));
        thread::Builder::new().name("metrics".into()).spawn(serve)?;
        Ok(Self(Some(questions)))
    }

    /// Never returns. Run it on the thread that makes the decisions.
    pub async fn attend<T>(
        &mut self,
        readiness: impl AsyncFn() -> Readiness,
        measure: impl Fn(&mut Sheet),
    ) -> T {
        while let Some(questions) = &mut self.0
            && let Some(question) = questions.recv().await
        {
            match question {
                Question::Health(asker) => drop(asker.send(readiness().await)),
                Question::Metrics(asker) => {
                    let mut sheet = Sheet::default();
                    measure(&mut sheet);
                    drop(asker.send(sheet));
                }
            }
        }
        future::pending().await
    }
}
