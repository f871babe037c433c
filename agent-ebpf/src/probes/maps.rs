//! The probes' state.
//!
//! Other CPUs may hold the same values at the same time. Whatever decides a verdict is changed
//! atomically; the rest is evidence, which a lost update can only make a little older.

use aya_ebpf::{
    bindings::BPF_F_NO_PREALLOC,
    macros::map,
    maps::{Array, HashMap, LruHashMap, PerCpuArray, RingBuf},
};
use heddle_agent_ebpf::{Sender, Trace};

use crate::kernel::{AddressSpace, fetch_add};

const MAX_CONTAINERS: u32 = 16_384;

/// The containers, by cgroup id. Only the executor adds to it, so only it chooses whom to police.
#[map]
static TRACES: HashMap<u64, Trace> = HashMap::with_max_entries(MAX_CONTAINERS, BPF_F_NO_PREALLOC);

/// What each address space has added to its container's sum.
#[map]
pub static SPACES: HashMap<u64, Share> = HashMap::with_max_entries(1 << 17, BPF_F_NO_PREALLOC);

/// The cgroup id of each keeper's container, by the keeper's pid.
#[map]
pub static KEEPERS: HashMap<u32, u64> =
    HashMap::with_max_entries(MAX_CONTAINERS, BPF_F_NO_PREALLOC);

/// Signals from outside, until their victim's exit shows whether they were fatal.
#[map]
pub static BLOWS: LruHashMap<Blow, Sender> = LruHashMap::with_max_entries(16_384, 0);

/// The address space and page count that each CPU saw last.
#[map]
static LAST_SEEN: PerCpuArray<(u64, i64)> = PerCpuArray::with_max_entries(1, 0);

/// The cgroup ids of containers that the agent should look at.
#[map]
static WAKES: RingBuf = RingBuf::with_byte_size(64 << 10, 0);

/// How many wakes found the ring full.
#[map]
static DROPS: Array<u64> = Array::with_max_entries(1, 0);

#[repr(C)]
pub struct Share {
    pub cgroup: u64,
    pub bytes: u64,
    pub inherited: u64,
}

#[repr(C)]
pub struct Blow {
    pub pid: u32,
    pub signal: u32,
}

fn value<T>(pointer: Option<*mut T>) -> Option<&'static mut T> {
    // SAFETY: a map's value stays valid until the probe returns, even if it is deleted meanwhile.
    pointer.map(|pointer| unsafe { &mut *pointer })
}

pub fn trace(cgroup: u64) -> Option<&'static mut Trace> {
    value(TRACES.get_ptr_mut(cgroup))
}

pub fn share(space: AddressSpace) -> Option<&'static mut Share> {
    value(SPACES.get_ptr_mut(space.0))
}

pub fn kept_by(pid: u32) -> Option<u64> {
    value(KEEPERS.get_ptr_mut(pid)).copied()
}

pub fn sender(blow: Blow) -> Option<&'static mut Sender> {
    value(BLOWS.get_ptr_mut(blow))
}

pub fn last_seen() -> Option<&'static mut (u64, i64)> {
    value(LAST_SEEN.get_ptr_mut(0))
}

pub fn wake_agent(cgroup: u64) {
    if WAKES.output::<u64>(cgroup, 0).is_err()
        && let Some(drops) = value(DROPS.get_ptr_mut(0))
    {
        fetch_add(drops, 1);
    }
}
