//! A container's life as the agent sees it. Each is one task, so that one odd container troubles
//! no other:
//!
//! ```text
//! launch -> Localizing -> Starting -> Running -> Killing -> Stuck
//!               |            |           |          |         |
//!               |            |           +----------+---------+--> Collecting
//!               |            |                                         |
//!               +------------+-----------------------------------------+--> verdict, release, record
//! ```

mod adopt;
mod confinement;
mod environment;
mod finish;
mod leftovers;
mod live_use;
mod plan;
mod program;
mod quota;
mod registry;
mod resources;
mod seat;
pub mod shell;
mod start;
mod statistics;
mod supervise;
mod verdict;
mod warm;

use std::{fs::File, io, path::PathBuf, sync::Arc, time::Instant};

pub use adopt::adopt_all;
pub use confinement::Devices;
use heddle_proto::{ContainerId, Mode, NodeName, audit::Results, daemon::Dir};
pub use leftovers::{Leftovers, sweep};
pub use live_use::measure;
pub use registry::{Event, Handle, Registry};
pub use start::{launch, refuse};
use statistics::Stage;
pub use statistics::Statistics;
pub use warm::{expire_reports, last_reports};

use crate::{
    Config,
    audit::Recorder,
    auxiliary::Services,
    cgroup::Controllers,
    depot::Depot,
    dirs::{self, Disks},
    health::Health,
    ipc::{executor::Executor, journal::Entry},
    localize::{Cache, Lease},
    logs::Logs,
    probe::Traces,
    shuffle::Shuffle,
    tenant_files::TenantFiles,
    threads::blocking,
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
    pub executor: Executor,
    pub recorder: Recorder,
    pub registry: Arc<Registry>,
    pub disks: Arc<Disks>,
    pub health: Arc<Health>,
    pub cache: Arc<Cache>,
    pub logs: Arc<Logs>,
    pub tenant_files: TenantFiles,
    pub depot: Depot,
    pub services: Services,
    /// One of those.
    pub shuffle: Arc<Shuffle>,
    pub leftovers: Leftovers,
    pub devices: Devices,
    /// `None` unless metrics are served.
    pub statistics: Option<Arc<Statistics>>,
}

/// What a container has on the node's disks, which is given back when it ends.
#[derive(Default)]
struct Holdings {
    seat: Option<seat::Seat>,
    leases: Vec<Lease>,
    devices: confinement::Claim,
    /// Its results, if an earlier agent has sent them.
    collected: Option<Results>,
}

impl Node {
    /// Notes that a stage of a launch is over. Returns when the next one begins.
    fn finish_stage(&self, stage: Stage, began: Instant) -> Instant {
        self.statistics.iter().for_each(|statistics| statistics.note_stage(stage, began));
        Instant::now()
    }

    /// Adds to a container's journal, which outlasts the agent but not the machine.
    async fn note(self: &Arc<Self>, container: ContainerId, entry: Entry) -> io::Result<()> {
        let append = move |state: &Dir| {
            entry.append_to(&File::options().append(true).open(state.at(dirs::journal(container)))?)
        };
        self.on_disk(append).await
    }

    /// Runs work that touches the disk on another thread, so that no decision waits for it.
    pub async fn on_disk<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Dir) -> T + Send + 'static,
    ) -> T {
        let node = Arc::clone(self);
        match blocking(move || work(&node.state)).await {
            Ok(result) => result,
            Err(error) => std::panic::resume_unwind(error.into_panic()),
        }
    }
}
