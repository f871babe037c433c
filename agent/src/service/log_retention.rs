//! Removes the logs of applications that ended long ago.

use std::{fs, io, sync::Arc, time::Duration};

use heddle_proto::{ApplicationId, daemon::Dir};

use crate::{container::Node, dirs, ipc::executor::Request};

pub async fn run(node: Arc<Node>) {
    let keep = node.config.containers.keep_logs.0;
    loop {
        let expired = node.on_disk(move |state| expired(state, keep)).await;
        let expired = expired
            .inspect_err(|error| tracing::warn!("cannot look for old logs: {error}"))
            .unwrap_or_default();
        for application in
            expired.into_iter().filter(|&application| !node.registry.holds(application))
        {
            // Only the executor can remove what a tenant wrote.
            if let Err(error) = node.ask_executor(Request::RemoveLogs(application), &[]).await {
                tracing::warn!(%application, "{error}");
            }
            // Each removal is a process, so a backlog is spread out.
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        tokio::time::sleep((keep / 4).clamp(Duration::from_secs(1), Duration::from_secs(3600)))
            .await;
    }
}

fn expired(state: &Dir, keep: Duration) -> io::Result<Vec<ApplicationId>> {
    let if_expired = |entry: fs::DirEntry| {
        let age = entry.metadata().ok()?.modified().ok()?.elapsed().ok()?;
        entry.file_name().to_str()?.parse().ok().filter(|_| age > keep)
    };
    Ok(fs::read_dir(state.at(dirs::LOGS))?.flatten().filter_map(if_expired).collect())
}
