//! Checking settings, and a node that is replaced or drained. `tests/package.sh` has systemd's part.

use std::fs;

use heddle_tests::fixtures::{Manner, Site};
use heddle_tests::{Cluster, Mode, Process, noise, wait};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::case::Case;

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(a_check_names_each_mistake),
        case!(a_launch_that_is_localizing_outlives_its_agent),
        case!(a_drain_outlives_its_agent_and_ends_gracefully),
    ];
    cases.map(Case::host_only).into()
}

fn a_check_names_each_mistake() {
    let cluster = Cluster::unstarted(Mode::Root);
    cluster.share("agent.toml", "labels = [\"gpu\"]", 0o644);
    cluster.heddle("config check agent.toml").exits(0);
    cluster
        .exec("env HEDDLE_AGENT_CONTAINERS__CPU_PERCENT=0 heddle config check agent.toml")
        .refuses("containers.cpu_percent");
    fs::create_dir(cluster.shared("agent.toml.d")).unwrap();
    cluster.share("agent.toml.d/1.toml", "[containers]\r\ngraec = \"1s\"\r\n", 0o644);
    cluster.heddle("config check agent.toml").refuses("1.toml, line 2").mentions(&["`grace`"]);

    cluster.share("draft", "lease = \"1ms\"", 0o644);
    cluster.heddle("config check draft").refuses("--for");
    cluster.heddle("config check --for scheduler draft").refuses("lease");
}

fn a_launch_that_is_localizing_outlives_its_agent() {
    let (cluster, site) = (Cluster::start(Mode::Root), Site::start());
    let url = site.publish("data", noise(200_000));
    site.set("data", Manner::Stalls);
    let job = cluster.spawn(&format!("--file {url} -- cat data"));
    wait::until("the download", || site.downloads("data") == 1);
    cluster.signal(cluster.daemon("agent"), Signal::SIGKILL);
    wait::until("the next agent's download", || site.downloads("data") == 2);
    site.set("data", Manner::Honest);
    job.finish().exited(0).output.prints(noise(200_000));
    assert_eq!(cluster.records("").len(), 1);
}

fn a_drain_outlives_its_agent_and_ends_gracefully() {
    let cluster = Cluster::start(Mode::Root);
    let control = format!("--control {}/control.sock", cluster.node_dir().display());
    // Its settings came through a pipe, and an empty one would read as the defaults.
    cluster.heddle(&format!("config reload agent {control}")).refuses("old settings stay");

    let brief = cluster.spawn("-- workload ready await=$SHARED/go").ready();
    let endless = cluster.spawn("--grace 1m -- workload handle=TERM,50,3 ready hold").ready();
    let drain = |timeout| format!("heddle agent drain {control} --timeout {timeout}");
    let patient = Process::spawn(&mut cluster.command(&drain("1h")));
    let log = cluster.home().join("node-1.log");
    let drains = || fs::read_to_string(&log).unwrap().matches("draining 2 containers").count();
    wait::until("the drain", || drains() == 1);
    cluster.signal(cluster.daemon("agent"), Signal::SIGKILL);
    wait::until("the next agent's drain", || drains() == 2);
    cluster.open_gate("go");
    brief.finish().exited(0);

    cluster.exec(&drain("0s")).exits(0);
    patient.finish().refuses("took over");
    let record = json!({"cause": "node_lost", "process": {"exit_code": 3}});
    endless.finish().is(125, record).output.prints("ready\ncaught\nfinished\n");
}
