//! Why a container ended, and who decided.

use std::time::Duration;

use heddle_proto::{
    Cause, ExitStatus, Signal,
    audit::{Decider, ProcessEnd, Sender},
};

use super::KeeperFate;
use crate::ipc::{
    journal::Plan,
    keeper::{Death, Observed, Outcome},
};

/// A failure this soon after a child was killed from outside is put down to that.
const FAILURE_WINDOW: Duration = Duration::from_secs(60);

pub struct Verdict {
    pub cause: Cause,
    pub by: Decider,
    pub rule: Option<String>,
    pub sender: Option<Sender>,
    pub victim: Option<Death>,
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

/// The first explanation that fits wins, so they go from the most certain to the least.
pub fn judge(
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
        Some(signal) if signal.is_self_inflicted() || seen.first.is_some() && !seen.partial => {
            crashed(format!(
                "its first process got {signal} from inside the container, or from the kernel on its own account"
            ))
        }
        Some(signal) => Verdict::new(
            Cause::ExternalSignal,
            Decider::Unknown,
            format!(
                "its first process got {signal}, and this node could not see whether from inside or outside"
            ),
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
