//! The local cluster: how it starts, where it lives, whom it serves and when it leaves.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::{fs::PermissionsExt, process::CommandExt};

use heddle_tests::host::{self, scaled};
use heddle_tests::{Cluster, Mode, Process, Setup, wait};
use serde_json::json;
use tempfile::TempDir;

use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![
        case!(twenty_first_commands_share_one_cluster).host_only().alone(),
        case!(an_ordinary_user_is_told_once_what_is_lacking).host_only(),
        case!(a_user_manager_delegates_a_cgroup).new_vm().vm_only().alone(),
        case!(a_long_private_home_under_tmp_works).host_only(),
        case!(another_uid_is_refused, [Mode::Root, Mode::Rootless]).host_only(),
        case!(a_weaker_mode_than_required_is_refused).host_only(),
        case!(it_exits_when_idle_and_not_before).host_only(),
    ]
}

fn twenty_first_commands_share_one_cluster() {
    let cluster = Cluster::unstarted(Mode::Root);
    let jobs: Vec<_> = (0..20).map(|n| cluster.spawn(&format!("-- echo {n}"))).collect();
    for (n, job) in jobs.into_iter().enumerate() {
        job.client.finish().exits(0).prints(format!("{n}\n"));
    }
    let records = cluster.records("");
    let ids: BTreeSet<_> = records.iter().map(|record| record.text("/application")).collect();
    let starts: BTreeSet<_> = ids.iter().map(|id| id.split('_').nth(1)).collect();
    assert_eq!((records.len(), ids.len(), starts.len()), (20, 20, 1), "{ids:?}");
    cluster.heddle("config reload scheduler").refuses("heddle local stop");
    wait::until("only the three daemons to remain", || cluster.processes().len() == 3);
}

fn an_ordinary_user_is_told_once_what_is_lacking() {
    let cluster = Cluster::unstarted(Mode::Rootless);
    cluster.run("-- id -un").exited(0).output.prints("nobody\n").mentions(&["rootless"]);
    assert_eq!(cluster.run("-- true").exited(0).output.err(), "");
    cluster.heddle("run --user daemon -- true").refuses("daemon");
}

fn a_user_manager_delegates_a_cgroup() {
    let cluster = Cluster::start(Mode::Delegated);
    let job = cluster.spawn("-- workload ready hold").ready();
    let cgroup = job.cgroup();
    assert!(cgroup.to_string_lossy().contains("/user@"), "{}", cgroup.display());
    assert_eq!(host::read(cgroup.join("memory.max")), (96 << 20).to_string());
    job.stop().record.assert(json!({"user": "alice", "settings": {"mode": "rootless"}}));
}

fn a_long_private_home_under_tmp_works() {
    let home = TempDir::with_prefix_in("longer than a socket's path ".repeat(5), "/tmp").unwrap();
    fs::set_permissions(&home, Permissions::from_mode(0o700)).unwrap();
    let cluster = Cluster::start(Setup::with_home(home.path()));
    let script = r#"echo kept >"$PWD/file" && cp file "$LOG_DIRS" && cat "$LOG_DIRS/file""#;
    assert_eq!(cluster.stdout(&format!("-- sh -c '{script}'")), "kept");
    assert_eq!(fs::metadata(&home).unwrap().permissions().mode() & 0o777, 0o700);
}

fn another_uid_is_refused(mode: Mode) {
    let cluster = Cluster::start(mode);
    let job = cluster.spawn("-- workload ready hold").ready();
    for args in ["run -- touch $SHARED/ran", "ps", "audit list", &format!("kill {}", job.id())] {
        let mut command = cluster.command(&format!("heddle {args}"));
        command.env("HEDDLE_SERVER", cluster.socket()).uid(1).gid(1);
        Process::spawn(&mut command).finish().exits(125).prints("");
    }
    job.stop().record.assert(
        json!({"decided_by": {"name": if mode == Mode::Root { "root" } else { "nobody" }}}),
    );
    assert_eq!(cluster.records("").len(), 1);
}

fn a_weaker_mode_than_required_is_refused() {
    let setup = Setup { mode: Mode::Rootless, ..Setup::with_node(r#"require_mode = "full""#) };
    let cluster = Cluster::unstarted(setup);
    let refusal = cluster.heddle("local start --agent-config $SHARED/node.toml");
    refusal.exits(125).mentions(&["rootless", "full"]);
}

fn it_exits_when_idle_and_not_before() {
    let idle = scaled(1, 5);
    let cluster = Cluster::start(Setup {
        scheduler: format!("exit_when_idle = \"{idle}s\""),
        ..Setup::with_node(&format!("exit_when_alone = \"{idle}s\""))
    });
    let outlasting = format!("run --detach -- workload sleep={}", idle * 1500);
    let id = cluster.heddle(&outlasting).exits(0).out();
    wait::until("the daemons to exit", || cluster.processes().is_empty());
    cluster
        .heddle(&format!("why --json {id}"))
        .json()
        .assert(json!({"cause": "exited", "exit_status": 0}));
}
