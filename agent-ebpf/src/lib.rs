//! The records that Heddle's probes share with user space.
//!
//! Both sides are built from this one definition and ship in one binary, so it is no stored format.
//! Times are nanoseconds of `CLOCK_MONOTONIC`, sizes are bytes, and pids are the host's.
#![no_std]

use bytemuck::{Pod, Zeroable};

/// How many samples of a container's usage are kept.
pub const HISTORY: usize = 64;
/// How many of a container's latest exits are kept.
pub const RECENT_EXITS: usize = 8;

/// Whether usage has moved far enough from the `last` sample to deserve a new one.
/// The step grows with the peak, so that a small job and a huge one both fill a sparkline.
pub fn is_step(last: u64, now: u64, peak: u64) -> bool {
    last.abs_diff(now) >= (peak / 12).max(1 << 20)
}

/// The level that usage must fall below before it can cross `threshold` anew.
pub fn rearm_level(threshold: u64) -> u64 {
    threshold / 10 * 9
}

/// Where the running kernel keeps what the probes read. Rust probes get no CO-RE, so the loader
/// takes these byte offsets from BTF.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Layout {
    pub mm_anonymous: u32,
    pub mm_shared: u32,
    pub mm_users: u32,
    pub mm_owner: u32,
    pub task_mm: u32,
    pub task_tid: u32,
    pub task_pid: u32,
    pub task_leader: u32,
    pub task_cgroups: u32,
    pub task_exit_code: u32,
    pub task_started: u32,
    pub task_command: u32,
    /// 0 in a kernel without auditing.
    pub task_login_uid: u32,
    pub task_signal: u32,
    pub signal_live: u32,
    pub signal_max_resident: u32,
    pub cgroups_unified: u32,
    pub cgroup_node: u32,
    pub node_id: u32,
    pub siginfo_code: u32,
    pub page_size: u32,
    /// Since 6.2, `rss_stat` fires on every fault, and the verifier lets us load its counters.
    pub per_cpu_counters: u32,
    /// Since 6.9, `mark_victim` passes the task instead of its id.
    pub victim_is_task: u32,
}

/// The levels at which the probes act. Each already allows for the error in the kernel's count.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Levels {
    /// Wake the agent while the sum grows beyond this.
    pub wake: u64,
    /// The limit itself, only to note when the sum crossed it.
    pub limit: u64,
    /// One address space beyond this proves that the container passed its limit.
    pub proof: u64,
    /// One address space beyond this is halted on the spot.
    pub halt: u64,
}

/// All that the probes know of one container, keyed by its cgroup's id.
///
/// Evidence gathers here instead of flowing through the ring buffer, so it wakes nobody, outlives
/// the agent, and cannot be crowded out by a neighbour.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Trace {
    pub levels: Levels,
    /// Anonymous and shared pages, added up over address spaces: an upper bound on usage.
    pub sum: i64,
    pub peak_sum: u64,
    /// The anonymous memory that its live address spaces held when they were first seen. Whatever
    /// they hold beyond that, each made by itself.
    pub inherited: u64,
    /// The most anonymous memory that one address space ever held: a lower bound on the peak.
    pub peak_single: u64,
    /// The sum at which the agent is next woken.
    pub next_wake: u64,
    /// How often the sum fell below the [`rearm_level`] of `levels.wake`.
    pub dips: u64,
    pub crossed_at: u64,
    pub halted_at: u64,
    /// Non-zero once enough pages are shared for the sum to overstate usage.
    pub shared: u64,
    /// Non-zero once something has gone uncounted.
    pub partial: u64,
    pub oom_victims: u64,
    pub first_pid: u64,
    pub started: u64,
    pub samples: u64,
    pub last_sample: u64,
    pub history: [Sample; HISTORY],
    pub exits: u64,
    pub recent: [Exit; RECENT_EXITS],
    pub largest: Exit,
    pub first: Exit,
    /// The latest other process that a signal from outside ended.
    pub struck: Exit,
    /// The latest other process that any other signal ended.
    pub signalled: Exit,
    pub keeper: Exit,
    /// The latest signal from outside, fatal or not.
    pub last_signal: Sender,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Sample {
    pub at: u64,
    pub sum: u64,
}

/// The end of a process. A `pid` of 0 marks an unused slot.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Exit {
    pub pid: u32,
    pub wait_status: i32,
    pub started_at: u64,
    pub ended_at: u64,
    pub max_resident: u64,
    pub command: [u8; 16],
    /// Who, outside the container, sent the signal that it ended by.
    pub sender: Sender,
}

/// The sender of a signal. A `sent_at` of 0 means nobody.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Sender {
    pub sent_at: u64,
    pub pid: u32,
    pub uid: u32,
    /// `u32::MAX` if nobody logged in.
    pub login_uid: u32,
    pub signal: u32,
    pub command: [u8; 16],
}
