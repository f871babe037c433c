//! Drives the real core with simulated nodes, masters and clients, through every kind of fault.
//!
//! `HEDDLE_SEEDS=FROM..TO` chooses the seeds, and `HEDDLE_TRACE=1` prints every event.

mod audit;
mod faults;
mod machine;
mod network;
mod tenants;

use std::{
    collections::VecDeque,
    env,
    sync::{Arc, LazyLock},
    thread,
};

use heddle_proto::v1::scheduler_message::Kind as Order;

use super::{disk::Disk, *};
use machine::{History, Machine};
use tenants::Master;

/// Those of queue `x`, in MiB, under each of the settings that reloads switch between.
const CEILINGS: [u64; 2] = [1280, 1024];

static SETTINGS: LazyLock<[Arc<Config>; 2]> = LazyLock::new(|| {
    [("drf", CEILINGS[0], 30), ("fifo", CEILINGS[1], 20)].map(|(order, ceiling, share)| {
        let settings = format!(
            "lease = '4s'
            node_timeout = '4s'
            node_patience = '8s'
            masters = {{ master_timeout = '3s', grant_timeout = '2s', exit_timeout = '1s' }}
            quarantine = {{ failures = 1, duration = '3s' }}
            placement = {{ node_delay = '200ms', rack_delay = '200ms', reserve_after = '400ms' }}
            preemption = {{ enabled = true, grace = '400ms' }}
            [queues]
            x = {{ guarantee = '{share}%', ceiling.memory = '{ceiling}M', masters_share = '25%' }}
            y = {{ guarantee = '70%', order = '{order}', max_running = 4 }}"
        );
        Arc::new(toml::from_str(&settings).unwrap())
    })
});

/// An application, and the container that its master is in.
type MasterId = (ApplicationId, Option<ContainerId>);

/// An event's effects, each output bound to the stream that was open for it at the time.
struct Batch {
    writes: Vec<Write>,
    outputs: Vec<(Option<u64>, Output)>,
}

struct World {
    rng: fastrand::Rng,
    now: Timestamp,
    settings: usize,
    cluster: Cluster,
    disk: Disk,
    uncommitted: VecDeque<Batch>,
    /// Writes that wait to share a commit.
    notes: Vec<Write>,
    machines: Vec<Machine>,
    masters: BTreeMap<MasterId, Master>,
    /// The stream that the scheduler has open for each master.
    listening: BTreeMap<ApplicationId, u64>,
    streams: u64,
    /// Applications whose clients no longer renew their leases.
    deserted: BTreeSet<ApplicationId>,
    history: History,
    /// What queue `x` held after the last event.
    in_x: Option<Bytes>,
    /// One user submits graphs and sessions, and nothing else.
    favours_graphs: bool,
    has_recycled: bool,
    is_calm: bool,
    is_traced: bool,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut disk = Disk::default();
        let sizes =
            [("a", size(512, 4)), ("b", size(1024, 6)), ("c", size(768, 8)), ("d", size(256, 2))];
        Self {
            rng: fastrand::Rng::with_seed(seed),
            now: START,
            settings: 0,
            cluster: Cluster::new(&SETTINGS[0], disk.restart(), START),
            disk,
            uncommitted: VecDeque::new(),
            notes: Vec::new(),
            machines: sizes.map(|(name, capacity)| Machine::new(name, capacity)).into(),
            masters: BTreeMap::new(),
            listening: BTreeMap::new(),
            streams: 0,
            deserted: BTreeSet::new(),
            history: History::default(),
            in_x: None,
            favours_graphs: seed % 4 == 3,
            has_recycled: false,
            is_calm: false,
            is_traced: env::var_os("HEDDLE_TRACE").is_some(),
        }
    }

    /// Returns whether the event was accepted.
    fn handle(&mut self, event: Event) -> bool {
        let is_routine =
            matches!(event, Event::Tick | Event::Renew(_) | Event::Node(_, Report::Heartbeat));
        if self.is_traced && !is_routine {
            println!("{:?} {event:?}", self.now.since(START));
        }
        self.now.0 += 1;
        let Ok(Effects { writes, outputs, .. }) = self.cluster.handle(self.now, event) else {
            return false;
        };
        if is_routine && writes.is_empty() && outputs.is_empty() {
            return true;
        }
        if self.is_traced {
            writes.iter().for_each(|write| println!("    write {write:?}"));
            outputs.iter().for_each(|output| println!("    output {output:?}"));
        }
        let outputs = outputs.into_iter().map(|output| (self.bind(&output), output)).collect();
        self.uncommitted.push_back(Batch { writes, outputs });
        self.audit();
        true
    }

    fn bind(&mut self, output: &Output) -> Option<u64> {
        let machine =
            |name: &NodeName| self.machines.iter().position(|it| it.name == name.as_str()).unwrap();
        match output {
            Output::Send(name, _) => self.machines[machine(name)].stream,
            Output::Dismiss(name) => {
                let n = machine(name);
                self.machines[n].cut();
                None
            }
            Output::Master(id, _) => self.listening.get(id).copied(),
            Output::DismissMaster(id) => self.listening.remove(id),
            Output::Show(..) => None,
        }
    }

    /// Makes some events' writes durable, and lets their outputs go.
    fn commit(&mut self, most: usize) {
        for _ in 0..most.min(self.uncommitted.len()) {
            let Batch { writes, outputs } = self.uncommitted.pop_front().unwrap();
            let must_be_durable = writes.iter().any(|write| !matches!(write, Write::Noted(_)));
            self.notes.extend(writes);
            if must_be_durable {
                self.notes.drain(..).for_each(|write| self.disk.apply(write));
            }
            for (stream, output) in outputs.into_iter().filter(|(stream, _)| stream.is_some()) {
                let master = self.masters.values_mut().find(|master| master.stream == stream);
                match (output, master) {
                    (Output::Send(_, order), _) => {
                        let order = order.sign(sign);
                        self.audit_order(&order);
                        let machine = self.machines.iter_mut().find(|it| it.stream == stream);
                        machine.into_iter().for_each(|it| it.inbox.push_back(order.clone()));
                    }
                    (Output::Master(_, told), Some(master)) => {
                        master.inbox.push_back(told.sign(|id, _| id.into()))
                    }
                    (Output::DismissMaster(_), Some(master)) => master.stream = None,
                    _ => {}
                }
            }
        }
    }

    /// `kill -9`: whatever was not durable is gone.
    fn restart(&mut self) {
        if self.is_traced {
            println!("restart, losing {} events", self.uncommitted.len());
        }
        self.uncommitted.clear();
        self.notes.clear();
        self.listening.clear();
        self.machines.iter_mut().for_each(Machine::cut);
        self.masters.values_mut().for_each(|master| master.stream = None);
        self.cluster = Cluster::new(&SETTINGS[self.settings], self.disk.restart(), self.now);
        self.in_x = None;
    }
}

/// Names the seed if it is dropped by a panic.
struct Seed(u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("to repeat this failure, set HEDDLE_SEEDS={}..{}", self.0, self.0 + 1);
        }
    }
}

/// Returns what was seen, such as the causes that containers ended with. Low seeds are short, and so
/// are quick.
fn simulate(seed: Seed) -> BTreeSet<String> {
    let mut world = World::new(seed.0);
    (0..world.machines.len()).for_each(|n| world.dial(n));
    (0..20 + seed.0 % 1500 / 5).for_each(|_| world.step());
    world.heal();
    world.audit_the_end();
    let World { disk, has_recycled, .. } = &world;
    let causes = disk.records.values().map(|record| record.cause.to_string());
    let results = disk.jobs.values().flat_map(|past| &past.results);
    let outcomes = results.map(|result| format!("{:?}", result.outcome()));
    let graphs = disk.applications.values().filter(|(it, _)| it.request.kind.graph().is_some());
    let graphs = graphs.map(|(it, _)| format!("a {:?} graph", it.state()));
    causes.chain(outcomes).chain(graphs).chain(has_recycled.then(|| "recycling".into())).collect()
}

#[test]
fn the_books_balance_through_any_faults_and_afterwards_everything_ends() {
    let seeds = env::var("HEDDLE_SEEDS").unwrap_or("0..200".into());
    let (from, to) = seeds.split_once("..").expect("HEDDLE_SEEDS is FROM..TO");
    let seeds = from.parse::<u64>().unwrap()..to.parse().unwrap();
    let seen: BTreeSet<_> = seeds.clone().map(Seed).flat_map(simulate).collect();

    use Cause::{ApplicationFinished, MasterRequest, NodeLost, Preempted, Released, UserRequest};
    let causes = [ApplicationFinished, MasterRequest, NodeLost, Preempted, Released, UserRequest];
    let others =
        ["OutputLost", "a Finished graph", "a Killed graph", "recycling"].map(String::from);
    for due in causes.map(|cause| cause.to_string()).into_iter().chain(others) {
        assert!(seen.contains(&due) || seeds.clone().count() < 200, "never seen: {due}");
    }
}
