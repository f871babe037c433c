//! A local cluster's home, as a crash would leave it: with work that has ended, runs and waits.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use heddle_tests::fixtures::sh;
use heddle_tests::{Cluster, Json, Process, Setup, host, wait};
use serde_json::json;

use super::answers::Answers;
use super::{PACK, SCHEDULER, UNPACK};

/// Journals and commands hold whole paths, so a sample is opened where it was written.
const PLACE: &str = "/var/cache/heddle-sample";

const NODE: &str = "logs = { keep = '18000d', roll_interval = '1s' }
audit = { keep_failures = '18000d', keep_successes = '18000d', max_successes_size = '128K' }
policy.pool = { first_uid = 72200, size = 2 }";

const GRAPH: &str = r#"name = 'graph'
mem = '64M'
[[vertex]]
name = 'write'
command = ['sh', '-c', 'echo partition >$HEDDLE_OUTPUTS/read/0']
[[vertex]]
name = 'read'
command = ['sh', '-c', 'AWAIT(read); cat $HEDDLE_INPUTS/write/0']
[[edge]]
from = 'write'
to = 'read'
kind = 'broadcast'"#;

const LASTING: &str = "audit list --json
    audit list --json --state-dir PLACE/home/node-1 --application $files
    logs --stdout $files
    logs --stderr $files
    logs --file own.log $files
    logs $items --task 1
    tasks $items --json";

const PASSING: &str = "audit list --group-by cause --json
    audit verify --json
    cache list --json
    doctor --cluster --json
    fit --mem 1G --json
    kill $files --json
    local status --json
    logs --list $files --json
    nodes --json
    ps --all --json
    queues --json
    session list --json
    status --json
    status $items --json
    top --json
    ui --json
    usage --since 2026-01-01 --json
    why $runaway --json
    why $items --json
    /
    /applications/$files
    /audit
    /nodes/node-1
    /queues
    /ws/v1/cluster/apps
    /ws/v1/cluster/apps/$files
    /ws/v1/cluster/apps/$files/appattempts
    /ws/v1/cluster/apps/$files/priority
    /ws/v1/cluster/apps/$files/queue
    /ws/v1/cluster/apps/$files/state
    /ws/v1/cluster/appstatistics
    /ws/v1/cluster/info
    /ws/v1/cluster/metrics
    /ws/v1/cluster/nodes
    /ws/v1/cluster/nodes/node-1:0
    /ws/v1/cluster/scheduler";

const WITH_FILES: &str = "--mem 64M --visibility private --file in --output out -- sh -c \
    'cp -L in out; echo said; echo warned >&2; echo own >$LOG_DIRS/own.log'";

pub fn a_local_cluster_carries_on_from_a_crash() {
    heddle_compat::samples("local.tar.gz", write).iter().for_each(|sample| open(sample));
}

/// [`PLACE`], empty and this test's alone.
struct Lease(#[allow(dead_code, reason = "it holds the lock")] File);

impl Lease {
    fn take() -> Self {
        let parent = File::open(Path::new(PLACE).with_file_name("")).unwrap();
        parent.lock().unwrap();
        sh("/", &format!("rm -rf {PLACE}; mkdir -p {PLACE}/home; mkdir -m 777 {PLACE}/gates"));
        Self(parent)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(PLACE);
    }
}

fn setup() -> Setup {
    let (scheduler, node) = (SCHEDULER.into(), NODE.into());
    Setup { scheduler, node, ..Setup::with_home(format!("{PLACE}/home")) }
}

/// A script that says that it has come to a gate, and waits for that to open.
fn awaiting(gate: &str) -> String {
    format!("cd {PLACE}/gates; touch at-{gate}; until [ -e {gate} ]; do sleep 0.05; done")
}

fn gates(script: &str) {
    wait::until(script, || sh(PLACE, &format!("cd gates; {script} || echo no")).out().is_empty());
}

fn id(cluster: &Cluster, name: &str) -> String {
    let rows = cluster.heddle("ps --all --json").json().list("");
    rows.iter().find(|row| row.text("/name") == name).unwrap().text("/application").into()
}

/// So that no listing is empty.
fn while_busy(cluster: &Cluster, ask: impl FnOnce()) {
    cluster.heddle("session start --name idle").exits(0);
    let job = Process::spawn(&mut cluster.command("heddle run --mem 64M -- workload ready hold"));
    job.await_text("ready", 1);
    ask();
    cluster.heddle("kill last").exits(0);
    job.finish().exits(137);
    cluster.heddle("session stop idle").exits(0);
}

fn write() -> Vec<u8> {
    let _lease = Lease::take();
    let cluster = Cluster::start(setup());
    cluster.share("in", "uploaded\n", 0o644);
    cluster.heddle(&format!("run --name files {WITH_FILES}")).exits(0);
    cluster.heddle("run --name runaway --mem 32M -- workload anon=48 hold").exits(137);
    cluster
        .heddle("map --name items --mem 32M --array 1-3 -- sh -c 'echo item $0; [ $0 != 3 ]' {}");
    for user in ["first", "second"] {
        cluster.heddle(&format!("run --mem 64M --user {user} -- true")).exits(0);
    }
    while !cluster.node_dir().join("audit/successes.index").exists() {
        cluster.heddle("run --mem 64M -- true").exits(0);
    }
    let about = |questions: &str| {
        let named = |text: String, name| text.replace(&format!("${name}"), &id(&cluster, name));
        ["files", "runaway", "items"].into_iter().fold(questions.replace("PLACE", PLACE), named)
    };
    while_busy(&cluster, || Answers::Passing.note(&cluster, &about(PASSING)));
    cluster.assert_no_containers();
    Answers::Lasting.note(&cluster, &about(LASTING));

    cluster.share("graph.toml", GRAPH.replace("AWAIT(read)", &awaiting("read")), 0o644);
    cluster.heddle("submit graph.toml").exits(0);
    let script = format!("echo result >out; echo sent; {}; echo unsent; exit 7", awaiting("end"));
    let detached = "run --detach --mem 3G --file in";
    cluster.heddle(&format!("{detached} --name unseen --output out -- sh -c '{script}'")).exits(0);
    let ledger = format!("../home/node-1/userlogs/{}/*.ledger", id(&cluster, "unseen"));
    gates(&format!("ls at-read at-end {ledger} >/dev/null"));
    cluster.heddle(&format!("{detached} --name waiting -- cat in")).exits(0);

    let paused = (cluster.pause("agent"), cluster.pause("scheduler"));
    gates("touch end; grep -qrs --exclude=*.ends Ended ../home/node-1/nmPrivate");
    let sample =
        sh(cluster.home(), &format!("{PACK} --exclude=node-1.log --exclude=scheduler.log ."))
            .stdout;
    drop(paused);
    gates("touch read");
    for name in ["graph", "waiting"] {
        cluster.heddle(&format!("wait {}", id(&cluster, name))).exits(0);
    }
    sample
}

/// A cache entry is known by its inode, which no archive keeps.
fn restamp_the_cache() {
    for record in sh("/", &format!("find {PLACE} -name .heddle-entry")).out().lines() {
        let Json(mut stored) = Json::parse(&host::read(record));
        let name = serde_json::from_value::<std::ffi::OsString>(stored["entry"]["name"].clone());
        let root = Path::new(record).with_file_name(name.unwrap()).metadata().unwrap();
        stored["entry"]["stamp"]["inode"] = root.ino().into();
        stored["entry"]["stamp"]["changed"] = json!([root.ctime(), root.ctime_nsec()]);
        fs::write(record, stored.to_string()).unwrap();
    }
}

fn open(sample: &Path) {
    let _lease = Lease::take();
    let cluster = Cluster::unstarted(setup());
    sh(cluster.home(), &format!("{UNPACK} '{}'; touch ../gates/read", sample.display()));
    restamp_the_cache();
    let format = host::read(cluster.node_dir().join("format"));
    fs::write(cluster.node_dir().join("format"), "999").unwrap();
    cluster.heddle("local start").exits(125).mentions(&["format version 999", "newer Heddle"]);
    fs::write(cluster.node_dir().join("format"), format).unwrap();
    let entries = || sh(cluster.node_dir(), "ls -i local/usercache/nobody/filecache/*/*").out();
    let cached = entries();
    cluster.heddle("local start").exits(0);

    let on = |command: &str, name| cluster.heddle(&format!("{command} {}", id(&cluster, name)));
    on("wait", "unseen").exits(7).prints("sent\nunsent\n");
    on("wait", "waiting").exits(0).prints("uploaded\n");
    on("wait", "graph").exits(0);
    on("logs --vertex read --task 0", "graph").exits(0).prints("partition\n");
    let attempts = on("tasks --json", "graph").json_lines();
    assert_eq!(attempts.iter().filter(|it| it.text("/vertex") == "write").count(), 1);
    for (name, result) in [("files", "uploaded\n"), ("unseen", "result\n")] {
        on(&format!("fetch --output-dir {name}"), name).exits(0);
        assert_eq!(fs::read_to_string(cluster.shared(name).join("out")).unwrap(), result);
    }
    Answers::Lasting.check(&cluster);
    assert_eq!(cluster.stdout("--user second -- id -u"), "72201");
    cluster.share("in", "uploaded\n", 0o644);
    cluster.heddle(&format!("run {WITH_FILES}")).exits(0);
    cluster.heddle("cache verify").exits(0);
    assert_eq!(entries(), cached);
    while_busy(&cluster, || Answers::Passing.check(&cluster));
}
