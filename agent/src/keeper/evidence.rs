//! Gathers what the record will show: the container at the decision, and its final counters.

use heddle_proto::{
    Bytes,
    audit::{CpuUse, MemoryUse, Process},
};
use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};

use super::{
    census::{self, HostPids, Member},
    gauge::{self, Gauge},
};
use crate::{cgroup::Cgroup, ipc::keeper::Outcome, probe::Traces};

const MAX_LISTED: usize = 20;

/// The keeper's sources of evidence.
pub struct Witness<'a> {
    pub cgroup: Option<&'a Cgroup>,
    pub traces: Option<&'a Traces>,
    pub host_pids: HostPids,
}

impl Witness<'_> {
    /// Notes the container as it stands. A signal waits for this, so it reuses a confirmed reading
    /// if there is one, and apportions memory only where the probes have seen pages shared.
    pub fn capture(&self, gauge: &mut Gauge, outcome: &mut Outcome) {
        let members = gauge.confirmed.take().unwrap_or_else(|| {
            let unshared = gauge.meter().is_some_and(|meter| !meter.shared && !meter.partial);
            if unshared { census::take() } else { gauge::apportioned(census::take()) }
        });
        let total = |size: fn(&Member) -> Bytes| members.iter().map(size).sum();
        let mut memory = self.cgroup.and_then(Cgroup::memory).unwrap_or_else(|| MemoryUse {
            usage_bytes: gauge::usage(&members),
            anonymous_bytes: total(|member| member.memory.anonymous),
            shared_bytes: total(|member| member.memory.shared),
            file_bytes: total(|member| member.memory.file),
            ..MemoryUse::default()
        });
        memory.virtual_bytes = total(|member| member.virtual_size);
        gauge.note(memory.usage_bytes);
        outcome.evidence.memory = Some(memory);
        outcome.evidence.process_count = members.len() as u32;
        outcome.evidence.processes = self.list(members);
    }

    /// The largest of `members`, largest first.
    pub fn list(&self, mut members: Vec<Member>) -> Vec<Process> {
        members.sort_by_key(|member| std::cmp::Reverse(member.memory.usage()));
        let describe = |member: &Member| Process {
            pid: self.host_pids.of(member.pid()),
            parent: (member.parent as u32 != std::process::id())
                .then(|| self.host_pids.of(member.parent)),
            command: member.command(),
            state: member.state,
            memory_bytes: member.memory.usage(),
        };
        members.iter().map(describe).filter(|process| process.pid != 0).take(MAX_LISTED).collect()
    }

    /// Reads the counters of a container that is now empty, before its cgroup is removed.
    pub fn conclude(&self, mut gauge: Gauge, outcome: &mut Outcome) {
        outcome.oom = self.cgroup.and_then(Cgroup::oom_events).unwrap_or_default();
        // The OOM killer gave no chance to look, but files in tmpfs are still there to be counted.
        let has_files = || {
            self.cgroup.and_then(Cgroup::memory).is_some_and(|left| left.shared_bytes > Bytes(0))
        };
        if outcome.oom.kills > 0 && outcome.evidence.memory.is_none() && has_files() {
            self.capture(&mut gauge, outcome);
        }
        let evidence = &mut outcome.evidence;
        evidence.cpu = self.cgroup.and_then(Cgroup::cpu).or_else(cpu_of_children);
        evidence.pressure = self.cgroup.and_then(Cgroup::pressure);
        evidence.pids_refused = self.cgroup.and_then(Cgroup::pids_refused).unwrap_or(0);
        evidence.history = gauge.history;
        outcome.highest_reading = gauge.highest;
        outcome.last_within_limit = gauge.last_within_limit;
        outcome.timeline.threshold_crossed = gauge.first_over_limit;
        outcome.observed = self
            .traces
            .zip(self.cgroup)
            .and_then(|(traces, cgroup)| traces.observed(cgroup.id().ok()?));
    }
}

fn cpu_of_children() -> Option<CpuUse> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).ok()?;
    Some(CpuUse {
        user_micros: usage.user_time().num_microseconds() as u64,
        system_micros: usage.system_time().num_microseconds() as u64,
        throttled_micros: None,
    })
}
