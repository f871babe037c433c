//! Safe views of the kernel's structures, and its helper functions.

use core::intrinsics::{AtomicOrdering::SeqCst, atomic_xadd, atomic_xchg};

use aya_ebpf::helpers::{self, generated};
use bytemuck::Pod;
use heddle_agent_ebpf::Layout;

/// The kernel gives its tracing helpers only to programs under a GPL-compatible licence.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 4] = *b"GPL\0";

/// Filled in by the loader. The verifier sees the values as constants.
#[unsafe(no_mangle)]
static LAYOUT: Layout = bytemuck::zeroed();

macro_rules! layout {
    ($field:ident) => {
        u64::from(constant(&LAYOUT.$field))
    };
}

fn constant(field: &u32) -> u32 {
    // SAFETY: a reference is valid to read. Volatile keeps the compiler from assuming zero.
    unsafe { core::ptr::read_volatile(field) }
}

/// The value at a kernel address, or zero if nothing is there.
fn read<T: Pod>(address: u64) -> T {
    // SAFETY: the helper checks the address, and any bytes are a valid `Pod`.
    unsafe { helpers::bpf_probe_read_kernel(address as *const T) }.unwrap_or(T::zeroed())
}

/// A `task_struct`: one thread.
#[derive(Clone, Copy)]
pub struct Task(pub u64);

impl Task {
    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(unsafe { generated::bpf_get_current_task() })
    }

    /// `mark_victim`'s argument, if this kernel passes a task there.
    pub fn from_victim(argument: u64) -> Option<Self> {
        (layout!(victim_is_task) != 0).then_some(Self(argument))
    }

    pub fn tid(self) -> u32 {
        read(self.0 + layout!(task_tid))
    }

    pub fn pid(self) -> u32 {
        read(self.0 + layout!(task_pid))
    }

    pub fn leader(self) -> Self {
        Self(read(self.0 + layout!(task_leader)))
    }

    pub fn space(self) -> AddressSpace {
        AddressSpace(read(self.0 + layout!(task_mm)))
    }

    /// The id of its v2 cgroup.
    pub fn cgroup(self) -> u64 {
        let set: u64 = read(self.0 + layout!(task_cgroups));
        let cgroup: u64 = read(set + layout!(cgroups_unified));
        let node: u64 = read(cgroup + layout!(cgroup_node));
        read(node + layout!(node_id))
    }

    pub fn wait_status(self) -> i32 {
        read(self.0 + layout!(task_exit_code))
    }

    pub fn started_at(self) -> u64 {
        read(self.0 + layout!(task_started))
    }

    pub fn command(self) -> [u8; 16] {
        read(self.0 + layout!(task_command))
    }

    pub fn login_uid(self) -> u32 {
        match layout!(task_login_uid) {
            0 => u32::MAX,
            offset => read(self.0 + offset),
        }
    }

    /// For an exiting thread: whether its whole process ends with it.
    pub fn is_last_thread(self) -> bool {
        read::<i32>(self.signal() + layout!(signal_live)) == 0
    }

    /// Set when the last thread exits.
    pub fn max_resident(self) -> u64 {
        read::<u64>(self.signal() + layout!(signal_max_resident)) * layout!(page_size)
    }

    fn signal(self) -> u64 {
        read(self.0 + layout!(task_signal))
    }
}

/// An `mm_struct`, which threads and `vfork` children share.
#[derive(Clone, Copy, PartialEq)]
pub struct AddressSpace(pub u64);

impl AddressSpace {
    /// `None` once it is being torn down.
    pub fn owner(self) -> Option<Task> {
        let owner: u64 = read(self.0 + layout!(mm_owner));
        (owner != 0 && read::<i32>(self.0 + layout!(mm_users)) != 0).then_some(Task(owner))
    }

    pub fn anonymous(self) -> u64 {
        self.bytes(layout!(mm_anonymous))
    }

    pub fn shared(self) -> u64 {
        self.bytes(layout!(mm_shared))
    }

    /// A batched count can be a little below zero.
    fn bytes(self, counter: u64) -> u64 {
        read::<i64>(self.0 + counter).max(0) as u64 * layout!(page_size)
    }

    /// Its counted pages without a helper call, if the kernel allows that and it is still in use.
    /// Only a tracepoint's own argument may be read in this way.
    #[inline(always)]
    pub fn pages_cheaply(self) -> Option<i64> {
        if layout!(per_cpu_counters) == 0 {
            return None;
        }
        // SAFETY: the verifier checks each load against the BTF type of the argument.
        unsafe {
            let users = *((self.0 + layout!(mm_users)) as *const i32);
            let anonymous = *((self.0 + layout!(mm_anonymous)) as *const i64);
            let shared = *((self.0 + layout!(mm_shared)) as *const i64);
            (users != 0).then_some(anonymous + shared)
        }
    }
}

/// Whether the current task asked for the signal that this `kernel_siginfo` describes.
pub fn is_sent_by_current_task(info: u64) -> bool {
    const ON_ITS_BEHALF: u64 = 0; // As for a write to `cgroup.kill`.
    const BY_THE_KERNEL: u64 = 1;
    const KILL: i32 = 0;
    const SIGQUEUE: i32 = -1;
    const TGKILL: i32 = -6;
    match info {
        ON_ITS_BEHALF => true,
        BY_THE_KERNEL => false,
        _ => matches!(read(info + layout!(siginfo_code)), KILL | SIGQUEUE | TGKILL),
    }
}

pub fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { generated::bpf_ktime_get_ns() }
}

pub fn signal_current_process(signal: u32) {
    // SAFETY: the helper has no preconditions.
    unsafe { generated::bpf_send_signal(signal) };
}

/// Adds atomically, and returns the value before. The BPF target has no `AtomicU64::fetch_add`,
/// and for a relaxed add LLVM picks an instruction that silently fetches nothing.
pub fn fetch_add<T: Copy>(counter: &mut T, amount: T) -> T {
    // SAFETY: a reference is valid and aligned, and the compiler accepts only integers here.
    unsafe { atomic_xadd::<T, T, { SeqCst }>(counter, amount) }
}

pub fn swap(place: &mut u64, value: u64) -> u64 {
    // SAFETY: a reference is valid and aligned.
    unsafe { atomic_xchg::<u64, { SeqCst }>(place, value) }
}
