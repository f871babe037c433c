//! A job's attempts in Chrome's trace format, which Perfetto reads too.

use std::collections::BTreeMap;

use heddle_proto::v1;
use serde_json::{Value, json};

use super::{Graph, Run};

/// Each node is a process, each container a thread, and time counts from the job's submission.
pub fn trace(job: &v1::Application, results: &[v1::TaskResult]) -> Value {
    let (graph, mut events) = (Graph::of(job), Vec::new());
    let mut nodes = BTreeMap::<&str, BTreeMap<&str, Vec<Run>>>::new();
    for run in Run::all(job, results) {
        let v1::TaskResult { node, container, .. } = run.result;
        nodes.entry(node).or_default().entry(container).or_default().push(run);
    }
    let mut tid = 0;
    for (pid, (node, containers)) in (1..).zip(nodes) {
        events.push(
            json!({ "ph": "M", "name": "process_name", "pid": pid, "args": { "name": node } }),
        );
        for (container, runs) in containers {
            tid += 1;
            let args = json!({ "name": container });
            events.push(
                json!({ "ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": args }),
            );
            for run in runs {
                let (task, end) = (graph.task(run.index), run.result.end.as_ref());
                let args = json!({
                    "vertex": task.vertex,
                    "index": task.index,
                    "attempt": run.attempt,
                    "kind": run.kind(),
                    "outcome": run.outcome(),
                    "input_bytes": end.map(|end| end.input_bytes),
                    "output_bytes": end.map(|end| end.output_bytes),
                });
                let slice = |name: String, category: &str, from: u64, to: u64| {
                    json!({
                        "ph": "X", "name": name, "cat": category, "pid": pid, "tid": tid,
                        "ts": from.saturating_sub(job.submitted_micros), "dur": to - from,
                        "args": args,
                    })
                };
                if run.fetching < run.started {
                    events.push(slice(
                        format!("inputs of {task}"),
                        "fetch",
                        run.fetching,
                        run.started,
                    ));
                }
                events.push(slice(task.to_string(), "attempt", run.started, run.ended));
            }
        }
    }
    json!({
        "traceEvents": events,
        "displayTimeUnit": "ms",
        "otherData": { "application": job.id, "name": job.name },
    })
}
