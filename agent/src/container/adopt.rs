//! Takes over the containers that an earlier agent left.

use std::{fs, sync::Arc};

use heddle_proto::ContainerId;

use super::{
    Holdings, Node, finish, leftovers, quota, seat::Seat, supervise::Supervisor, warm::Feeder,
};
use crate::{
    audit::Archive,
    dirs,
    error::{Context, OsResult},
    ipc::{
        Channel,
        executor::Request,
        journal::{Journal, Plan},
    },
};

/// Takes over every container that has a journal. It runs before the scheduler hears from us.
pub async fn adopt_all(node: &Arc<Node>) -> OsResult<()> {
    let action = format!("read {}", node.state.path().join(dirs::PRIVATE).display());
    for entry in fs::read_dir(node.state.at(dirs::PRIVATE)).doing(&action)? {
        let name = entry.doing(&action)?.file_name();
        if let Some(container) = name.to_str().and_then(|name| name.parse().ok()) {
            adopt(node, container).await;
        }
    }
    Ok(())
}

async fn adopt(node: &Arc<Node>, container: ContainerId) {
    // In this order, a keeper that does not answer has already written all that it ever will.
    let keeper = Channel::connect(&node.state.at(dirs::keeper_socket(container))).ok();
    let mut journal =
        Journal::parse(&fs::read(node.state.at(dirs::journal(container))).unwrap_or_default());
    let Some(plan) = journal.plan.take() else {
        return finish::forget(&node.state, container, false);
    };
    let seat = journal.placement.as_ref().and_then(|placement| Seat::find(placement, &node.disks));

    // The last agent died before anything ran, and then the scheduler will ask again, or between
    // its record and its tidying.
    let never_ran = keeper.is_none() && !journal.started && journal.outcome.is_none();
    // A keeper outlives its container if the disk would not take the outcome.
    let may_have_ended = keeper.is_none() || is_empty(node, container);
    if never_ran || may_have_ended && Archive::new(&node.state.at(".")).holds(container) {
        finish::release(node, container, None).await;
        match seat {
            Some(seat) if never_ran => leftovers::make_way(node, &plan, seat).await,
            Some(seat) => {
                node.logs.track(seat.logs, container, plan.user.clone());
                node.logs.finish(container);
            }
            None => {}
        }
        return finish::forget(&node.state, container, !journal.ends.is_empty());
    }

    let Some(mut inbox) = node.registry.admit(&plan) else { return };
    let held = resume(node, &plan, seat, &mut journal);
    let cgroup = node.executor.ask(Request::Adopt { container, limits: plan.limits }, &[]).await;
    let cgroup =
        cgroup.inspect_err(|error| tracing::error!(%container, "{error}")).unwrap_or_default();
    tracing::info!(%container, "adopted");
    let node = Arc::clone(node);
    tokio::spawn(async move {
        let feeder = Feeder::new(&node, &plan, seat);
        let supervisor = Supervisor::new(&node, &plan, cgroup, keeper, journal);
        let life = feeder.accompany(inbox.inlet.take(), None, supervisor.run(&mut inbox, &feeder));
        let ending = quota::enforce(&node, &plan, seat, life).await;
        Box::pin(finish::collect(&node, &plan, held, ending, inbox)).await;
    });
}

/// Without cgroups, any container may be.
fn is_empty(node: &Node, container: ContainerId) -> bool {
    let procs =
        node.containers_cgroup.as_ref().map(|it| it.join(format!("{container}/cgroup.procs")));
    procs.and_then(|path| fs::read(path).ok()).is_none_or(|pids| pids.is_empty())
}

fn resume(node: &Node, plan: &Plan, seat: Option<Seat>, journal: &mut Journal) -> Holdings {
    if let Some(seat) = seat {
        node.logs.track(seat.logs, plan.container, plan.user.clone());
    }
    let lease = |place| node.cache.resume(&plan.user, plan.container.application, place);
    Holdings {
        seat,
        leases: journal.leased.iter().filter_map(lease).collect(),
        devices: node.devices.resume(std::mem::take(&mut journal.devices)),
        collected: journal.results.take(),
    }
}
