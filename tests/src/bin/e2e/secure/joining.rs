//! How a node comes to be trusted, stays so, and ceases to be.

use std::fs;

use heddle_proto::{Timestamp, trust::Certificate};
use heddle_tests::{Fleet, Json, Network, wait};
use serde_json::json;

use super::setup;
use crate::case::Case;

pub fn cases() -> Vec<Case> {
    vec![
        case!(only_a_sound_invitation_admits_a_node),
        case!(a_revoked_node_is_out_until_it_joins_anew),
        case!(certificates_renew_themselves_under_a_running_job),
    ]
}

fn only_a_sound_invitation_admits_a_node() {
    let mut fleet = Fleet::without_nodes(setup(2, ""));
    let (good, brief, ended) = (fleet.invite(""), fleet.invite("--lifetime 1ms"), fleet.invite(""));
    let (command, pin, token) = (good.text("/command"), good.text("/pin"), good.text("/token"));
    fleet.init().exits(0).mentions(&["heddle join 10.77.0.1:8030", pin]);
    fleet.heddle(&format!("revoke --serial {}", ended.text("/serial"))).exits(0);

    fleet.join(1, &command.replace(pin, &"0".repeat(64))).refuses("authority");
    fleet.join(1, brief.text("/command")).refuses("expired");
    fleet.join(1, ended.text("/command")).refuses("revoked");
    fleet.join(1, &format!("{command} --rack 'a b'")).refuses("rack");
    assert!(!fleet.state_dir(1).join("identity/certificate.pem").exists());
    fleet.join(1, &format!("{command} --gateway")).refuses("invite --gateway");

    // Nothing listens at the first address.
    let bare = format!("heddle join {0}:1,{0}:8030 --pin {pin}", Network::HEAD);
    fleet.share("token", format!("\u{feff}{token}\r\n"), 0o600);
    fleet.join(2, &bare).refuses("heddle invite");
    fleet.join(2, &format!("{bare} --token-file $SHARED/token --rack r7")).exits(0);
    fleet.join(2, &bare).exits(0);
    fleet.start_node(2);
    fleet.await_node(2, "running").assert(json!({"cpus": 16.0, "memory_bytes": 4u64 << 30}));
    fleet.join(1, &format!("{command} --name node-2")).refuses("node-2");

    fleet.share("in", "there and back", 0o644);
    let job = fleet.run("--file in --output out -- sh -c 'cat in | tee out'");
    job.is(0, json!({"node": "node-2"})).output.prints("there and back");
    assert_eq!(fs::read(fleet.shared("out")).unwrap(), b"there and back");

    let doctor = fleet.on(0, "heddle doctor --cluster --json --user daemon --user no-such-user");
    let checks = Json::parse(&doctor.exits(1).out()).list("/checks");
    let check = |name| checks.iter().find(|check| check.text("/check") == name).unwrap();
    for name in ["ports", "nodes", "versions", "clocks", "certificates"] {
        check(name).assert(json!({"ok": true}));
    }
    assert!(check("ports").text("/detail").contains("10.77.0.1:8030"), "{checks:?}");
    assert!(check("accounts").text("/detail").starts_with("node-2: no-such-user"), "{checks:?}");
    check("modes").assert(json!({"ok": false}));
}

fn a_revoked_node_is_out_until_it_joins_anew() {
    let fleet = Fleet::start(setup(1, ""));
    let key = || fs::read(fleet.state_dir(1).join("identity/key.pem")).unwrap();
    let leaked = key();
    fleet.heddle("revoke --node node-1").exits(0);
    fleet.await_node(1, "disconnected");
    fleet.await_log("node-1", "revoked");

    let invitation = fleet.invite("");
    fleet.join(1, invitation.text("/command")).exits(0);
    assert_ne!(key(), leaked);
    fleet.await_node(1, "running");
    fleet.run("-- true").exited(0);
}

fn certificates_renew_themselves_under_a_running_job() {
    let mut fleet = Fleet::without_nodes(setup(1, "[authority]\nlifetime = \"6s\""));
    fleet.join(1, fleet.invite("--gateway").text("/command")).exits(0);
    fleet.start_node(1);
    fleet.await_node(1, "running");
    let first = Certificate::load(&fleet.state_dir(1).join("identity/certificate.pem")).unwrap();
    let job = fleet.logged_in(1, "daemon", "run --mem 64M -- workload ready await=$SHARED/go");
    job.await_text("ready", 1);
    wait::until("the first certificate to expire", || Timestamp::now() > first.expires);
    fleet.open_gate("go");
    job.finish().exits(0);

    // An upload takes a new connection, on which both sides show their new certificates.
    fleet.share("in", "fresh", 0o644);
    assert_eq!(fleet.stdout("--file in -- cat in"), "fresh");
}
