//! Every container has one record, which is true, in chains that are whole.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::{Complaints, Rule};
use crate::evidence::{Evidence, Record};
use crate::faults::{Daemon, Kind};
use crate::jobs::{BAD_ARCHIVE, BAD_FILE, Job, Work};
use crate::ledger::Blow;
use crate::rig::{NODES, name};

/// What is known of one container.
#[derive(Default)]
struct File<'a> {
    /// Where it ran and as whom, by its own marks.
    ran: Option<(&'a str, u32)>,
    on_nodes: Vec<&'a Record>,
    standing: Vec<&'a Record>,
}

pub(super) fn check(evidence: &Evidence, out: &mut Complaints) {
    let mut on_nodes = Vec::new();
    for ((node, chain), lines) in &evidence.chains {
        let mut complain = |text| out.add(Rule::ChainsVerify, format!("{node}'s {chain}: {text}"));
        on_nodes.extend(verify(lines, &mut complain));
    }
    if let Some(verdict) = &evidence.unsound {
        out.add(Rule::ChainsVerify, format!("`heddle audit verify` says: {verdict}"));
    }

    let mut files = BTreeMap::<&str, File>::new();
    for trace in evidence.traces.values() {
        for mark in &trace.marks {
            files.entry(&mark.container).or_default().ran = Some((&mark.node, mark.uid));
        }
        for container in trace.attempts.iter().flat_map(|attempt| &attempt.container) {
            files.entry(container).or_default();
        }
    }
    on_nodes.iter().for_each(|it| files.entry(&it.container).or_default().on_nodes.push(it));
    evidence
        .records
        .iter()
        .for_each(|it| files.entry(&it.container).or_default().standing.push(it));

    let named: HashMap<_, _> =
        evidence.ledger.jobs.iter().map(|it| (&it.job.name, &it.job)).collect();
    let jobs: HashMap<_, _> =
        evidence.applications.iter().map(|it| (&it.application, named.get(&it.name))).collect();
    for (container, File { ran, on_nodes, standing }) in files {
        let record = match (&standing[..], &on_nodes[..]) {
            ([record], [own]) if record.hash == own.hash => record,
            // The scheduler speaks for a container that its node never started.
            ([record], []) if ran.is_none() => record,
            _ => {
                let [standing, on_nodes] = [standing, on_nodes].map(|records| {
                    Vec::from_iter(records.iter().map(|it| (&it.node, &it.cause, &it.rule)))
                });
                let text = format!("has {standing:?} at the scheduler, and {on_nodes:?} on nodes");
                out.add(Rule::OneRecord, format!("{container}, which ran as {ran:?}, {text}"));
                continue;
            }
        };
        let Some(Some(job)) = jobs.get(&record.application) else {
            out.add(Rule::RightRecord, format!("{container} is of no job: {record:?}"));
            continue;
        };
        let is_its_own =
            |(node, uid)| record.node.as_deref() == Some(node) && uid == evidence.uids[job.user];
        let broken = if record.cause == "memory_limit" && job.work != Work::Runaway {
            Rule::NoFalseKill
        } else if record.user != job.user
            || !ran.is_none_or(is_its_own)
            || !is_explained(record, job, ran.is_some(), &evidence.ledger.blows)
        {
            Rule::RightRecord
        } else {
            continue;
        };
        out.add(broken, format!("{container} of {job:?}, which ran as {ran:?}, has {record:?}"));
    }
}

/// Hashes a chain by the rule in the manual, and gives the records that can be read.
fn verify(lines: &[String], complain: &mut dyn FnMut(String)) -> Vec<Record> {
    let mut records = Vec::<Record>::new();
    for (line, number) in lines.iter().zip(1..) {
        let (Ok(record), Some((body, _))) =
            (serde_json::from_str::<Record>(line), line.rsplit_once(",\"hash\":"))
        else {
            complain(format!("line {number} is no record: {line:.100}"));
            continue;
        };
        if format!("{:x}", Sha256::digest(body)) != record.hash {
            complain(format!("line {number} does not match its hash"));
        }
        let (sequence, hash) = records.last().map_or((0, ""), |last| (last.sequence, &last.hash));
        if (record.sequence, &*record.previous) != (sequence + 1, hash) {
            complain(format!("line {number} does not follow the one before"));
        }
        records.push(record);
    }
    records
}

/// Whether the job brought this end on itself, or a fault that could cause it struck meanwhile.
fn is_explained(record: &Record, job: &Job, has_run: bool, blows: &[Blow]) -> bool {
    /// A node goes by its last look at a disk.
    const LAG: Duration = Duration::from_secs(2);
    /// For a daemon to start again, and for a connection to try again.
    const RECOVERY: Duration = Duration::from_secs(5);
    let time = |text| humantime::parse_rfc3339(text).unwrap();
    let ended = time(&record.ended);
    let allocated = record.timeline.allocated.as_deref().map_or(ended, time);
    // Its partitions and results are stored after its processes have ended.
    let ended = if record.cause == "exited" && job.work.tasks() > 0 { ended + LAG } else { ended };
    let struck = |is_it: &dyn Fn(&Blow) -> bool| {
        let is_here = |blow: &Blow| record.node == Some(name(blow.machine));
        job.is_exposed && blows.iter().any(|it| it.began <= ended && is_here(it) && is_it(it))
    };
    let meanwhile =
        |kinds: &[Kind]| struck(&|it| kinds.contains(&it.kind) && it.healed + LAG >= allocated);
    let filled = || meanwhile(&[Kind::FillData, Kind::Fill(Daemon::Agent)]);
    let damaged = || meanwhile(&[Kind::DamageCache]);
    let may_silence = |it: &Blow| {
        use {Daemon::Keeper, Kind::*};
        let is_quiet =
            !matches!(it.kind, Kill(Keeper) | Pause(Keeper) | FillData | FillDepot | DamageCache);
        is_quiet && it.began <= ended && it.healed + RECOVERY >= allocated
    };
    let silenced_node = || struck(&may_silence);
    let silenced_leader = || blows.iter().any(|it| !NODES.contains(&it.machine) && may_silence(it));
    let lost_keeper = || {
        struck(&|it| {
            it.kind == Kind::Kill(Daemon::Keeper)
                && it.container.as_ref() == Some(&record.container)
        })
    };
    match (&*record.cause, job.work, record.exit_status) {
        ("exited", Work::Exit(code), status) => status == code && has_run,
        ("exited", Work::Attached(_) | Work::Near | Work::Files, 0) => has_run,
        ("exited", Work::Files, BAD_FILE) => damaged() || filled(),
        // A launch looks only at the top of an archive.
        ("exited", Work::Files, BAD_ARCHIVE) => struck(&|it| it.kind == Kind::DamageCache),
        ("exited", work, _) if work.tasks() > 0 => filled(),
        ("memory_limit", Work::Runaway, -104) => has_run,
        ("user_request", Work::Killed, -106) => true,
        ("released", work, _) => work.tasks() > 0,
        // A consumer makes way for a producer that must run again.
        ("master_request", Work::Graph(_), -105) => job.is_exposed,
        ("external_signal", ..) => {
            lost_keeper() && record.sender.as_ref().is_none_or(|it| it.pid == std::process::id())
        }
        ("disks_failed" | "launch_failed", ..) => filled(),
        ("localization_failed", ..) => filled() || damaged(),
        ("node_lost", ..) => job.is_exposed && (silenced_node() || silenced_leader()),
        ("application_finished", Work::Attached(_), _) => job.is_exposed && silenced_leader(),
        ("application_finished", work, _) => work.tasks() > 0,
        _ => false,
    }
}
