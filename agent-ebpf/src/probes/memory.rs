//! Counts memory by address space and by container, wakes the agent, and halts a plain runaway.

use aya_ebpf::bindings::BPF_NOEXIST;
use heddle_agent_ebpf::{HISTORY, Sample, Trace, is_step, rearm_level};

use crate::{
    kernel::{self, AddressSpace, Task, fetch_add, swap},
    maps::{self, SPACES, Share},
};

/// Past the wake level, the agent hears of each further step of this size.
const WAKE_STEP: u64 = 1 << 20;
/// How far a halted process may still grow, as after SIGCONT or inside `MAP_POPULATE`.
const GROWTH_AFTER_HALT: u64 = 4 << 20;
/// Less sharing than this is not worth telling apart from usage.
const NOTABLE_SHARING: u64 = 4 << 20;

const SIGKILL: u32 = 9;
const SIGCHLD: u32 = 17;
const SIGSTOP: u32 = 19;

/// The fast path, run on every page fault of the host. The kernel's count moves only in batches,
/// so about 29 events in 30 end here.
#[inline(always)]
pub fn is_unchanged(space: AddressSpace) -> bool {
    let Some(pages) = space.pages_cheaply() else { return false };
    maps::last_seen()
        .is_some_and(|last| core::mem::replace(last, (space.0, pages)) == (space.0, pages))
}

/// Brings the sum of `space`'s container up to date with it.
#[inline(never)]
pub fn account(space: AddressSpace) -> Option<()> {
    let cgroup = space.owner().map_or(0, Task::cgroup);
    retire_if_moved(space, cgroup);
    let trace = maps::trace(cgroup)?;

    let (anonymous, shared) = (space.anonymous(), space.shared());
    let Some(share) = maps::share(space).or_else(|| {
        // Another thread may win this race, which serves as well.
        let share = Share { cgroup, bytes: 0, inherited: anonymous };
        if SPACES.insert(space.0, share, BPF_NOEXIST.into()).is_ok() {
            fetch_add(&mut trace.inherited, anonymous);
        }
        maps::share(space)
    }) else {
        raise(&mut trace.partial, cgroup);
        return None;
    };
    let change =
        (anonymous + shared).wrapping_sub(swap(&mut share.bytes, anonymous + shared)) as i64;

    let proven = change > 0 && judge_single(trace, cgroup, space, anonymous);
    if move_sum(trace, change) | proven {
        maps::wake_agent(cgroup);
    }
    if shared >= NOTABLE_SHARING {
        raise(&mut trace.shared, cgroup);
    }
    Some(())
}

/// A new process begins by sharing all of its parent's pages.
pub fn account_fork(trace: &mut Trace, cgroup: u64, space: AddressSpace) {
    if space.anonymous() >= NOTABLE_SHARING {
        raise(&mut trace.shared, cgroup);
    }
    account(space);
}

/// Takes back the share of an address space that is being torn down, or has left its container.
fn retire_if_moved(space: AddressSpace, cgroup: u64) {
    let Some(share) = maps::share(space).filter(|share| share.cgroup != cgroup) else { return };
    let bytes = swap(&mut share.bytes, 0);
    if let Some(trace) = maps::trace(share.cgroup) {
        move_sum(trace, -(bytes as i64));
        fetch_add(&mut trace.inherited, swap(&mut share.inherited, 0).wrapping_neg());
    }
    let _ = SPACES.remove(space.0);
}

/// Sets a flag, and tells the agent the first time.
fn raise(flag: &mut u64, cgroup: u64) {
    if *flag == 0 {
        *flag = 1;
        maps::wake_agent(cgroup);
    }
}

/// Acts on the lower bound. Returns whether it has just passed a level.
fn judge_single(trace: &mut Trace, cgroup: u64, space: AddressSpace, anonymous: u64) -> bool {
    let (before, levels) = (trace.peak_single, trace.levels);
    if anonymous > before {
        trace.peak_single = anonymous;
    }
    if anonymous > levels.halt {
        if trace.halted_at == 0 {
            trace.halted_at = kernel::now();
        }
        let current = Task::current();
        if current.space() == space && current.cgroup() == cgroup {
            // The signal reaches this one process. Killing it would let its shell run the next
            // command, so it is only stopped, until the whole container is killed at once.
            let undeterred = anonymous - levels.halt > GROWTH_AFTER_HALT;
            kernel::signal_current_process(if undeterred { SIGKILL } else { SIGSTOP });
        }
    }
    let passed = |level| before <= level && level < anonymous;
    passed(levels.proof) || passed(levels.halt)
}

/// Stops a process of a halted container as it is about to hear of a child. Every shell handles
/// SIGCHLD, so none gets to its next command even if the runaway had to be killed.
pub fn halt_parent(delivered: u32) {
    let is_halted =
        || maps::trace(Task::current().cgroup()).is_some_and(|trace| trace.halted_at != 0);
    if delivered == SIGCHLD && is_halted() {
        kernel::signal_current_process(SIGSTOP);
    }
}

/// Acts on the upper bound. Returns whether the agent should hear of it.
#[inline(never)]
fn move_sum(trace: &mut Trace, change: i64) -> bool {
    let before = fetch_add(&mut trace.sum, change);
    let (before, sum) = (before.max(0) as u64, (before + change).max(0) as u64);
    let levels = trace.levels;

    if sum > trace.peak_sum {
        trace.peak_sum = sum;
    }
    if before <= levels.limit && levels.limit < sum {
        trace.crossed_at = kernel::now();
    }
    if sum < rearm_level(levels.wake) && rearm_level(levels.wake) <= before {
        trace.dips += 1;
    }
    let stepped = is_step(trace.last_sample, sum, trace.peak_sum);
    if stepped {
        trace.last_sample = sum;
        let slot = fetch_add(&mut trace.samples, 1) as usize % HISTORY;
        trace.history[slot] = Sample { at: kernel::now(), sum };
    }

    let wake = sum >= levels.wake && sum >= trace.next_wake;
    if sum < levels.wake {
        trace.next_wake = 0;
    } else if wake || sum + WAKE_STEP < trace.next_wake {
        trace.next_wake = sum + WAKE_STEP;
    }
    // Where pages are shared, only a reading can tell whether this is a new peak.
    wake || stepped && change > 0 && trace.shared != 0
}
