//! What the scheduler keeps for its users is bounded in size and in time.

use heddle_tests::fixtures::Disk;
use heddle_tests::{Cluster, MIB, Setup, noise, wait};
use serde_json::json;

use super::{setup, stored_bytes};
use crate::case::Case;

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(each_user_has_a_quota_for_each_kind),
        case!(everything_expires),
        case!(the_space_for_state_and_audit_is_never_taken),
    ];
    cases.map(Case::host_only).into()
}

/// With one setting for uploads, results and logs alike.
fn start(setting: &str) -> Cluster {
    let scheduler = ["uploads", "results", "logs"].map(|kind| format!("depot.{kind}.{setting}\n"));
    Cluster::start(Setup { scheduler: scheduler.concat(), ..setup("") })
}

fn each_user_has_a_quota_for_each_kind() {
    let cluster = start("quota = '1M'");
    let depot = cluster.home().join("scheduler/depot");
    cluster.share("large", noise(2_000_000), 0o644);
    cluster.heddle("run --file large -- true").refuses("depot.uploads.quota");

    let make = |user, size| {
        let script = format!("echo small >a; workload emit={size} >b");
        cluster.run(&format!("--user {user} --output ? --output-dir {size} -- sh -c '{script}'"))
    };
    let refused = make("nobody", 2_000_000);
    refused.is(125, json!({"cause": "exited", "results": {"state": "failed"}}));
    refused.output.mentions(&["depot.results.quota"]);
    assert!(!cluster.shared("2000000/a").exists());

    // A user's oldest make way, and nobody else's.
    let jobs = ["daemon", "nobody", "nobody"].map(|user| make(user, 700_000));
    let fetch = |job: &heddle_tests::Ended| {
        cluster.heddle(&format!("fetch {}", job.exited(0).record.text("/application"))).code
    };
    assert_eq!(jobs.each_ref().map(fetch), [0, 125, 0].map(Some));

    // Logs that are refused stay on their node.
    let before = stored_bytes(&depot);
    cluster.run("-- workload emit=2000000").exited(0);
    let node_log = cluster.home().join("node-1.log");
    wait::until("the refusal", || heddle_tests::host::read(&node_log).contains("depot.logs.quota"));
    cluster.heddle("logs last").exits(0).prints(noise(2_000_000));
    assert!(stored_bytes(&depot) <= before + MIB);
}

fn everything_expires() {
    let cluster = start("keep = '2s'");
    let depot = cluster.home().join("scheduler/depot");
    cluster.share("data", noise(100_000), 0o644);
    let job = "--file data --output copy -- sh -c 'tee copy <data'";
    cluster.run(job).exited(0);
    assert!(stored_bytes(&depot) >= 100_000);
    wait::until("it all to expire", || {
        stored_bytes(cluster.node_dir().join("userlogs")) + stored_bytes(&depot) == 0
    });
    cluster.heddle("fetch last").refuses("expired");
    cluster.heddle("logs last").refuses("expired");
    cluster.run(job).exited(0).output.prints(noise(100_000));
}

fn the_space_for_state_and_audit_is_never_taken() {
    let disk = Disk::of_mib(64);
    let scheduler = "depot.reserve = '56M'".into();
    let cluster = Cluster::start(Setup { scheduler, ..Setup::with_home(disk.path().join("home")) });
    cluster.share("large", noise(10 << 20), 0o644);
    cluster.heddle("run --file large -- true").refuses("depot.reserve");
    let ended = cluster.run("--output b -- sh -c 'workload emit=10000000 >b'");
    ended.is(125, json!({"results": {"state": "failed"}})).output.mentions(&["depot.reserve"]);
    assert_eq!(stored_bytes(cluster.home().join("scheduler/depot")), 0);
    cluster.run("-- true").exited(0);
    cluster.heddle("audit verify").exits(0);
}
