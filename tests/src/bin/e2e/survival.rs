//! The node outlives its tenants. These press the whole machine, so they run only in the VM.

use heddle_tests::host::{self, Change};
use heddle_tests::{Cluster, Ended, Mode, Setup, wait};
use serde_json::json;

use crate::case::Case;

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(a_fork_bomb_and_a_tmpfs_hog_harm_no_neighbour).new_vm(),
        case!(a_shortage_in_a_parent_cgroup_is_the_nodes),
        case!(a_node_wide_oom_is_not_the_victims_fault),
        case!(an_unkillable_process_stays_booked).new_vm(),
        case!(a_frozen_disk_does_not_delay_a_kill).old_vm(),
    ];
    cases.map(|case| case.vm_only().alone()).into()
}

/// Runs `harm` beside a quiet job. That job, the daemons and the next job must not notice.
fn beside_a_neighbour(setup: Setup, harm: impl FnOnce(&Cluster)) {
    let cluster = Cluster::start(setup);
    let daemons = ["scheduler", "executor", "agent"].map(|role| cluster.daemon(role));
    let neighbour =
        cluster.spawn("-- workload anon=16 ready await=$SHARED/end fork=8 read").ready();
    harm(&cluster);
    cluster.open_gate("end");
    neighbour.finish().exited(0);
    cluster.run("-- true").exited(0);
    assert_eq!(daemons.map(host::is_alive), [true; 3]);
}

fn a_fork_bomb_and_a_tmpfs_hog_harm_no_neighbour() {
    beside_a_neighbour(Setup::default(), |cluster| {
        let bomb = cluster.spawn("--max-pids 40 -- workload bomb=10 ready hold").ready();
        let cgroup = bomb.cgroup();
        wait::until("a fork to be refused", || host::read(cgroup.join("pids.events")) != "max 0");
        assert!(host::read(cgroup.join("cgroup.procs")).lines().count() <= 40);
        cluster.run("-- workload fork=8").exited(0);
        assert!(bomb.stop().record.number("/evidence/pids_refused") > 0);

        let hog = "dd if=/dev/zero of=/dev/shm/hog bs=1M count=400; exec workload hold";
        cluster.run(&format!("-- sh -c '{hog}'")).ran_out_of_memory();
    });
}

#[track_caller]
fn assert_node_memory(ended: &Ended) {
    let expected = json!({
        "cause": "node_memory", "exit_status": 137, "decided_by": {"kind": "kernel"}, "sender": null,
    });
    let record = &ended.is(137, expected).record;
    assert!(
        record.number("/memory/peak_bytes") < record.number("/memory/limit_bytes"),
        "{record:?}"
    );
}

fn a_shortage_in_a_parent_cgroup_is_the_nodes() {
    for mode in [Mode::Root, Mode::Sampling] {
        beside_a_neighbour(mode.into(), |cluster| {
            let job = cluster
                .spawn("--mem 512M -- workload ready await=$SHARED/go anon=300 hold")
                .ready();
            std::fs::write(job.cgroup().join("../memory.max"), "128M").unwrap();
            cluster.open_gate("go");
            assert_node_memory(&job.finish());
        });
    }
}

fn a_node_wide_oom_is_not_the_victims_fault() {
    beside_a_neighbour(Setup { node_mem: "8G", ..Setup::default() }, |cluster| {
        assert_node_memory(&cluster.run("--mem 6G -- workload anon=1024 anon=1024 anon=1024 hold"));
    });
}

fn freeze_scratch() -> Change {
    Change::new("fsfreeze --freeze /scratch", "fsfreeze --unfreeze /scratch")
}

fn an_unkillable_process_stays_booked() {
    let cluster = Cluster::start(Setup { node_mem: "256M", ..Setup::default() });
    host::administer("install -d -m 777 /scratch/open");
    let frozen = freeze_scratch();
    let job = cluster.spawn("--mem 192M -- mkdir /scratch/open/blocked");
    let (id, pid) = (job.id(), job.pid());
    wait::until("it to block", || host::read(format!("/proc/{pid}/wchan")).contains("rwsem"));

    cluster.heddle(&format!("kill {id}"));
    assert!(host::is_alive(pid));
    cluster.heddle(&format!("why {id}")).exits(0).mentions(&[&pid.to_string(), "mkdir"]);
    cluster.run("--mem 64M -- true").exited(0);
    let queued = cluster.spawn("--mem 128M -- true");
    queued.row(|row| row["waiting_for"].as_str() > Some(""));

    drop(frozen);
    let ended = job.finish();
    ended.is(137, json!({"cause": "user_request"}));
    assert_eq!(ended.record.number("/evidence/outlasted_sigkill/0/pid"), u64::from(pid));
    queued.finish().exited(0);
}

fn a_frozen_disk_does_not_delay_a_kill() {
    let cluster = Cluster::start(Setup::with_home("/scratch/home"));
    // It stays under the ceiling, so neither the probe nor the kernel will act.
    let job = cluster.spawn("-- workload ready await=$SHARED/go anon=76 hold").ready();
    let pid = job.pid();
    let frozen = freeze_scratch();
    cluster.open_gate("go");
    wait::until("the kill", || !host::is_alive(pid));
    drop(frozen);
    job.finish().ran_out_of_memory();
}
