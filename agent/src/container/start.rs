//! Launches a container: its disks, its resources, and then its keeper.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, Seek, Write},
    os::unix::{ffi::OsStringExt, fs::OpenOptionsExt},
    sync::Arc,
    time::Instant,
};

use heddle_proto::{audit::Results, daemon::Dir, v1};
use nix::sys::memfd::{MFdFlags, memfd_create};
use serde_bytes::ByteBuf;

use super::{
    Holdings, Node, Stage,
    confinement::{self, Role},
    finish, plan, program, quota,
    registry::Inbox,
    resources,
    seat::Seat,
    supervise::{KeeperChannel, Supervisor},
    verdict::Ending,
    warm::Feeder,
};
use crate::{
    cbor, dirs,
    error::Context,
    ipc::{
        Channel, Listener,
        executor::{KeeperFiles, Launch, Request},
        journal::{Entry, Journal, Placement, Plan},
        keeper::{CacheLink, Charter, Decision, Outcome, Refusal, Unstarted},
        tasks::Warm,
    },
};

impl From<Unstarted> for Ending {
    fn from(why: Unstarted) -> Self {
        let (refusal, decision) = match why {
            Unstarted::Refused(refusal) => (Some(refusal), None),
            Unstarted::Decided(decision) => (None, Some(decision)),
        };
        Self::reported(Outcome { refusal, decision, ..Outcome::default() })
    }
}

pub fn launch(node: &Arc<Node>, order: v1::Launch) {
    begin(node, order, None);
}

/// Answers a launch with a record, and starts nothing.
pub fn refuse(node: &Arc<Node>, order: v1::Launch, reason: String) {
    begin(node, order, Some(Refusal::node(reason)));
}

fn begin(node: &Arc<Node>, mut order: v1::Launch, refusal: Option<Refusal>) {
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
        let started = match refusal {
            None => {
                Box::pin(start_keeper(&node, &plan, spec, &mut order, &mut held, &mut inbox)).await
            }
            Some(refusal) => Err(refusal.into()),
        };
        match started {
            Ok((supervisor, feeder)) => {
                let rest = order.warm.and_then(|it| it.first).filter(|it| !it.tasks.is_empty());
                let life =
                    feeder.accompany(inbox.inlet.take(), rest, supervisor.run(&mut inbox, &feeder));
                let ending = quota::enforce(&node, &plan, held.seat, life).await;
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
    order: &mut v1::Launch,
    held: &mut Holdings,
    inbox: &mut Inbox,
) -> Result<(Supervisor<'a>, Feeder<'a>), Unstarted> {
    let (container, began) = (plan.container, Instant::now());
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
    let mut began = node.finish_stage(Stage::Prepare, began);

    if !spec.local_resources.is_empty() {
        held.leases = tokio::select! {
            biased;
            Some(stop) = inbox.stop.recv() => Err(stop),
            leases = resources::localize(node, plan, seat.local, &spec) => leases,
        }?;
        let places = held.leases.iter().map(|lease| lease.place()).collect();
        node.note(container, Entry::Leased(places)).await.doing("write the container's journal")?;
        began = node.finish_stage(Stage::Localize, began);
    }

    let role = Role { master: order.master, warm: plan.warm.is_some() };
    let confined = confinement::settle(node, plan, &spec, role, &mut held.devices).await?;
    let cwd = (!spec.cwd.is_empty()).then(|| OsString::from_vec(spec.cwd.clone()));
    let mut charter =
        charter(node, plan, spec, seat, held, order.warm.as_ref(), confined.variables)?;
    let feeder = Feeder::new(node, plan, Some(seat));
    let first = order.warm.as_mut().and_then(|warm| warm.first.as_mut());
    if let Some((warm, first)) = charter.warm.as_mut().zip(first) {
        warm.first = tokio::select! {
            biased;
            Some(stop) = inbox.stop.recv() => return Err(stop.into()),
            batch = feeder.first_batch(first, inbox.inlet.as_ref()) => batch,
        };
    }
    write_charter(&files.task, &charter).doing("pass on the command")?;
    let request = Request::Launch(Launch {
        container,
        user: plan.user.clone(),
        limits: plan.limits,
        local: seat.local,
        logs: seat.logs,
        cwd,
        confinement: confined.confinement,
    });
    let cgroup = node.executor.ask(request, &files.descriptors()).await;
    let cgroup = cgroup.map_err(Refusal::node)?;
    let mut supervisor = Supervisor::new(node, plan, cgroup, Some(keeper), Journal::default());
    supervisor.starting_since = Some(began);
    Ok((supervisor, feeder))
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

fn charter(
    node: &Node,
    plan: &Plan,
    spec: v1::ContainerSpec,
    seat: Seat,
    held: &Holdings,
    warm: Option<&v1::Warm>,
    fixed: Vec<(String, Vec<u8>)>,
) -> Result<Charter, Refusal> {
    let join = |(name, value): (String, Vec<u8>)| [name.into_bytes(), value].join(&b'=').into();
    let variables: Vec<ByteBuf> = fixed.into_iter().map(join).collect();
    let has_program = plan.warm.as_ref().is_none_or(|warm| warm.has_worker);
    let program = has_program.then(|| program::of(node, plan, seat, &spec)).transpose();
    let mut program = program.map_err(Refusal::setup)?;
    if let Some(program) = &mut program {
        variables.iter().for_each(|variable| program.fix(variable));
        warm.iter().for_each(|_| program.fix(b"HEDDLE_WORKER=1"));
    }
    let warm = warm.map(|warm| Warm {
        max_tasks: warm.max_tasks.into(),
        max_pids: plan.limits.max_pids,
        virtual_limit: plan.settings.virtual_limit_bytes,
        observe_only: plan.settings.observe_only,
        variables,
        first: None,
    });
    let links = spec.local_resources.into_iter().zip(&held.leases).map(|(resource, lease)| {
        CacheLink { name: OsString::from_vec(resource.name), place: lease.place() }
    });
    Ok(Charter {
        program,
        secrets: spec.secrets.into_iter().filter(|_| has_program).map(Into::into).collect(),
        stdin: spec.stdin && warm.is_none(),
        grace: plan.settings.grace.0,
        term_first: plan.settings.term_first,
        timeout: plan.settings.timeout.filter(|_| warm.is_none()),
        log_limit: plan.settings.log_limit_bytes,
        links: links.collect(),
        warm,
    })
}

fn write_charter(mut file: &File, charter: &Charter) -> io::Result<()> {
    file.write_all(&cbor::encode(charter)?)?;
    file.rewind()
}
