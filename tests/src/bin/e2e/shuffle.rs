//! Partitions on their way from one task to another.

use std::fs;
use std::net::TcpListener;
use std::path::Path;

use heddle_proto::daemon::Role;
use heddle_proto::trust::{Anchor, Identity, Tls};
use heddle_proto::v1::{self, shuffle_client::ShuffleClient};
use heddle_tests::{Cluster, Fleet, Mode, Setup, wait};
use nix::sys::signal::Signal;
use serde_json::json;
use tonic::Code;

use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![
        case!(between_joined_nodes_over_tls).needs("ip").host_only(),
        case!(a_node_whose_port_is_taken_does_its_other_work).needs("ip").host_only(),
        case!(a_task_finds_its_partitions_and_is_held_to_their_names, [Mode::Root, Mode::Rootless])
            .host_only(),
        case!(a_worker_is_timed_by_its_reports_and_not_by_its_fetch).host_only(),
    ]
}

fn vertex(name: &str, tasks: u32, keys: &str, script: &str) -> String {
    let command = format!("command = ['sh', '-ec', '''{script}''']");
    format!("[[vertex]]\nname = '{name}'\ntasks = {tasks}\n{keys}\n{command}\n")
}

fn edge(from: &str, to: &str, kind: &str) -> String {
    format!("[[edge]]\nfrom = '{from}'\nto = '{to}'\nkind = '{kind}'\n")
}

fn submit(cluster: &Cluster, parts: &[String]) -> String {
    cluster.share("job.toml", format!("mem = '64M'\n{}", parts.concat()), 0o644);
    cluster.heddle("submit job.toml").exits(0).out().trim().into()
}

/// Asks node 1 for a partition, from node 2's machine and with the identity in `folder`.
fn ask(fleet: &Fleet, folder: &Path, node: &str, owner: &str) -> Result<Code, String> {
    let [authority, certificate, key] =
        ["authority.pem", "certificate.pem", "key.pem"].map(|name| folder.join(name));
    let identity = Some(Identity { certificate, key });
    let tls = Tls { anchor: Some(Anchor::File(authority)), identity };
    let request = v1::FetchPartitionsRequest {
        owner: owner.into(),
        secret: "not the job's".into(),
        consumer: "read".into(),
        partitions: vec![v1::PartitionId { index: 0, attempt: 1, partition: 0 }],
    };
    let call = async {
        let address: heddle_proto::trust::Address = "10.77.0.2:13562".parse().unwrap();
        let channel = address.dial_node(&node.parse().unwrap(), &tls).await.map_err(|it| it.why)?;
        match ShuffleClient::new(channel).fetch_partitions(request).await {
            Err(status) if std::error::Error::source(&status).is_some() => Err("cut off".into()),
            answer => Ok(answer.map_or_else(|status| status.code(), |_| Code::Ok)),
        }
    };
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    fleet.network.machine(2).enter(|| runtime().block_on(call))
}

fn between_joined_nodes_over_tls() {
    let mut fleet =
        Fleet::without_nodes(Setup { mode: Mode::Sampling, nodes: 2, ..Setup::default() });
    let invitation = fleet.invite("");
    for (node, label) in [(1, "writes"), (2, "reads")] {
        fleet.join(node, &format!("{} --label {label}", invitation.text("/command"))).exits(0);
        fleet.start_node(node);
        fleet.await_node(node, "running");
    }
    let write = "for n in 0 1; do
        echo $HEDDLE_TASK_INDEX.$HEDDLE_ATTEMPT-$n >$HEDDLE_OUTPUTS/read/$n; done";
    let gate = format!("until [ -e {} ]; do sleep 0.05; done", fleet.shared("go").display());
    let job = submit(
        &fleet,
        &[
            vertex("write", 2, "label = 'writes'", write),
            vertex("gate", 1, "label = 'reads'", &gate),
            vertex("read", 2, "label = 'reads'", "echo $NM_HOST $(cat $HEDDLE_INPUTS/write/*)"),
            edge("write", "read", "scatter-gather"),
            edge("write", "gate", "order"),
            edge("gate", "read", "order"),
        ],
    );
    let attempts = || fleet.heddle(&format!("tasks {job} --json")).json_lines();
    wait::until("both producers", || attempts().len() == 2);

    let held = fleet.state_dir(1).join("local/shuffle").join(&job);
    // Partitions lie in whatever order the file system listed them.
    let mut parcel = fs::read(held.join("1.1.read")).unwrap();
    let second = parcel.windows(6).position(|it| it == b"1.1-1\n").unwrap();
    parcel[second] = b'!';
    fs::write(held.join("1.1.read"), parcel).unwrap();

    let (node, user) = (fleet.state_dir(2).join("identity"), fleet.shared("heddle-nobody"));
    fleet.heddle("credential nobody --certificate").exits(0);
    assert_eq!(ask(&fleet, &node, "node-1", &job), Ok(Code::PermissionDenied));
    assert!(ask(&fleet, &node, "node-2", &job).unwrap_err().contains("not that of node node-2"));
    ask(&fleet, &user, "node-1", &job).unwrap_err();
    let doctor = fleet.on(0, "heddle doctor --cluster");
    doctor.mentions(&["services: 2 are listening"]);

    let agent = || Role::Agent.holder(&fleet.state_dir(1)).unwrap();
    let first = agent().unwrap();
    fleet.signal(first, Signal::SIGKILL);
    wait::until("the next agent", || {
        agent().is_some_and(|it| it != first) && ask(&fleet, &node, "node-1", &job).is_ok()
    });

    fleet.open_gate("go");
    fleet.heddle(&format!("wait {job}")).exits(0);
    // The other partition of the damaged parcel is sound, so it may come from either attempt.
    let read = |task| fleet.heddle(&format!("logs {job} --vertex read --task {task}")).out();
    assert!(["node-2 0.1-0 1.1-0\n", "node-2 0.1-0 1.2-0\n"].contains(&&*read(0)), "{}", read(0));
    assert_eq!(read(1), "node-2 0.1-1 1.2-1\n");
    wait::until("the partitions to go", || !held.exists());
    wait::until("the containers to go", || {
        fleet.nodes().iter().all(|it| it.number("/containers") == 0)
    });
}

fn a_node_whose_port_is_taken_does_its_other_work() {
    let mut fleet = Fleet::without_nodes(Setup { mode: Mode::Sampling, ..Setup::default() });
    let _taken = fleet.network.machine(1).enter(|| TcpListener::bind("10.77.0.2:13562").unwrap());
    let invitation = fleet.invite("");
    fleet.join(1, invitation.text("/command")).exits(0);
    fleet.start_node(1);
    fleet.await_node(1, "running");
    for (kind, said) in
        [("order", "2 of 2 tasks succeeded"), ("broadcast", "Address already in use")]
    {
        let [a, b] = ["a", "b"].map(|name| vertex(name, 1, "retries = 0", "true"));
        let job = submit(&fleet, &[a, b, edge("a", "b", kind)]);
        fleet.heddle(&format!("wait {job}"));
        fleet.heddle(&format!("why {job}")).mentions(&[said]);
    }
    wait::until("the containers to go", || {
        fleet.nodes().iter().all(|it| it.number("/containers") == 0)
    });
}

fn a_task_finds_its_partitions_and_is_held_to_their_names(mode: Mode) {
    let cluster = Cluster::start(Setup { nodes: 2, ..mode.into() });
    // One task writes too much for its keeper, one writes little, and one nothing.
    let write = r#"[ "$(find $HEDDLE_OUTPUTS -mindepth 1 | wc -l)" = 2 ]
        [ $HEDDLE_VERTEX.$HEDDLE_TASK_COUNT.$HEDDLE_PARTITIONS.$HEDDLE_PARTITIONS_ADD_UP = write.3.3.3 ]
        case $HEDDLE_TASK_INDEX in
        0) seq 500000 >$HEDDLE_OUTPUTS/add-up/1; echo large >$HEDDLE_OUTPUTS/twin/0;;
        1) echo 7 >$HEDDLE_OUTPUTS/add-up/1; echo 8 >$HEDDLE_OUTPUTS/add-up/2;;
        esac"#;
    let add = "cd $HEDDLE_INPUTS; echo $(find . -type f -perm 444 | sort) \
               $(find write -type f | sort | xargs cat /dev/null | cksum); stat -c %i table/0 >&2";
    let job = submit(
        &cluster,
        &[
            "retries = 0\nslots = 1\nread_only = true\n".into(),
            vertex("write", 3, "", write),
            vertex("table", 1, "", "echo rows >$HEDDLE_OUTPUTS/add-up/0"),
            vertex("add-up", 3, "", add),
            vertex("twin", 3, "", "find $HEDDLE_INPUTS -type f | xargs cat /dev/null"),
            edge("write", "add-up", "scatter-gather"),
            edge("table", "add-up", "broadcast"),
            edge("write", "twin", "one-to-one"),
        ],
    );
    cluster.heddle(&format!("wait {job}")).exits(0);
    let logs =
        |vertex, task| cluster.heddle(&format!("logs {job} --vertex {vertex} --task {task}"));
    let sum = |script| cluster.exec(&format!("sh -c '({script}) | cksum'")).out();
    let expected = [
        format!("./table/0 {}", sum("true")),
        format!("./table/0 ./write/0 ./write/1 {}", sum("seq 500000; echo 7")),
        format!("./table/0 ./write/1 {}", sum("echo 8")),
    ];
    assert_eq!([0, 1, 2].map(|task| logs("add-up", task).out()), expected);
    assert_eq!([0, 1, 2].map(|task| logs("twin", task).out()), ["large\n", "", ""]);
    // Tasks that shared a container read the very same broadcast file.
    let attempts = cluster.heddle(&format!("tasks {job} --vertex add-up --json")).json_lines();
    let mut copies = std::collections::HashMap::new();
    for attempt in attempts.iter().filter(|it| it.matches(&json!({"outcome": "succeeded"}))) {
        let inode = logs("add-up", attempt.number("/index")).err();
        assert_eq!(*copies.entry(attempt.text("/container")).or_insert(inode.clone()), inode);
    }
    assert!(!copies.is_empty() && copies.values().all(|it| !it.is_empty()), "{attempts:?}");

    for (script, said) in [
        ("ln -s /etc/passwd $HEDDLE_OUTPUTS/b/0", "$HEDDLE_OUTPUTS/b/0 is not an ordinary file"),
        ("echo >$HEDDLE_OUTPUTS/b/2", "they are named 0 to 1"),
    ] {
        let [a, b] = [vertex("a", 1, "retries = 0", script), vertex("b", 2, "", "true")];
        let job = submit(&cluster, &[a, b, edge("a", "b", "scatter-gather")]);
        cluster.heddle(&format!("wait {job}"));
        cluster.heddle(&format!("why {job}")).mentions(&[said]);
    }
}

/// It reports for as many seconds as its input says, and then answers. With no input it hangs.
const WORKER: &str = r#"
import os, struct, time
tasks, answers = os.fdopen(3, "rb"), os.fdopen(4, "wb", 0)
def sized(data): return struct.pack(">I", len(data)) + data
def send(*fields): answers.write(sized(b"".join(map(sized, fields))))
send(b"ready", b"version", b"1")
while head := tasks.read(4):
    body, fields = tasks.read(struct.unpack(">I", head)[0]), []
    while body:
        end = 4 + struct.unpack_from(">I", body)[0]
        fields.append(body[4:end])
        body = body[end:]
    if fields[0] != b"task": break
    task = dict(zip(fields[1::2], fields[2::2]))
    if b"inputs" not in task: time.sleep(3600)
    until = time.monotonic() + float(open(task[b"inputs"] + b"/late/0").read())
    while time.monotonic() < until:
        send(b"progress", b"fraction", b"0.5")
        time.sleep(0.05)
    send(b"done", b"ok", b"1")
"#;

fn a_worker_is_timed_by_its_reports_and_not_by_its_fetch() {
    let cluster = Cluster::start(Mode::Root);
    let worker = |name: &str, silence: &str| {
        let keys = format!(
            "worker = true\nretries = 0\nslow_start = 0\nfull_start = 0\nsilence = '{silence}'"
        );
        let command = format!("command = ['/usr/bin/python3', '-c', '''{WORKER}''']");
        format!("[[vertex]]\nname = '{name}'\ntasks = 1\n{keys}\n{command}\n")
    };
    let mute = submit(&cluster, &[worker("mute", "200ms")]);
    // The command's own silence, the wait for it and the worker's task each outlast the limit.
    let late = vertex("late", 1, "", "sleep 6; echo 6 >$HEDDLE_OUTPUTS/busy/0");
    let busy = submit(&cluster, &[late, worker("busy", "5s"), edge("late", "busy", "broadcast")]);
    cluster.heddle(&format!("wait {mute}"));
    cluster.heddle(&format!("why {mute}")).mentions(&["reported nothing for 200ms"]);
    cluster.heddle(&format!("wait {busy}")).exits(0);
}
