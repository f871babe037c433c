//! The seccomp filter against calls that batch work never needs.
//!
//! Each fails as if the kernel lacked it, since that is the error that programs have a way round.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    io,
    sync::LazyLock,
};

use libc::*;
use nix::errno::Errno;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen as Width, SeccompCmpOp as Test,
    SeccompCondition, SeccompFilter, SeccompRule, sock_filter as Step,
};

#[rustfmt::skip]
const REFUSED: &[c_long] = &[
    SYS_mount, SYS_umount2, SYS_pivot_root, SYS_open_tree, SYS_move_mount, SYS_mount_setattr,
    SYS_fsopen, SYS_fspick, SYS_setns, SYS_open_by_handle_at,
    SYS_init_module, SYS_finit_module, SYS_delete_module, SYS_kexec_load, SYS_kexec_file_load,
    SYS_reboot, SYS_swapon, SYS_swapoff, SYS_syslog,
    // Keyrings belong to a uid, and would outlast a container.
    SYS_add_key, SYS_request_key, SYS_keyctl,
    SYS_perf_event_open, SYS_userfaultfd,
    // What a ring does passes no filter.
    SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register,
];

/// A filter cannot read `clone3`'s flags, so tenants must use `clone`, as C libraries then do. A
/// keeper needs `clone3` and `bpf` itself, and shows this in the first argument that each lacks,
/// which the kernel ignores. Nothing of it survives an `exec`.
pub fn pass() -> u64 {
    static PASS: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(()));
    *PASS
}

pub struct Filter(BpfProgram);

impl Filter {
    pub fn compile() -> Result<Self, BackendError> {
        let rule = |argument, width, test, value| {
            SeccompRule::new(vec![SeccompCondition::new(argument, width, test, value)?])
        };
        let equals = |argument, value: u64| rule(argument, Width::Dword, Test::Eq, value);
        // Without a user namespace, no other kind can be made.
        let new_user = CLONE_NEWUSER as u64;
        let new_user = rule(0, Width::Dword, Test::MaskedEq(new_user), new_user)?;

        let mut rules: BTreeMap<_, _> = REFUSED.iter().map(|&call| (call, Vec::new())).collect();
        rules.extend([
            (SYS_clone, vec![new_user.clone()]),
            (SYS_unshare, vec![new_user]),
            (SYS_clone3, vec![rule(2, Width::Qword, Test::Ne, pass())?]),
            (SYS_bpf, vec![rule(3, Width::Qword, Test::Ne, pass())?]),
            (SYS_ioctl, vec![equals(1, TIOCSTI as _)?, equals(1, TIOCLINUX as _)?]),
            // A network namespace does not hold these.
            (SYS_socket, vec![equals(0, AF_VSOCK as _)?]),
        ]);
        let judged: Vec<_> = rules.keys().map(|&call| call as u32).collect();
        let refuse = SeccompAction::Errno(ENOSYS as u32);
        let arch = std::env::consts::ARCH.try_into()?;
        let rules = SeccompFilter::new(rules, SeccompAction::Allow, refuse.clone(), arch)?;

        let mut program = BpfProgram::try_from(rules)?;

        // Ours go between the check of the architecture and the rules.
        let load_call = step(BPF_LD | BPF_W | BPF_ABS, 0, 0, 0);
        let at = program.iter().take_while(|step| **step != load_call).count();
        // The x32 ABI has the same calls under other numbers.
        let refuse_x32 =
            [step(BPF_JMP | BPF_JGE, 0, 1, 0x4000_0000), step(BPF_RET, 0, 0, refuse.into())];
        program
            .splice(at..at, [load_call].into_iter().chain(refuse_x32).chain(shortcut(&judged, 0)));
        Ok(Self(program))
    }

    /// For this thread and all that it starts. It must already have given up new privileges.
    pub fn install(&self) -> io::Result<()> {
        let program = sock_fprog { len: self.0.len() as u16, filter: self.0.as_ptr() as *mut _ };
        // Otherwise some kernels slow a filtered process down, to protect it from itself.
        let flags = SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        // SAFETY: the kernel reads `len` live steps, which have the layout of its own.
        let result =
            unsafe { syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &raw const program) };
        Errno::result(result)?;
        Ok(())
    }
}

fn step(code: u32, skip_if: usize, skip_else: u8, k: u32) -> Step {
    Step { code: code as u16, jt: skip_if as u8, jf: skip_else, k }
}

/// Allows any call that is not in the sorted list `judged`, by a binary search, and sends the rest
/// `beyond` steps past its own end. The kernel tries a new filter on every call's number, which for
/// a plain list of rules delays each container by half a millisecond.
fn shortcut(judged: &[u32], beyond: usize) -> Vec<Step> {
    if judged.len() <= 4 {
        let test = |(place, &call)| step(BPF_JMP | BPF_JEQ, judged.len() - place + beyond, 0, call);
        let allow = step(BPF_RET, 0, 0, SECCOMP_RET_ALLOW);
        return judged.iter().enumerate().map(test).chain([allow]).collect();
    }
    let (low, high) = judged.split_at(judged.len() / 2);
    let upper = shortcut(high, beyond);
    let lower = shortcut(low, beyond + upper.len());
    [vec![step(BPF_JMP | BPF_JGE, lower.len(), 0, high[0])], lower, upper].concat()
}

#[cfg(test)]
mod tests {
    use std::{process::Command, thread};

    use super::*;

    #[test]
    fn the_shortcut_allows_exactly_the_calls_that_have_no_rule() {
        for count in 0..100 {
            let judged: Vec<u32> = (0..count).map(|place| place * 3 / 2 + 1).collect();
            let steps = shortcut(&judged, 0);
            for call in 0..160 {
                let mut at = 0;
                while let Some(it) = steps.get(at).filter(|it| u32::from(it.code) != BPF_RET) {
                    let is_search = u32::from(it.code) == BPF_JMP | BPF_JGE;
                    let holds = if is_search { call >= it.k } else { call == it.k };
                    at += 1 + usize::from(if holds { it.jt } else { it.jf });
                }
                assert!(at <= steps.len() && (at == steps.len()) == judged.contains(&call));
            }
        }
    }

    #[test]
    fn refused_calls_seem_missing_and_threads_and_programs_still_start() {
        // With these arguments, none of them does anything.
        let calls = [
            [SYS_mount, 0, 0, 0],
            [SYS_bpf, -1, 0, 0],
            [SYS_clone3, 0, 0, 0],
            [SYS_clone, (CLONE_NEWUSER | CLONE_FS) as _, 0, 0],
            [SYS_ioctl, -1, TIOCSTI as c_long | 1 << 32, 0],
        ];
        let is_missing = |[call, a, b, c]: [c_long; 4]| {
            // SAFETY: the arguments are null pointers and integers.
            Errno::result(unsafe { syscall(call, a, b, c, 0, 0) }) == Err(Errno::ENOSYS)
        };
        let filtered = thread::spawn(move || {
            assert!(!is_missing(calls[4]));
            nix::sys::prctl::set_no_new_privs().unwrap();
            Filter::compile().unwrap().install().unwrap();
            assert_eq!(calls.map(is_missing), [true; 5]);
            assert!(!is_missing([SYS_ioctl, -1, TIOCGWINSZ as _, 0]));
            assert!(!is_missing([SYS_clone3, 0, 0, pass() as _]));
            thread::spawn(|| Command::new("true").status().unwrap().success()).join().unwrap()
        });
        assert!(filtered.join().unwrap());
    }
}
