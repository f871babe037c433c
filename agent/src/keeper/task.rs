//! Starts the command as the tenant, with nothing inherited from Heddle.

use std::{
    convert::Infallible,
    ffi::{CString, OsStr},
    fs::{self, File},
    io::{self, PipeReader, PipeWriter},
    os::{
        fd::{AsFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
};

use heddle_proto::{Timestamp, audit::LaunchFailure, text};
use nix::{
    errno::Errno,
    sys::{
        resource::{RLIM_INFINITY as UNLIMITED, Resource, getrlimit, setrlimit},
        signal::SigSet,
        stat::{Mode, umask},
    },
    unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout, execve, setsid},
};
use serde_bytes::ByteBuf;

use super::{folders::Home, script, tenant::Tenant};
use crate::{
    cgroup::Cgroup,
    error::{Context, OsError, OsResult},
    ipc::keeper::{Refusal, Task},
    sys::process::{Birth, reset_signal_actions, set_priority, spawn},
};

/// Soft and hard limits. Neither is raised above the node's own hard limit.
const RLIMITS: [(Resource, u64, u64); 13] = [
    (Resource::RLIMIT_NOFILE, 1024, 524_288),
    (Resource::RLIMIT_CORE, 0, UNLIMITED),
    (Resource::RLIMIT_STACK, 8 << 20, UNLIMITED),
    (Resource::RLIMIT_MEMLOCK, 8 << 20, 8 << 20),
    (Resource::RLIMIT_MSGQUEUE, 819_200, 819_200),
    (Resource::RLIMIT_NICE, 0, 0),
    (Resource::RLIMIT_RTPRIO, 0, 0),
    (Resource::RLIMIT_AS, UNLIMITED, UNLIMITED),
    (Resource::RLIMIT_CPU, UNLIMITED, UNLIMITED),
    (Resource::RLIMIT_DATA, UNLIMITED, UNLIMITED),
    (Resource::RLIMIT_FSIZE, UNLIMITED, UNLIMITED),
    (Resource::RLIMIT_NPROC, UNLIMITED, UNLIMITED),
    (Resource::RLIMIT_SIGPENDING, UNLIMITED, UNLIMITED),
];

/// Standard input, output and error.
pub struct Pipes([(PipeReader, PipeWriter); 3]);

impl Pipes {
    /// They belong to the tenant, or it could not open `/dev/stdout`.
    pub fn new(tenant: &Tenant) -> OsResult<Self> {
        let pipe = || {
            io::pipe()
                .and_then(|pipe| Ok(tenant.give(&pipe.0).map(|()| pipe)?))
                .doing("make a pipe")
        };
        Ok(Self([pipe()?, pipe()?, pipe()?]))
    }
}

/// The container's first process, and the keeper's ends of its pipes.
pub struct First {
    pub pid: Pid,
    pub started: Timestamp,
    pub stdin: Option<PipeWriter>,
    pub output: [PipeReader; 2],
    pub refusal: RefusalPipe,
}

/// A launch error travels here, and never as an exit code. A successful `exec` closes it.
pub struct RefusalPipe(PipeReader);

impl RefusalPipe {
    /// To be read once the first process has ended.
    pub fn read(self) -> Option<Refusal> {
        ciborium::from_reader(io::BufReader::new(self.0)).ok()
    }
}

pub fn start(
    task: &Task,
    tenant: &Tenant,
    home: &Home,
    pipes: Pipes,
    cgroup: Option<&Cgroup>,
) -> OsResult<First> {
    let [(stdin, feed), (stdout_drain, stdout), (stderr_drain, stderr)] = pipes.0;
    let stdin: OwnedFd = if task.stdin {
        stdin.into()
    } else {
        File::open("/dev/null").doing("open /dev/null")?.into()
    };
    let (refusal, report) = io::pipe().doing("make a pipe")?;

    let keep = vec![stdin.as_fd(), stdout.as_fd(), stderr.as_fd(), report.as_fd()];
    let started = Timestamp::now();
    let child = || {
        let redirected = dup2_stdin(&stdin)
            .and(dup2_stdout(&stdout))
            .and(dup2_stderr(&stderr))
            .doing("connect the command's streams");
        let Err(mut refusal) =
            redirected.map_err(Refusal::from).and_then(|()| become_command(task, tenant, home));
        // It must fit the pipe, which nobody reads until we are gone.
        refusal.reason = text::shorten(&refusal.reason, 1000);
        ciborium::into_writer(&refusal, &report).is_ok().into()
    };
    let pid = spawn(Birth { cgroup: cgroup.map(Cgroup::as_fd), keep, ..Birth::default() }, child)
        .doing("start the command")?;
    Ok(First {
        pid,
        started,
        stdin: task.stdin.then_some(feed),
        output: [stdout_drain, stderr_drain],
        refusal: RefusalPipe(refusal),
    })
}

fn become_command(task: &Task, tenant: &Tenant, home: &Home) -> Result<Infallible, Refusal> {
    reset_inheritance()?;
    tenant.assume()?;
    // It is only an aid, so a launch goes on without it.
    let _ = script::write(task, home);
    let cwd = &home.cwd;
    std::env::set_current_dir(cwd).map_err(|error| {
        OsError::new(
            format!("enter {}", text::line(&cwd.to_string_lossy())),
            tenant.obstacle(cwd, &error),
        )
    })?;
    SigSet::empty().thread_set_mask().doing("unblock signals")?;
    exec(task, tenant)
}

fn reset_inheritance() -> OsResult<()> {
    setsid().doing("start a session")?;
    umask(Mode::from_bits_truncate(0o027));
    reset_signal_actions();
    // Giving up a favour always works. These fail only where the node itself was started with
    // less than the ordinary, and then so is the command.
    let _ = set_priority(0, 0);
    let _ = fs::write("/proc/self/oom_score_adj", "0");
    for (resource, soft, hard) in RLIMITS {
        let (_, most) = getrlimit(resource).doing("read a resource limit")?;
        setrlimit(resource, soft.min(most), hard.min(most))
            .doing(format_args!("set {resource:?}"))?;
    }
    Ok(())
}

/// Finds the program as a shell would, but never hands it to one.
fn exec(task: &Task, tenant: &Tenant) -> Result<Infallible, Refusal> {
    let strings = |words: &[ByteBuf]| {
        words.iter().map(|word| CString::new(&word[..])).collect::<Result<Vec<_>, _>>()
    };
    let arguments = strings(&task.command).doing("pass the arguments")?;
    let environment = strings(&task.environment).doing("pass the environment")?;
    let try_exec = |path: &Path| {
        let Err(errno) = CString::new(path.as_os_str().as_bytes())
            .map_err(|_| Errno::EINVAL)
            .and_then(|path| execve(&path, &arguments, &environment));
        errno
    };

    let program = Path::new(OsStr::from_bytes(task.command.first().map_or(&[][..], |word| word)));
    if program.as_os_str().as_bytes().contains(&b'/') {
        return Err(explain(program, try_exec(program), tenant));
    }
    let search = task
        .environment
        .iter()
        .find_map(|variable| variable.strip_prefix(b"PATH="))
        .unwrap_or_default();
    let candidates =
        std::env::split_paths(OsStr::from_bytes(search)).map(|folder| folder.join(program));
    let failures: Vec<(Errno, PathBuf)> =
        candidates.filter(|path| path.is_file()).map(|path| (try_exec(&path), path)).collect();
    Err(match failures.first() {
        Some((errno, path)) => explain(path, *errno, tenant),
        None => Refusal {
            kind: LaunchFailure::NotFound,
            reason: format!(
                "cannot run {}: there is no such program on the container's PATH",
                text::line(&program.to_string_lossy())
            ),
        },
    })
}

fn explain(program: &Path, errno: Errno, tenant: &Tenant) -> Refusal {
    use LaunchFailure::{NotExecutable, NotFound};
    let (kind, why) = match errno {
        Errno::ENOENT if program.exists() => (NotFound, "its interpreter is missing: check its #! line, and that its lines do not end in CRLF".into()),
        Errno::ENOENT if ["/tmp", "/var/tmp"].iter().any(|private| program.starts_with(private)) => {
            (NotFound, "there is no such file in the container's private /tmp: --cwd with its folder brings that in".into())
        }
        Errno::ENOENT | Errno::ENOTDIR => (NotFound, "there is no such file".into()),
        Errno::ENOEXEC => (NotExecutable, "it is not a program for this machine, and has no #! line".into()),
        Errno::EACCES if program.is_dir() => (NotExecutable, "it is a directory".into()),
        Errno::EACCES if program.exists() => (NotExecutable, format!("user '{}' has no permission to execute it", tenant.name)),
        errno => (NotExecutable, tenant.obstacle(program, &errno.into())),
    };
    Refusal {
        kind,
        reason: format!("cannot run {}: {why}", text::line(&program.to_string_lossy())),
    }
}
