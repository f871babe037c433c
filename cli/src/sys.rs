//! What the command line needs `unsafe` for.
#![allow(unsafe_code)]

use std::{io, mem, os::unix::process::CommandExt, process::Command, ptr};

/// Makes `command` start in a session of its own, with none of our descriptors beyond its three
/// standard ones, and with default signals and umask.
pub fn detach(command: &mut Command) -> &mut Command {
    let reset = || {
        rustix::process::setsid()?;
        rustix::process::umask(0o022.into());
        // SAFETY: each call takes plain numbers or a live local, and a zeroed set is an empty one.
        // Descriptors are only marked, so that a failed exec can still report through its pipe.
        let marked = unsafe {
            for signal in 1..=64 {
                libc::signal(signal, libc::SIG_DFL);
            }
            libc::sigprocmask(libc::SIG_SETMASK, &mem::zeroed(), ptr::null_mut());
            libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC)
        };
        if marked == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    };
    // SAFETY: `reset` makes only async-signal-safe calls, and allocates nothing.
    unsafe { command.pre_exec(reset) }
}

/// glibc gives threads up to eight heaps for each CPU, and each heap keeps the most that it ever
/// held. A daemon would grow for as long as its work found new threads.
pub fn share_heaps() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes plain numbers, and no other thread has been started.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 2);
    }
}

/// Whether we were started as by `nohup`.
pub fn hangup_is_ignored() -> bool {
    // SAFETY: a zeroed `sigaction` is valid, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGHUP, ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}
