//! Holds the programs that a node loaded, and attaches them for one measurement at a time.

use std::collections::BTreeSet;
use std::fs;
use std::os::fd::{AsFd, OwnedFd};

use aya::maps::{HashMap, Map, MapData, MapInfo};
use aya::programs::{ProgramFd, ProgramInfo, loaded_programs};
use bytemuck::Zeroable;
use heddle_agent_ebpf::{Levels, Trace};
use heddle_tests::{Cluster, host};

use super::bpf;
use super::worker::Worker;

const HOOK: &str = "rss_stat";
/// Out of reach, so that the probes only count and can signal nobody.
const LEVELS: Levels = Levels { wake: u64::MAX, limit: u64::MAX, proof: u64::MAX, halt: u64::MAX };

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setting {
    Off,
    /// A program on `rss_stat` that only returns.
    Empty,
    /// All of Heddle's probes.
    Heddle,
}

pub struct Switch {
    ids: BTreeSet<u32>,
    probes: Vec<ProgramFd>,
    empty: OwnedFd,
    traces: HashMap<MapData, u64, [u8; size_of::<Trace>()]>,
    met_others: bool,
}

impl Switch {
    /// Stops the cluster, and with it every link to its probes.
    pub fn take_over(cluster: Cluster) -> Self {
        let ids = programs_held_by(cluster.daemon("executor"));
        let ours: Vec<_> = loaded_programs().flatten().filter(|p| ids.contains(&p.id())).collect();
        let counter = ours.iter().find(|program| is_counter(program)).expect("the node has probes");
        let is_traces = |&id: &u32| MapInfo::from_id(id).unwrap().name() == b"TRACES";
        let traces = counter.map_ids().unwrap().into_iter().flatten().find(is_traces).unwrap();
        Self {
            ids,
            probes: ours.iter().map(|program| program.fd().unwrap()).collect(),
            empty: bpf::load_empty(HOOK).unwrap(),
            traces: Map::HashMap(MapData::from_id(traces).unwrap()).try_into().unwrap(),
            met_others: false,
        }
    }

    /// Times one piece of work. In a container, Heddle's probes must count at least `uses` bytes of
    /// it, and any other setting nothing.
    pub fn time(&mut self, setting: Setting, worker: &mut Worker, uses: u64) -> f64 {
        if let Some(cgroup) = worker.cgroup {
            let fresh = Trace { levels: LEVELS, ..Trace::zeroed() };
            self.traces.insert(cgroup, bytemuck::cast::<_, [u8; _]>(fresh), 0).unwrap();
        }
        let links = self.attach(setting);
        let millis = worker.time();
        drop(links);

        if let Some(cgroup) = worker.cgroup {
            let counted = bytemuck::cast::<_, Trace>(self.traces.get(&cgroup, 0).unwrap()).peak_sum;
            let is_right = if setting == Setting::Heddle { counted >= uses } else { counted == 0 };
            assert!(is_right, "{counted} bytes were counted with the switch at {setting:?}");
        }
        self.met_others |=
            loaded_programs().flatten().any(|p| is_counter(&p) && !self.ids.contains(&p.id()));
        millis
    }

    /// Whether another node's probes have been seen on this machine.
    pub fn met_others(&self) -> bool {
        self.met_others
    }

    fn attach(&self, setting: Setting) -> Vec<OwnedFd> {
        let programs = match setting {
            Setting::Off => Vec::new(),
            Setting::Empty => vec![self.empty.as_fd()],
            Setting::Heddle => self.probes.iter().map(AsFd::as_fd).collect(),
        };
        programs.into_iter().map(|program| bpf::attach(program).unwrap()).collect()
    }
}

fn is_counter(program: &ProgramInfo) -> bool {
    program.name() == HOOK.as_bytes()
}

/// The ids of the programs that a process has a descriptor or a link for.
fn programs_held_by(pid: u32) -> BTreeSet<u32> {
    let infos = host::entries(format!("/proc/{pid}/fdinfo"));
    let infos: String = infos.iter().flat_map(fs::read_to_string).collect();
    infos.lines().filter_map(|line| line.strip_prefix("prog_id:")?.trim().parse().ok()).collect()
}
