//! What edges carry, what is refused, and what becomes of a job that fails.

use heddle_tests::{Cluster, Mode, Setup, host};
use serde_json::json;

use super::{attempts, describe, edge, files, vertex};
use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![
        case!(every_kind_of_edge_works_on_one_slot, [Mode::Root, Mode::Rootless]).host_only(),
        case!(a_failed_job_leaves_no_file_and_is_resumed).host_only(),
        case!(what_cannot_run_is_refused_first).host_only(),
    ]
}

fn every_kind_of_edge_works_on_one_slot(mode: Mode) {
    let cluster = Cluster::start(Setup { node_cpus: 1, ..mode.into() });
    cluster.share("a.txt", "a", 0o644);
    cluster.share("b.txt", "b", 0o644);
    cluster.share("log", "", 0o666);
    let show = "echo $HEDDLE_VERTEX $I/$HEDDLE_TASK_COUNT $(cd $HEDDLE_INPUTS; grep -r . | sort)";
    // One that is preempted may sign twice.
    let sign = format!("{show}; echo $HEDDLE_VERTEX $I >> $SHARED/log");
    let read = "O=$HEDDLE_OUTPUTS; cp {} $O/twin/0; cp {} $O/all/0; echo ${HEDDLE_PARTITIONS}{} > $O/spread/$I";
    describe(
        &cluster,
        &[
            // Consumers are let in at once, to compete with their producers for the slot.
            "slow_start = 0\nfull_start = 0",
            &vertex("last", "", "echo last {} $(sort -u $SHARED/log | wc -l)"),
            &vertex("read", "each_file = '*.txt'", read),
            &vertex("twin", "", &format!("{show}; echo $I > $HEDDLE_OUTPUTS/all/0")),
            &vertex("all", "tasks = 2\nno_reuse = true", &sign),
            &vertex("spread", "tasks = 3\nmem = '128M'", &sign),
            &edge("read", "twin", "one-to-one"),
            &edge("read", "all", "broadcast"),
            &edge("twin", "all", "broadcast"),
            &edge("read", "spread", "scatter-gather"),
            &edge("all", "last", "order"),
            &edge("spread", "last", "order"),
        ],
    );
    cluster.heddle("submit job.toml --wait --keep-order").exits(0).prints(
        "twin 0/2 read/0:a\ntwin 1/2 read/1:b\n\
         all 0/2 read/0:a read/1:b twin/0:0 twin/1:1\nall 1/2 read/0:a read/1:b twin/0:0 twin/1:1\n\
         spread 0/3 read/0:3a.txt\nspread 1/3 read/1:3b.txt\nspread 2/3\n\
         last {} 5\n",
    );
    cluster.heddle("logs last --vertex spread --task 2").exits(0).prints("spread 2/3\n");
}

fn a_failed_job_leaves_no_file_and_is_resumed() {
    let cluster = Cluster::start(Mode::Root);
    cluster.share("ran", "", 0o666);
    let make = "echo $I >> $SHARED/ran; echo made $I | tee made-$I > $HEDDLE_OUTPUTS/use/0";
    let fail = "test $I = 0 -o -e $SHARED/mended || { echo out of yarn >&2; exit 3; }";
    let used = format!("echo $(cat $HEDDLE_INPUTS/make/*) at $HEDDLE_ATTEMPT > used-$I; {fail}");
    describe(
        &cluster,
        &[
            "output_dir = 'out'\nslots = 1",
            &vertex("make", "tasks = 2\noutput = 'made-*'", make),
            &vertex("use", "output = 'used-*'\nslow_start = 1", &used),
            &vertex("after", "", "echo after"),
            &edge("make", "use", "one-to-one"),
            &edge("use", "after", "order"),
        ],
    );
    let said = ["use[1] exited by itself with code 3", "out of yarn"];
    cluster.heddle("submit job.toml --wait").exits(1).prints("").mentions(&said);
    cluster.heddle("why last").mentions(&said);
    let first = json!({"vertex": "use", "index": 1, "attempt": 1, "exit_status": 3});
    cluster.heddle("why last --json").json().assert(json!({"first_failure": first}));
    let tries = attempts(&cluster, json!({"vertex": "use", "index": 1}));
    let kinds: Vec<_> = tries.iter().map(|attempt| attempt.text("/kind")).collect();
    assert_eq!(kinds, ["first", "retry", "retry", "retry"]);
    cluster.heddle(&format!("why {}", tries[0].text("/container"))).mentions(&said);
    cluster.heddle("fetch last --output-dir out").refuses("did not succeed");
    assert!(!cluster.shared("out").exists());

    cluster.open_gate("mended");
    cluster.heddle("submit job.toml --wait --resume last").exits(0).prints("after\n");
    let expected = ["made-0=made 0", "made-1=made 1", "used-0=made 0 at 1", "used-1=made 1 at 5"];
    assert_eq!(files(&cluster, "out"), expected);
    assert_eq!(host::read(cluster.shared("ran")).lines().count(), 2, "a producer ran again");

    std::fs::create_dir_all(cluster.shared("blocked/used-1")).unwrap();
    cluster.heddle("fetch last --output-dir blocked").refuses("in the way");
    assert_eq!(host::entries(cluster.shared("blocked")).len(), 1);
    std::fs::remove_dir(cluster.shared("blocked/used-1")).unwrap();
    for dir in ["blocked", "new/deep/"] {
        cluster.heddle(&format!("fetch last --output-dir {dir}")).exits(0);
        assert_eq!(files(&cluster, dir), expected);
    }
    assert_eq!(host::entries(cluster.shared("new")).len(), 1);
}

fn what_cannot_run_is_refused_first() {
    let cluster = Cluster::start(Mode::Root);
    let fine = vertex("fine", "", "true");
    for (top, rest, said) in [
        ("", vertex("big", "mem = '9T'", "true"), "job.toml, line 9: vertex big: no node can hold"),
        ("cpus = 99", String::new(), "job.toml, line 2: vertex fine: no node"),
        ("", vertex("each", "each_file = 'gone'", "true"), "line 9: vertex each: there is no file"),
        ("", vertex("b", "tasks = 2", "true") + "\n" + &edge("fine", "b", "one-to-one"), "line 11"),
        ("output = 'x'\noutput_dir = 'job.toml/out'", String::new(), "cannot write results"),
    ] {
        describe(&cluster, &[top, &fine, &rest]);
        cluster.heddle("submit job.toml").refuses(said);
    }
    cluster.heddle("ps --all --json").prints("[]\n");
    for empty in [String::new(), vertex("none", "tasks = 0", "false")] {
        describe(&cluster, &[&empty]);
        cluster.heddle("submit job.toml --wait").exits(0);
    }
    assert!(cluster.records("").is_empty());
}
