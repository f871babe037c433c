//! Each cause of death in each host mode, checked against the whole record.

use std::collections::BTreeSet;
use std::thread;
use std::time::Duration;

use heddle_tests::host::{self, scaled};
use heddle_tests::{Cluster, Ended, Job, Json, MIB, Mode, Setup, wait};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![
        case!(each_has_its_whole_record, [Mode::Root]),
        case!(each_has_its_whole_record, [Mode::Sampling, Mode::Rootless]).old_vm(),
        case!(each_has_its_whole_record, Mode::VM_ONLY).new_vm().vm_only().alone(),
        case!(slow_causes_have_theirs, Mode::COMMON).host_only(),
        case!(mixed_deaths_are_never_confused).new_vm().alone(),
    ]
}

const SMALL_LOGS: &str = r#"containers.log_limit = "256K""#;

struct Death {
    flags: &'static str,
    /// The workload's steps.
    steps: &'static str,
    /// What is done to it from outside.
    blow: Option<fn(&Job)>,
    cause: &'static str,
    code: i32,
    status: i32,
    deciders: &'static [&'static str],
    /// How the first process ends, where that is certain.
    process: Value,
}

fn deaths() -> Vec<Death> {
    let death = |cause, steps, code, status, deciders| Death {
        flags: "",
        steps,
        blow: None,
        cause,
        code,
        status,
        deciders,
        process: json!({}),
    };
    let exit = |steps, code| Death {
        process: json!({"exit_code": code, "signal": null}),
        ..death("exited", steps, code, code, &["program"])
    };
    let signalled = |cause, steps, signal: i32, deciders| Death {
        process: json!({"exit_code": null, "signal": signal}),
        ..death(cause, steps, 128 + signal, 128 + signal, deciders)
    };
    let kill_9: fn(&Job) = |job| job.cluster.signal(job.pid(), Signal::SIGKILL);
    vec![
        exit("exit=0", 0),
        exit("exit=137", 137),
        signalled("crashed", "fault", 11, &["program"]),
        signalled("crashed", "abort", 6, &["program"]),
        Death { blow: Some(kill_9), ..signalled("external_signal", "hold", 9, &["outside"]) },
        death("memory_limit", "anon=24 hold", 137, -104, &["agent"]),
        death("memory_limit", "ignore=TERM anon=64 hold", 137, -104, &["agent", "probe", "kernel"]),
        Death { flags: "--timeout 40ms", ..death("timeout", "hold", 124, -105, &["agent"]) },
        Death {
            blow: Some(|job| job.kill()),
            ..death("user_request", "hold", 137, -106, &["user"])
        },
        death("log_limit", "emit=400000 hold", 137, -109, &["agent"]),
    ]
}

impl Death {
    /// The delays come before the workload's first step, and before the blow.
    fn inflict(&self, cluster: &Cluster, [first, second]: [u64; 2]) -> Ended {
        let Self { flags, steps, cause, .. } = self;
        let job = cluster.spawn(&format!("--mem 16M {flags} -- workload sleep={first} {steps}"));
        if let Some(blow) = self.blow {
            job.pid();
            thread::sleep(Duration::from_millis(second));
            blow(&job);
        }
        let ended = job.finish();
        ended.is(
            self.code,
            json!({"cause": cause, "exit_status": self.status, "process": self.process}),
        );
        let record = &ended.record;
        let names_sender = *cause == "external_signal" && cluster.mode() == Mode::Root;
        // Without probes the signal could have come from inside, and the record must not guess.
        let is_blind = *cause == "external_signal" && !names_sender;
        let deciders = if is_blind { &["unknown"] } else { self.deciders };
        assert!(deciders.contains(&record.text("/decided_by/kind")), "{record:?}");
        assert_eq!(record.0["sender"].is_object(), names_sender, "{record:?}");
        ended
    }
}

/// What holds for any container that started.
fn check_whole(cluster: &Cluster, record: &Json, limit: u64) {
    let probes = cluster.mode() == Mode::Root;
    record.assert(json!({
        "version": 1, "user": cluster.mode().tenant(), "node": "node-1", "job": {"queue": "default"},
        "launch_failure": null, "victim": null, "would_have_killed": null,
        "memory": {"limit_bytes": limit, "limit_is_default": false},
        "settings": {
            "probes": probes, "ceiling_bytes": limit + 32 * MIB, "observe_only": false,
            "cpus": 1.0, "grace": "250ms", "term_first": false,
        },
        "gaps": if probes { json!([]) } else { json!(["no_probes"]) },
    }));
    let as_root = matches!(cluster.mode(), Mode::Root | Mode::Sampling);
    assert_eq!(record.text("/settings/mode") != "rootless", as_root, "{record:?}");
    assert_eq!(record.text("/job/command/0"), "workload");
    let numbers = record.text("/application").strip_prefix("application_").unwrap();
    assert!(record.text("/container").ends_with(&format!("{numbers}_01_000001")), "{record:?}");
    assert!(record.number("/process/pid") > 2, "{record:?}");

    for steps in ["allocated", "localized", "started", "exited", "empty"].windows(2) {
        record.between(steps[0], steps[1]);
    }
    if record.0["exit_status"].as_i64() < Some(0) {
        record.between("confirmed", "empty");
    }
    if record.text("/decided_by/kind") == "agent" {
        assert_ne!(record.text("/rule"), "");
    }
    if record.text("/cause") == "memory_limit" {
        record.between("threshold_crossed", "confirmed");
        assert!(record.number("/memory/peak_bytes") > limit, "{record:?}");
    }
}

fn each_has_its_whole_record(mode: Mode) {
    let cluster = Cluster::start(Setup { mode, ..Setup::with_node(SMALL_LOGS) });
    for death in deaths() {
        check_whole(&cluster, &death.inflict(&cluster, [0, 0]).record, 16 * MIB);
    }
    let expected =
        json!({"cause": "launch_failed", "exit_status": -1000, "process": null, "sender": null});
    let missing = cluster.run("-- no-such-program");
    assert!(missing.is(127, expected).record.text("/rule").contains("no-such-program"));
}

fn slow_causes_have_theirs(mode: Mode) {
    let seconds = scaled(2, 8);
    let scheduler = format!("lease = \"{seconds}s\"\nnode_timeout = \"{seconds}s\"");
    let node = "containers.virtual_memory_check = true".into();
    let cluster = Cluster::start(Setup { mode, scheduler, node, ..Setup::default() });

    let within = cluster.spawn("--mem 160M -- workload reserve=256 ready await=$SHARED/go").ready();
    let abandoned = cluster.spawn("-- workload ready hold").ready().id();
    let beyond = cluster.run("--mem 64M -- workload reserve=256 hold");
    let expected = json!({"cause": "virtual_memory_limit", "exit_status": -103, "decided_by": {"kind": "agent"}});
    check_whole(&cluster, &beyond.is(137, expected).record, 64 * MIB);
    assert_eq!(beyond.record.number("/settings/virtual_limit_bytes") / MIB, 134);

    cluster.heddle(&format!("wait {abandoned}")).exits(137);
    let record = cluster.heddle(&format!("why {abandoned} --json")).json();
    record.assert(json!({"cause": "application_finished", "exit_status": -107, "decided_by": {"kind": "scheduler"}}));
    check_whole(&cluster, &record, 64 * MIB);

    let paused = cluster.pause("agent");
    within.finish().is(
        125,
        json!({
            "cause": "node_lost", "exit_status": -100, "decided_by": {"kind": "scheduler"},
            "node": "node-1", "gaps": ["no_report"], "process": null, "sender": null,
        }),
    );
    // A node that comes back ends what was given up, and takes work again.
    drop(paused);
    cluster.assert_no_containers();
    cluster.run("-- true").exited(0);
}

fn mixed_deaths_are_never_confused() {
    let (workers, each) = scaled((8, 125), (3, 10));
    let cluster = &Cluster::start(Setup::with_node(SMALL_LOGS));
    let inflict_many = |seed, count| {
        let (mut random, deaths) = (fastrand::Rng::with_seed(seed), deaths());
        for _ in 0..count {
            let death = random.choice(&deaths).unwrap();
            death.inflict(cluster, [random.u64(..30), random.u64(..30)]);
        }
    };
    let daemons = ["scheduler", "executor", "agent"].map(|role| cluster.daemon(role));
    let descriptors = || daemons.map(|pid| host::descriptors(pid).len());
    // Both audit files are open after these, and the running job keeps every probe attached.
    let bystander = cluster.spawn("-- workload ready hold").ready();
    cluster.run("-- true").exited(0);
    cluster.run("-- false").exited(1);
    // The node keeps a few idle connections for its transfers.
    let [scheduler, executor, agent] = descriptors();
    let most = [scheduler + 4, executor, agent + 4];

    thread::scope(|scope| {
        (0..workers).for_each(|seed| _ = scope.spawn(move || inflict_many(seed, each)))
    });

    wait::until(&format!("descriptors to fall to {most:?}"), || {
        descriptors().iter().zip(most).all(|(&now, most)| now <= most)
    });
    bystander.stop();
    let total = workers as usize * each + 3;
    for source in [String::new(), format!("--state-dir {}", cluster.node_dir().display())] {
        let records = cluster.records(&source);
        let containers: BTreeSet<_> =
            records.iter().map(|record| record.text("/container")).collect();
        assert_eq!((records.len(), containers.len()), (total, total));
    }
    cluster.heddle("audit verify").exits(0);
}
