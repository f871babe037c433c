//! The keeper: one small process for each container, init of its namespaces and outside its limits.
//!
//! It starts the command, or task after task, stores their output, measures them, runs the kill
//! sequence and records the end. It outlives the agent and the executor, so a restart of either
//! loses nothing.

mod baseline;
pub mod census;
mod evidence;
mod folders;
mod gauge;
mod input;
mod kill;
mod launch;
mod link;
mod output;
mod sandbox;
mod script;
mod supervise;
pub mod tasks;
mod tenant;
mod ward;

use std::{fs::File, io::Read, os::fd::AsFd};

use nix::{
    sys::prctl,
    unistd::{Pid, setpgid},
};

use self::{
    census::HostPids, evidence::Witness, input::Input, launch::Launcher, link::Link,
    output::Output, supervise::Keeper, tasks::Series, ward::Ward,
};
pub use self::{
    sandbox::Site,
    tenant::{Admission, Rules, Tenant},
};
use crate::{
    cbor,
    cgroup::Cgroup,
    error::{Context, OsResult},
    ipc::{
        executor::{KeeperFiles, Launch},
        journal::Entry,
        keeper::{Charter, Outcome, Refusal},
        tasks::News,
    },
    probe::Traces,
};

/// A keeper's whole life, in a process that the executor has just forked.
pub fn run(
    site: &Site,
    launch: &Launch,
    files: &KeeperFiles,
    cgroup: Option<&Cgroup>,
    traces: Option<&Traces>,
) -> u8 {
    let _ = prctl::set_name(c"heddle-keeper");
    // A Ctrl-C that is meant for the executor must not reach its keepers.
    let _ = setpgid(Pid::from_raw(0), Pid::from_raw(0));

    let mut link = Link::new(&files.listener);
    let (outcome, news) =
        keep(site, launch, files, cgroup, traces, &mut link).unwrap_or_else(|refusal| {
            (Outcome { refusal: Some(refusal), ..Outcome::default() }, News::default())
        });
    link.deliver(outcome, news, &files.journal);
    0
}

fn keep(
    site: &Site,
    launch: &Launch,
    files: &KeeperFiles,
    cgroup: Option<&Cgroup>,
    traces: Option<&Traces>,
    link: &mut Link,
) -> Result<(Outcome, News), Refusal> {
    let witness = Witness::new(cgroup, traces, HostPids::open()?);
    let mut charter = read_charter(&files.task)?;
    let (tenant, home) = sandbox::enter(site, launch, &charter.links, cgroup)?;
    home.secrets.replace(&tenant, &charter.secrets)?;

    let (stdin, feed) = charter.stdin.then(|| launch::pipe(&tenant)).transpose()?.unzip();
    let input = Input::new(feed).doing("feed the command")?;
    let (stdout, stderr) = (launch::pipe(&tenant)?, launch::pipe(&tenant)?);
    let open = |log: &File| log.try_clone().doing("open the command's logs");
    let logs = [open(&files.stdout)?, open(&files.stderr)?];
    let output = Output::new([stdout.0, stderr.0], logs, charter.log_limit);
    let output = output.doing("drain the command's output")?;
    let (has_worker, limit) = (charter.program.is_some(), launch.limits.memory);
    let warm = charter.warm.take();
    let series = warm.map(|warm| Series::new(warm, has_worker, limit, site, &tenant, &home));
    let mut series = series.transpose()?;
    sandbox::seal(site)?;

    let launcher = Launcher::new(&tenant, &home.cwd, cgroup, [stdout.1, stderr.1])?;
    let mut ward = Ward::new(&charter, limit, launcher, output, witness);
    Entry::Starting.append_to(&files.journal).doing("write the container's journal")?;
    if let Some(program) = &charter.program {
        // It is only an aid, so a launch goes on without it.
        let _ = tenant.with_file_rights(|| script::write(program, &home));
        let wire = series.as_mut().map(Series::workers_ends).unwrap_or_default();
        let wire: Vec<_> = wire.iter().map(AsFd::as_fd).collect();
        ward.set_timeout(charter.timeout);
        ward.start(program, stdin.as_ref().map(AsFd::as_fd), &wire);
    }
    drop((charter, stdin));
    let (outcome, news) = Keeper::new(ward, series, input)?.supervise(link);
    let left = if outcome.tasks.is_none() { home.left_behind() } else { Vec::new() };
    Ok((Outcome { left, ..outcome }, news))
}

fn read_charter(mut file: &File) -> OsResult<Charter> {
    let mut bytes = Vec::new();
    let charter = file.read_to_end(&mut bytes).and_then(|_| cbor::decode(&bytes));
    // The file is in memory, and stays open as long as we live.
    let _ = file.set_len(0);
    charter.doing("read the command from the agent")
}
