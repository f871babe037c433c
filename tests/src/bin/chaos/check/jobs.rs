//! Jobs end, tasks have one result each, and clients are told the truth.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use heddle_tests::noise;

use super::{Complaints, Rule};
use crate::evidence::{Application, Evidence, Trace};
use crate::jobs::Work;
use crate::ledger::Entry;

/// What `heddle` exits with when it has failed itself, or cannot vouch for an outcome.
const OWN_ERROR: i32 = 125;

pub(super) fn check(evidence: &Evidence, out: &mut Complaints) {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for application in &evidence.applications {
        by_name.entry(&application.name).or_default().push(application);
    }
    for entry in &evidence.ledger.jobs {
        let (name, id) = (&entry.job.name, entry.id.as_ref());
        let known = by_name.get(name).map_or(&[][..], |known| known);
        match (known, evidence.traces.get(name)) {
            ([], _)
                if id.is_none() && entry.job.is_exposed && entry.exit_code == Some(OWN_ERROR) => {}
            ([], _) => {
                out.add(Rule::JobsEnd, format!("{name} ({id:?}) is unknown: {}", entry.stderr))
            }
            ([one], _)
                if id.is_some_and(|id| *id != one.application) || one.user != entry.job.user =>
            {
                out.add(
                    Rule::JobsEnd,
                    format!("{name} was acknowledged as {id:?}, but is {one:?}"),
                );
            }
            ([one], None) => {
                let Application { application, state, waiting_for, .. } = one;
                out.add(
                    Rule::JobsEnd,
                    format!("{name} ({application}) is still {state}: {waiting_for:?}"),
                );
            }
            ([one], Some(trace)) => {
                let about = format!("{name} ({}, {:?})", one.application, entry.job.work);
                let mut complain = |rule, text: String| out.add(rule, format!("{about} {text}"));
                results(entry, one, trace, &mut |text| complain(Rule::OneResult, text));
                let record = evidence.records.iter().find(|it| it.application == one.application);
                let status = record.filter(|it| it.cause == "exited").map(|it| it.exit_status);
                if let Err(text) = told(entry, one, trace, status) {
                    complain(Rule::RightResult, format!("{text}: {:.600}", entry.stderr));
                }
            }
            _ => out.add(Rule::OneResult, format!("{name} was submitted once, but is {known:?}")),
        }
    }
}

fn results(entry: &Entry, job: &Application, trace: &Trace, complain: &mut dyn FnMut(String)) {
    let (work, mut starts) = (entry.job.work, HashSet::new());
    if work.tasks() == 0 || work == Work::NeverRerun {
        for mark in trace.marks.iter().filter(|mark| !starts.insert(mark.index)) {
            complain(format!("started twice: {mark:?}"));
        }
    }
    let ran: HashSet<_> =
        trace.marks.iter().map(|it| (&*it.vertex, it.index, it.attempt, &*it.container)).collect();
    let mut standing = HashMap::<_, i32>::new();
    for attempt in &trace.attempts {
        let (vertex, index) = (attempt.vertex.as_deref().unwrap_or_default(), attempt.index);
        let container = attempt.container.as_deref().unwrap_or_default();
        if attempt.outcome == "succeeded"
            && !ran.contains(&(vertex, index, attempt.attempt, container))
        {
            complain(format!("has a result that no task made: {attempt:?}"));
        }
        *standing.entry((vertex, index)).or_default() += match &*attempt.outcome {
            "succeeded" | "failed" | "cancelled" => 1,
            "output_lost" => -1,
            _ => 0,
        };
    }
    // A job that gave up leaves tasks untried.
    let fewest = i32::from(job.state == "finished" || work == Work::NeverRerun);
    for (vertex, tasks) in work.vertices().into_iter().filter(|_| entry.id.is_some()) {
        for index in 0..tasks {
            let results = standing.remove(&(vertex, index)).unwrap_or_default();
            if !(fewest..=1).contains(&results) {
                complain(format!("has {results} results for task {vertex}[{index}]"));
            }
        }
    }
    standing.keys().for_each(|task| complain(format!("has a result for {task:?}, which it lacks")));
}

/// `status` is a run's own, if its record says that it exited.
fn told(
    entry: &Entry,
    job: &Application,
    trace: &Trace,
    status: Option<i32>,
) -> Result<(), String> {
    let (work, is_exposed) = (entry.job.work, entry.job.is_exposed);
    let Some(code) = entry.exit_code else { return Err("never answered its client".into()) };
    let succeeded = || trace.attempts.iter().filter(|it| it.outcome == "succeeded");
    let is_true = match work {
        // Output is lost with a full disk or a node, and the client must then say so.
        _ if code == OWN_ERROR => is_exposed && !entry.stderr.is_empty(),
        Work::NeverRerun => code == i32::from(succeeded().count() as u64 != work.tasks()),
        _ if work.tasks() > 0 => code == i32::from(job.state != "finished"),
        _ => code == status.unwrap_or(137),
    };
    if !is_true {
        return Err(format!("is {} with status {status:?}, but its client said {code}", job.state));
    }
    // The others have retries to spare.
    if work.tasks() > 0 && work != Work::NeverRerun && entry.id.is_some() && job.state != "finished"
    {
        return Err(format!("is {}: {:?}", job.state, job.diagnostics));
    }
    if code != 0 {
        return Ok(());
    }
    if trace.marks.is_empty() {
        return Err("succeeded without running".into());
    }
    let printed = String::from_utf8_lossy(&entry.stdout);
    let is_whole = match work {
        Work::Attached(bytes) => {
            entry.stdout.split_inclusive(|&it| it == b'\n').skip(1).flatten().eq(&noise(bytes))
        }
        Work::Warm | Work::Fresh | Work::NeverRerun => {
            let accepted = succeeded().map(|it| format!("{} {}", it.index, it.attempt));
            printed.lines().count() as u64 == work.tasks()
                && BTreeSet::from_iter(printed.lines().map(String::from)) == accepted.collect()
        }
        _ => true,
    };
    match &entry.files {
        _ if !is_whole => {
            Err(format!("printed {} wrong bytes, {printed:.300?}", entry.stdout.len()))
        }
        Some(files) if *files != work.files() => Err("brought back the wrong files".into()),
        None if !is_exposed && matches!(work, Work::Files | Work::Graph(_)) => {
            Err("brought back no files".into())
        }
        _ => Ok(()),
    }
}
