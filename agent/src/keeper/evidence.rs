//! Gathers what the record will show: the container at the decision, and its final counters.

use std::time::{Duration, Instant};

use heddle_proto::{
    Bytes, Timestamp,
    audit::{CpuUse, MemoryUse, Process},
};
use nix::{
    sys::{
        resource::{UsageWho, getrusage},
        time::TimeValLike,
    },
    time::clock_getcpuclockid,
    unistd::Pid,
};

use super::{
    baseline::{Baseline, Totals},
    census::{self, HostPids, Member},
    gauge::{self, Gauge},
};
use crate::{
    cgroup::{Cgroup, Counters},
    ipc::{
        executor::CgroupId,
        keeper::{Glance, Observed, Outcome},
    },
    probe::Traces,
};

/// Pressure is slow to read, so a task's may include this much time from before it.
const PRESSURE_AGE: Duration = Duration::from_millis(20);
const MAX_LISTED: usize = 20;

/// The keeper's sources of evidence.
pub struct Witness<'a> {
    pub cgroup: Option<&'a Cgroup>,
    pub traces: Option<(&'a Traces, CgroupId)>,
    pub host_pids: HostPids,
    counters: Option<Counters<'a>>,
    before: Baseline,
    pressure_read: Option<Instant>,
}

/// What one task has used.
pub struct Usage {
    pub peak: Bytes,
    /// The most that it is certain to have held.
    pub proven: Bytes,
    pub cpu_micros: u64,
    /// The probes or the OOM killer struck it, whatever its exit code.
    pub is_condemned: bool,
}

impl<'a> Witness<'a> {
    pub fn new(
        cgroup: Option<&'a Cgroup>,
        traces: Option<&'a Traces>,
        host_pids: HostPids,
    ) -> Self {
        let traces = traces.zip(cgroup.and_then(|cgroup| cgroup.id().ok()));
        let (counters, before) = (cgroup.map(Counters::new), Baseline::default());
        Self { cgroup, traces, host_pids, counters, before, pressure_read: None }
    }

    /// From now on, all evidence leaves out what came before.
    pub fn begin_task(&mut self, worker: Option<Pid>) {
        let mut totals = Totals { pressure: self.before.totals.pressure, ..self.totals(worker) };
        if self.pressure_read.is_none_or(|read| read.elapsed() > PRESSURE_AGE) {
            totals.pressure = self.counters.as_ref().and_then(Counters::pressure);
            self.pressure_read = Some(Instant::now());
        }
        // Only while the container is empty can its trace be replaced without losing a count.
        let is_wiped = |(traces, cgroup): &(&Traces, _)| worker.is_none() && traces.wipe(*cgroup);
        let traces = self.traces.filter(|traces| !is_wiped(traces));
        let seen = traces.and_then(|(traces, cgroup)| traces.observed(cgroup));
        self.before = Baseline::new(totals, seen);
    }

    /// Undoes [`Self::begin_task`], as far as it can be.
    pub fn recall_all(&mut self) {
        self.before = Baseline::default();
    }

    fn totals(&self, worker: Option<Pid>) -> Totals {
        let counters = self.counters.as_ref();
        Totals {
            cpu: counters.and_then(Counters::cpu).or_else(|| cpu_of_children(worker)),
            oom: counters.and_then(Counters::oom_events).unwrap_or_default(),
            pids_refused: counters.and_then(Counters::pids_refused).unwrap_or(0),
            pressure: None,
        }
    }

    fn observed(&self) -> Option<Observed> {
        let (traces, cgroup) = self.traces?;
        traces.observed(cgroup).map(|seen| self.before.leave_out_of(seen))
    }

    pub fn usage(&self, gauge: &Gauge, worker: Option<Pid>) -> Usage {
        let totals = self.totals(worker).since(self.before.totals);
        let seen = self.observed().unwrap_or_default();
        let proven = gauge.highest.max(seen.peak_single);
        Usage {
            peak: if seen.shared || seen.partial { proven } else { proven.max(seen.peak_sum) },
            proven,
            cpu_micros: totals.cpu.map_or(0, |cpu| cpu.user_micros + cpu.system_micros),
            is_condemned: seen.halted.is_some() || totals.oom.kills > 0,
        }
    }

    /// It takes the cheapest figure that is sound, and leaves the record as it was.
    pub fn glance(&self, gauge: &Gauge) -> Glance {
        let (at, cpu) = (Timestamp::now(), self.counters.as_ref().and_then(Counters::cpu));
        let charged = self.cgroup.and_then(Cgroup::memory).map(|memory| memory.usage_bytes);
        let counted = || gauge.meter().filter(|it| !it.shared && !it.partial).map(|it| it.sum);
        let read = || gauge::usage(&gauge::apportioned(census::take()));
        let memory = charged.or_else(counted).unwrap_or_else(read);
        Glance { at, memory, cpu_micros: cpu.map(|cpu| cpu.user_micros + cpu.system_micros) }
    }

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
        let pressure = self.counters.as_ref().and_then(Counters::pressure);
        let totals = Totals { pressure, ..self.totals(None) }.since(self.before.totals);
        outcome.oom = totals.oom;
        // The OOM killer gave no chance to look, but files in tmpfs are still there to be counted.
        let has_files = || {
            self.cgroup.and_then(Cgroup::memory).is_some_and(|left| left.shared_bytes > Bytes(0))
        };
        if outcome.oom.kills > 0 && outcome.evidence.memory.is_none() && has_files() {
            self.capture(&mut gauge, outcome);
        }
        let evidence = &mut outcome.evidence;
        (evidence.cpu, evidence.pressure) = (totals.cpu, totals.pressure);
        evidence.pids_refused = totals.pids_refused;
        evidence.history = gauge.history;
        outcome.highest_reading = gauge.highest;
        outcome.last_within_limit = gauge.last_within_limit;
        outcome.timeline.threshold_crossed = gauge.first_over_limit;
        outcome.observed = self.observed();
    }
}

/// Those that were reaped, and a worker that lives.
fn cpu_of_children(worker: Option<Pid>) -> Option<CpuUse> {
    let live = worker.and_then(|pid| clock_getcpuclockid(pid).ok()?.now().ok());
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).ok()?;
    Some(CpuUse {
        user_micros: (usage.user_time().num_microseconds()
            + live.map_or(0, |it| it.num_microseconds())) as u64,
        system_micros: usage.system_time().num_microseconds() as u64,
        throttled_micros: None,
    })
}
