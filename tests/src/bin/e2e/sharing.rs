//! Queues, preemption, draining and masters' attempts, with real containers.

use std::time::{Duration, Instant};

use heddle_tests::{Cluster, Json, Process, Setup, wait};
use nix::sys::signal::SIGKILL;
use serde_json::json;

use crate::case::Case;

/// Accounts that every Debian has.
const TWO_USERS: &str = "[policy]\nallowed_system_users = ['daemon', 'nobody']";

pub fn cases() -> Vec<Case> {
    vec![
        case!(fit_counts_as_yarn_does).host_only(),
        case!(a_whole_node_is_soon_had_from_a_long_map).host_only().alone(),
        case!(borrowed_room_is_taken_back_and_the_record_says_why).host_only(),
        case!(a_bad_queue_file_leaves_the_old_in_force).host_only(),
        case!(a_drained_node_ends_its_work_and_takes_none_until_resumed).host_only(),
        case!(a_drain_waits_for_a_node_whose_agent_is_away).host_only(),
        case!(a_node_that_fails_what_succeeds_elsewhere_is_set_aside).host_only(),
        case!(a_master_that_fails_is_tried_again).host_only(),
    ]
}

fn start(scheduler: &str, nodes: u32) -> Cluster {
    let (scheduler, node) = (scheduler.into(), TWO_USERS.into());
    Cluster::start(Setup { scheduler, node, nodes, node_cpus: 4, ..Setup::default() })
}

fn queue(cluster: &Cluster, path: &str) -> Json {
    let queues = cluster.heddle("queues --json").json().list("");
    queues.into_iter().find(|queue| queue.text("/path") == path).unwrap()
}

fn fit_counts_as_yarn_does() {
    for (calculator, [small, large]) in [("memory", [12, 10]), ("dominant", [7, 10])] {
        let scheduler = format!(
            "[sizes]\ncalculator = '{calculator}'\nminimum = {{ memory = '1G', cpus = 1 }}\n\
             step = {{ memory = '1G', cpus = 1 }}"
        );
        let setup = Setup { scheduler, node_mem: "114688M", node_cpus: 30, ..Setup::default() };
        let cluster = Cluster::start(setup);
        let fit = |shape| cluster.heddle(&format!("fit {shape} --json")).json();
        let size = json!({"memory_bytes": 9216u64 << 20});
        fit("--mem 9011M --cpus 4").assert(json!({"containers": small, "size": size}));
        fit("--mem 11264M --cpus 3").assert(json!({"containers": large}));
    }
}

fn a_whole_node_is_soon_had_from_a_long_map() {
    let cluster = start("", 1);
    let map = cluster.heddle("map --array 1-100000 --mem 64M --detach -- sleep 1").out();
    let of_map = |command: &str| cluster.heddle(&format!("{command} {} --json", map.trim())).json();
    wait::until("a full node", || of_map("status").number("/job/succeeded") >= 4);
    of_map("status").assert(json!({"containers": 4}));

    let asked = Instant::now();
    let whole = cluster.spawn("--user daemon --cpus 4 --mem 4G -- workload ready").ready();
    assert!(asked.elapsed() < Duration::from_secs(10), "it took {:?}", asked.elapsed());
    whole.finish().exited(0);
    wait::until("the map to go on", || of_map("status").number("/containers") == 4);
    let attempts = cluster.heddle(&format!("tasks {} --json", map.trim())).json_lines();
    assert!(attempts.iter().all(|attempt| attempt.text("/outcome") == "succeeded"), "{attempts:?}");
    of_map("kill");
}

fn borrowed_room_is_taken_back_and_the_record_says_why() {
    let cluster = start(
        "preemption = { enabled = true, grace = '300ms' }\n\
         queues = { a = { guarantee = '50%' }, b = { guarantee = '50%', ceiling = '50%' } }",
        1,
    );
    let borrow = || cluster.spawn("--queue a --cpus 2 -- workload ready hold").ready();
    let (older, newer) = (borrow(), borrow());
    queue(&cluster, "a").assert(json!({"containers": 2, "running_applications": 2}));

    let owed = cluster.spawn("--user daemon --queue b --cpus 2 -- workload ready hold").ready();
    let victim = newer.finish();
    victim.is(137, json!({"cause": "preempted", "exit_status": -102}));
    victim.output.mentions(&["was preempted", "daemon", "queue b", "guarantee"]);

    let beyond = cluster.spawn("--user daemon --queue b -- true");
    beyond.row(|row| row["waiting_for"].as_str().is_some_and(|it| it.contains("ceiling")));
    cluster.heddle(&format!("why {}", beyond.id())).mentions(&["queue b holds 2 CPUs"]);
    let listed =
        |filter: &str| cluster.heddle(&format!("ps {filter} --json")).json().list("").len();
    let filters = ["--queue b", "--user nobody", "--state accepted", "--state failed,running"];
    assert_eq!(filters.map(listed), [2, 1, 1, 3]);
    cluster.heddle("ps --queue c").refuses("choose from a, b");
    owed.stop();
    beyond.finish().exited(0);
    older.stop();
}

fn a_bad_queue_file_leaves_the_old_in_force() {
    let cluster = Cluster::unstarted(Setup::default());
    let (dir, socket) = (cluster.shared("scheduler"), cluster.shared("run/scheduler.sock"));
    let write = |queues: &str| {
        let settings = format!("state_dir = {dir:?}\nsocket = {socket:?}\nqueues = {{ {queues} }}");
        cluster.share("own.toml", settings, 0o644);
    };
    write("alpha = { guarantee = '30%' }, beta = { guarantee = '70%' }");
    let _scheduler = cluster.start_daemon("scheduler", "heddle scheduler --config own.toml");
    wait::until("its socket", || socket.exists());
    let heddle = |args: &str| cluster.heddle(&format!("--server {} {args}", socket.display()));
    let paths = || {
        let queues = heddle("queues --json").json().list("");
        queues.iter().map(|queue| queue.text("/path").to_owned()).collect::<Vec<_>>()
    };
    heddle("run --queue alpha --detach -- true").exits(0);

    for (queues, named) in [
        ("alpha = { guarantee = '30%' }, beta = { guarantee = '70.5%' }", "beta"),
        ("beta = {}", "alpha"),
    ] {
        write(queues);
        heddle("config reload scheduler").refuses(named);
        assert_eq!(paths(), ["root", "alpha", "beta"]);
    }
    write("alpha = { guarantee = '30%', draining = true }, gamma = { guarantee = '70.005%' }");
    heddle("config reload scheduler").exits(0);
    assert_eq!(paths(), ["root", "alpha", "gamma"]);
    heddle("run --queue alpha --detach -- true").refuses("alpha");
}

fn a_drained_node_ends_its_work_and_takes_none_until_resumed() {
    let cluster = start("", 2);
    let held = cluster.spawn("--prefer-node node-2 -- workload ready hold").ready();
    held.row(|row| row["node"] == "node-2");
    let state =
        |args: &str| cluster.heddle(&format!("nodes {args} --json")).json().list("").remove(0);
    state("drain node-2").assert(json!({"state": "decommissioning", "containers": 1}));
    let placed = || cluster.run("--prefer-node node-2 -- true").record.text("/node").to_owned();
    assert_eq!(placed(), "node-1");

    state("drain node-2 --timeout 100ms --wait").assert(json!({"state": "decommissioned"}));
    held.finish().output.mentions(&["drain"]);
    state("resume node-2").assert(json!({"state": "running"}));
    assert_eq!(placed(), "node-2");
    cluster.heddle("nodes drain node-9").refuses("node-9");
    cluster.heddle("audit acts").mentions(&["DrainNode", "ResumeNode"]);
}

fn a_drain_waits_for_a_node_whose_agent_is_away() {
    let cluster = start("", 1);
    cluster.heddle("run --detach -- sleep 600").exits(0);
    wait::until("its start", || cluster.heddle("status last --json").json().0["pid"].is_number());
    let node = || cluster.heddle("nodes --json").json().list("").remove(0);
    let (agent, restarter) = (cluster.daemon("agent"), cluster.pause("executor"));
    cluster.signal(agent, SIGKILL);
    wait::until("its absence", || node().text("/state") == "disconnected");
    let drain = "heddle nodes drain node-1 --timeout 100ms --wait --json";
    let drain = Process::spawn(&mut cluster.command(drain));
    wait::until("the drain", || node().0["health_report"].is_string());
    drop(restarter);
    drain.finish().json().list("")[0].assert(json!({"state": "decommissioned", "containers": 0}));
}

fn a_node_that_fails_what_succeeds_elsewhere_is_set_aside() {
    let cluster = start("quarantine.failures = 1", 2);
    let run = |user: &str, node: &str, code: i32| {
        let flags = format!("--user {user} --prefer-node {node} --env CODE={code}");
        cluster.heddle(&format!("run --mem 64M {flags} -- sh -c 'exit $CODE'")).exits(code);
        cluster.heddle("status last --json").json().text("/node").to_owned()
    };
    for user in ["nobody", "daemon"] {
        assert_eq!([run(user, "node-2", 1), run(user, "node-1", 0)], ["node-2", "node-1"]);
    }
    cluster.heddle("nodes").mentions(&["quarantined", "node-2 is set aside"]);
    assert_eq!(run("nobody", "node-2", 0), "node-1");
    cluster.heddle("nodes resume node-2").exits(0);
    assert_eq!(run("nobody", "node-2", 0), "node-2");
}

fn a_master_that_fails_is_tried_again() {
    let cluster = start("", 1);
    std::fs::create_dir(cluster.shared("job")).unwrap();
    cluster.share("job/master.sh", "echo tried; exit 3", 0o644);
    let job = "\u{feff}mem = '64M'\r\n[master]\r\ncommand = ['sh', 'master.sh']\r\n\
               file = ['master.sh']\r\nattempts = 3\r\n";
    cluster.share("job/job.toml", job, 0o644);
    cluster.heddle("submit job/job.toml --wait").exits(1).prints("tried\n".repeat(3));
    let status = cluster.heddle("status last --json").json();
    status.assert(json!({"name": "job", "kind": "master", "final_status": "failed"}));
    let attempts = status.list("/attempts");
    let codes = attempts.iter().map(|attempt| {
        let container = attempt.text("/container");
        cluster.heddle(&format!("why {container} --json")).json().number("/exit_status")
    });
    assert_eq!(codes.collect::<Vec<_>>(), [3, 3, 3]);

    cluster.share("bad.toml", "[master]\ncommand = ['true']\nmemory = '1G'", 0o644);
    cluster.heddle("submit bad.toml").refuses("line 3");
    cluster.share("outside.toml", "[master]\nunmanaged = true", 0o644);
    let waiting = Process::spawn(&mut cluster.command("heddle submit outside.toml --wait"));
    wait::until("its submission", || cluster.heddle("ps --json").json().0 != json!([]));
    cluster.heddle("why last").mentions(&["waiting for its unmanaged master"]);
    cluster.heddle("kill last").exits(0);
    waiting.finish().exits(137);
}
