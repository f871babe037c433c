//! Starts a program as the tenant, with nothing inherited from Heddle.

use std::{
    ffi::{CString, OsStr},
    fs::File,
    io::{self, PipeReader, PipeWriter},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::ffi::{OsStrExt, OsStringExt},
    },
    path::Path,
    time::{Duration, Instant},
};

use heddle_proto::{Span, audit::LaunchFailure};
use nix::{
    errno::Errno,
    sys::{
        resource::{RLIM_INFINITY as UNLIMITED, Resource, getrlimit, setrlimit},
        signal::SigSet,
        stat::umask,
    },
    unistd::{Pid, setsid},
};
use rustix::fs::{Mode, OFlags, fcntl_setfl};

use super::tenant::Tenant;
use crate::{
    cgroup::Cgroup,
    error::{Context, OsError, OsResult, shown},
    ipc::keeper::{Program, Refusal},
    sys::{
        process::set_priority,
        vfork::{self, Strings},
    },
};

pub const MAX_DESCRIPTORS: u64 = 1024;
/// The keeper is suspended until `exec`, which a dead file system could put off for ever.
const PATIENCE: Duration = Duration::from_secs(30);

/// Soft and hard limits. Neither is raised above the node's own hard limit.
const RLIMITS: [(Resource, u64, u64); 13] = [
    (Resource::RLIMIT_NOFILE, MAX_DESCRIPTORS, 524_288),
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

/// It belongs to the tenant, or that could not open it as `/dev/stdout` or `/dev/fd/3`.
pub fn pipe(tenant: &Tenant) -> OsResult<(PipeReader, PipeWriter)> {
    io::pipe().and_then(|pipe| Ok(tenant.give(&pipe.0).map(|()| pipe)?)).doing("make a pipe")
}

pub struct Launcher<'a> {
    tenant: &'a Tenant,
    cwd: &'a Path,
    cgroup: Option<&'a Cgroup>,
    null: File,
    output: [PipeWriter; 2],
}

/// How far a child got. It writes here itself, so a launch error is never an exit code.
struct Trail {
    step: Step,
    errno: Option<Errno>,
    /// Why each candidate could not be run.
    refused: Vec<Errno>,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Prepare,
    Enter,
    Exec,
}

impl<'a> Launcher<'a> {
    /// Whatever the keeper can live with, it sets on itself, once for all of its children. Every
    /// signal has had its default action since the executor.
    pub fn new(
        tenant: &'a Tenant,
        cwd: &'a Path,
        cgroup: Option<&'a Cgroup>,
        output: [PipeWriter; 2],
    ) -> OsResult<Self> {
        let null = File::open("/dev/null").doing("open /dev/null")?;
        // A relative path must mean to us what it meant to a child that could not run it.
        let _ = tenant.with_file_rights(|| std::env::set_current_dir(cwd))?;
        umask(nix::sys::stat::Mode::from_bits_truncate(0o027));
        for (resource, soft, hard) in RLIMITS {
            let (_, most) = getrlimit(resource).doing("read a resource limit")?;
            setrlimit(resource, soft.min(most), hard.min(most))
                .doing(format_args!("set {resource:?}"))?;
        }
        Ok(Self { tenant, cwd, cgroup, null, output })
    }

    /// `extra` become descriptors 3 and up, and must have higher numbers than those. A child that
    /// was refused is still to be reaped.
    pub fn start(
        &self,
        program: &Program,
        stdin: Option<BorrowedFd>,
        extra: &[BorrowedFd],
    ) -> Result<Pid, Refusal> {
        let strings = |words: &[serde_bytes::ByteBuf], what| {
            Strings::new(words.iter().map(|word| &word[..])).doing(what).map_err(Refusal::setup)
        };
        let arguments = strings(&program.command, "pass the arguments")?;
        let environment = strings(&program.environment, "pass the environment")?;
        let cwd = CString::new(self.cwd.as_os_str().as_bytes()).doing("name its directory")?;
        let candidates = candidates(program);
        let [stdout, stderr] = self.output.each_ref().map(AsFd::as_fd);
        let descriptors = [&[stdin.unwrap_or(self.null.as_fd()), stdout, stderr], extra].concat();
        // An earlier task may have made them non-blocking.
        let _ = [stdout, stderr].map(|pipe| fcntl_setfl(pipe, OFlags::empty()));

        let refused = Vec::with_capacity(candidates.len());
        let mut trail = Trail { step: Step::Prepare, errno: None, refused };
        let began = Instant::now();
        let pid = vfork::vfork(self.cgroup.map(Cgroup::as_fd), &mut || {
            let entered = self.prepare(&descriptors).and_then(|()| {
                trail.step = Step::Enter;
                nix::unistd::chdir(cwd.as_c_str())
            });
            if entered.is_ok() {
                trail.step = Step::Exec;
                let failed = |path: &CString| vfork::exec(path, &arguments, &environment);
                candidates.iter().for_each(|path| trail.refused.push(failed(path)));
            }
            trail.errno = Some(entered.err().unwrap_or(Errno::ENOENT));
        });
        let pid = pid.doing("start the command")?;
        match trail.errno {
            None if began.elapsed() < PATIENCE => Ok(pid),
            None => {
                let why = format!("its file system gave no answer for {}", Span(PATIENCE));
                Err(OsError::new("start the command", why).into())
            }
            Some(errno) if trail.step == Step::Prepare => {
                Err(OsError::new("prepare the command's process", errno).into())
            }
            Some(errno) => Err(self.tenant.with_file_rights(|| match trail.step {
                Step::Exec => explain(program, &candidates, &trail.refused, self.tenant),
                _ => Refusal::setup(OsError::new(
                    format!("enter {}", shown(self.cwd)),
                    self.tenant.obstacle(self.cwd, &errno.into()),
                )),
            })?),
        }
    }

    /// In the child.
    fn prepare(&self, descriptors: &[BorrowedFd]) -> Result<(), Errno> {
        vfork::die_unless_exec_within(PATIENCE);
        descriptors.iter().enumerate().try_for_each(|(to, &from)| vfork::place(from, to))?;
        vfork::seal_descriptors_from(descriptors.len());
        setsid()?;
        // Giving up a favour always works. These fail only where the node itself was started with
        // less than the ordinary, and then so is the command.
        let _ = rustix::fs::open(c"/proc/self/oom_score_adj", OFlags::WRONLY, Mode::empty())
            .and_then(|file| rustix::io::write(file, b"0"));
        let _ = set_priority(0, 0);
        self.tenant.assume_for_exec().map_err(|errno| Errno::from_raw(errno.raw_os_error()))?;
        SigSet::empty().thread_set_mask()
    }
}

fn name(program: &Program) -> &Path {
    Path::new(OsStr::from_bytes(program.command.first().map_or(&[][..], |word| word)))
}

fn is_path(name: &Path) -> bool {
    name.as_os_str().as_bytes().contains(&b'/')
}

/// Where a shell would look for the program. It is never handed to one.
fn candidates(program: &Program) -> Vec<CString> {
    let name = name(program);
    let search = program.environment.iter().find_map(|variable| variable.strip_prefix(b"PATH="));
    let search = if is_path(name) { &[][..] } else { search.unwrap_or_default() };
    let paths = std::env::split_paths(OsStr::from_bytes(search)).map(|folder| folder.join(name));
    paths.flat_map(|path| CString::new(path.into_os_string().into_vec())).collect()
}

/// To be called with the tenant's rights.
fn explain(program: &Program, tried: &[CString], errors: &[Errno], tenant: &Tenant) -> Refusal {
    use LaunchFailure::{NotExecutable, NotFound};
    let name = name(program);
    let paths = tried.iter().map(|path| Path::new(OsStr::from_bytes(path.to_bytes())));
    let Some((path, &errno)) = paths.zip(errors).find(|(path, _)| is_path(name) || path.is_file())
    else {
        let why = "there is no such program on the container's PATH";
        return Refusal { kind: NotFound, reason: format!("cannot run {}: {why}", shown(name)) };
    };
    let (kind, why) = match errno {
        Errno::ENOENT if path.exists() => (NotFound, "its interpreter is missing: check its #! line, and that its lines do not end in CRLF".into()),
        Errno::ENOENT if ["/tmp", "/var/tmp"].iter().any(|private| path.starts_with(private)) => {
            (NotFound, "there is no such file in the container's private /tmp: --cwd with its folder brings that in".into())
        }
        Errno::ENOENT | Errno::ENOTDIR => (NotFound, "there is no such file".into()),
        Errno::ENOEXEC => (NotExecutable, "it is not a program for this machine, and has no #! line at its very start, where not even a BOM may stand".into()),
        Errno::EACCES if path.is_dir() => (NotExecutable, "it is a directory".into()),
        Errno::EACCES if path.exists() => (NotExecutable, format!("user '{}' has no permission to execute it", tenant.name)),
        errno => (NotExecutable, tenant.obstacle(path, &errno.into())),
    };
    Refusal { kind, reason: format!("cannot run {}: {why}", shown(path)) }
}
