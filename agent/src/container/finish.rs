//! After a container is empty: its results are sent, its record is made durable, and all else of
//! it is given back.

use std::{
    fs::{self, File},
    sync::Arc,
    time::{Duration, SystemTime},
};

use heddle_proto::{
    Cause, ContainerId, ExitStatus, Timestamp,
    audit::{Decider, LaunchFailure, Record, Results},
    daemon::Dir,
    text,
    v1::{self, deposit_request::Kind},
};

use super::{
    Holdings, Node, leftovers,
    registry::Inbox,
    seat::Seat,
    verdict::{self, Ending, KeeperFate},
    warm,
};
use crate::{
    dirs::{self, Disk},
    ipc::{
        executor::{Files, Request},
        journal::{Entry, Plan},
    },
    results,
    tenant_files::Root,
};

/// An application's next container comes within this time, and should find its application's files.
const SUCCESSOR: Duration = Duration::from_secs(2);

/// For a container that had a keeper: deals with what it wrote, and then makes its record.
pub async fn collect(
    node: &Arc<Node>,
    plan: &Plan,
    mut held: Holdings,
    mut ending: Ending,
    mut inbox: Inbox,
) {
    let (container, outcome) = (plan.container, &mut ending.outcome);
    outcome.timeline.empty.get_or_insert_with(Timestamp::now);
    if let Some(seat) = held.seat.filter(|_| ending.keeper != KeeperFate::Reported) {
        let disks = Arc::clone(&node.disks);
        outcome.output = node.on_disk(move |_| seat.output_size(&disks, container)).await;
    }
    let results = match held.collected.take() {
        Some(results) => results,
        None if outcome.refusal.is_some() => Results::None,
        None if let Some(reason) = outcome.results_lost.clone() => Results::Failed { reason },
        None if plan.outputs.is_empty() && outcome.left.is_empty() => Results::None,
        None if plan.outputs.is_empty() => Results::Discarded { files: outcome.left.clone() },
        None => {
            // Readers get the last of the output, and then wait for the record.
            inbox.orders.close();
            inbox
                .progress
                .send_modify(|now| (now.output, now.input.closed) = (outcome.output, true));
            // The scheduler repeats a kill whenever it reconnects.
            if outcome.decision.as_ref().is_some_and(|it| matches!(it.by, Decider::User { .. })) {
                inbox.stop.close();
            }
            send_results(node, plan, held.seat, &mut inbox).await
        }
    };
    drop(inbox);
    record(node, plan, held, ending, results).await;
}

/// Where its command starts.
pub fn results_root(plan: &Plan, seat: Option<Seat>) -> Option<Root> {
    let cwd = (!plan.cwd.as_os_str().is_empty()).then(|| Root::Cwd(plan.cwd.clone()));
    cwd.or(seat.map(|seat| Root::Work(seat.local, plan.container)))
}

async fn send_results(
    node: &Arc<Node>,
    plan: &Plan,
    seat: Option<Seat>,
    inbox: &mut Inbox,
) -> Results {
    let container = plan.container;
    let (header, root) = (Kind::Results(container.to_string()), results_root(plan, seat));
    // A stop that came before now was meant for its processes.
    while inbox.stop.try_recv().is_ok() {}
    node.registry.update(container, |status| {
        (status.state, status.stuck) = (v1::ContainerState::Collecting.into(), Vec::new());
    });
    let (files, depot) = (&node.tenant_files, &node.depot);
    let results = tokio::select! {
        biased;
        sent = results::collect(files, depot, &plan.user, header, root, &plan.outputs) => sent,
        Some(name) = killer(inbox) => {
            Results::Failed { reason: format!("{name} killed it while they were being sent") }
        }
    };
    if let Err(error) = node.note(container, Entry::Collected(results.clone())).await {
        tracing::warn!(%container, "cannot write its journal: {error}");
    }
    results
}

/// Waits for a user's kill. Any other stop only wants the container empty, which it is.
async fn killer(inbox: &mut Inbox) -> Option<String> {
    loop {
        if let Decider::User { name } = inbox.stop.recv().await?.by {
            return Some(name);
        }
    }
}

pub async fn record(
    node: &Arc<Node>,
    plan: &Plan,
    held: Holdings,
    mut ending: Ending,
    results: Results,
) {
    let container = plan.container;
    if plan.warm.is_some() && ending.outcome.tasks.is_none() {
        // Of a keeper that died, nobody knows which task it had begun.
        let is_known = ending.keeper == KeeperFate::Reported;
        ending.outcome.tasks =
            is_known.then(|| warm::blame_first_task(node, plan, &ending.outcome));
        let _ = node.note(container, Entry::Ends(node.registry.unaccepted(container))).await;
    }
    let has_ends = node.registry.has_unaccepted(container);
    drop(held.devices);
    let record = Record { results, ..verdict::draw(plan, &node.name, ending, Timestamp::now()) };
    if may_be_down_to_its_files(&record) {
        held.leases.into_iter().for_each(|lease| lease.suspect());
    } else {
        drop(held.leases);
    }
    let store = async {
        // Were the scheduler to hear of this first, it would spend the job's tries on this node.
        if record.cause == Cause::DisksFailed || record.launch_failure == Some(LaunchFailure::Node)
        {
            node.health.check().await;
        }
        // Until this works, as on a full disk, the journal stays and the resources stay booked.
        while let Err(error) = node.recorder.append(record.clone()).await {
            tracing::error!(%container, "cannot write its audit record, and will try again: {error}");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::join!(vacate(node, plan, held.seat), store);
    node.logs.finish(container);
    let staged = held.seat.filter(|_| plan.warm.is_some());
    let staged = staged.map(|seat| (Arc::clone(node), plan.clone(), seat));
    node.on_disk(move |state| {
        staged.into_iter().for_each(|(node, plan, seat)| warm::clear(&node, &plan, seat));
        forget(state, container, has_ends);
        announce(&record);
    })
    .await;
}

fn may_be_down_to_its_files(record: &Record) -> bool {
    matches!(record.cause, Cause::Exited | Cause::Crashed | Cause::LaunchFailed)
        && record.exit_status != ExitStatus(0)
}

/// Removes the cgroup, and the work directory unless the node keeps that for a while.
async fn vacate(node: &Arc<Node>, plan: &Plan, seat: Option<Seat>) {
    let (user, container) = (plan.user.clone(), plan.container);
    let keeps = !node.config.containers.keep_work_dirs.0.is_zero();
    if let Some(seat) = seat.filter(|_| keeps) {
        let path =
            node.disks.local[seat.local.0].at(dirs::application(&user, container.application));
        let _ = node.on_disk(|_| File::open(path)?.set_modified(SystemTime::now())).await;
    }
    let is_last = node.registry.vacate(container.application);
    let Some(Seat { local, .. }) = seat.filter(|_| !keeps) else {
        if is_last {
            node.cache.end_application(container.application);
        }
        return release(node, container, None).await;
    };
    let is_only = plan.warm.is_none() && container.number == 1;
    if is_only && is_last {
        release(node, container, None).await;
        return leftovers::remove_application(node, plan, local, Duration::ZERO);
    }
    // A warm container's keeper has emptied it if it could, which saves a fork.
    let work = node.disks.local[local.0].at(dirs::work(&user, container));
    let is_gone = plan.warm.is_some() && node.on_disk(|_| fs::remove_dir(work).is_ok()).await;
    release(node, container, (!is_gone).then_some((local, Files::Work(user, container)))).await;
    if is_last {
        leftovers::remove_application(node, plan, local, SUCCESSOR);
    }
}

pub async fn release(node: &Node, container: ContainerId, files: Option<(Disk, Files)>) {
    let request = Request::Release { container: Some(container), files };
    if let Err(error) = node.executor.ask(request, &[]).await {
        tracing::error!(%container, "{error}");
    }
}

/// Removes what a later agent would adopt it by.
pub fn forget(state: &Dir, container: ContainerId, keep_ends: bool) {
    let _ = fs::remove_file(state.at(dirs::keeper_socket(container)));
    let journal = state.at(dirs::journal(container));
    if !keep_ends || fs::rename(&journal, state.at(dirs::ends(container))).is_err() {
        let _ = fs::remove_file(journal);
    }
}

/// Every end but a plain exit or a release also goes to the daemon's log, and so to the journal.
fn announce(record: &Record) {
    let Record { container, application, user, cause, exit_status, .. } = record;
    let node = record.node.as_ref().map(|node| node.as_str());
    if let Some(rule) = record.rule.as_deref().filter(|_| !record.succeeded()).map(text::line) {
        tracing::warn!(target: "audit", %container, %application, %user, node, %cause, %exit_status, "{container} ended: {rule}");
    }
    if let Some(spared) = record.would_have_killed {
        tracing::warn!(target: "audit", %container, %application, %user, node, would_have_killed = %spared.cause, "{container} was spared by observe-only mode");
    }
}
