//! The agent: the unprivileged process that talks to the scheduler and makes every decision.

mod admission;
mod calls;
mod fence;
mod idle;
mod link;
mod metrics;
mod relay;
mod renewal;
mod report;
pub mod spent;

use std::{
    future,
    path::PathBuf,
    sync::{Arc, atomic::AtomicBool},
};

use heddle_proto::{
    Mode, NodeName, Resources,
    daemon::{
        Dir,
        metrics::{Endpoint, Exporter},
    },
    v1,
};

pub use crate::uplink::Access;
use crate::{
    Config,
    audit::{Archive, Recorder},
    auxiliary::Services,
    cgroup::Controllers,
    container::{self, Leftovers, Node, Registry, Statistics},
    depot::Depot,
    dirs::{self, Disks},
    error::{Context, OsResult},
    health::Health,
    ipc::{
        Channel,
        executor::{Executor, Reply, Request},
    },
    lifeline::Lifeline,
    localize::Cache,
    logs::Logs,
    probe::Probes,
    shuffle::Shuffle,
    tenant_files::TenantFiles,
    uplink::Uplink,
};

/// What the executor has found out for its agents.
pub struct Setup {
    pub name: NodeName,
    pub config: Config,
    pub capacity: Resources,
    pub mode: Mode,
    pub controllers: Controllers,
    pub host: v1::Host,
    pub containers_cgroup: Option<PathBuf>,
    pub uplink: Access,
}

/// Returns only when the node has been alone for too long, or cannot go on. Of `probes` it may
/// use only what [`Probes::agent_descriptors`] names.
pub fn run(
    setup: &Setup,
    state: Dir,
    disks: Disks,
    executor: Channel<Request, Reply>,
    probes: Option<&Probes>,
    lifeline: Lifeline,
    metrics: Option<Endpoint>,
) -> OsResult<()> {
    let statistics = metrics.as_ref().map(|_| Arc::<Statistics>::default());
    let exporter = Exporter::start(metrics).doing("serve metrics")?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        // Transfers hold theirs for long, and must leave some for launches.
        .max_blocking_threads(256)
        .build()
        .doing("start the agent's runtime")?;
    let result = runtime.block_on(async {
        let registry = Arc::<Registry>::default();
        let (retiring, counting) = (Arc::clone(&registry), statistics.clone());
        let recorder = Recorder::start(&state.at("."), &setup.config.audit, move |sealed| {
            counting.iter().for_each(|statistics| statistics.note_end(&sealed.record));
            retiring.retire(sealed)
        });
        let executor = Executor::new(executor).doing("watch the channel to the executor")?;
        let (config, disks) = (&setup.config, Arc::new(disks));
        let files = TenantFiles::new(executor.clone());
        let uplink = Uplink::new(&setup.uplink, &state);
        let depot = Depot::new(Arc::clone(&uplink));
        let health = Health::start(Arc::clone(&disks), state.at("."), &config.health);
        let cache = Cache::open(
            Arc::clone(&disks),
            config.localize(),
            Arc::clone(&health),
            files.clone(),
            depot.clone(),
        )?;
        let (settings, audit) = (config.logs.clone(), Arc::new(Archive::new(&state.at("."))));
        let logs = Logs::start(Arc::clone(&disks), settings, files.clone(), depot.clone(), audit);
        let (name, socket) = (setup.name.clone(), setup.uplink.shuffle.as_ref());
        let shuffle = Shuffle::open(name, &config.shuffle, &disks, &uplink, socket)?;
        let node = Arc::new(Node {
            name: setup.name.clone(),
            config: setup.config.clone(),
            mode: setup.mode,
            controllers: setup.controllers,
            recorder: recorder
                .doing(format_args!("open {}", state.path().join(dirs::AUDIT).display()))?,
            state,
            containers_cgroup: setup.containers_cgroup.clone(),
            traces: probes
                .map(|probes| probes.traces.try_clone())
                .transpose()
                .doing("open the probes' map")?,
            executor,
            registry,
            disks,
            health,
            cache,
            logs,
            tenant_files: files,
            depot,
            services: Services::new(vec![Arc::clone(&shuffle) as _]),
            shuffle,
            leftovers: Leftovers::default(),
            devices: Default::default(),
            statistics,
        });
        container::adopt_all(&node).await?;
        tracing::info!("node {} is up in {} mode, with {}", setup.name, setup.mode, setup.capacity);
        node.cache.start_upkeep();
        tokio::spawn(container::sweep(Arc::clone(&node)));
        tokio::spawn(idle::shrink_when_idle(Arc::clone(&node.registry)));
        if let Some(listener) = &setup.uplink.relay {
            relay::start(listener, Arc::clone(&uplink), config.gateway)
                .doing("serve the node's socket")?;
            tokio::spawn(renewal::run(Arc::clone(&uplink)));
        }

        let hear_probes = async {
            let Some(probes) = probes else { return future::pending().await };
            let Err(error) = probes.wakes.deliver(|cgroup| node.registry.wake(cgroup)).await;
            Err(error).doing("read the probes' ring buffer")
        };
        let is_linked = AtomicBool::new(false);
        tokio::select! {
            biased;
            result = hear_probes => result,
            result = lifeline.attend(&node) => result,
            () = link::stay_connected(&node, setup, &uplink, &is_linked) => Ok(()),
            never = metrics::export(exporter, &node, probes, &is_linked) => never,
        }
    });
    runtime.shutdown_background();
    result
}
