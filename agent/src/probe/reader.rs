//! Reading what the probes know, which needs no privilege.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::Duration,
};

use aya::maps::{Array, Map, MapData, MapError, RingBuf};
use bytemuck::Zeroable;
use heddle_agent_ebpf::{Exit, HISTORY, Trace};
use heddle_proto::{
    Bytes, Signal, Timestamp,
    audit::{ExitedProcess, OutsideSignal, ProcessEnd, Sample, Sender},
};
use nix::time::ClockId;

use crate::{
    ipc::{
        executor::CgroupId,
        keeper::{Death, Observed},
    },
    monitor::Meter,
    sys::{self, bpf::TraceMap},
};

fn open<M: TryFrom<Map, Error = MapError>>(map: BorrowedFd) -> io::Result<M> {
    MapData::from_fd(map.try_clone_to_owned()?)
        .and_then(Map::from_map_data)
        .and_then(M::try_from)
        .map_err(io::Error::other)
}

/// Every container's trace. The agent's is read-only.
pub struct Traces {
    map: TraceMap,
    /// How far the kernel's count of one address space can be off.
    pub count_error: Bytes,
}

impl Traces {
    pub(super) fn new(map: OwnedFd, count_error: Bytes) -> io::Result<Self> {
        Ok(Self { map: TraceMap::new(map)?, count_error })
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { map: self.map.try_clone()?, count_error: self.count_error })
    }

    fn read(&self, cgroup: CgroupId) -> Option<Trace> {
        self.map.get(cgroup.0)
    }

    /// Forgets the evidence of an empty container, so that its next process is again its first.
    pub fn wipe(&self, cgroup: CgroupId) -> bool {
        self.read(cgroup).is_some_and(|Trace { levels, sum, inherited, dips, partial, .. }| {
            let fresh = Trace { levels, sum, inherited, dips, partial, ..Trace::zeroed() };
            self.map.replace(cgroup.0, fresh)
        })
    }

    pub fn meter(&self, cgroup: CgroupId) -> Option<Meter> {
        let trace = self.read(cgroup)?;
        Some(Meter {
            sum: Bytes(trace.sum.max(0) as u64),
            peak_single: Bytes(trace.peak_single),
            inherited: Bytes(trace.inherited),
            dips: trace.dips,
            halted: trace.halted_at != 0,
            shared: trace.shared != 0,
            partial: trace.partial != 0,
        })
    }

    pub fn observed(&self, cgroup: CgroupId) -> Option<Observed> {
        let trace = self.read(cgroup)?;
        let boot = Timestamp::now() - ClockId::CLOCK_MONOTONIC.now().ok()?.into();
        let time = |nanos| boot + Duration::from_nanos(nanos);
        let death = |exit: &Exit| (exit.pid != 0).then(|| death(exit, time));

        let mut history = trace.history[..HISTORY.min(trace.samples as usize)].to_vec();
        history.sort_by_key(|sample| sample.at);
        let mut exited: Vec<_> = trace
            .recent
            .iter()
            .chain([&trace.largest])
            .filter_map(death)
            .map(|death| death.process)
            .collect();
        exited.sort_by_key(|process| (process.end.pid, process.started));
        exited.dedup_by_key(|process| (process.end.pid, process.started));
        exited.sort_by_key(|process| process.ended);

        Some(Observed {
            sum: Bytes(trace.sum.max(0) as u64),
            peak_sum: Bytes(trace.peak_sum),
            peak_single: Bytes(trace.peak_single),
            shared: trace.shared != 0,
            partial: trace.partial != 0,
            crossed: (trace.crossed_at != 0).then(|| time(trace.crossed_at)),
            halted: (trace.halted_at != 0).then(|| time(trace.halted_at)),
            oom_victims: trace.oom_victims,
            started: trace.started,
            history: history
                .iter()
                .map(|sample| Sample { at: time(sample.at), bytes: Bytes(sample.sum) })
                .collect(),
            exited,
            first: death(&trace.first),
            struck: death(&trace.struck),
            signalled: death(&trace.signalled),
            keeper: death(&trace.keeper),
            last_signal: sender(&trace.last_signal).map(|sender| OutsideSignal {
                at: time(trace.last_signal.sent_at),
                signal: Signal(trace.last_signal.signal as i32),
                sender,
            }),
        })
    }
}

impl AsFd for Traces {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.map.as_fd()
    }
}

fn name(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or(bytes)).into_owned()
}

fn death(exit: &Exit, time: impl Fn(u64) -> Timestamp) -> Death {
    let process = ExitedProcess {
        end: ProcessEnd::new(exit.pid, exit.wait_status),
        command: name(&exit.command),
        started: time(exit.started_at),
        ended: time(exit.ended_at),
        max_resident_bytes: Bytes(exit.max_resident),
    };
    Death { process, sender: sender(&exit.sender) }
}

fn sender(sender: &heddle_agent_ebpf::Sender) -> Option<Sender> {
    (sender.sent_at != 0).then(|| Sender {
        pid: sender.pid,
        uid: sender.uid,
        login_uid: (sender.login_uid != u32::MAX).then_some(sender.login_uid),
        command: name(&sender.command),
    })
}

/// The ring buffer on which the probes name containers that need a look.
pub struct Wakes {
    ring: MapData,
    drops: OwnedFd,
}

impl Wakes {
    pub(super) fn new(ring: MapData, drops: OwnedFd) -> Self {
        Self { ring, drops }
    }

    pub(super) fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.ring.fd().as_fd(), self.drops.as_fd()]
    }

    /// How many names have found the ring full.
    pub fn dropped(&self) -> io::Result<u64> {
        open::<Array<MapData, u64>>(self.drops.as_fd())?.get(&0, 0).map_err(io::Error::other)
    }

    /// Calls `wake` for each container that is named, and with `None` when the ring has overflowed
    /// and any container may have been. It ends only if the ring cannot be read.
    pub async fn deliver(
        &self,
        wake: impl Fn(Option<CgroupId>),
    ) -> io::Result<std::convert::Infallible> {
        let mut ring: RingBuf<MapData> = open(self.ring.fd().as_fd())?;
        let bell = sys::register(self.ring.fd().as_fd().try_clone_to_owned()?)?;
        let drops: Array<MapData, u64> = open(self.drops.as_fd())?;
        let mut known_drops = 0;
        loop {
            let mut ready = bell.readable().await?;
            while let Some(item) = ring.next() {
                wake(item.first_chunk().map(|id| CgroupId(u64::from_ne_bytes(*id))));
            }
            ready.clear_ready();
            let dropped = drops.get(&0, 0).map_err(io::Error::other)?;
            if dropped != known_drops {
                tracing::warn!(dropped, "the probes' ring overflowed; looking at every container");
                known_drops = dropped;
                wake(None);
            }
        }
    }
}
