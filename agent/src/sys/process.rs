//! Making processes, and setting what they would otherwise inherit.

use std::{
    cmp::Ordering,
    io,
    os::fd::{AsRawFd, BorrowedFd},
    panic::{AssertUnwindSafe, catch_unwind},
    ptr,
};

use nix::{errno::Errno, sched::CloneFlags, unistd::Pid};
use procfs::process::{MMPermissions, MMapPath};

use super::filter;

/// How a child differs from a plain `fork`.
pub struct Birth<'a> {
    pub namespaces: CloneFlags,
    /// The cgroup to be born in. Moving there afterwards can take tens of milliseconds.
    pub cgroup: Option<BorrowedFd<'a>>,
    /// The descriptors that it keeps, besides 0, 1 and 2.
    pub keep: Vec<BorrowedFd<'a>>,
}

impl Default for Birth<'_> {
    fn default() -> Self {
        Self { namespaces: CloneFlags::empty(), cgroup: None, keep: Vec::new() }
    }
}

/// Runs `child` in a new process, which exits with the code that it returns.
///
/// The caller must have one thread, or the child could wait for ever on another's lock, and
/// `child` must use no inherited descriptor that `birth` does not keep.
pub fn spawn(birth: Birth, child: impl FnOnce() -> u8) -> io::Result<Pid> {
    let pid = Errno::result(clone(&birth))?;
    if pid > 0 {
        return Ok(Pid::from_raw(pid as i32));
    }
    close_all_but(&birth.keep);
    exit_at_once(catch_unwind(AssertUnwindSafe(child)).unwrap_or(101))
}

/// How a forked child ends, so that its parent's destructors do not run a second time.
pub fn exit_at_once(code: u8) -> ! {
    // SAFETY: the call has no preconditions.
    unsafe { libc::_exit(code.into()) }
}

fn clone(birth: &Birth) -> libc::c_long {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    // Some sandboxes forbid `clone3`, and their fallback mode needs nothing from it.
    if birth.namespaces.is_empty() && birth.cgroup.is_none() {
        // SAFETY: the caller has one thread.
        return unsafe { libc::fork() }.into();
    }
    // SAFETY: the struct is all integers.
    let mut args: libc::clone_args = unsafe { std::mem::zeroed() };
    args.flags = birth.namespaces.bits() as u64;
    args.exit_signal = libc::SIGCHLD as u64;
    if let Some(cgroup) = birth.cgroup {
        args.flags |= CLONE_INTO_CGROUP;
        args.cgroup = cgroup.as_raw_fd() as u64;
    }
    // SAFETY: without CLONE_VM or a stack this is a fork, and the caller has one thread.
    unsafe { libc::syscall(libc::SYS_clone3, &raw mut args, size_of_val(&args), filter::pass()) }
}

fn close_all_but(keep: &[BorrowedFd]) {
    let mut keep: Vec<u32> = keep.iter().map(|fd| fd.as_raw_fd() as u32).collect();
    keep.sort_unstable();
    let mut first = 3;
    for kept in keep.into_iter().chain([u32::MAX]) {
        if kept > first {
            // SAFETY: the owners of these descriptors are never used or dropped in the child.
            unsafe { libc::syscall(libc::SYS_close_range, first, kept - 1, 0) };
        }
        first = first.max(kept.saturating_add(1));
    }
}

/// Gives every signal its default action, the two that the C library reserves included.
pub fn reset_signal_actions() {
    let default_action = [0u64; 4];
    for signal in 1..=64 {
        // SAFETY: the kernel reads one all-zero `sigaction`, which means SIG_DFL.
        unsafe {
            libc::syscall(
                libc::SYS_rt_sigaction,
                signal,
                &raw const default_action,
                ptr::null::<u8>(),
                8,
            )
        };
    }
}

/// Sets the ordinary scheduling class with this niceness. A short time slice lets a waking thread
/// take the CPU at once from Linux 6.12 on; 0 is the default slice.
pub fn set_priority(nice: i32, slice_nanos: u64) -> io::Result<()> {
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_OTHER as u32,
        sched_flags: 0,
        sched_nice: nice,
        sched_priority: 0,
        sched_runtime: slice_nanos,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the kernel reads `size` bytes of a live struct.
    Errno::result(unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) })?;
    Ok(())
}

/// Orders two tasks by address space; `Equal` means that they share one.
pub fn compare_address_spaces(a: i32, b: i32) -> Option<Ordering> {
    const KCMP_VM: i32 = 1;
    // SAFETY: the call takes only integers.
    match unsafe { libc::syscall(libc::SYS_kcmp, a, b, KCMP_VM, 0, 0) } {
        0 => Some(Ordering::Equal),
        1 => Some(Ordering::Less),
        2 => Some(Ordering::Greater),
        _ => None,
    }
}

/// Sends any signal, real-time ones too, to the process that a pidfd or `/proc` directory pins.
pub fn send_signal(process: BorrowedFd, signal: i32) -> io::Result<()> {
    // SAFETY: the call takes a live descriptor, integers and a null pointer.
    let result = unsafe {
        libc::syscall(
            libc::SYS_pidfd_send_signal,
            process.as_raw_fd(),
            signal,
            ptr::null::<u8>(),
            0,
        )
    };
    Errno::result(result)?;
    Ok(())
}

/// Hands freed heap back to the kernel, and unmaps the code and constants that have been used so far.
/// Whatever is used again comes back from the page cache.
pub fn shrink() {
    let maps = procfs::process::Process::myself().and_then(|myself| myself.smaps());
    for map in maps.into_iter().flatten() {
        let is_constant = !map.perms.intersects(MMPermissions::WRITE | MMPermissions::SHARED);
        // The loader makes what it has relocated read-only.
        let is_untouched = map.extension.map.get("Anonymous") == Some(&0);
        if is_constant && is_untouched && matches!(map.pathname, MMapPath::Path(_)) {
            let (start, end) = map.address;
            // SAFETY: each of these pages is the file's own, so it reads the same afterwards.
            unsafe { libc::madvise(start as _, (end - start) as _, libc::MADV_DONTNEED) };
        }
    }
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Drops every capability from the bounding set, those newer than this build included.
pub fn clear_bounding_set() -> io::Result<()> {
    for capability in 0..64 as libc::c_ulong {
        // SAFETY: the call takes only integers.
        match Errno::result(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability, 0, 0, 0) }) {
            Err(Errno::EINVAL) => break,
            result => result?,
        };
    }
    Ok(())
}
