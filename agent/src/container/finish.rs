//! After a container is empty: its record is made durable, and all else of it is removed.

use std::{
    fs::{self, File},
    sync::Arc,
    time::{Duration, SystemTime},
};

use heddle_proto::{
    Bytes, ContainerId, Timestamp,
    audit::{OutputSize, Record},
    daemon::Dir,
    text,
    v1::OutputStream,
};

use super::{
    Node,
    verdict::{self, Ending},
};
use crate::{
    dirs,
    ipc::{executor::Request, journal::Plan},
};

pub async fn record(node: &Arc<Node>, plan: &Plan, ending: Ending) {
    let container = plan.container;
    let record = verdict::draw(plan, &node.name, ending, Timestamp::now());
    let store = async {
        // Until this works, as on a full disk, the journal stays and the resources stay booked.
        while let Err(error) = node.recorder.append(record.clone()).await {
            tracing::error!(%container, "cannot write its audit record, and will try again: {error}");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::join!(release(node, plan, node.registry.vacate(container.application)), store);
    node.on_disk(move |state| {
        forget(state, container);
        announce(&record);
    })
    .await;
}

pub async fn release(node: &Node, plan: &Plan, last_of_application: bool) {
    let request = Request::Release {
        container: plan.container,
        user: plan.user.clone(),
        last_of_application,
    };
    if let Err(error) = node.ask_executor(request, &[]).await {
        tracing::error!(container = %plan.container, "{error}");
    }
}

/// Removes what a later agent would adopt it by, and starts the clock on its logs.
pub fn forget(state: &Dir, container: ContainerId) {
    let _ = File::open(state.at(dirs::application_logs(container.application)))
        .and_then(|logs| logs.set_modified(SystemTime::now()));
    let _ = fs::remove_file(state.at(dirs::keeper_socket(container)));
    let _ = fs::remove_file(state.at(dirs::journal(container)));
}

pub fn output_size(state: &Dir, container: ContainerId) -> OutputSize {
    let size = |stream| {
        Bytes(fs::metadata(state.at(dirs::output(container, stream))).map_or(0, |file| file.len()))
    };
    OutputSize {
        stdout_bytes: size(OutputStream::Stdout),
        stderr_bytes: size(OutputStream::Stderr),
        lost_bytes: Bytes(0),
    }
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
