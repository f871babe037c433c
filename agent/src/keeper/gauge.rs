//! Measures a container's memory, as exactly as the question needs and no more.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use heddle_agent_ebpf::{HISTORY, is_step};
use heddle_proto::{
    Bytes, Timestamp,
    audit::{CpuUse, Sample},
};
use nix::time::ClockId;

use super::census::{self, Identity, Member};
use crate::{
    cgroup::{Cgroup, Counters},
    ipc::{
        executor::CgroupId,
        keeper::{Question, Reading},
    },
    monitor::Meter,
    probe::Traces,
};

/// How long to wait for every member to stop. The reading is sound without that, but lower.
const FREEZE_PATIENCE: Duration = Duration::from_millis(3);
/// An exact reading is taken at least this often, for whatever the bound overlooks.
const BASELINE_LIFE: Duration = Duration::from_secs(5);

pub struct Gauge<'a> {
    limit: Bytes,
    cgroup: Option<&'a Cgroup>,
    traces: Option<(&'a Traces, CgroupId)>,
    /// The latest estimate, and the CPU time that the container had used before it.
    last: Option<(Bytes, CpuUse)>,
    baseline: Option<Baseline>,
    /// The members as the latest reading found them, if it was over its threshold.
    pub confirmed: Option<Vec<Member>>,
    pub highest: Bytes,
    /// The most address space that a reading found.
    pub widest: Bytes,
    pub history: Vec<Sample>,
    pub last_within_limit: Option<Timestamp>,
    pub first_over_limit: Option<Timestamp>,
}

/// An exact reading, and what later ones can cheaply be compared with.
struct Baseline {
    at: Instant,
    usage: Bytes,
    /// Each member's fault count and resident size.
    marks: HashMap<Identity, (u64, Bytes)>,
}

impl Baseline {
    fn new(resident: &[Member], usage: Bytes) -> Self {
        let marks =
            resident.iter().map(|member| (member.identity, (member.faults, member.memory.usage())));
        Self { at: Instant::now(), usage, marks: marks.collect() }
    }

    /// Usage grows only by pages that become resident, or by faults that copy a shared page.
    fn upper_bound(&self, resident: &[Member], page: u64) -> Bytes {
        let growth = |member: &Member| {
            let (faults, size) = self.marks.get(&member.identity).copied().unwrap_or_default();
            member.memory.usage().saturating_sub(size)
                + Bytes(member.faults.saturating_sub(faults).saturating_mul(page))
        };
        (self.usage + resident.iter().map(growth).sum()).min(usage(resident))
    }
}

pub fn usage(members: &[Member]) -> Bytes {
    members.iter().map(|member| member.memory.usage()).sum()
}

pub fn apportioned(mut members: Vec<Member>) -> Vec<Member> {
    members.iter_mut().for_each(Member::apportion);
    members
}

/// Shares shift while sharers come and go, so one pass can count a page twice. The lesser of each
/// member's two readings cannot exceed its share at the moment between them.
fn settle(earlier: &[Member], mut later: Vec<Member>) -> Vec<Member> {
    let earlier: HashMap<_, _> =
        earlier.iter().map(|member| (member.identity, member.memory)).collect();
    for member in &mut later {
        let before = earlier.get(&member.identity).copied().unwrap_or_default();
        member.memory = std::cmp::min_by_key(before, member.memory, |memory| memory.usage());
    }
    later
}

impl<'a> Gauge<'a> {
    pub fn new(
        limit: Bytes,
        cgroup: Option<&'a Cgroup>,
        traces: Option<(&'a Traces, CgroupId)>,
    ) -> Self {
        Self {
            limit,
            cgroup,
            traces,
            last: None,
            baseline: None,
            confirmed: None,
            highest: Bytes(0),
            widest: Bytes(0),
            history: Vec::new(),
            last_within_limit: None,
            first_over_limit: None,
        }
    }

    /// For the start of another task.
    pub fn forget(&mut self) {
        *self = Self::new(self.limit, self.cgroup, self.traces);
    }

    pub fn measure(&mut self, question: Question) -> Reading {
        let began = Timestamp::now();
        self.confirmed = None;
        let usage = match self.cgroup.and_then(Cgroup::memory) {
            Some(charged) => self.note(charged.usage_bytes),
            None => self.estimate_unless_idle(question),
        };
        if usage <= self.limit {
            self.last_within_limit = Some(began);
        } else {
            self.first_over_limit.get_or_insert(began);
        }
        let (virtual_total, virtual_settled) =
            question.virtual_poll.map(address_space).unwrap_or_default();
        self.widest = self.widest.max(virtual_total);
        Reading { usage, virtual_total, virtual_settled }
    }

    pub fn meter(&self) -> Option<Meter> {
        self.traces.and_then(|(traces, cgroup)| traces.meter(cgroup))
    }

    /// Growing takes CPU time, so a container that has had none needs no census.
    fn estimate_unless_idle(&mut self, question: Question) -> Bytes {
        let cpu = self.cgroup.and_then(|cgroup| Counters::new(cgroup).cpu());
        let unchanged = self.last.filter(|&(usage, then)| {
            question.routine && Some(then) == cpu && usage <= question.threshold
        });
        let usage = unchanged.map_or_else(|| self.estimate(question.threshold), |(usage, _)| usage);
        self.last = cpu.map(|cpu| (usage, cpu));
        usage
    }

    /// The members, if their resident sizes alone prove that they are over `threshold`. Pages that
    /// an address space has gained since its fork are its own, so no two can count the same one.
    fn prove_over(&self, threshold: Bytes) -> Option<Vec<Member>> {
        // Where much is shared, the record needs each process's true share.
        let meter = self
            .meter()
            .filter(|meter| !meter.partial && !meter.shared && meter.sum > threshold)?;
        let members = census::take();
        // The census may hold a fork that the probes have yet to see, and the sum shared memory.
        let counted = meter.sum.min(members.iter().map(|member| member.memory.anonymous).sum());
        // Each count may be off, both at the fork and now.
        let doubt = self.traces?.0.count_error.times(2.0 * members.len() as f64);
        (counted.saturating_sub(meter.inherited + doubt) > threshold).then_some(members)
    }

    /// An upper bound if that is within `threshold`, and otherwise a confirmed reading.
    fn estimate(&mut self, threshold: Bytes) -> Bytes {
        if let Some(members) = self.prove_over(threshold) {
            return self.conclude(members, threshold);
        }
        let resident = census::take();
        if let Some(baseline) =
            self.baseline.as_ref().filter(|baseline| baseline.at.elapsed() < BASELINE_LIFE)
        {
            let bound = baseline.upper_bound(&resident, procfs::page_size());
            let new_peak = self.highest + Bytes(self.highest.0 / 32).max(Bytes::mib(1));
            let has_fallen =
                bound < baseline.usage && is_step(baseline.usage.0, bound.0, self.highest.0);
            if bound <= threshold.min(new_peak) && !has_fallen {
                return bound;
            }
        }
        let mut members = apportioned(resident.clone());
        if usage(&members) > threshold {
            members = self.prove_over(threshold).unwrap_or_else(|| self.confirm(&members));
        }
        let usage = self.conclude(members, threshold);
        self.baseline = Some(Baseline::new(&resident, usage));
        usage
    }

    fn conclude(&mut self, members: Vec<Member>, threshold: Bytes) -> Bytes {
        let usage = self.note(usage(&members));
        self.confirmed = (usage > threshold).then_some(members);
        usage
    }

    /// Reads again with the cgroup frozen, which holds the shares still and also halts the growth.
    fn confirm(&self, first: &[Member]) -> Vec<Member> {
        let read_again = |frozen: bool| {
            let second = apportioned(census::take());
            if frozen { second } else { settle(first, second) }
        };
        self.cgroup.map_or_else(
            || read_again(false),
            |cgroup| cgroup.while_frozen(FREEZE_PATIENCE, read_again),
        )
    }

    /// Keeps an exact reading for the record.
    pub fn note(&mut self, usage: Bytes) -> Bytes {
        self.highest = self.highest.max(usage);
        if self.history.last().is_none_or(|last| is_step(last.bytes.0, usage.0, self.highest.0)) {
            if self.history.len() == HISTORY {
                self.history.remove(0);
            }
            self.history.push(Sample { at: Timestamp::now(), bytes: usage });
        }
        usage
    }
}

/// The address space of all members, and of those that are older than `poll`.
fn address_space(poll: Duration) -> (Bytes, Bytes) {
    let members = census::take();
    let uptime = ClockId::CLOCK_BOOTTIME.now().map(Duration::from).unwrap_or_default();
    let settled = members.iter().filter(|member| member.started() + poll <= uptime);
    (
        members.iter().map(|member| member.virtual_size).sum(),
        settled.map(|member| member.virtual_size).sum(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(pid: i32, anonymous_mib: u64, faults: u64) -> Member {
        let mut member = Member::default();
        (member.identity, member.faults, member.memory.anonymous) =
            ((pid, 0), faults, Bytes::mib(anonymous_mib));
        member
    }

    #[test]
    fn the_bound_allows_for_every_way_of_growing() {
        let baseline = Baseline::new(&[member(2, 100, 0), member(3, 100, 0)], Bytes::mib(100));
        let bound = |members: &[Member]| baseline.upper_bound(members, 4096);
        assert_eq!(bound(&[member(2, 100, 0), member(3, 100, 0)]), Bytes::mib(100), "idle sharers");
        assert_eq!(
            bound(&[member(2, 100, 0), member(3, 100, 2560)]),
            Bytes::mib(110),
            "copy on write"
        );
        assert_eq!(bound(&[member(2, 130, 0), member(3, 100, 0)]), Bytes::mib(130), "huge pages");
        assert_eq!(
            bound(&[member(2, 100, 0), member(3, 100, 0), member(4, 7, 0)]),
            Bytes::mib(107),
            "a newcomer"
        );
        assert_eq!(bound(&[member(2, 20, 9999)]), Bytes::mib(20), "never above what is resident");
    }

    #[test]
    fn a_sharer_that_leaves_in_mid_reading_is_not_counted_twice() {
        // Two share 100 MiB. The first is read at half, exits, and the second is then read at all.
        let skewed = [member(2, 50, 0), member(3, 100, 0)];
        assert_eq!(usage(&settle(&skewed, vec![member(3, 100, 0)])), Bytes::mib(100));
    }
}
