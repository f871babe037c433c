//! Draws the audit record from the facts of a container's end. This is pure, and never guesses.

#[cfg(test)]
mod tests;

use std::time::Duration;

use heddle_proto::{
    Bytes, Cause, ExitStatus, NodeName, Resources, Signal, Timestamp,
    audit::{Decider, Gap, Memory, PeakSource, ProcessEnd, Record, Sender, Spared},
};

use crate::ipc::{
    journal::Plan,
    keeper::{Death, Observed, Outcome},
};

/// A failure this soon after a child was killed from outside is put down to that.
const FAILURE_WINDOW: Duration = Duration::from_secs(60);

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

struct Verdict {
    cause: Cause,
    by: Decider,
    rule: Option<String>,
    sender: Option<Sender>,
    victim: Option<Death>,
}

impl Verdict {
    fn new(cause: Cause, by: Decider, rule: impl Into<String>) -> Self {
        Self { cause, by, rule: Some(rule.into()), sender: None, victim: None }
    }

    fn outside(death: &Death, whom: &str) -> Self {
        let end = death.process.end;
        let signal = end.signal.unwrap_or(Signal(end.status().0 - 128));
        let rule = format!("a process outside the container sent {signal} to {whom}");
        Self {
            sender: death.sender.clone(),
            ..Self::new(Cause::ExternalSignal, Decider::Outside, rule)
        }
    }
}

pub fn runaway_rule(plan: &Plan) -> String {
    format!(
        "one process passed the ceiling of {}, beyond its memory limit of {}",
        plan.settings.ceiling_bytes, plan.limits.memory
    )
}

pub fn draw(plan: &Plan, node: &NodeName, ending: Ending, now: Timestamp) -> Record {
    let Ending { mut outcome, keeper, spared } = ending;
    let has_probes =
        outcome.observed.is_some() || plan.settings.probes && outcome.refusal.is_some();
    let seen = outcome.observed.take().unwrap_or_default();
    let process = outcome
        .process
        .or(seen.first.as_ref().map(|death| death.process.end))
        .filter(|_| outcome.refusal.is_none());
    let verdict = judge(plan, &outcome, &seen, process, keeper);

    let size = Resources { memory: plan.limits.memory, cpus: plan.limits.cpus };
    let mut record = Record::new(
        plan.container,
        plan.user.clone(),
        plan.job.clone(),
        size,
        verdict.cause,
        outcome.timeline.empty.unwrap_or(now),
    );
    // A keeper's death kills all that it kept.
    let own_status = process.map_or(ExitStatus(128 + Signal::KILL.0), ProcessEnd::status);
    record.exit_status = verdict.cause.status().unwrap_or(own_status);
    let by_probe;
    (record.memory, by_probe) = memory(plan, &outcome, has_probes.then_some(&seen), &verdict);

    record.timeline = outcome.timeline;
    record.timeline.allocated = Some(plan.allocated);
    record.timeline.started = record
        .timeline
        .started
        .or(seen.first.as_ref().map(|death| death.process.started))
        .filter(|_| outcome.refusal.is_none());
    let decided =
        outcome.decision.as_ref().map(|decision| decision.at).or(spared.map(|spared| spared.at));
    record.timeline.confirmed = [decided, seen.halted].into_iter().flatten().min();
    // The probes time the crossing exactly, unless a later reading showed it to be only on paper.
    let crossed = seen.crossed.filter(|&crossed| {
        Some(crossed) > outcome.last_within_limit
            && record.timeline.confirmed.is_none_or(|confirmed| crossed <= confirmed)
    });
    let passed_limit = verdict.cause == Cause::MemoryLimit
        || spared.is_some_and(|spared| spared.cause == Cause::MemoryLimit);
    let by_reading = outcome.timeline.threshold_crossed.or(record.timeline.confirmed);
    record.timeline.threshold_crossed =
        [crossed, by_reading].into_iter().flatten().min().filter(|_| passed_limit);

    record.evidence = outcome.evidence;
    record.evidence.exited = seen.exited;
    record.evidence.processes_started = has_probes.then_some(seen.started);
    if by_probe {
        record.evidence.history = seen.history;
    }
    let gaps = [
        (!plan.settings.probes, Gap::NoProbes),
        (seen.partial, Gap::EventsDropped),
        (keeper != KeeperFate::Reported, Gap::KeeperDied),
    ];
    Record {
        node: Some(node.clone()),
        decided_by: verdict.by,
        rule: verdict.rule,
        launch_failure: outcome.refusal.map(|refusal| refusal.kind),
        process,
        sender: verdict.sender,
        victim: verdict.victim.map(|death| death.process),
        settings: Some(plan.settings.clone()),
        output: outcome.output,
        would_have_killed: spared,
        gaps: gaps.into_iter().filter_map(|(applies, gap)| applies.then_some(gap)).collect(),
        ..record
    }
}

/// The first explanation that fits wins, so they go from the most certain to the least.
fn judge(
    plan: &Plan,
    outcome: &Outcome,
    seen: &Observed,
    process: Option<ProcessEnd>,
    keeper: KeeperFate,
) -> Verdict {
    if let Some(refusal) = &outcome.refusal {
        return Verdict::new(Cause::LaunchFailed, Decider::Agent, &refusal.reason);
    }
    if let Some(decision) = &outcome.decision {
        return Verdict::new(decision.cause, decision.by.clone(), &decision.rule);
    }
    if seen.halted.is_some() {
        return Verdict::new(Cause::MemoryLimit, Decider::Probe, runaway_rule(plan));
    }
    if let Some(first) = seen.first.as_ref().filter(|first| first.sender.is_some()) {
        return Verdict::outside(first, "its first process");
    }
    // The kernel also marks a process that is exiting anyway, so a mark needs a SIGKILL beside it.
    let failed = process.is_none_or(|process| process.status() != ExitStatus(0));
    let was_killed = |death: &Option<Death>| {
        death.as_ref().is_some_and(|death| death.process.end.signal == Some(Signal::KILL))
    };
    if outcome.oom.kills > 0
        || seen.oom_victims > 0
            && failed
            && (was_killed(&seen.first) || was_killed(&seen.signalled))
    {
        return judge_oom(plan, outcome, seen);
    }
    match process {
        Some(process) if keeper == KeeperFate::Reported => judge_process(process, outcome, seen),
        _ => judge_keeper(seen, keeper),
    }
}

fn judge_oom(plan: &Plan, outcome: &Outcome, seen: &Observed) -> Verdict {
    let (limit, ceiling) = (plan.limits.memory, plan.settings.ceiling_bytes);
    if outcome.oom.at_ceiling > 0 {
        let rule = format!(
            "the kernel stopped it at the ceiling of {ceiling}, beyond its memory limit of {limit}"
        );
        return Verdict::new(Cause::MemoryLimit, Decider::Kernel, rule);
    }
    let rule = "the node, or a cgroup above the container, ran out of memory, and the kernel chose it as the victim";
    let victim =
        seen.signalled.clone().filter(|death| death.process.end.signal == Some(Signal::KILL));
    Verdict { victim, ..Verdict::new(Cause::NodeMemory, Decider::Kernel, rule) }
}

fn judge_keeper(seen: &Observed, keeper: KeeperFate) -> Verdict {
    match (&seen.keeper, keeper) {
        (Some(death), _) if death.sender.is_some() => Verdict::outside(death, "its keeper"),
        // Nothing inside a container can signal its keeper.
        (None, KeeperFate::Died) => {
            Verdict::new(Cause::ExternalSignal, Decider::Unknown, "its keeper was killed")
        }
        _ => Verdict::new(
            Cause::NodeLost,
            Decider::Unknown,
            "its keeper vanished without a report, as in a reboot",
        ),
    }
}

fn judge_process(process: ProcessEnd, outcome: &Outcome, seen: &Observed) -> Verdict {
    let crashed = |rule| Verdict::new(Cause::Crashed, Decider::Program, rule);
    let just_before = |death: &&Death| {
        outcome
            .timeline
            .exited
            .is_some_and(|exited| exited.since(death.process.ended) <= FAILURE_WINDOW)
    };
    if let Some(signal) = process.signal.filter(|signal| signal.is_fault()) {
        return crashed(format!("its first process crashed with {signal}"));
    }
    if let Some(child) =
        seen.struck.as_ref().filter(just_before).filter(|_| process.status() != ExitStatus(0))
    {
        return Verdict {
            victim: Some(child.clone()),
            ..Verdict::outside(child, "a child, and the first process then failed")
        };
    }
    match process.signal {
        Some(signal) if seen.first.is_some() && !seen.partial => crashed(format!(
            "its first process got {signal} from inside the container, or from the kernel on its own account"
        )),
        Some(signal) => Verdict::new(
            Cause::ExternalSignal,
            Decider::Unknown,
            format!("its first process got {signal}, from a sender that this node could not see"),
        ),
        // A shell passes on its child's crash as an exit code.
        None => match seen
            .signalled
            .as_ref()
            .filter(just_before)
            .map(|child| (child, child.process.end))
        {
            Some((child, end @ ProcessEnd { signal: Some(signal), .. }))
                if signal.is_fault() && end.status() == process.status() =>
            {
                Verdict {
                    victim: Some(child.clone()),
                    ..crashed(format!(
                        "a child crashed with {signal}, and the first process passed that on"
                    ))
                }
            }
            _ => Verdict {
                cause: Cause::Exited,
                by: Decider::Program,
                rule: None,
                sender: None,
                victim: None,
            },
        },
    }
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
