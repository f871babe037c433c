//! The commands that report on a cluster, and its gRPC face.

use heddle_tests::host::{self, scaled};
use heddle_tests::{Cluster, MIB, Mode, Setup};
use serde_json::json;

use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![
        case!(jobs_wait_for_room_and_say_so).host_only(),
        case!(doctor_and_nodes_name_the_mode, [Mode::Root]),
        case!(doctor_and_nodes_name_the_mode, [Mode::Sampling, Mode::Rootless]).new_vm(),
        case!(help_shows_examples_and_defaults).host_only(),
        case!(grpcurl_can_list_and_call).host_only().needs("grpcurl"),
    ]
}

fn jobs_wait_for_room_and_say_so() {
    let cluster = Cluster::start(Setup { node_mem: "256M", node_cpus: 2, ..Setup::default() });
    let first = cluster.spawn("--mem 192M --cpus 1.5 -- workload ready hold").ready();
    first.row(|row| row["pid"].as_u64() > Some(0)).assert(json!({
        "user": "nobody", "queue": "default", "node": "node-1", "memory_bytes": 192 * MIB, "cpus": 1.5,
    }));

    let short_of = [("--mem 128M --cpus 0.5", "memory"), ("--mem 16M --cpus 1", "CPU")];
    let [patient, cancelled] = short_of.map(|(size, resource)| {
        let job = cluster.spawn(&format!("{size} -- echo ran"));
        let row = job.row(|row| row["waiting_for"].as_str() > Some(""));
        cluster.heddle(&format!("why {}", row.text("/application"))).exits(0).mentions(&[resource]);
        job
    });
    cluster.heddle("ps").exits(0).mentions(&[&first.name, &patient.name, &first.id()]);
    cancelled.stop().is(137, json!({"node": null, "process": null})).output.prints("");
    patient.client.so_far().prints("");
    first.stop();
    patient.finish().exited(0).output.prints("ran\n");

    assert_eq!(cluster.heddle("ps --json").json().list(""), []);
    let all = cluster.heddle("ps --all --json").json().list("");
    let causes: Vec<_> = all.iter().map(|row| row.text("/cause")).collect();
    assert_eq!(causes.iter().filter(|cause| **cause == "user_request").count(), 2, "{all:?}");
    assert_eq!(causes.len(), 3, "{all:?}");

    // The default of 1G gives way to the largest node.
    cluster.heddle("run -- printenv HEDDLE_MEMORY_MB").exits(0).prints("256\n");
}

fn doctor_and_nodes_name_the_mode(mode: Mode) {
    let cluster = Cluster::start(mode);
    let has_controllers = std::path::Path::new("/sys/fs/cgroup/cgroup.controllers").exists();
    let as_root = if has_controllers { "full" } else { "hybrid" };
    let name = if mode == Mode::Rootless { "rootless" } else { scaled(as_root, "full") };

    let node = cluster.heddle("nodes --json").json().list("").remove(0);
    node.assert(json!({"name": "node-1", "mode": name, "probes": mode == Mode::Root}));
    assert_eq!(node.list("/lacks").is_empty(), name == "full" && mode == Mode::Root, "{node:?}");
    cluster.heddle("nodes").exits(0).mentions(&["node-1", name]);
    if mode == Mode::Sampling {
        return;
    }
    let doctor = cluster.heddle("doctor --json").json();
    doctor.assert(json!({"mode": name, "probes": mode == Mode::Root}));
    let checks = doctor.list("/checks");
    let failed: Vec<_> = checks.iter().filter(|check| check.0["ok"] == false).collect();
    assert!(name == "full" || !failed.is_empty(), "{doctor:?}");
    assert!(failed.iter().all(|check| !check.text("/remedy").is_empty()), "{doctor:?}");
    cluster.heddle("doctor").exits(0).mentions(&[name]);
}

fn help_shows_examples_and_defaults() {
    let cluster = Cluster::unstarted(Mode::Root);
    for command in "run why ps logs kill wait nodes doctor local audit agent scheduler".split(' ') {
        cluster.heddle(&format!("{command} --help")).exits(0).mentions(&["example"]);
    }
    cluster.heddle("run --help").mentions(&["1G", "250ms", "USR1"]);
    assert!(host::entries(cluster.home()).is_empty(), "asking for help started a cluster");
}

fn grpcurl_can_list_and_call() {
    let cluster = Cluster::start(Mode::Root);
    let (program, socket) = (host::which("grpcurl").unwrap(), cluster.socket());
    let (program, socket) = (program.display(), socket.display());
    let grpcurl = |verb| {
        cluster.exec(&format!("{program} -plaintext -authority localhost unix://{socket} {verb}"))
    };
    grpcurl("list").exits(0).mentions(&["heddle.v1.Scheduler", "grpc.health.v1.Health"]);
    grpcurl("grpc.health.v1.Health/Check").json().assert(json!({"status": "SERVING"}));
    assert_eq!(grpcurl("heddle.v1.Scheduler/ListNodes").json().text("/nodes/0/name"), "node-1");
}
