//! A cluster with failover that has lost every scheduler's store: its keys in etcd, its shared
//! place, its authority, a joined node, users' credentials and a backup.

use std::fs;
use std::path::Path;

use heddle_tests::fixtures::{leave_the_network, sh};
use heddle_tests::{Json, host, wait};
use serde_json::{Value, json};

use super::answers::Answers;
use super::{PACK, SCHEDULER, UNPACK};
use crate::failover::rig::Rig;

const CREDENTIALS: [(&str, &str); 3] =
    [("by-token", ""), ("by-certificate", "--certificate"), ("revoked", "")];

pub fn a_journal_in_etcd_credentials_and_a_backup_open() {
    leave_the_network();
    heddle_compat::samples("joined.tar.gz", write).iter().for_each(|sample| open(sample));
}

fn settings(rig: &Rig) -> String {
    format!("{SCHEDULER}\ndepot.shared_dir = {:?}", rig.home().join("depot"))
}

fn lead(rig: &mut Rig) {
    rig.configure(&settings(rig), "lease = '2s'");
    rig.start(0);
    rig.await_roles(0, &[]);
}

fn write() -> Vec<u8> {
    let mut rig = Rig::new();
    lead(&mut rig);
    rig.join();
    let home = rig.home().to_owned();
    let [.., revoked] = CREDENTIALS.map(|(name, flags)| {
        let rest = format!("--lifetime 3650d --json --output-dir {}", home.join(name).display());
        rig.heddle(&format!("credential daemon {flags} {rest}")).json()
    });
    rig.heddle(&format!("revoke --serial {}", revoked.text("/serial"))).exits(0);
    rig.heddle("run --mem 32M -- echo said").exits(0);
    let job = rig.heddle("status last --json").json();
    rig.heddle("map --mem 32M --array 1-2 -- echo item {}").exits(0);
    let items = rig.heddle("status last --json").json();
    rig.heddle("nodes drain node-1").exits(0);
    rig.stop_node();
    let (job, items) = (job.text("/application"), items.text("/application"));
    let questions =
        format!("audit list --json\naudit acts --json\nlogs {job}\ntasks {items} --json");
    Answers::Lasting.note(&rig, &questions);
    rig.heddle(&format!("backup {}/backup.tar", home.display())).exits(0);
    rig.stop(0);

    let mut keys =
        rig.etcd.call("range", &json!({"key": "AA==", "range_end": "AA=="})).list("/kvs");
    keys.retain(|key| key.0["lease"].is_null());
    let puts = keys.iter().map(|Json(it)| json!({"key": it["key"], "value": it["value"]}));
    fs::write(home.join("etcd.json"), Value::from_iter(puts).to_string()).unwrap();
    let names = "./*.json ./backup.tar ./by-* ./revoked ./depot ./*node-1 ./scheduler-0/authority";
    let relative = format!("sed -i 's#{}#HOME#' etc-node-1/*.d/*", home.display());
    sh(&home, &format!("{relative}; {PACK} {names}")).stdout
}

fn open(sample: &Path) {
    let mut rig = Rig::new();
    let home = rig.home().to_owned();
    let absolute = format!("sed -i 's#HOME#{}#' etc-node-1/*.d/*", home.display());
    sh(&home, &format!("rm -r scheduler-*/*; {UNPACK} '{}'; {absolute}", sample.display()));
    for put in Json::parse(&host::read(home.join("etcd.json"))).list("") {
        rig.etcd.call("put", &put.0);
    }
    lead(&mut rig);
    Answers::Lasting.check(&rig);

    let config = home.join("etc-node-1/daemon.toml");
    let node = rig.start_daemon("node-1", &format!("heddle agent --config {}", config.display()));
    rig.await_log("node-1", "joined the scheduler");
    wait::until("its drain", || rig.heddle("nodes").out().contains("decommissioned"));
    rig.heddle("nodes resume node-1").exits(0);
    let [by_token, by_certificate, revoked] = CREDENTIALS.map(|(name, _)| {
        rig.heddle(&format!("--credential {} run --mem 32M -- id -un", home.join(name).display()))
    });
    by_token.exits(0).prints("daemon\n");
    by_certificate.exits(0).prints("daemon\n");
    revoked.refuses("revoked");
    rig.heddle("audit verify").exits(0);
    rig.assert_no_containers();
    drop(node);
    rig.stop(0);

    let config = home.join("etc-scheduler-1/daemon.toml");
    fs::write(&config, settings(&rig)).unwrap();
    rig.heddle(&format!("restore {}/backup.tar --config {}", home.display(), config.display()))
        .exits(0);
    rig.start(1);
    Answers::Lasting.check(&rig);
    sh(&home, "diff -r scheduler-0/authority scheduler-1/authority");
}
