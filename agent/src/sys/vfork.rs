//! Starting a program without copying the starter, and seeing it end.

use std::{
    arch::asm,
    ffi::{CStr, CString, NulError, c_char},
    io,
    os::fd::{AsRawFd, BorrowedFd},
    ptr,
    time::Duration,
};

use nix::{errno::Errno, unistd::Pid};

use super::{filter, process::exit_at_once};

type Child<'a> = &'a mut dyn FnMut();

/// Runs `child` in a new process that borrows our memory, and returns once that has called
/// [`exec`] or ended. It may be killed at any point, so it must neither allocate nor lock.
pub fn vfork(cgroup: Option<BorrowedFd>, mut child: Child) -> io::Result<Pid> {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    let flags = libc::CLONE_VM | libc::CLONE_VFORK;
    // SAFETY: the struct is all integers.
    let mut args: libc::clone_args = unsafe { std::mem::zeroed() };
    // Some sandboxes forbid `clone3`, and their fallback mode needs nothing from it.
    let call = match cgroup {
        None => [libc::SYS_clone as u64, (flags | libc::SIGCHLD) as u64, 0, 0],
        Some(cgroup) => {
            args.flags = flags as u64 | CLONE_INTO_CGROUP;
            (args.exit_signal, args.cgroup) = (libc::SIGCHLD as u64, cgroup.as_raw_fd() as u64);
            let size = size_of_val(&args) as u64;
            [libc::SYS_clone3 as u64, &raw mut args as u64, size, filter::pass()]
        }
    };
    // SAFETY: either call is a vfork, and `args` outlives it.
    match unsafe { branch(call, &mut child) } {
        errno @ ..0 => Err(io::Error::from_raw_os_error(-errno as i32)),
        pid => Ok(Pid::from_raw(pid as i32)),
    }
}

extern "C" fn enter(child: &mut Child) -> ! {
    child();
    exit_at_once(127)
}

/// Makes a system call, with three arguments, that must be a vfork. The child calls `enter` on the
/// stack below this frame, which is free while we are suspended, and never comes back to it.
unsafe fn branch([number, a, b, c]: [u64; 4], child: &mut Child) -> i64 {
    let (result, child) = (&mut 0i64, ptr::from_mut(child));
    #[cfg(target_arch = "x86_64")]
    // SAFETY: without `nostack`, the stack is aligned for a call, and nothing lives below it.
    unsafe {
        asm!(
            "syscall", "test rax, rax", "jnz 2f", "mov rdi, r12", "call {enter}", "2:",
            enter = sym enter, inlateout("rax") number => *result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r12") child, out("rcx") _, out("r11") _,
        );
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        asm!(
            "svc 0", "cbnz x0, 2f", "mov x0, x9", "bl {enter}", "2:",
            enter = sym enter, in("x8") number,
            inlateout("x0") a => *result, in("x1") b, in("x2") c, in("x9") child,
        );
    }
    *result
}

/// Arguments or variables, as the kernel takes them.
pub struct Strings {
    _owned: Vec<CString>,
    pointers: Vec<*const c_char>,
}

impl Strings {
    pub fn new<'a>(words: impl Iterator<Item = &'a [u8]>) -> Result<Self, NulError> {
        let owned = words.map(CString::new).collect::<Result<Vec<_>, _>>()?;
        let pointers = owned.iter().map(|word| word.as_ptr()).chain([ptr::null()]).collect();
        Ok(Self { _owned: owned, pointers })
    }
}

/// Returns only if it fails.
pub fn exec(path: &CStr, arguments: &Strings, environment: &Strings) -> Errno {
    // SAFETY: each list points to strings that it owns, and ends with a null.
    unsafe {
        libc::execve(path.as_ptr(), arguments.pointers.as_ptr(), environment.pointers.as_ptr())
    };
    Errno::last()
}

/// Has the kernel kill this process unless it calls `exec`, which deletes the timer, in time.
pub fn die_unless_exec_within(patience: Duration) {
    // SAFETY: both structs are plain data, and the kernel uses them and `timer` while they live.
    unsafe {
        let (mut event, mut when, mut timer): (libc::sigevent, libc::itimerspec, i32) =
            std::mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, libc::SIGKILL);
        when.it_value.tv_sec = patience.as_secs() as _;
        libc::syscall(
            libc::SYS_timer_create,
            libc::CLOCK_MONOTONIC,
            &raw mut event,
            &raw mut timer,
        );
        libc::syscall(libc::SYS_timer_settime, timer, 0, &raw const when, ptr::null::<u8>());
    }
}

/// Gives `from` the number `to`, which an `exec` then keeps. They must differ.
pub fn place(from: BorrowedFd, to: usize) -> Result<(), Errno> {
    // SAFETY: it is only called in a child, which uses nothing that had that number.
    Errno::result(unsafe { libc::dup2(from.as_raw_fd(), to as i32) }).map(drop)
}

/// Has `exec` close every descriptor from `first` on, whoever opened it.
pub fn seal_descriptors_from(first: usize) {
    // SAFETY: the call takes only integers, and closes nothing now.
    unsafe { libc::syscall(libc::SYS_close_range, first, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
}

/// A child that has ended and is not yet reaped, and whether it exited with 0. It is an error to
/// have no child.
pub fn next_ended() -> Result<Option<(Pid, bool)>, Errno> {
    // SAFETY: the struct is plain data, and stays zero or is filled in as for SIGCHLD.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
        Errno::result(libc::waitid(libc::P_ALL, 0, &raw mut info, flags))?;
        Ok((info.si_pid() != 0).then(|| (Pid::from_raw(info.si_pid()), info.si_status() == 0)))
    }
}
