//! Finding records: by filter, as they arrive, and with the daemons gone.

use heddle_tests::host;
use heddle_tests::{Cluster, Json, Mode, Process, Setup, wait};
use nix::sys::signal::Signal;

use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![
        case!(filters_agree_online_and_offline).host_only(),
        case!(records_can_be_followed).host_only(),
        case!(failures_are_grouped_by_node).host_only(),
        case!(why_answers_when_the_node_is_gone).host_only(),
    ]
}

fn filters_agree_online_and_offline() {
    let cluster = Cluster::start(Setup::with_node(r#"policy.allowed_system_users = ["daemon"]"#));
    let jobs =
        ["-- true", "--user daemon -- false", "-- workload abort", "--timeout 1ms -- sleep 99"];
    let all = jobs.map(|args| cluster.run(args).record);
    let table: [(&str, &[usize]); _] = [
        ("", &[0, 1, 2, 3]),
        ("--user daemon", &[1]),
        ("--node node-1 --failed", &[1, 2, 3]),
        ("--node node-2", &[]),
        ("--cause crashed,timeout", &[2, 3]),
        ("--cause exited --user nobody", &[0]),
        ("--limit 2", &[2, 3]),
        (&format!("--application {}", all[0].text("/application")), &[0]),
        (&format!("--name {}", all[3].text("/job/name")), &[3]),
        (&format!("--pid {}", all[2].number("/process/pid")), &[2]),
        (&format!("--since {} --until {}", all[1].text("/ended"), all[3].text("/ended")), &[1, 2]),
    ];
    let check = |source: &str| {
        for (filters, indexes) in table {
            let expected: Vec<Json> = indexes.iter().map(|&index| all[index].clone()).collect();
            assert_eq!(
                cluster.records(&format!("{source} {filters}")),
                expected,
                "{source} {filters}"
            );
        }
        let why = cluster.heddle(&format!("why {} --json {source}", all[2].text("/container")));
        assert_eq!(why.json(), all[2]);
        cluster.heddle(&format!("audit verify {source}")).exits(0);
    };
    check("");
    cluster.heddle("local stop").exits(0);
    check(&format!("--state-dir {}", cluster.node_dir().display()));
    assert_eq!(cluster.processes(), [0; 0], "reading files started a daemon");

    let files = host::entries(cluster.node_dir().join("audit"));
    let stored: Vec<_> = files.iter().map(host::read).collect();
    let stored: Vec<_> = stored.iter().flat_map(|file| file.lines()).map(Json::parse).collect();
    assert!(stored.len() == 4 && all.iter().all(|record| stored.contains(record)), "{stored:?}");
}

fn records_can_be_followed() {
    let cluster = Cluster::start(Mode::Root);
    let old = cluster.run("-- false").record;
    let followers =
        [String::new(), format!("--state-dir {}", cluster.node_dir().display())].map(|source| {
            Process::spawn(
                &mut cluster
                    .command(&format!("heddle audit list --failed --follow --json {source}")),
            )
        });
    followers.iter().for_each(|follower| follower.await_text("\n", 1));
    cluster.run("-- true").exited(0);
    let expected = [old, cluster.run("-- workload abort").record];
    for follower in followers {
        follower.await_text("\n", 2);
        assert_eq!(follower.so_far().out().lines().map(Json::parse).collect::<Vec<_>>(), expected);
    }
}

fn failures_are_grouped_by_node() {
    let cluster = Cluster::start(Setup { nodes: 2, node_cpus: 1, ..Setup::default() });
    let blocker = cluster.spawn("-- workload ready await=$SHARED/go").ready();
    let failures = [(); 3].map(|()| cluster.run("-- false").record);
    cluster.open_gate("go");
    let healthy = blocker.finish().record;
    let (sick, healthy) = (failures[0].text("/node"), healthy.text("/node"));
    assert!(sick != healthy && failures.iter().all(|record| record.text("/node") == sick));

    let table = cluster.heddle("audit list --group-by node");
    let text = table.exits(0).mentions(&[sick, healthy]).out();
    let worst = text.lines().find(|line| line.contains("node-")).unwrap();
    assert!(worst.contains(sick) && worst.split_whitespace().any(|cell| cell == "3"), "{table}");
    cluster.heddle(&format!("audit verify --node {sick}")).exits(0);
}

fn why_answers_when_the_node_is_gone() {
    let cluster = Cluster::start(Mode::Root);
    let record = cluster.run("-- workload abort").record;
    cluster.assert_no_containers();
    cluster.signal(cluster.daemon("executor"), Signal::SIGTERM);
    wait::until("only the scheduler to remain", || cluster.processes().len() == 1);
    std::fs::remove_dir_all(cluster.node_dir()).unwrap();

    let why = format!("heddle why {} --json", record.text("/container"));
    let answer =
        Process::spawn(cluster.command(&why).env("HEDDLE_SERVER", cluster.socket())).finish();
    assert_eq!(answer.json(), record);
}
