//! Draws the audit record from the facts of a container's end. This is pure, and never guesses.

mod cause;
#[cfg(test)]
mod tests;

use heddle_agent_ebpf::HISTORY;
use heddle_proto::{
    Bytes, Cause, ExitStatus, NodeName, Resources, Signal, Timestamp,
    audit::{Decider, Gap, Memory, PeakSource, ProcessEnd, Record, Sample, Spared, Timeline},
};

pub use self::cause::runaway_rule;
use self::cause::{Verdict, judge};
use crate::ipc::{
    journal::Plan,
    keeper::{Observed, Outcome},
};

pub struct Ending {
    pub outcome: Outcome,
    pub keeper: KeeperFate,
    pub spared: Option<Spared>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum KeeperFate {
    Reported,
    /// It died while we were connected.
    Died,
    /// It was gone when we came, as after a reboot.
    Missing,
}

impl Ending {
    pub fn reported(outcome: Outcome) -> Self {
        Self { outcome, keeper: KeeperFate::Reported, spared: None }
    }
}

pub fn draw(plan: &Plan, node: &NodeName, ending: Ending, now: Timestamp) -> Record {
    let Ending { mut outcome, keeper, spared } = ending;
    if outcome.refusal.is_some() {
        // Whatever was measured was Heddle's own process.
        (outcome.evidence, outcome.observed, outcome.highest_reading) = Default::default();
    }
    let has_probes = outcome.observed.is_some();
    let seen = outcome.observed.take().unwrap_or_default();
    let process = outcome
        .process
        .or(seen.first.as_ref().map(|death| death.process.end))
        .filter(|_| outcome.refusal.is_none());
    let mut verdict = judge(plan, &outcome, &seen, process, keeper);
    // A worker fails its task by exiting at all, or by saying so.
    let is_interrupted = outcome.tasks.as_ref().is_some_and(|tasks| tasks.interrupted.is_some());
    let was_told = outcome.decision.is_some() && verdict.cause == Cause::Exited;
    if verdict.cause == Cause::Exited && verdict.rule.is_none() {
        verdict.rule = outcome.untimely.take();
    }

    let size = Resources { memory: plan.limits.memory, cpus: plan.limits.cpus };
    let mut record = Record::new(
        plan.container,
        plan.user.clone(),
        plan.job.clone(),
        size,
        verdict.cause,
        outcome.timeline.empty.unwrap_or(now),
    );
    // A keeper's death kills all that it kept, and may cut short the output of what had just ended.
    let lost_keeper = keeper != KeeperFate::Reported && verdict.cause == Cause::ExternalSignal;
    let own_status = process
        .filter(|_| !lost_keeper)
        .map_or(ExitStatus(128 + Signal::KILL.0), ProcessEnd::status);
    record.exit_status = verdict.cause.status().unwrap_or(own_status);
    if was_told || is_interrupted && record.exit_status == ExitStatus(0) {
        record.exit_status = ExitStatus(1);
    }
    let mut settings = plan.settings.clone();
    if let Some(job) = outcome.job.take() {
        settings.timeout = job.timeout;
        if plan.warm.as_ref().is_some_and(|warm| !warm.has_worker) {
            record.job.command = job.command;
        }
    }
    let by_probe;
    (record.memory, by_probe) = memory(plan, &outcome, has_probes.then_some(&seen), &verdict);

    record.timeline = timeline(plan, &outcome, &seen, &verdict, spared);

    record.evidence = outcome.evidence;
    record.evidence.exited = seen.exited;
    record.evidence.last_outside_signal = seen.last_signal;
    record.evidence.processes_started = has_probes.then_some(seen.started);
    if by_probe {
        record.evidence.history = seen.history;
    }
    close_history(&mut record);
    let gaps = [
        (!plan.settings.probes, Gap::NoProbes),
        (seen.partial, Gap::EventsDropped),
        (keeper != KeeperFate::Reported, Gap::KeeperDied),
    ];
    Record {
        node: Some(node.clone()),
        decided_by: verdict.by,
        rule: verdict.rule.filter(|rule| !rule.is_empty()),
        launch_failure: outcome.refusal.map(|refusal| refusal.kind),
        process,
        sender: verdict.sender,
        victim: verdict.victim.map(|death| death.process),
        settings: Some(settings),
        tasks: outcome.tasks,
        output: outcome.output,
        would_have_killed: spared,
        gaps: gaps.into_iter().filter_map(|(applies, gap)| applies.then_some(gap)).collect(),
        ..record
    }
}

fn timeline(
    plan: &Plan,
    outcome: &Outcome,
    seen: &Observed,
    verdict: &Verdict,
    spared: Option<Spared>,
) -> Timeline {
    let kept = outcome.timeline;
    let started = kept.started.or(seen.first.as_ref().map(|death| death.process.started));
    let decided =
        outcome.decision.as_ref().map(|decision| decision.at).or(spared.map(|spared| spared.at));
    // The OOM killer's moment is known only by its victim's end.
    let struck = kept.exited.filter(|_| verdict.by == Decider::Kernel);
    let confirmed = earliest([decided, seen.halted, struck]);
    // The probes time the crossing exactly, unless a later reading showed it to be only on paper.
    let crossed = seen.crossed.filter(|&crossed| Some(crossed) > outcome.last_within_limit);
    let passed_limit = spared.map_or(verdict.cause, |spared| spared.cause) == Cause::MemoryLimit;
    Timeline {
        allocated: Some(plan.allocated),
        started: started.filter(|_| outcome.refusal.is_none()),
        threshold_crossed: earliest([crossed, kept.threshold_crossed, confirmed])
            .filter(|_| passed_limit),
        confirmed,
        ..kept
    }
}

/// Ends the history at the decision, or else the exit, leaving out the teardown.
fn close_history(record: &mut Record) {
    let killed = record.timeline.confirmed.filter(|_| record.cause != Cause::Exited);
    let Some(end) = killed.or(record.timeline.exited) else { return };
    let history = &mut record.evidence.history;
    while history.pop_if(|last| last.at > end || last.bytes < Bytes::mib(1)).is_some() {}
    let seen = record.evidence.memory.filter(|_| killed.is_some()).map(|memory| memory.usage_bytes);
    let last = seen.or(history.last().map(|sample| sample.bytes));
    history.extend(last.map(|bytes| Sample { at: end, bytes }));
    history.drain(..history.len().saturating_sub(HISTORY));
}

fn earliest<const N: usize>(times: [Option<Timestamp>; N]) -> Option<Timestamp> {
    times.into_iter().flatten().min()
}

/// The peak, and whether the probes' sum can stand for usage.
fn memory(
    plan: &Plan,
    outcome: &Outcome,
    seen: Option<&Observed>,
    verdict: &Verdict,
) -> (Memory, bool) {
    let limit = plan.limits.memory;
    // A sum that passed the limit in a container that did not must have counted pages twice.
    let passed_limit = verdict.cause == Cause::MemoryLimit || plan.settings.observe_only;
    let unshared = seen
        .filter(|seen| !seen.shared && !seen.partial && (passed_limit || seen.peak_sum <= limit));
    let at_ceiling = if outcome.oom.at_ceiling > 0 && outcome.oom.kills > 0 {
        plan.settings.ceiling_bytes
    } else {
        Bytes(0)
    };
    let confirmed =
        outcome.highest_reading.max(at_ceiling).max(seen.map_or(Bytes(0), |seen| seen.peak_single));
    let (peak_bytes, peak_source) = match unshared {
        // The probes see neither kernel memory nor unmapped files, and their count lags a little.
        Some(seen) if seen.peak_sum > Bytes(0) && confirmed <= seen.peak_sum + Bytes::mib(4) => {
            (seen.peak_sum.max(confirmed), PeakSource::Probe)
        }
        _ if confirmed > Bytes(0) => (confirmed, PeakSource::Reading),
        _ => (Bytes(0), PeakSource::None),
    };
    (
        Memory {
            limit_bytes: limit,
            limit_is_default: plan.limit_is_default,
            peak_bytes,
            peak_source,
        },
        unshared.is_some(),
    )
}
