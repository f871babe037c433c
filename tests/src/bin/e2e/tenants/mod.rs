//! Tenants who trust neither each other nor the node's other users.

mod accounts;
mod attempts;
mod confinement;
mod devices;

use heddle_tests::{Cluster, Mode, Output};

use crate::case::Case;

pub fn cases() -> Vec<Case> {
    let topics = [attempts::cases, confinement::cases, accounts::cases, devices::cases];
    topics.iter().flat_map(|cases| cases()).collect()
}

/// A command that runs `script` in no container, as this uid.
fn outside(uid: u32, script: &str) -> String {
    format!("setpriv --reuid {uid} --regid {uid} --clear-groups sh -c '{script}'")
}

/// Which of `scripts` succeed, when `run` is given them all as one.
#[track_caller]
fn succeeding(scripts: &[String], run: impl FnOnce(&str) -> Output) -> Vec<&String> {
    let attempt = |(place, script)| format!("({script}) >/dev/null 2>&1 && echo {place}; ");
    let all: String = scripts.iter().enumerate().map(attempt).collect();
    let places = run(&format!("{all} true")).exits(0).out();
    places.lines().map(|place| &scripts[place.parse::<usize>().unwrap()]).collect()
}

/// Each of `scripts` works outside as `uid`, and none in a container with these options.
#[track_caller]
fn assert_stopped(cluster: &Cluster, uid: u32, options: &str, scripts: &[String]) {
    let inside =
        succeeding(scripts, |all| cluster.run(&format!("{options} -- sh -c '{all}'")).output);
    assert!(inside.is_empty(), "these worked with `{options}`: {inside:#?}");
    // A rootless cluster's commands already run as its tenant.
    let is_root = cluster.mode() != Mode::Rootless;
    let line = |all: &str| if is_root { outside(uid, all) } else { format!("sh -c '{all}'") };
    let control = succeeding(scripts, |all| cluster.exec(&line(all)));
    assert_eq!(control, Vec::from_iter(scripts), "not every attempt is real");
}
