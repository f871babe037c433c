//! The helper that lists and opens a tenant's files for the agent.
//!
//! It is the tenant in every id and has no capability, so the kernel alone decides what it may
//! read. The tenant's other processes can neither trace it nor reach its socket. Those outside any
//! container can signal it, which only fails their owner's own walk.

#[cfg(test)]
mod tests;

use std::{
    fs::{self, File},
    io,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::{Path, PathBuf},
    sync::Arc,
    thread,
};

use heddle_proto::UserName;
use nix::{
    poll::PollFlags,
    sys::prctl,
    unistd::{dup2_stderr, dup2_stdin, dup2_stdout, setsid},
};
use rustix::{
    fs::{CWD, Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags, fstatfs, openat2},
    io::Errno,
    net::{Shutdown, shutdown},
};

use crate::{
    dirs,
    error::{Context, OsError, OsResult, shown},
    ipc::{
        Channel,
        walk::{Entry, Kind, Root, Step, Walk},
    },
    keeper::{Site, Tenant},
    sys::process::{exit_at_once, set_priority},
    tree::{Selection, Tree, not_public},
};

type Agent = Channel<Step, ()>;

/// A helper's whole life, in a process that the executor has just forked.
pub fn run(site: &Site, user: &UserName, walk: &Walk, agent: OwnedFd) -> u8 {
    let agent = Arc::new(Agent::from(agent));
    if let Err(error) = list(site, user, walk, &agent) {
        send(&agent, &Step::Failed(error.to_string()));
    }
    send(&agent, &Step::Done);
    0
}

fn list(site: &Site, user: &UserName, walk: &Walk, agent: &Arc<Agent>) -> OsResult<()> {
    leave_the_daemons().doing("start a helper")?;
    let tenant =
        Tenant::admit(user, site).map_err(|refusal| OsError::new("read files", refusal.reason))?;
    let become_tenant = || {
        tenant.assume()?;
        prctl::set_dumpable(false).doing("keep the tenant out of its helper")?;
        exit_with(Arc::clone(agent))
    };
    let selection = |local_dirs| Selection::new(&walk.globs, local_dirs);
    // Heddle's own directories lie where the tenant cannot go, so they are found first.
    let (root, name, selection) = match &walk.root {
        Root::Path(path) => {
            become_tenant()?;
            let root = find(path, walk.public, &site.hidden, &tenant)?;
            (root, path.as_path(), selection(None)?.hiding(&site.hidden))
        }
        Root::Cwd(path) => {
            become_tenant()?;
            let root = find(path, walk.public, &site.sealed, &tenant)?;
            (root, path.as_path(), selection(None)?.hiding(&site.hidden))
        }
        Root::Work(disk, container) => {
            let work = dirs::open_beneath(site.open_local(*disk)?, &dirs::work(user, *container));
            become_tenant()?;
            let selection = selection(Some(&site.local_dirs[..]))?;
            (work.doing("open its work directory")?, Path::new(""), selection)
        }
        Root::Outputs(disk, container) => {
            let path = dirs::work(user, *container).join(dirs::OUTPUTS);
            let folder = dirs::open_beneath(site.open_local(*disk)?, &path);
            become_tenant()?;
            (folder.doing("open $HEDDLE_OUTPUTS")?, Path::new(""), selection(None)?)
        }
        Root::Scratch(disk, container) => {
            let path = dirs::application(user, container.application);
            let folder = dirs::open_beneath(site.open_local(*disk)?, &path);
            become_tenant()?;
            let selection = selection(None)?.of_container(*container);
            (folder.doing("open its application's directory")?, Path::new(""), selection)
        }
        Root::Logs(disk, container) => {
            let logs = dirs::open_beneath(site.open_logs(*disk)?, &dirs::logs(*container));
            become_tenant()?;
            if matches!(logs, Err(Errno::NOENT)) {
                return Ok(());
            }
            (logs.doing("open its log directory")?, Path::new(""), selection(None)?)
        }
    };
    let mut sink = |step| send(agent, &step);
    Tree::new(name, &selection, &mut sink).opening(walk.open).public(walk.public).list(root);
    Ok(())
}

/// Waits for room. Returns whether the agent still listens.
fn send(agent: &Agent, step: &Step) -> bool {
    let file = match step {
        Step::Found(Entry { kind: Kind::File(file), .. }) => file.as_ref().map(AsFd::as_fd),
        _ => None,
    };
    while let Err(error) = agent.send(step, file.as_slice()) {
        if error.kind() != io::ErrorKind::WouldBlock {
            // No step may go missing from a listing that then seems whole.
            let _ = shutdown(agent, Shutdown::Write);
            return false;
        }
        agent.wait(PollFlags::POLLOUT, None);
    }
    true
}

/// Gives up the daemons' precedence, terminal, directory and log.
fn leave_the_daemons() -> std::io::Result<()> {
    prctl::set_name(c"heddle-files")?;
    let _ = set_priority(0, 0);
    let _ = fs::write("/proc/self/oom_score_adj", "0");
    setsid()?;
    std::env::set_current_dir("/")?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    Ok(dup2_stdin(&null).and(dup2_stdout(&null)).and(dup2_stderr(&null))?)
}

/// Ends this process when the agent loses interest, even while a file system keeps it waiting.
fn exit_with(agent: Arc<Agent>) -> OsResult<()> {
    let watch = move || {
        agent.wait(PollFlags::empty(), None);
        exit_at_once(0)
    };
    thread::Builder::new().stack_size(64 << 10).spawn(watch).map(drop).doing("start a thread")
}

/// Finds a path that the tenant named, without opening what is there.
fn find(path: &Path, public: bool, hidden: &[PathBuf], tenant: &Tenant) -> OsResult<OwnedFd> {
    let action = format!("read {}", shown(path));
    // Through /proc, a tenant would read this process, which is a copy of the executor.
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let found = openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_MAGICLINKS)
        .map_err(|errno| OsError::new(&action, tenant.obstacle(path, &errno.into())))?;
    if fstatfs(&found).doing(&action)?.f_type == PROC_SUPER_MAGIC {
        return Err(OsError::new(action, "files in /proc cannot be sources"));
    }
    let resolved = fs::read_link(format!("/proc/self/fd/{}", found.as_raw_fd())).doing(&action)?;
    if hidden.iter().any(|folder| resolved.starts_with(folder)) {
        return Err(OsError::new(action, "the node hides it from containers"));
    }
    if public {
        check_way_is_public(path)?;
        check_way_is_public(&resolved)?;
    }
    Ok(found)
}

fn check_way_is_public(path: &Path) -> OsResult<()> {
    let is_closed = |folder: &&Path| !folder.metadata().is_ok_and(|it| it.mode() & 0o111 == 0o111);
    path.ancestors().skip(1).filter(is_closed).last().map_or(Ok(()), |folder| {
        Err(not_public(path, format!("not everyone may enter the folder {}", shown(folder))))
    })
}
