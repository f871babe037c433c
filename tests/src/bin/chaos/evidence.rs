//! Gathers all that the checker goes by. It shares no code with the daemons.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use heddle_tests::host;
use nix::unistd::User;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::client;
use crate::ledger::{Entry, Ledger};
use crate::rig::{NODES, Rig, SCHEDULERS, USERS, name};
use crate::survey::{self, Remains};

pub struct Evidence {
    /// Its last reading was taken with the rest.
    pub ledger: Ledger,
    pub uids: BTreeMap<&'static str, u32>,
    /// By the job's name.
    pub traces: BTreeMap<String, Trace>,
    /// The lines of each node's chains, oldest first.
    pub chains: BTreeMap<(String, &'static str), Vec<String>>,
    pub remains: Remains,
    /// The lines of the daemons' logs that tell of a crash.
    pub crashes: Vec<String>,
    /// What the leader says: its applications, its standing records, and what is wrong with its copy.
    pub applications: Vec<Application>,
    pub records: Vec<Record>,
    pub unsound: Option<String>,
    /// The cluster's status, if a daemon is missing from it.
    pub lack: Option<String>,
}

/// What a job's tasks wrote, and the attempts that the leader lists.
pub struct Trace {
    pub marks: Vec<Mark>,
    pub attempts: Vec<Attempt>,
}

/// A task's or a run's own word that it began.
#[derive(Debug)]
pub struct Mark {
    pub vertex: String,
    pub index: u64,
    pub attempt: u32,
    pub container: String,
    pub node: String,
    pub uid: u32,
}

#[derive(Debug, Deserialize)]
pub struct Attempt {
    pub vertex: Option<String>,
    pub index: u64,
    pub attempt: u32,
    pub outcome: String,
    pub container: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Application {
    pub application: String,
    pub name: String,
    pub user: String,
    pub state: String,
    pub ended: Option<String>,
    pub waiting_for: Option<String>,
    pub diagnostics: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Record {
    pub container: String,
    pub application: String,
    pub user: String,
    pub node: Option<String>,
    pub timeline: Timeline,
    pub ended: String,
    pub cause: String,
    pub exit_status: i32,
    pub rule: Option<String>,
    pub sender: Option<Sender>,
    pub sequence: u64,
    pub previous: String,
    pub hash: String,
}

#[derive(Debug, Deserialize)]
pub struct Timeline {
    pub allocated: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Sender {
    pub pid: u32,
}

/// A job in `known` has ended, so its trace is not read again.
pub fn gather(rig: &Rig, mut ledger: Ledger, mut known: BTreeMap<String, Trace>) -> Evidence {
    let applications: Vec<Application> = parse(&ask(rig, "ps --all --json"));
    let has_ended = |entry: &&Entry| {
        applications.iter().any(|it| it.name == entry.job.name && it.ended.is_some())
    };
    for entry in ledger.jobs.iter().filter(has_ended) {
        known.entry(entry.job.name.clone()).or_insert_with(|| trace(rig, entry));
    }
    let records = ask(rig, "audit list --json").lines().map(parse).collect();
    let verdict = rig.heddle("audit verify");
    let unsound = (verdict.code != Some(0)).then(|| verdict.out() + &verdict.err());
    let chains = NODES.into_iter().flat_map(|node| {
        ["failures", "successes"].map(|chain| ((name(node), chain), lines(rig, node, chain)))
    });
    let uid = |user| (user, User::from_name(user).unwrap().unwrap().uid.as_raw());
    ledger.readings.push(survey::reading(rig, "now"));
    Evidence {
        ledger,
        uids: USERS.map(uid).into(),
        traces: known,
        chains: chains.collect(),
        remains: survey::remains(rig),
        crashes: SCHEDULERS.into_iter().chain(NODES).flat_map(|it| crashes(rig, it)).collect(),
        applications,
        records,
        unsound,
        lack: rig.lack(),
    }
}

/// On a slow machine a leader can lose its lease in the middle of an answer.
fn ask(rig: &Rig, args: &str) -> String {
    let answer = (0..3).map(|_| rig.heddle(args)).find(|output| output.code == Some(0));
    answer.unwrap_or_else(|| rig.heddle(args)).exits(0).out()
}

fn parse<T: DeserializeOwned>(text: &str) -> T {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error} in {text:.2000}"))
}

fn trace(rig: &Rig, entry: &Entry) -> Trace {
    let mark = |line: &str| {
        let mut words = line.split(',');
        let mut word = || words.next().unwrap();
        Mark {
            vertex: word().into(),
            index: word().parse().unwrap_or_default(),
            attempt: word().parse().unwrap_or_default(),
            container: word().into(),
            node: word().into(),
            uid: word().parse().unwrap(),
        }
    };
    let id = entry.id.as_ref().filter(|_| entry.job.work.tasks() > 0);
    let attempts = id.map(|id| ask(rig, &format!("tasks {id} --json"))).unwrap_or_default();
    let marks = host::read(client::folder(rig, &entry.job).join("marks"));
    Trace {
        marks: marks.lines().map(mark).collect(),
        attempts: attempts.lines().map(parse).collect(),
    }
}

/// The files of a node's chain, oldest first.
pub fn segments(rig: &Rig, node: u32, chain: &str) -> Vec<PathBuf> {
    let mut files = host::entries(rig.state_dir(node).join("audit"));
    files.retain(|file| {
        let name = file.file_name().unwrap().to_string_lossy();
        name.starts_with(chain) && name.ends_with(".jsonl")
    });
    files
}

fn lines(rig: &Rig, node: u32, chain: &str) -> Vec<String> {
    let bytes: Vec<_> = segments(rig, node, chain).iter().flat_map(fs::read).collect();
    String::from_utf8_lossy(&bytes.concat()).lines().map(String::from).collect()
}

fn crashes(rig: &Rig, machine: u32) -> Vec<String> {
    let is_crash = |line: &&str| {
        line.contains("panicked") || line.contains("the agent died") && !line.contains("SIGKILL")
    };
    let log = String::from_utf8_lossy(&fs::read(rig.log(machine)).unwrap()).into_owned();
    log.lines().filter(is_crash).map(|line| format!("{}: {line}", name(machine))).collect()
}
