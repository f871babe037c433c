//! The workload's unsafe system calls.

#![allow(unsafe_code)]

use std::fs::File;
use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{io, slice, thread};

use nix::Result;
use nix::errno::Errno;
use nix::sched::{CloneFlags, clone};
use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap, mmap_anonymous};
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::sys::wait::waitpid;
use nix::unistd;

/// Never unmapped, and atomic because other processes may write to it.
pub type Region = &'static [AtomicU64];

const READ_WRITE: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

fn length(size: usize) -> Result<NonZeroUsize> {
    NonZeroUsize::new(size).ok_or(Errno::EINVAL)
}

pub fn map(size: usize, flags: MapFlags) -> Result<Region> {
    // SAFETY: the kernel picks a fresh, aligned range of this size, and it stays mapped.
    unsafe {
        let start = mmap_anonymous(None, length(size)?, READ_WRITE, flags)?;
        Ok(slice::from_raw_parts(start.cast().as_ptr(), size / size_of::<u64>()))
    }
}

pub fn map_file(file: &File, size: usize) -> Result<Region> {
    // SAFETY: as in `map`.
    unsafe {
        let start = mmap(None, length(size)?, READ_WRITE, MapFlags::MAP_SHARED, file, 0)?;
        Ok(slice::from_raw_parts(start.cast().as_ptr(), size / size_of::<u64>()))
    }
}

pub fn discard(region: Region) -> Result<()> {
    // SAFETY: the range stays mapped, and atomics may change to zero under a reference.
    unsafe { madvise(NonNull::from(region).cast(), size_of_val(region), MmapAdvise::MADV_DONTNEED) }
}

/// True in the child.
pub fn fork() -> Result<bool> {
    // SAFETY: every step joins its threads, so there is only one between steps.
    Ok(unsafe { unistd::fork() }?.is_child())
}

/// Lends this address space to a child for a while, as `vfork` does.
pub fn vfork(time: Duration) -> Result<()> {
    let linger = Box::new(|| {
        thread::sleep(time);
        0
    });
    let mut stack = vec![0; 1 << 16];
    let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK;
    // SAFETY: the child only sleeps, on a stack of its own, while the parent is suspended.
    let child = unsafe { clone(linger, &mut stack, flags, Some(libc::SIGCHLD)) }?;
    waitpid(child, None).map(drop)
}

pub fn fault() -> Result<()> {
    // SAFETY: the page is new and nothing else refers to it. Writing to it ends the process.
    unsafe {
        let page = mmap_anonymous(None, length(1)?, ProtFlags::PROT_NONE, MapFlags::MAP_PRIVATE)?;
        page.cast::<u8>().write_volatile(1);
    }
    Ok(())
}

pub fn ignore(which: Signal) -> Result<()> {
    // SAFETY: no handler is installed.
    unsafe { signal(which, SigHandler::SigIgn) }.map(drop)
}

static HANDLER_MILLIS: AtomicU64 = AtomicU64::new(0);
static HANDLER_EXIT: AtomicI32 = AtomicI32::new(-1);

/// On the signal: prints `caught`, takes `millis`, prints `finished`, and exits if given a code.
pub fn handle(which: Signal, millis: u64, exit: Option<u8>) -> Result<()> {
    extern "C" fn handler(_: i32) {
        let _ = unistd::write(io::stdout(), b"caught\n");
        thread::sleep(Duration::from_millis(HANDLER_MILLIS.load(Relaxed)));
        let _ = unistd::write(io::stdout(), b"finished\n");
        if let code @ 0.. = HANDLER_EXIT.load(Relaxed) {
            // SAFETY: `_exit` may be called from a handler.
            unsafe { libc::_exit(code) }
        }
    }
    HANDLER_MILLIS.store(millis, Relaxed);
    HANDLER_EXIT.store(exit.map_or(-1, i32::from), Relaxed);
    // The first use of this handle allocates, which a handler must not.
    let _ = io::stdout();
    // SAFETY: the handler only writes, sleeps and exits.
    unsafe { signal(which, SigHandler::Handler(handler)) }.map(drop)
}

/// On the signal: calls `last_words`, which must be fit for a handler, and exits.
pub fn exit_on(which: Signal, last_words: fn()) -> Result<()> {
    static LAST_WORDS: OnceLock<fn()> = OnceLock::new();
    extern "C" fn handler(_: i32) {
        LAST_WORDS.get().inspect(|last_words| last_words());
        // SAFETY: `_exit` may be called from a handler.
        unsafe { libc::_exit(0) }
    }
    LAST_WORDS.get_or_init(|| last_words);
    // SAFETY: the one caller only reads the clock and stores to an atomic.
    unsafe { signal(which, SigHandler::Handler(handler)) }.map(drop)
}

/// Becomes a process's tracer without stopping it, until we exit.
pub fn trace(pid: i32) -> nix::Result<()> {
    // SAFETY: this request takes only integers.
    nix::errno::Errno::result(unsafe { libc::ptrace(libc::PTRACE_SEIZE, pid, 0usize, 0usize) })
        .map(drop)
}
