//! Launches a container: its disks, its resources, and then its keeper.

use std::{
    env,
    ffi::OsString,
    fs::File,
    io::{self, Seek, Write},
    os::unix::{ffi::OsStringExt, fs::OpenOptionsExt},
    sync::Arc,
};

use heddle_proto::{audit::Results, daemon::Dir, v1};
use nix::sys::memfd::{MFdFlags, memfd_create};
use serde_bytes::ByteBuf;

use super::{
    Holdings, Node, environment, finish, plan, quota,
    registry::Inbox,
    resources,
    seat::Seat,
    shell,
    supervise::{KeeperChannel, Supervisor},
    verdict::Ending,
};
use crate::{
    dirs,
    error::{Context, OsError, OsResult},
    ipc::{
        Channel, Listener,
        executor::{KeeperFiles, Launch, Request},
        journal::{Entry, Journal, Placement, Plan},
        keeper::{CacheLink, Decision, Outcome, Refusal, Task},
    },
};

/// Why no keeper was started.
enum Unstarted {
    Refused(Refusal),
    Decided(Decision),
}

impl From<OsError> for Unstarted {
    fn from(error: OsError) -> Self {
        Self::Refused(error.into())
    }
}

impl From<Decision> for Unstarted {
    fn from(decision: Decision) -> Self {
        Self::Decided(decision)
    }
}

impl From<Unstarted> for Ending {
    fn from(why: Unstarted) -> Self {
        let (refusal, decision) = match why {
            Unstarted::Refused(refusal) => (Some(refusal), None),
            Unstarted::Decided(decision) => (None, Some(decision)),
        };
        Self::reported(Outcome { refusal, decision, ..Outcome::default() })
    }
}

pub fn launch(node: &Arc<Node>, mut order: v1::Launch) {
    let spec = order.spec.take().unwrap_or_default();
    let plan = match plan::settle(
        &order,
        &spec,
        &node.config.containers,
        node.mode,
        node.controllers,
        node.traces.is_some(),
    ) {
        Ok(plan) => plan,
        Err(error) => {
            return tracing::error!("the scheduler ordered a launch that names nothing: {error}");
        }
    };
    let Some(mut inbox) = node.registry.admit(&plan) else { return };
    let node = Arc::clone(node);
    tokio::spawn(async move {
        let mut held = Holdings::default();
        let started = Box::pin(start_keeper(&node, &plan, spec, &mut held, &mut inbox)).await;
        match started {
            Ok(supervisor) => {
                let ending = quota::enforce(&node, &plan, held.seat, supervisor.run(&mut inbox));
                let ending = ending.await;
                Box::pin(finish::collect(&node, &plan, held, ending, inbox)).await;
            }
            Err(why) => {
                drop(inbox);
                Box::pin(finish::record(&node, &plan, held, why.into(), Results::None)).await;
            }
        }
    });
}

/// Whatever it takes goes into `held`, which is given back however this ends.
async fn start_keeper<'a>(
    node: &'a Arc<Node>,
    plan: &'a Plan,
    spec: v1::ContainerSpec,
    held: &mut Holdings,
    inbox: &mut Inbox,
) -> Result<Supervisor<'a>, Unstarted> {
    let container = plan.container;
    node.leftovers.await_gone(container.application).await;
    let (for_disk, planned) = (Arc::clone(node), plan.clone());
    let (seat, files) = node
        .on_disk(move |state| {
            let (seat, output) = Seat::take(&for_disk, &planned)?;
            let files = open_files(state, planned, seat.placement(&for_disk.disks), output);
            Ok::<_, Decision>((seat, files))
        })
        .await?;
    held.seat = Some(seat);
    node.logs.track(seat.logs, container, plan.user.clone());
    let (files, keeper) = files
        .doing(format_args!("make the container's files in {}", node.state.path().display()))?;

    if !spec.local_resources.is_empty() {
        held.leases = tokio::select! {
            biased;
            Some(stop) = inbox.stop.recv() => Err(stop),
            leases = resources::localize(node, plan, seat.local, &spec) => leases,
        }?;
        let places = held.leases.iter().map(|lease| lease.place()).collect();
        node.note(container, Entry::Leased(places)).await.doing("write the container's journal")?;
    }

    let cwd = (!spec.cwd.is_empty()).then(|| OsString::from_vec(spec.cwd.clone()));
    write_task(&files.task, &task(node, plan, spec, seat, held)?).doing("pass on the command")?;
    let request = Request::Launch(Launch {
        container,
        user: plan.user.clone(),
        limits: plan.limits,
        local: seat.local,
        logs: seat.logs,
        cwd,
    });
    let cgroup = node.executor.ask(request, &files.descriptors()).await;
    let cgroup = cgroup.map_err(|error| Unstarted::Refused(Refusal::setup(error)))?;
    Ok(Supervisor::new(node, plan, cgroup, Some(keeper), Journal::default()))
}

/// Also connects, so that even a keeper that is quickly done is heard.
fn open_files(
    state: &Dir,
    plan: Plan,
    placement: Placement,
    [stdout, stderr]: [File; 2],
) -> io::Result<(KeeperFiles, KeeperChannel)> {
    let container = plan.container;
    let journal = state.at(dirs::journal(container));
    let journal = File::options().append(true).create(true).mode(0o600).open(journal)?;
    Entry::Planned(Box::new(plan)).append_to(&journal)?;
    Entry::Placed(placement).append_to(&journal)?;
    let task = File::from(memfd_create(c"task", MFdFlags::MFD_CLOEXEC)?);
    let socket = state.at(dirs::keeper_socket(container));
    let listener = Listener::bind(&socket)?;
    Ok((KeeperFiles { listener, task, journal, stdout, stderr }, Channel::connect(&socket)?))
}

fn task(
    node: &Node,
    plan: &Plan,
    mut spec: v1::ContainerSpec,
    seat: Seat,
    held: &Holdings,
) -> OsResult<Task> {
    let whitelist = node.config.containers.env_whitelist.iter();
    let inherited = whitelist.filter_map(|name| Some((name.clone(), env::var_os(name)?))).collect();
    let placement = seat.placement(&node.disks);
    let environment = environment::build(plan, &spec, &node.name, &placement, inherited)?;
    if spec.shell {
        spec.command =
            shell::command(&spec.command, &placement.logs.join(dirs::logs(plan.container)))?;
    }
    let links = spec.local_resources.into_iter().zip(&held.leases).map(|(resource, lease)| {
        CacheLink { name: OsString::from_vec(resource.name), place: lease.place() }
    });
    Ok(Task {
        environment,
        command: spec.command.into_iter().map(ByteBuf::from).collect(),
        stdin: spec.stdin,
        grace: plan.settings.grace.0,
        term_first: plan.settings.term_first,
        timeout: plan.settings.timeout,
        log_limit: plan.settings.log_limit_bytes,
        links: links.collect(),
    })
}

fn write_task(mut file: &File, task: &Task) -> io::Result<()> {
    let mut encoded = Vec::new();
    ciborium::into_writer(task, &mut encoded).map_err(io::Error::other)?;
    file.write_all(&encoded)?;
    file.rewind()
}
