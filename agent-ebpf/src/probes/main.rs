//! The kernel side of Heddle: six tracepoints that follow each container's memory and processes.
//!
//! Everything is attributed to the memory's owner or the signal's victim, never to the current
//! task, which may be an innocent neighbour. What concerns no registered cgroup is ignored.
#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![allow(internal_features)]

#[allow(unsafe_code)]
mod kernel;
#[allow(unsafe_code)]
mod maps;
mod memory;
mod process;

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext as Context};
use kernel::{AddressSpace, Task};

/// The members of `mm->rss_stat` that count.
const ANONYMOUS: i32 = 1;
const SHARED: i32 = 3;

#[btf_tracepoint(function = "rss_stat")]
fn rss_stat(context: Context) -> i32 {
    let member: i32 = context.arg(1);
    if member == ANONYMOUS || member == SHARED {
        let space = AddressSpace(context.arg(0));
        if !memory::is_unchanged(space) {
            memory::account(space);
        }
    }
    0
}

#[btf_tracepoint(function = "sched_process_fork")]
fn sched_process_fork(context: Context) -> i32 {
    process::forked(Task(context.arg(0)), Task(context.arg(1)));
    0
}

#[btf_tracepoint(function = "sched_process_exit")]
fn sched_process_exit(context: Context) -> i32 {
    process::exited(Task(context.arg(0)));
    0
}

#[btf_tracepoint(function = "signal_generate")]
fn signal_generate(context: Context) -> i32 {
    process::signalled(context.arg(0), context.arg(1), Task(context.arg(2)), context.arg(4));
    0
}

#[btf_tracepoint(function = "signal_deliver")]
fn signal_deliver(context: Context) -> i32 {
    memory::halt_parent(context.arg(0));
    0
}

#[btf_tracepoint(function = "mark_victim")]
fn mark_victim(context: Context) -> i32 {
    process::chosen_by_oom_killer(context.arg(0));
    0
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses this loop, so a probe that could panic never loads.
    loop {}
}
