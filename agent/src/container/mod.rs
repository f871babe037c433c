//! A container's life as the agent sees it. Each is one task, so that one odd container troubles
//! no other:
//!
//! ```text
//! launch or adopt -> Starting -> Running -> Killing -> Stuck
//!                       |           |          |         |
//!                       +-----------+----------+---------+--> verdict, release, record
//! ```

mod environment;
mod finish;
mod plan;
mod registry;
mod start;
mod supervise;
mod verdict;

use std::{os::fd::BorrowedFd, path::PathBuf, sync::Arc};

use heddle_proto::{Mode, NodeName, daemon::Dir};
pub use registry::{Event, Handle, Registry};
pub use start::{adopt_all, launch};
use tokio::sync::Mutex;

use crate::{
    Config,
    audit::Recorder,
    cgroup::Controllers,
    ipc::{
        AsyncChannel,
        executor::{Reply, Request},
    },
    probe::Traces,
};

/// What every container's task shares.
pub struct Node {
    pub name: NodeName,
    pub config: Config,
    pub mode: Mode,
    pub controllers: Controllers,
    pub state: Dir,
    pub containers_cgroup: Option<PathBuf>,
    /// `None` without probes.
    pub traces: Option<Traces>,
    pub executor: Mutex<AsyncChannel<Request, Reply>>,
    pub recorder: Recorder,
    pub registry: Arc<Registry>,
}

impl Node {
    pub async fn ask_executor(&self, request: Request, descriptors: &[BorrowedFd<'_>]) -> Reply {
        let executor = self.executor.lock().await;
        let exchange = async {
            executor.send(&request, descriptors).await?;
            executor.receive().await
        };
        exchange.await.unwrap_or_else(|error| Err(format!("cannot reach the executor: {error}")))
    }

    /// Runs work that touches the disk on another thread, so that no decision waits for it.
    pub async fn on_disk<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Dir) -> T + Send + 'static,
    ) -> T {
        let node = Arc::clone(self);
        match tokio::task::spawn_blocking(move || work(&node.state)).await {
            Ok(result) => result,
            Err(error) => std::panic::resume_unwind(error.into_panic()),
        }
    }
}
