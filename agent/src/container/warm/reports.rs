//! Tasks' ends on their way to the scheduler, which must have them before their container's record.
//!
//! No message says that a record was stored. So an ended container's journal, which holds the ends
//! that were not accepted, is kept until the link has outlasted any doubt.

use std::{convert::Infallible, fs, sync::Arc, time::Duration};

use heddle_proto::{
    Cause, ContainerId, Timestamp,
    audit::{TaskRun, Tasks},
    daemon::Dir,
    v1,
};
use prost::Message;
use serde_bytes::ByteBuf;

use crate::{
    container::{Node, registry::split},
    dirs,
    ipc::{
        journal::{Journal, Plan},
        keeper::Outcome,
        tasks::{Beat, News, TaskId},
    },
};

const KEPT: Duration = Duration::from_secs(60);

fn decode(ends: &[ByteBuf]) -> Vec<v1::TaskEnd> {
    ends.iter().flat_map(|end| v1::TaskEnd::decode(&end[..])).collect()
}

pub fn id((job, index, attempt): TaskId) -> v1::AttemptId {
    v1::AttemptId { job: job.to_string(), index, attempt }
}

pub fn beat(node: &Node, container: ContainerId, Beat { task, running, progress }: Beat) {
    let running_micros = running.as_micros() as u64;
    node.registry.beat(container, v1::TaskBeat { id: Some(id(task)), running_micros, progress });
}

/// Passes on a keeper's news, and shows `heard` each task that has ended.
pub fn report(node: &Node, container: ContainerId, news: News, heard: impl Fn(&v1::AttemptId)) {
    let ends = decode(&news.ends);
    ends.iter().flat_map(|end| &end.id).for_each(heard);
    let answer = news.recalled.map(|(session, running)| (session, running.map(id)));
    node.registry.report(container, ends, answer);
}

/// For a container that ended before its keeper could run tasks. If its launch failed, so does the
/// task that it was launched for, or that would be tried for ever.
pub fn blame_first_task(node: &Node, plan: &Plan, outcome: &Outcome) -> Tasks {
    let causes = [Cause::LocalizationFailed, Cause::DisksFailed];
    let has_failed = outcome.refusal.is_some()
        || outcome.decision.as_ref().is_some_and(|decision| causes.contains(&decision.cause));
    let first = plan.warm.as_ref().and_then(|warm| warm.first.clone());
    let Some(task) = first.filter(|_| has_failed) else { return Tasks::default() };
    let now = Timestamp::now().0;
    let end = v1::TaskEnd {
        id: Some(id((task.job, task.index, task.attempt))),
        number: 1,
        failed: true,
        started_micros: now,
        ended_micros: now,
        ..Default::default()
    };
    node.registry.report(plan.container, vec![end], None);
    let ran = vec![TaskRun { job: task.job, first: task.index, count: 1 }];
    Tasks { count: 1, ran, interrupted: Some(task), ..Tasks::default() }
}

/// What must be sent again before an ended container's record is. It blocks.
pub fn last_reports(state: &Dir, container: ContainerId) -> Vec<v1::TaskReport> {
    let read = |path| fs::read(state.at(path));
    let journal = read(dirs::journal(container)).or_else(|_| read(dirs::ends(container)));
    split(container, decode(&Journal::parse(&journal.unwrap_or_default()).ends))
}

/// To be run for as long as one stream to the scheduler lasts, once that has caught up.
pub async fn expire_reports(node: &Arc<Node>) -> Infallible {
    loop {
        let list = |state: &Dir| -> Vec<_> {
            let entries = fs::read_dir(state.at(dirs::PRIVATE)).into_iter().flatten().flatten();
            let paths = entries.map(|entry| entry.path());
            paths.filter(|path| path.extension().is_some_and(|it| it == dirs::ENDS)).collect()
        };
        let sent = node.on_disk(list).await;
        tokio::time::sleep(KEPT).await;
        node.on_disk(|_| sent.into_iter().for_each(|path| drop(fs::remove_file(path)))).await;
    }
}
