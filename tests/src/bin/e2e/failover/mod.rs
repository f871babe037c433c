//! Leaders die, hang and lose etcd. Nothing that was acknowledged is lost, and nothing runs twice.

pub mod rig;

use std::collections::BTreeSet;
use std::{fs, thread};

use heddle_tests::fixtures::{Disk, S3, leave_the_network, sh};
use heddle_tests::{MIB, Process, noise, wait};
use nix::sys::signal::Signal;
use serde_json::json;

use self::rig::{Rig, address};
use crate::case::Case;

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(the_leader_is_killed_under_load),
        case!(the_leader_is_paused_past_its_lease),
        case!(etcd_stalls_and_dies_and_loses_everything),
        case!(a_standby_whose_disk_fills_ends_and_can_start_again),
        case!(a_lone_schedulers_files_move_to_s3_and_outlive_it),
    ];
    cases.map(|case| case.needs("etcd").host_only()).into()
}

/// Submits a job that notes its number in `runs`, and gives its id once that is acknowledged.
fn submit(rig: &Rig, number: u32) -> String {
    let line = format!("run --detach --mem 32M -- sh -c 'echo {number} >>$SHARED/runs'");
    rig.heddle(&line).exits(0).out()
}

/// Each of the jobs, numbered from 1, ran just once, and no container has two records.
fn assert_each_ran_once(rig: &Rig, ids: &[String]) {
    for id in ids {
        rig.heddle(&format!("wait {id}")).exits(0);
    }
    assert_eq!(rig.ran("runs"), Vec::from_iter(1..=ids.len() as u32));
    rig.assert_no_containers();
    let records = rig.records("");
    let distinct: BTreeSet<_> = records.iter().map(|record| record.text("/container")).collect();
    assert!(records.len() >= ids.len() && distinct.len() == records.len(), "{records:?}");
    rig.heddle("audit verify").exits(0);
}

/// Runs a job that leaves a log and results, from an upload of that size.
fn leave_files(rig: &Rig, size: usize) -> String {
    rig.share("in", noise(size), 0o644);
    let line = "run --detach --mem 64M --file in --output out -- sh -c 'cp -L in out; echo said'";
    let id = rig.heddle(line).exits(0).out();
    rig.heddle(&format!("wait {id}")).exits(0);
    id
}

/// With the node stopped, and its cache gone before it starts again, only the depot can have them.
fn assert_files_outlive(rig: &mut Rig, id: &str, size: usize, leader_goes: impl FnOnce(&mut Rig)) {
    rig.stop_node();
    sh(rig.node_dir(), "rm -rf local/*");
    let waiting =
        rig.heddle("run --detach --mem 64M --file in -- cmp in $SHARED/in").exits(0).out();
    leader_goes(rig);
    rig.heddle(&format!("logs {id}")).exits(0).prints("said\n");
    rig.heddle(&format!("fetch {id} --output-dir back")).exits(0);
    assert!(fs::read(rig.shared("back/out")).unwrap() == noise(size));
    rig.start_node();
    rig.heddle(&format!("wait {waiting}")).exits(0);
}

/// Starts a graph, and waits until its first consumer is held up by the gate `go-on`. The second
/// will then need the same partitions.
fn begin_graph(rig: &Rig) -> String {
    let job = r#"
        mem = "32M"
        edge = [{ from = "make", to = "use", kind = "broadcast" }]
        [[vertex]]
        name = "make"
        tasks = 2
        command = ["sh", "-c", "echo $HEDDLE_TASK_INDEX | tee -a $SHARED/made >$HEDDLE_OUTPUTS/use/0"]
        [[vertex]]
        name = "use"
        tasks = 2
        slots = 1
        no_reuse = true
        command = ["sh", "-c", "cat $HEDDLE_INPUTS/make/* >>$SHARED/used; workload await=$SHARED/go-on"]
    "#;
    rig.share("job.toml", job.replace("$SHARED/", rig.shared("").to_str().unwrap()), 0o644);
    ["made", "used"].into_iter().for_each(|file| rig.share(file, "", 0o666));
    let id = rig.heddle("submit job.toml").exits(0).out();
    wait::until("a consumer", || rig.ran("used").len() == 2);
    id
}

fn the_leader_is_killed_under_load() {
    leave_the_network();
    let mut rig = Rig::start_two("", "lease = '3s'\nsnapshot_after = '32K'");
    let invitation = rig.heddle("invite --json").json();
    assert!(invitation.text("/command").contains(&format!("{},{}", address(0), address(1))));
    rig.ask(1, "status").exits(0).mentions(&["a standby", &address(0), &address(1)]);
    rig.ask(1, "config reload scheduler").exits(0);
    rig.await_health(0, true);
    rig.await_health(1, false);
    let with_files = leave_files(&rig, 300_000);
    let graph = begin_graph(&rig);

    ["runs", "tasks"].into_iter().for_each(|file| rig.share(file, "", 0o666));
    let script = "echo {} >>$SHARED/tasks; test {} != 150 || workload await=$SHARED/go";
    let line = format!("heddle map --array 1-400 --slots 1 --mem 32M -- sh -c '{script}'");
    let map = Process::spawn(&mut rig.command(&line));
    let ids: Vec<_> = thread::scope(|scope| {
        let rig = &rig;
        let submitters = [1..=10, 11..=20]
            .map(|numbers| scope.spawn(|| numbers.map(|n| submit(rig, n)).collect::<Vec<_>>()));
        wait::until("some jobs", || rig.ran("runs").len() >= 4);
        rig.open_gate("go");
        wait::until("some tasks", || !rig.ran("tasks").is_empty());
        rig.send(0, Signal::SIGKILL);
        submitters.into_iter().flat_map(|submitter| submitter.join().unwrap()).collect()
    });
    rig.destroy(0);
    rig.await_roles(1, &[]);
    rig.await_health(1, true);
    map.finish().exits(0);
    assert_eq!(rig.ran("tasks"), Vec::from_iter(1..=400));
    rig.open_gate("go-on");
    rig.heddle(&format!("wait {graph}")).exits(0);
    assert_eq!((rig.ran("made"), rig.ran("used")), (vec![0, 1], vec![0, 0, 1, 1]));

    // The journal's beginning is long gone when the third scheduler first starts.
    assert!(rig.log(0).contains("made a snapshot") || rig.log(1).contains("made a snapshot"));
    rig.start(2);
    rig.await_roles(1, &[2]);
    let log = rig.log(2);
    assert!(log.contains("fetched a snapshot") && !log.contains("snapshot position=0"), "{log}");
    assert_files_outlive(&mut rig, &with_files, 300_000, |rig| {
        rig.stop(1);
        rig.destroy(1);
        rig.await_roles(2, &[]);
    });
    assert_each_ran_once(&rig, &ids);
}

fn the_leader_is_paused_past_its_lease() {
    leave_the_network();
    let mut rig = Rig::start_two("lease = '3s'", "lease = '3s'");
    rig.share("runs", "", 0o666);
    rig.heddle("credential daemon").exits(0);
    // One client is on the sockets, and one on TLS with the addresses that its credential names.
    let attached = ["", "--credential heddle-daemon"]
        .map(|way| rig.spawn(&format!("{way} -- workload ready await=$SHARED/go")).ready());
    let mut ids = vec![submit(&rig, 1)];

    rig.send(0, Signal::SIGSTOP);
    // This waits in the old leader's socket, to be read when that wakes. So does a copy of the next.
    let line = format!("heddle --server {} run --detach --name stale -- true", rig.socket_of(0));
    let stale = Process::spawn(&mut rig.command(&line));
    ids.push(submit(&rig, 2));
    rig.await_roles(1, &[]);
    // Their clients took longer than their own leases to find the new leader.
    rig.open_gate("go");
    for job in attached {
        let output = job.client.finish();
        output.exits(0);
    }

    rig.send(0, Signal::SIGCONT);
    rig.await_roles(1, &[0]);
    assert!(rig.log(0).contains("deposed"), "{}", rig.log(0));
    assert_eq!(stale.so_far().out(), "");
    drop(stale);
    ids.push(submit(&rig, 3));

    // It is fit to lead again, with all that its successor did and nothing of its own.
    rig.stop(1);
    rig.await_roles(0, &[]);
    rig.status().assert(json!({"epoch": 2}));
    assert_eq!(rig.heddle("ps --all --json").json().list("").len(), 5);
    assert_each_ran_once(&rig, &ids);
}

fn etcd_stalls_and_dies_and_loses_everything() {
    leave_the_network();
    let mut rig = Rig::start_two("", "lease = '4s'");
    rig.share("runs", "", 0o666);
    let running = rig.heddle("run --detach --mem 32M -- workload await=$SHARED/go").exits(0).out();

    // Nothing is acknowledged without etcd, and the leader keeps its term.
    let complaints = rig.log(0).matches("did not answer in time").count();
    rig.etcd.signal(Signal::SIGSTOP);
    let mut ids = thread::scope(|scope| {
        let held = scope.spawn(|| submit(&rig, 1));
        wait::until("a complaint", || {
            rig.log(0).matches("did not answer in time").count() > complaints
        });
        let was_held = !held.is_finished() && rig.ran("runs").is_empty();
        rig.etcd.signal(Signal::SIGCONT);
        assert!(was_held);
        vec![held.join().unwrap()]
    });
    rig.status().assert(json!({"leader": address(0), "epoch": 0}));

    rig.etcd.kill();
    rig.await_log("scheduler-0", "deposed");
    wait::until("no leader", || {
        let output = rig.ask(0, "status --json");
        output.code == Some(0) && output.json().0["leader"].is_null()
    });
    rig.etcd.start_again();
    ids.push(submit(&rig, 2));
    rig.status().assert(json!({"epoch": 1}));

    // The fullest store begins a new journal, and the other is set aside.
    rig.etcd.wipe();
    rig.etcd.start_again();
    ids.push(submit(&rig, 3));
    wait::until("a standby", || (rig.log(0) + &rig.log(1)).contains("another history"));
    rig.open_gate("go");
    rig.heddle(&format!("wait {running}")).exits(0);
    assert_each_ran_once(&rig, &ids);
}

fn a_standby_whose_disk_fills_ends_and_can_start_again() {
    leave_the_network();
    let disk = Disk::of_mib(64);
    let mut rig = Rig::start_two("", "lease = '3s'");
    let place = disk.path().display();
    sh(rig.home(), &format!("mv scheduler-2 {place} && ln -s {place}/scheduler-2"));
    rig.start(2);
    rig.await_roles(0, &[1, 2]);

    wait::attempt(|| disk.shrink_to_fit()).unwrap();
    wait::until("its store to fail", || {
        rig.heddle("run --mem 32M -- true").exits(0);
        rig.log(2).contains("No space left")
    });
    rig.await_exit(2, 125);
    disk.regain_size();
    rig.start(2);
    rig.await_roles(0, &[1, 2]);
}

fn a_lone_schedulers_files_move_to_s3_and_outlive_it() {
    let s3 = S3::start();
    let mut rig = Rig::new();
    rig.start(0);
    rig.await_roles(0, &[]);
    rig.join();
    // More than one request to S3 carries.
    let size = 11 * MIB as usize;
    let with_files = leave_files(&rig, size);

    let (endpoint, id, secret) = (S3::ENDPOINT, S3::KEY_ID, S3::SECRET);
    let bucket = format!(
        "[depot.shared_s3]\nbucket = 'closed'\nendpoint = '{endpoint}'\n\
         access_key_id = '{id}'\nsecret_access_key = '{secret}'"
    );
    assert_files_outlive(&mut rig, &with_files, size, |rig| {
        rig.stop(0);
        rig.configure(&bucket, "lease = '3s'");
        // The one with an empty store gives way.
        [1, 0].into_iter().for_each(|scheduler| rig.start(scheduler));
        rig.await_roles(0, &[1]);
        rig.stop(0);
        rig.destroy(0);
        rig.await_roles(1, &[]);
    });
    assert!(s3.list("closed").contains("-snapshots/"), "{}", s3.list("closed"));
    rig.heddle("audit verify").exits(0);
}
