//! A job's files come back whole or not at all.

use std::fs;
use std::os::unix::fs::MetadataExt;

use heddle_tests::fixtures::{Disk, sh};
use heddle_tests::{Cluster, Mode, host, noise, wait};
use nix::sys::signal::Signal;
use serde_json::json;

use super::tree;
use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![
        case!(globs_bring_files_back, [Mode::Root, Mode::Rootless]).host_only(),
        case!(a_detached_jobs_results_outlive_a_killed, ["agent", "scheduler"]).host_only(),
        case!(under_sudo_results_belong_to_its_caller).host_only(),
        case!(results_that_do_not_fit_leave_nothing).host_only(),
        case!(a_link_brings_back_nothing_that_it_points_to).host_only(),
        case!(files_that_nobody_asked_for_earn_a_hint).host_only(),
    ]
}

/// The files below `$SHARED/dir`.
fn files(cluster: &Cluster, dir: &str) -> Vec<String> {
    let dir = cluster.shared(dir);
    let files = tree(&dir).into_iter().filter(|path| !path.is_dir());
    files.map(|path| path.strip_prefix(&dir).unwrap().display().to_string()).collect()
}

fn globs_bring_files_back(mode: Mode) {
    let cluster = Cluster::start(mode);
    cluster.share("in.csv", "", 0o644);
    let script = "mkdir -p model/deep other; workload emit=700000 >model/deep/weights
                  touch a.csv .dot.csv other/b.csv scratch run; chmod 700 run; exit 3";
    let globs = "--output *.csv --output model --output run --output absent";
    let ended =
        cluster.run(&format!("--file in.csv {globs} --output-dir new/out -- sh -c '{script}'"));
    ended.is(3, json!({"results": {"state": "stored", "unmatched_globs": ["absent"]}}));
    ended.output.mentions(&["absent"]);

    assert_eq!(files(&cluster, "new/out"), ["a.csv", "model/deep/weights", "run"]);
    assert!(fs::read(cluster.shared("new/out/model/deep/weights")).unwrap() == noise(700_000));
    assert_ne!(fs::metadata(cluster.shared("new/out/run")).unwrap().mode() & 0o100, 0);
    cluster.run("--output a.csv -- sh -c 'echo here >a.csv'").exited(0);
    assert_eq!(host::read(cluster.shared("a.csv")), "here");
}

fn a_detached_jobs_results_outlive_a_killed(role: &str) {
    let cluster = Cluster::start(Mode::Root);
    let script = "workload emit=3000000 >data; touch $SHARED/ready; workload await=$SHARED/go";
    let id = cluster.stdout(&format!("--detach --output data -- sh -c '{script}'"));
    wait::until("the job", || cluster.shared("ready").exists());
    cluster.heddle(&format!("fetch {id} --output-dir early")).refuses(&id);
    let daemon = cluster.daemon(role);
    cluster.signal(daemon, Signal::SIGKILL);
    cluster.open_gate("go");
    wait::until("the daemon to die", || !host::is_alive(daemon));
    cluster.start_daemons();
    cluster.heddle(&format!("wait {id}")).exits(0);

    super::restart(&cluster);
    for dir in ["first", "again"] {
        cluster.heddle(&format!("fetch {id} --output-dir {dir}")).exits(0);
        assert!(fs::read(cluster.shared(dir).join("data")).unwrap() == noise(3_000_000));
    }
    assert!(files(&cluster, "early").is_empty());
}

fn under_sudo_results_belong_to_its_caller() {
    let cluster = Cluster::start(Mode::Root);
    let job = "heddle run --output a --output-dir new/out -- sh -c 'mkdir a; touch a/b'";
    let owner = |path| fs::metadata(cluster.shared(path)).map(|it| (it.uid(), it.gid())).unwrap();
    let before = owner("");
    cluster.exec(&format!("env SUDO_UID=1 SUDO_GID=2 {job}")).exits(0);
    assert_eq!(["new", "new/out", "new/out/a", "new/out/a/b"].map(owner), [(1, 2); 4]);
    assert_eq!(owner(""), before);
}

fn results_that_do_not_fit_leave_nothing() {
    let disk = Disk::of_mib(2);
    let cluster = Cluster::start(Mode::Root);
    fs::write(disk.path().join("a"), "old").unwrap();
    let script = "echo new >a; workload emit=4000000 >b";
    let out = disk.path().display();
    let ended = cluster.run(&format!("--output ? --output-dir {out} -- sh -c '{script}'"));
    ended.output.exits(125).mentions(&["no space left"]);
    assert_eq!((tree(disk.path()).len(), host::read(disk.path().join("a"))), (1, "old".into()));

    cluster.heddle("fetch last --output-dir roomy").exits(0);
    assert_eq!(files(&cluster, "roomy"), ["a", "b"]);
}

fn a_link_brings_back_nothing_that_it_points_to() {
    let cluster = Cluster::start(Mode::Root);
    sh(cluster.shared(""), "mkdir -m 700 shut; echo hush >shut/secret");
    let script =
        "ln -s $SHARED/shut/secret file; ln -s $SHARED/shut dir; mkfifo pipe; echo mine >own
                  ln -s $SHARED/shut/secret $LOG_DIRS/log";
    let ended =
        cluster.run(&format!("--output * --output dir/* --output-dir out -- sh -c '{script}'"));
    ended.exited(0);
    let returned = tree(cluster.shared("out")).into_iter().filter(|path| !path.is_symlink());
    assert_eq!(returned.collect::<Vec<_>>(), [cluster.shared("out/own")]);
    cluster.heddle("logs last --file log").refuses("log");
    for glob in ["../*", "/etc/*"] {
        cluster.heddle(&format!("run --output {glob} -- true")).refuses(glob);
    }
}

fn files_that_nobody_asked_for_earn_a_hint() {
    let cluster = Cluster::start(Mode::Root);
    cluster.share("data", "", 0o644);
    let hint = cluster.run("-- touch model.bin").exited(0).output.err();
    assert!(hint.contains("model.bin") && hint.contains("--output"), "{hint}");
    assert_eq!(hint.lines().count(), 1, "{hint}");
    for job in ["--file data -- touch /tmp/scratch", "--output a --output-dir out -- touch a b"] {
        assert_eq!(cluster.run(job).exited(0).output.err(), "", "{job}");
    }
}
