//! Files in, results and logs out, and the disks under them.

mod archives;
mod cache;
mod debugging;
mod disks;
mod integrity;
mod logs;
mod names;
mod quotas;
mod results;
mod sources;
mod visibility;

use std::fs;
use std::path::{Path, PathBuf};

use heddle_tests::{Cluster, Ended, Json, Setup, host};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::case::Case;

/// Accounts that every Debian system has.
const USERS: [&str; 3] = ["nobody", "daemon", "games"];

pub fn cases() -> Vec<Case> {
    let topics = [
        visibility::cases,
        sources::cases,
        archives::cases,
        names::cases,
        integrity::cases,
        cache::cases,
        debugging::cases,
        results::cases,
        logs::cases,
        quotas::cases,
        disks::cases,
    ];
    topics.iter().flat_map(|cases| cases()).collect()
}

/// With these node settings, and for all of `USERS`.
fn setup(node: &str) -> Setup {
    Setup::with_node(&format!("policy.allowed_system_users = {USERS:?}\n{node}"))
}

/// Stops every daemon, and starts them again.
#[track_caller]
fn restart(cluster: &Cluster) {
    cluster.assert_no_containers();
    cluster.heddle("local stop").exits(0);
    cluster.start_daemons();
}

/// A job with these options must not start, for a reason that holds each of `phrases`.
#[track_caller]
fn assert_unlocalized(cluster: &Cluster, options: &str, phrases: &[&str]) -> Ended {
    let ended = cluster.run(&format!("{options} -- echo started"));
    ended.is(125, json!({"cause": "localization_failed", "exit_status": -1000}));
    ended.output.prints("").mentions(phrases);
    ended
}

#[track_caller]
fn cached(cluster: &Cluster) -> Vec<Json> {
    cluster.heddle("cache list --json").json().list("")
}

/// Everything below a folder, with no link followed.
fn tree(dir: impl AsRef<Path>) -> Vec<PathBuf> {
    let with_children = |path: PathBuf| {
        let is_dir = fs::symlink_metadata(&path).is_ok_and(|found| found.is_dir());
        let children = if is_dir { tree(&path) } else { Vec::new() };
        [path].into_iter().chain(children)
    };
    host::entries(dir).into_iter().flat_map(with_children).collect()
}

fn stored_bytes(dir: impl AsRef<Path>) -> u64 {
    let found = tree(dir).into_iter().flat_map(fs::symlink_metadata);
    found.filter(|found| found.is_file()).map(|file| file.len()).sum()
}

/// The entries below a folder that are being written, or were left half written.
fn unfinished(dir: impl AsRef<Path>) -> Vec<PathBuf> {
    tree(dir).into_iter().filter(|path| path.to_string_lossy().ends_with("_tmp")).collect()
}

fn sha256(bytes: impl AsRef<[u8]>) -> String {
    format!("{:x}", Sha256::digest(bytes))
}
