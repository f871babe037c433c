//! The executor's hold on the probes: it loads them, and says which cgroups they police.

use std::{
    collections::HashSet,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::{Duration, Instant},
};

use aya::{
    Btf, Ebpf, EbpfLoader,
    maps::{HashMap, Map, MapData},
    programs::BtfTracePoint,
};
use bytemuck::Zeroable;
use heddle_agent_ebpf::{Levels, Trace};

use super::{Traces, Wakes, layout};
use crate::{
    error::{Context, OsError, OsResult},
    ipc::executor::{CgroupId, Limits},
    sys::bpf::{self, Plain},
};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../agent-ebpf/probes.o");

/// `rss_stat` costs every page fault on the host a little, so a node this idle does without it.
const DETACH_AFTER: Duration = Duration::from_secs(60);

pub struct Probes {
    pub traces: Traces,
    /// Writable, since a keeper wipes its container's between tasks.
    pub keepers_traces: Traces,
    pub wakes: Wakes,
    writable_traces: HashMap<MapData, u64, Plain<Trace>>,
    process_links: Vec<OwnedFd>,
    memory_program: OwnedFd,
    memory_link: Option<OwnedFd>,
    policed: HashSet<CgroupId>,
    last_release: Instant,
}

impl Probes {
    pub fn load() -> OsResult<Self> {
        let layout = Plain(layout::of_running_kernel()?);
        let btf = Btf::from_sys_fs().doing("read the kernel's BTF")?;
        let mut object = EbpfLoader::new()
            .btf(Some(&btf))
            .override_global("LAYOUT", &layout, true)
            .load(OBJECT)
            .doing("load the probes")?;

        let process_links = [
            "sched_process_fork",
            "sched_process_exit",
            "signal_generate",
            "signal_deliver",
            "mark_victim",
        ]
        .into_iter()
        .map(|hook| {
            bpf::attach(load_program(&mut object, hook, &btf)?.as_fd())
                .doing(format_args!("attach to {hook}"))
        })
        .collect::<OsResult<_>>()?;
        let memory_program = load_program(&mut object, "rss_stat", &btf)?;

        let traces = take_map(&mut object, "TRACES")?;
        let count_error = layout::count_error()?;
        let open = |map| Traces::new(map, count_error);
        let writable = traces.fd().as_fd().try_clone_to_owned();
        Ok(Self {
            traces: open(read_only(&traces)?).doing("open the probes' map")?,
            keepers_traces: writable.and_then(open).doing("open the probes' map")?,
            wakes: Wakes::new(
                take_map(&mut object, "WAKES")?,
                read_only(&take_map(&mut object, "DROPS")?)?,
            ),
            writable_traces: Map::HashMap(traces).try_into().doing("open the probes' map")?,
            process_links,
            memory_program,
            memory_link: None,
            policed: HashSet::new(),
            last_release: Instant::now(),
        })
    }

    /// Starts to follow a cgroup. One that `has_members` already can only be counted in part.
    pub fn police(
        &mut self,
        cgroup: CgroupId,
        limits: &Limits,
        halt: bool,
        has_members: bool,
    ) -> OsResult<()> {
        if self.policed.contains(&cgroup) {
            return Ok(());
        }
        if self.memory_link.is_none() {
            self.memory_link =
                Some(bpf::attach(self.memory_program.as_fd()).doing("attach to rss_stat")?);
        }
        let error = self.traces.count_error;
        let levels = Levels {
            wake: limits.first_threshold.saturating_sub(error).0,
            limit: limits.memory.0,
            proof: (limits.memory + error).0,
            halt: if halt { (limits.ceiling() + error).0 } else { u64::MAX },
        };
        let trace = Trace { levels, partial: has_members.into(), ..Trace::zeroed() };
        self.writable_traces
            .insert(cgroup.0, Plain(trace), 0)
            .doing("register a container with the probes")?;
        self.policed.insert(cgroup);
        Ok(())
    }

    pub fn release(&mut self, cgroup: CgroupId) {
        if self.policed.remove(&cgroup) {
            let _ = self.writable_traces.remove(&cgroup.0);
            self.last_release = Instant::now();
        }
    }

    /// Detaches `rss_stat` if it is time. Otherwise returns how long until it is, if ever.
    pub fn detach_when_idle(&mut self) -> Option<Duration> {
        if self.memory_link.is_none() || !self.policed.is_empty() {
            return None;
        }
        let left = DETACH_AFTER.checked_sub(self.last_release.elapsed());
        if left.is_none() {
            self.memory_link = None;
        }
        left
    }

    /// What a keeper holds, so that the probes outlive the daemons with nothing pinned.
    pub fn keeper_descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let links = self.process_links.iter().chain(&self.memory_link).map(OwnedFd::as_fd);
        links.chain([self.keepers_traces.as_fd()])
    }

    /// What the agent holds. None of it can change whom a probe may kill.
    pub fn agent_descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.wakes.descriptors().into_iter().chain([self.traces.as_fd()])
    }
}

fn load_program(object: &mut Ebpf, hook: &str, btf: &Btf) -> OsResult<OwnedFd> {
    let action = format!("load the probe on {hook}");
    let program = object.program_mut(hook).ok_or_else(|| OsError::new(&action, "it is missing"))?;
    let program: &mut BtfTracePoint = program.try_into().doing(&action)?;
    program.load(hook, btf).doing(&action)?;
    program.fd().doing(&action)?.as_fd().try_clone_to_owned().doing(&action)
}

fn take_map(object: &mut Ebpf, name: &str) -> OsResult<MapData> {
    match object.take_map(name) {
        Some(Map::HashMap(map) | Map::Array(map) | Map::RingBuf(map)) => Ok(map),
        _ => Err(OsError::new(format!("open the map {name}"), "it is missing")),
    }
}

fn read_only(map: &MapData) -> OsResult<OwnedFd> {
    const ACTION: &str = "reopen a map for reading";
    bpf::open_map_read_only(map.info().doing(ACTION)?.id()).doing(ACTION)
}
