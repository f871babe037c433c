//! Each row of docs/reference/limits.md, tried on both sides of its figure by `attempt.sh`.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use heddle_tests::{Cluster, MIB, Process, Setup, host};

use crate::case::Case;

const TABLE: &str = include_str!("../../../../../docs/reference/limits.md");
/// For each process, be it a client or a daemon.
const CAPS: &str = "prlimit --data=1073741824 --cpu=60";
/// What the test sets each setting in the table to. The script sets those that the cluster has not.
const SCHEDULER: [(&str, u64); 1] = [("reuse.max_tasks", 3)];
const NODE: [(&str, u64); 3] = [
    ("cache.max_entries", 200),
    ("cache.max_unpacked_size", 5 * MIB),
    ("containers.log_limit", 3 * MIB),
];
const OTHER_SETTINGS: u64 = 2;
/// Below these, there would be too much to store, or a wait for something that never comes.
const ONLY_ABOVE: [&str; 4] = ["A container's results", "Calls in", "Open calls", "Connections"];

pub fn cases() -> Vec<Case> {
    vec![case!(each_limit_is_where_the_manual_says).host_only().needs("grpcurl")]
}

/// `1,000`, `64 KiB`, or a setting's name.
fn figure(cell: &str) -> u64 {
    if let Some(name) = cell.strip_prefix('`').and_then(|it| it.strip_suffix('`')) {
        let set = SCHEDULER.iter().chain(&NODE).find(|(key, _)| *key == name);
        return set.map_or(OTHER_SETTINGS, |&(_, value)| value);
    }
    let size = cell.parse().map(|size: heddle_proto::Bytes| size.0);
    size.or(cell.replace(',', "").parse()).unwrap()
}

/// What is limited, to how much, and the words of the refusal.
fn rows() -> impl Iterator<Item = (&'static str, u64, &'static str)> {
    let rows = TABLE.lines().filter(|line| line.starts_with('|')).skip(2);
    rows.filter_map(|row| match row.split('|').map(str::trim).collect::<Vec<_>>()[..] {
        [_, _, most, _, _] if most.is_empty() || most.ends_with('†') => None,
        [_, what, most, words, _] => Some((what, figure(most), words.trim_matches('`'))),
        _ => panic!("{row} does not have three cells"),
    })
}

fn each_limit_is_where_the_manual_says() {
    let toml =
        |all: &[(&str, u64)]| all.iter().map(|(key, to)| format!("{key} = {to}\n")).collect();
    let cluster = Cluster::start(Setup {
        scheduler: toml(&SCHEDULER),
        node: toml(&NODE),
        ..Setup::default()
    });
    for role in ["scheduler", "agent", "executor"] {
        let pid = cluster.daemon(role);
        let uid = fs::metadata(format!("/proc/{pid}")).unwrap().uid();
        let own = format!("setpriv --reuid={uid} --regid={uid} --clear-groups");
        cluster.exec(&format!("{own} {CAPS} --pid {pid}")).exits(0);
    }
    cluster.share("attempt.sh", include_str!("attempt.sh"), 0o644);
    symlink(host::which("grpcurl").unwrap(), cluster.shared("grpcurl")).unwrap();

    let mut wrong = Vec::new();
    for (what, most, words) in rows() {
        // An encoding adds a few bytes to what is large.
        let below = (!ONLY_ABOVE.iter().any(|it| what.starts_with(it))).then(|| most - most / 2048);
        for size in below.into_iter().chain([most + 1]) {
            let mut attempt = cluster.command(&format!("{CAPS} timeout 25 bash attempt.sh"));
            let output =
                Process::spawn(attempt.args([what, &size.to_string(), &most.to_string()])).finish();
            let said = output.out() + &output.err();
            let is_orderly =
                matches!(output.code, Some(0 | 1 | 125 | 137)) && !said.contains("panicked");
            if !is_orderly || said.contains(words) != (size > most) {
                wrong.push(format!("{what}, at {size}: `{words}`\n{output}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}
