//! Follows each container's processes, and notes how they end and at whose hand.

use aya_ebpf::helpers::bpf_get_current_uid_gid;
use bytemuck::Zeroable;
use heddle_agent_ebpf::{Exit, RECENT_EXITS, Sender};

use crate::{
    kernel::{self, Task, fetch_add},
    maps::{self, BLOWS, Blow, KEEPERS},
    memory,
};

/// Stands in for a signal's number where the OOM killer named its victim only by thread id.
const OOM: u32 = 0;

pub fn forked(parent: Task, child: Task) -> Option<()> {
    let cgroup = child.cgroup();
    let trace = maps::trace(cgroup)?;
    if child.tid() != child.pid() {
        return None;
    }
    fetch_add(&mut trace.started, 1);
    // Only a keeper clones a process into a cgroup that it is not in itself.
    if parent.cgroup() != cgroup {
        trace.first_pid = child.pid().into();
        if KEEPERS.insert(parent.pid(), cgroup, 0).is_err() {
            trace.partial = 1;
        }
    }
    // Its pages were copied before it joined a cgroup, so `rss_stat` could not place them.
    if child.space() != parent.space() {
        memory::account_fork(trace, cgroup, child.space());
    }
    Some(())
}

pub fn exited(task: Task) -> Option<()> {
    let pid = task.pid();
    if let Some(cgroup) = maps::kept_by(pid) {
        if task.is_last_thread() {
            let _ = KEEPERS.remove(pid);
            maps::trace(cgroup)?.keeper = describe(task);
        }
        return None;
    }

    let trace = maps::trace(task.cgroup())?;
    if blow(task, task.tid(), OOM).is_some() {
        fetch_add(&mut trace.oom_victims, 1);
    }
    if !task.is_last_thread() {
        return None;
    }
    let exit = describe(task);
    let slot = fetch_add(&mut trace.exits, 1) as usize % RECENT_EXITS;
    trace.recent[slot] = exit;
    if exit.max_resident > trace.largest.max_resident {
        trace.largest = exit;
    }
    if u64::from(pid) == trace.first_pid && trace.first.pid == 0 {
        trace.first = exit;
    } else if trace.first.pid != 0 {
        // What dies after the first process cannot have brought it down.
    } else if exit.sender.sent_at != 0 {
        trace.struck = exit;
    } else if exit.wait_status & 0x7f != 0 {
        trace.signalled = exit;
    }
    Some(())
}

#[inline(always)]
fn describe(task: Task) -> Exit {
    let (pid, wait_status, leader) = (task.pid(), task.wait_status(), task.leader());
    let signal = match (wait_status & 0x7f, wait_status >> 8) {
        // A program that handles a fatal signal says so by exiting with 128 plus its number.
        (0, code @ 129..) => Some(code - 128),
        (0, _) => None,
        (signal, _) => Some(signal),
    };
    let sender = signal.and_then(|signal| blow(leader, pid, signal as u32));
    Exit {
        pid,
        wait_status,
        started_at: leader.started_at(),
        ended_at: kernel::now(),
        max_resident: task.max_resident(),
        command: leader.command(),
        sender: sender.map_or(Sender::zeroed(), |sender| *sender),
    }
}

/// A blow that was meant for `task`, and not for an earlier holder of its id.
#[inline(always)]
fn blow(task: Task, pid: u32, signal: u32) -> Option<&'static mut Sender> {
    maps::sender(Blow { pid, signal }).filter(|sender| sender.sent_at >= task.started_at())
}

pub fn signalled(signal: u32, info: u64, victim: Task, result: i32) -> Option<()> {
    const DELIVERED: i32 = 0;
    const DELIVERED_WITHOUT_INFO: i32 = 4;
    if !matches!(result, DELIVERED | DELIVERED_WITHOUT_INFO)
        || !kernel::is_sent_by_current_task(info)
    {
        return None;
    }
    let container = |task: Task| maps::kept_by(task.pid()).unwrap_or_else(|| task.cgroup());
    let (cgroup, sender) = (container(victim), Task::current());
    let trace = maps::trace(cgroup)?;
    if container(sender) == cgroup {
        return None;
    }
    let sender = Sender {
        sent_at: kernel::now(),
        pid: sender.pid(),
        uid: bpf_get_current_uid_gid() as u32,
        login_uid: sender.login_uid(),
        signal,
        command: sender.leader().command(),
    };
    trace.last_signal = sender;
    if BLOWS.insert(Blow { pid: victim.pid(), signal }, sender, 0).is_err() {
        trace.partial = 1;
    }
    Some(())
}

pub fn chosen_by_oom_killer(victim: u64) -> Option<()> {
    if let Some(task) = Task::from_victim(victim) {
        fetch_add(&mut maps::trace(task.cgroup())?.oom_victims, 1);
        return Some(());
    }
    // An id names no cgroup, so the thread's own exit will have to claim it.
    let kernel = Sender { sent_at: kernel::now(), ..Sender::zeroed() };
    BLOWS.insert(Blow { pid: victim as u32, signal: OOM }, kernel, 0).ok()
}
