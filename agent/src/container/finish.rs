//! After a container is empty: its results are sent, its record is made durable, and all else of
//! it is given back.

use std::{
    fs::{self, File},
    sync::Arc,
    time::{Duration, SystemTime},
};

use heddle_proto::{
    Cause, ContainerId, ExitStatus, Timestamp,
    audit::{Decider, Record, Results},
    daemon::Dir,
    text, v1,
};

use super::{
    Holdings, Node,
    registry::Inbox,
    seat::Seat,
    verdict::{self, Ending, KeeperFate},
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

async fn send_results(
    node: &Arc<Node>,
    plan: &Plan,
    seat: Option<Seat>,
    inbox: &mut Inbox,
) -> Results {
    let container = plan.container;
    let root = match seat {
        _ if !plan.cwd.as_os_str().is_empty() => Root::Cwd(plan.cwd.clone()),
        Some(seat) => Root::Work(seat.local, container),
        None => return Results::Failed { reason: "its node no longer uses its disk".into() },
    };
    // A stop that came before now was meant for its processes.
    let _ = inbox.stop.try_recv();
    node.registry.update(container, |status| {
        (status.state, status.stuck) = (v1::ContainerState::Collecting.into(), Vec::new());
    });
    let (files, depot) = (&node.tenant_files, &node.depot);
    let results = tokio::select! {
        biased;
        sent = results::collect(files, depot, &plan.user, container, root, &plan.outputs) => sent,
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
    ending: Ending,
    results: Results,
) {
    let container = plan.container;
    let record = Record { results, ..verdict::draw(plan, &node.name, ending, Timestamp::now()) };
    if may_be_down_to_its_files(&record) {
        held.leases.into_iter().for_each(|lease| lease.suspect());
    } else {
        drop(held.leases);
    }
    let store = async {
        // Until this works, as on a full disk, the journal stays and the resources stay booked.
        while let Err(error) = node.recorder.append(record.clone()).await {
            tracing::error!(%container, "cannot write its audit record, and will try again: {error}");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::join!(vacate(node, plan, held.seat), store);
    node.logs.finish(container);
    node.on_disk(move |state| {
        forget(state, container);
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
    let files = if node.registry.vacate(container.application) {
        node.cache.end_application(container.application);
        Files::Application(user, container.application)
    } else {
        Files::Work(user, container)
    };
    release(node, container, seat.filter(|_| !keeps).map(|seat| (seat.local, files))).await;
}

pub async fn release(node: &Node, container: ContainerId, files: Option<(Disk, Files)>) {
    let request = Request::Release { container: Some(container), files };
    if let Err(error) = node.executor.ask(request, &[]).await {
        tracing::error!(%container, "{error}");
    }
}

/// Removes what a later agent would adopt it by.
pub fn forget(state: &Dir, container: ContainerId) {
    let _ = fs::remove_file(state.at(dirs::keeper_socket(container)));
    let _ = fs::remove_file(state.at(dirs::journal(container)));
}

/// Every end but a plain exit also goes to the daemon's log, and so to the journal.
fn announce(record: &Record) {
    let Record { container, application, user, cause, exit_status, .. } = record;
    let node = record.node.as_ref().map(|node| node.as_str());
    if let Some(rule) = record.rule.as_deref().map(text::line) {
        tracing::warn!(target: "audit", %container, %application, %user, node, %cause, %exit_status, "{container} ended: {rule}");
    }
    if let Some(spared) = record.would_have_killed {
        tracing::warn!(target: "audit", %container, %application, %user, node, would_have_killed = %spared.cause, "{container} was spared by observe-only mode");
    }
}
