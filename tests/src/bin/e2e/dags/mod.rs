//! Graphs of tasks, from their job files.

mod graphs;
mod wordcount;

use heddle_tests::{Cluster, Json, Setup, host, wait};
use serde_json::Value;

use crate::case::Case;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../configs/examples");

pub fn cases() -> Vec<Case> {
    [graphs::cases, wordcount::cases].iter().flat_map(|cases| cases()).collect()
}

/// With two slots on each, so that tasks spread.
fn three_nodes(scheduler: &str) -> Cluster {
    let scheduler = scheduler.into();
    Cluster::start(Setup { nodes: 3, node_cpus: 2, scheduler, ..Setup::default() })
}

/// Writes `job.toml`.
fn describe(cluster: &Cluster, parts: &[&str]) {
    let shared = cluster.shared("");
    let text = parts.join("\n").replace("$SHARED/", shared.to_str().unwrap());
    cluster.share("job.toml", format!("mem = '64M'\n{text}"), 0o644);
}

/// One that runs a script, in which `$I` is the task's index.
fn vertex(name: &str, keys: &str, script: &str) -> String {
    let script = format!("I=$HEDDLE_TASK_INDEX; {script}");
    format!("[[vertex]]\nname = '{name}'\n{keys}\ncommand = ['sh', '-ec', '''{script} ''']")
}

fn edge(from: &str, to: &str, kind: &str) -> String {
    format!("[[edge]]\nfrom = '{from}'\nto = '{to}'\nkind = '{kind}'")
}

/// Those of the last job that hold `wanted`.
#[track_caller]
fn attempts(cluster: &Cluster, wanted: Value) -> Vec<Json> {
    let all = cluster.heddle("tasks last --json").json_lines();
    all.into_iter().filter(|attempt| attempt.matches(&wanted)).collect()
}

#[track_caller]
fn await_file(cluster: &Cluster, name: &str) {
    wait::until(name, || cluster.shared(name).exists());
}

/// The name and content of each file in a folder.
fn files(cluster: &Cluster, dir: &str) -> Vec<String> {
    let show = |path: &std::path::PathBuf| {
        format!("{}={}", path.file_name().unwrap().display(), host::read(path))
    };
    let mut files: Vec<_> = host::entries(cluster.shared(dir)).iter().map(show).collect();
    files.sort();
    files
}
