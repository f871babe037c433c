//! A cluster that runs on what `heddle import` made of YARN's files.

use std::fs;

use heddle_tests::{Cluster, Setup};
use serde_json::json;

use crate::case::Case;

macro_rules! samples {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../../../import/tests/files/", $name)))),*]
    };
}

const SAMPLES: [(&str, &str); 5] = samples!(
    "yarn-site.xml",
    "capacity-scheduler.xml",
    "fair-scheduler.xml",
    "tez-site.xml",
    "container-executor.cfg"
);

pub fn cases() -> Vec<Case> {
    vec![
        case!(imported_queues_and_sizes_are_as_in_yarn).host_only(),
        case!(an_import_is_checked_and_loses_no_file).host_only(),
    ]
}

fn with_samples(setup: Setup) -> Cluster {
    let cluster = Cluster::unstarted(setup);
    SAMPLES.iter().for_each(|(name, text)| cluster.share(name, text, 0o644));
    cluster
}

fn imported_queues_and_sizes_are_as_in_yarn() {
    let cluster = with_samples(Setup { node_mem: "64G", node_cpus: 4, ..Setup::default() });
    cluster
        .heddle("import yarn-site.xml capacity-scheduler.xml tez-site.xml --output-dir .")
        .exits(0);
    cluster.start_daemons();

    // YARN multiplies capacities down the tree, and maximum capacities likewise.
    let queues = cluster.heddle("queues --json").json().list("");
    let queue = |path| queues.iter().find(|queue| queue.text("/path") == path).unwrap();
    for (path, guarantee, ceiling) in
        [("default", 16, 64), ("lab", 48, 56), ("lab.night", 36, 56), ("lab.day", 12, 28)]
    {
        let gib =
            |of| queue(path).number(&format!("/{of}/memory_bytes")) as f64 / f64::from(1 << 30);
        assert_eq!(
            [gib("guarantee"), gib("ceiling")],
            [guarantee, ceiling].map(f64::from),
            "{path}"
        );
    }
    queue("retired").assert(json!({"state": "stopped"}));

    // It rounds up to the minimum's multiples, counts no CPUs, and takes nothing above 8192 MB.
    let fit = cluster.heddle("fit --mem 1100M --cpus 4 --json").json();
    fit.assert(json!({"containers": 42, "size": {"memory_bytes": 1536 << 20}}));
    cluster.heddle("run --mem 8193M -- true").refuses("at most 8 GiB");

    cluster.heddle("run --mem 64M -- true").exits(0);
    cluster.heddle("ps --all --json").json().list("")[0].assert(json!({"queue": "lab.day"}));
}

fn an_import_is_checked_and_loses_no_file() {
    let cluster = with_samples(Setup::default());
    let import = |files: &str| cluster.heddle(&format!("import {files} --output-dir new/etc"));
    let read = |name: &str| fs::read_to_string(cluster.shared("new/etc").join(name)).unwrap();

    cluster.share("greedy", SAMPLES[1].1.replace(">25<", ">26<"), 0o644);
    import("greedy").refuses("101%");
    assert!(!cluster.shared("new").exists());

    let all = "yarn-site.xml fair-scheduler.xml tez-site.xml container-executor.cfg";
    import(all)
        .exits(0)
        .mentions(&["unsupported  yarn.nodemanager.aux-services  (yarn-site.xml:21)"]);
    for name in ["scheduler", "agent", "executor"] {
        cluster.heddle(&format!("config check new/etc/{name}.toml")).exits(0);
    }

    cluster.share("new/etc/agent.toml", "# Mine.", 0o644);
    let again = import(&format!("{all} --json")).json();
    let old: Vec<_> =
        again.list("/files").iter().map(|it| it.matches(&json!({"old": null}))).collect();
    assert_eq!(old, [true, false, true]);
    assert_eq!(read("agent.toml.old1"), "# Mine.");
    assert!(read("agent.toml").contains("memory = \"56G\""));
    again.list("/settings")[1]
        .assert(json!({"status": "converted", "line": 5, "value": "${site.grain}"}));
}
