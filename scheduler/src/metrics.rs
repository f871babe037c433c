//! The scheduler's metrics. Their labels are nodes, queues and fixed words, and never a tenant's text.

use std::collections::BTreeMap;

use heddle_proto::{
    Resources, Timestamp,
    daemon::metrics::Sheet,
    v1::{self, NodeState, TaskOutcome},
};

use crate::cluster::{Cluster, Statistics};

/// All that a standby has to say.
pub fn of_process(sheet: &mut Sheet, leads: bool) {
    let version = [([env!("CARGO_PKG_VERSION").into()], 1.0)];
    sheet.gauges("scheduler_info", "Always 1. Its label is the version.", ["version"], version);
    sheet.gauge("scheduler_leader", "1 if it leads, and 0 if it stands by.", leads.into());
}

pub fn of_cluster(sheet: &mut Sheet, cluster: &Cluster, now: Timestamp) {
    let Some(statistics) = cluster.statistics() else { return };
    of_process(sheet, true);
    nodes(sheet, cluster);
    exits(sheet, cluster, statistics);
    tasks(sheet, statistics);
    let queues = cluster.rm().queues();
    shares(sheet, &queues);
    waiting(sheet, cluster, statistics, &queues, now);
}

/// `output_lost` from `TASK_OUTCOME_OUTPUT_LOST`.
fn word(name: &str) -> String {
    name.splitn(3, '_').nth(2).unwrap_or(name).to_ascii_lowercase()
}

/// Each value of a protocol's enum, but for the unspecified one.
fn variants<T: TryFrom<i32>>() -> impl Iterator<Item = T> {
    (1..).map_while(|number| T::try_from(number).ok())
}

fn nodes(sheet: &mut Sheet, cluster: &Cluster) {
    let count = |state: NodeState| {
        let nodes = cluster.node_states().filter(|(_, own)| *own == state);
        ([word(state.as_str_name())], nodes.count() as f64)
    };
    sheet.gauges("nodes", "Nodes in each state.", ["state"], variants().map(count));
}

fn exits(sheet: &mut Sheet, cluster: &Cluster, statistics: &Statistics) {
    let by_cause = statistics.exits.iter().flat_map(|(node, exits)| {
        exits.by_cause.iter().map(move |(cause, &it)| ([node.to_string(), cause.to_string()], it))
    });
    let help = "Containers that ended. A series appears with its first exit.";
    sheet.counters("container_exits", help, ["node", "cause"], by_cause);
    let failures = cluster.node_states().map(|(node, _)| {
        ([node.to_string()], statistics.exits.get(node).map_or(0, |exits| exits.failures))
    });
    let help = "Containers that did not succeed, unless a user, a master, preemption or their \
                application's end stopped them.";
    sheet.counters("container_failures", help, ["node"], failures);
}

fn tasks(sheet: &mut Sheet, statistics: &Statistics) {
    let count = |outcome: TaskOutcome| {
        ([word(outcome.as_str_name())], statistics.attempts.get(&outcome).copied().unwrap_or(0))
    };
    let help = "Attempts that `succeeded`, `failed`, or were `cancelled`, `retried` or `killed`. \
                One that succeeded counts again as `output_lost` if it must be repeated.";
    sheet.counters("task_attempts", help, ["outcome"], variants().map(count));
    let Statistics { started, reused, .. } = *statistics;
    let runs = [(["new".into()], started - reused), (["reused".into()], reused)];
    let help = "Attempts that ran in a `new` or a `reused` container.";
    sheet.counters("task_runs", help, ["container"], runs);
}

fn shares(sheet: &mut Sheet, queues: &[v1::Queue]) {
    let amounts = |part: fn(Resources) -> f64| {
        queues.iter().flat_map(move |queue| {
            let v1::Queue { guarantee, ceiling, share, used, demand, .. } = *queue;
            let kinds = ["guarantee", "ceiling", "share", "used", "demand"].into_iter();
            let row = move |(kind, amount): (&str, Option<v1::Resources>)| {
                ([queue.path.clone(), kind.into()], part(amount.into()))
            };
            kinds.zip([guarantee, ceiling, share, used, demand]).map(row)
        })
    };
    let labels = ["queue", "kind"];
    let memory = amounts(|it| it.memory.0 as f64);
    let help = "A queue's `guarantee`, `ceiling`, `share`, `used` and `demand` of memory. A \
                parent's include its children's.";
    sheet.gauges("queue_memory_bytes", help, labels, memory);
    let help = "A queue's CPUs, by the same kinds as its memory.";
    sheet.gauges("queue_cpus", help, labels, amounts(|it| it.cpus.into()));
    let containers = queues.iter().map(|it| ([it.path.clone()], it.containers as f64));
    sheet.gauges("queue_containers", "A queue's containers.", ["queue"], containers);
    let applications = queues.iter().flat_map(|queue| {
        let states =
            [("running", queue.running_applications), ("held", queue.waiting_applications)];
        states.map(|(state, count)| ([queue.path.clone(), state.into()], count.into()))
    });
    let help = "A queue's applications that a limit has `held` back, and the rest as `running`.";
    sheet.gauges("queue_applications", help, ["queue", "state"], applications);
}

fn waiting(
    sheet: &mut Sheet,
    cluster: &Cluster,
    statistics: &Statistics,
    queues: &[v1::Queue],
    now: Timestamp,
) {
    // A parent comes just before its first child.
    let is_parent = |at: usize, path: &str| {
        let next = queues.get(at + 1).and_then(|next| next.path.strip_prefix(path));
        path == "root" || next.is_some_and(|rest| rest.starts_with('.'))
    };
    let paths = queues.iter().map(|queue| queue.path.as_str()).enumerate();
    let leaves = paths.filter(|&(at, path)| !is_parent(at, path));
    let mut oldest: BTreeMap<_, _> = leaves.map(|(_, path)| (path, now)).collect();
    for application in cluster.live_applications().filter(|it| !it.begun) {
        // A session or an empty job has not begun, but waits for nothing.
        let has_work = application.job.as_ref().is_none_or(|job| job.tasks > 0);
        if let Some(since) = oldest.get_mut(&*application.request.queue).filter(|_| has_work) {
            *since = application.submitted.min(*since);
        }
    }
    let waits = oldest.keys().map(|&path| ([path.into()], statistics.waits(path)));
    let help = "Time from an application's submission to its first container, for each leaf.";
    sheet.histograms("queue_wait_seconds", help, ["queue"], waits);
    let ages = oldest.iter().map(|(&path, &at)| ([path.into()], now.since(at).as_secs_f64()));
    let help = "The age of the oldest application that has had no container yet.";
    sheet.gauges("queue_longest_wait_seconds", help, ["queue"], ages);
}
