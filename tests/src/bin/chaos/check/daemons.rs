//! Nothing is left behind, and the daemons neither crash nor grow.

use std::time::Duration;

use heddle_tests::MIB;

use super::{Complaints, Rule};
use crate::evidence::Evidence;
use crate::faults::Kind;
use crate::ledger::{CALM, HEALED, Ledger, Reading, STORMY, Vitals};
use crate::rig::name;

/// A leader has a connection for each node, and an agent one for each peer.
const SPARE_DESCRIPTORS: usize = 16;
/// For the store's cache, which is bounded but fills slowly, and for the allocator's whims.
const SPARE_MEMORY: u64 = 24 * MIB;

pub(super) fn check(evidence: &Evidence, out: &mut Complaints) {
    let Evidence { remains, ledger, crashes, lack, .. } = evidence;
    remains.processes.iter().for_each(|it| out.add(Rule::NoProcess, it.clone()));
    remains.cgroups.iter().for_each(|it| out.add(Rule::NoCgroup, it.display().to_string()));
    remains.mounts.iter().for_each(|it| out.add(Rule::NoMount, it.clone()));
    remains.paths.iter().for_each(|it| out.add(Rule::NoDirectory, it.display().to_string()));
    crashes.iter().for_each(|it| out.add(Rule::NoCrash, it.clone()));
    lack.iter().for_each(|it| out.add(Rule::WholeAgain, it.clone()));
    exits(ledger, out);

    let (Some(first), Some(last)) = (ledger.readings.first(), ledger.readings.last()) else {
        return;
    };
    for before in &first.daemons {
        let Some(now) = last.daemons.iter().find(|it| it.name == before.name) else {
            out.add(Rule::NoCrash, format!("{} is not running", before.name));
            continue;
        };
        descriptors(before, now, out);
    }
    let at = |when| ledger.readings.iter().find(|reading| reading.when == when);
    let spans = [at(STORMY[0]).zip(at(HEALED)), at(CALM[0]).zip(Some(last))];
    spans.into_iter().flatten().for_each(|(early, late)| growth(early, late, out));
}

/// Of the processes that lived from the one reading to the other.
fn growth(early: &Reading, late: &Reading, out: &mut Complaints) {
    for now in &late.daemons {
        let then = early.daemons.iter().find(|it| it.pid == now.pid);
        if let Some(then) = then.filter(|it| now.resident_bytes > it.resident_bytes + SPARE_MEMORY)
        {
            let ([from, to], when) = ([then, now].map(|it| it.resident_bytes / MIB), early.when);
            out.add(
                Rule::FlatMemory,
                format!("{} grew from {from} MiB at {when} to {to}", now.name),
            );
        }
    }
}

/// A daemon may give up while its own disk is full, for systemd to start it again.
fn exits(ledger: &Ledger, out: &mut Complaints) {
    const NOTICED_WITHIN: Duration = Duration::from_secs(30);
    for &(machine, status, at) in &ledger.exits {
        let mut blows = ledger.blows.iter().filter(|it| it.machine == machine);
        let was_full = blows.any(|it| {
            matches!(it.kind, Kind::Fill(_)) && (it.began..it.healed + NOTICED_WITHIN).contains(&at)
        });
        if !was_full || status.code() != Some(125) {
            let (name, at) = (name(machine), humantime::format_rfc3339_millis(at));
            out.add(Rule::NoCrash, format!("{name} ended at {at} with {status}"));
        }
    }
}

fn descriptors(before: &Vitals, now: &Vitals, out: &mut Complaints) {
    let Vitals { name, descriptors, .. } = now;
    let is_a_jobs = |it: &&String| {
        ["container_", "application_", "(deleted)"].iter().any(|part| it.contains(part))
    };
    for held in descriptors.iter().filter(is_a_jobs) {
        out.add(Rule::NoDescriptor, format!("{name} holds {held}"));
    }
    let [from, to] = [before, now].map(|it| it.descriptors.len());
    if to > from + SPARE_DESCRIPTORS {
        out.add(Rule::NoDescriptor, format!("{name} went from {from} to {to}: {descriptors:?}"));
    }
}
