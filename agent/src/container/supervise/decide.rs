//! Turns what the monitor finds, and what others ask for, into orders for the keeper.

use std::{fs::File, io, sync::Arc, time::Instant};

use heddle_proto::{
    Cause, Timestamp,
    audit::{Decider, Spared},
};

use super::Supervisor;
use crate::{
    container::verdict::runaway_rule,
    dirs,
    ipc::{
        journal::Entry,
        keeper::{Decision, Order},
    },
    monitor::Finding,
};

impl Supervisor<'_> {
    pub(super) fn read_meter(&mut self) -> Option<Order> {
        let meter = self.node.traces.as_ref()?.meter(self.cgroup?)?;
        self.watch.on_meter(meter, Instant::now()).and_then(|finding| self.on_finding(finding))
    }

    /// The fresh counts may have made the reading needless.
    pub(super) fn measure(&mut self) -> Option<Order> {
        let now = Instant::now();
        self.watch
            .next_reading()
            .filter(|&due| due <= now)
            .map(|_| Order::Measure(self.watch.ask(now)))
    }

    pub(super) fn on_finding(&mut self, finding: Finding) -> Option<Order> {
        let (limit, settings) = (self.plan.limits.memory, &self.plan.settings);
        let over_limit = |usage| format!("it used {usage}, beyond its memory limit of {limit}");
        let (cause, by, usage, rule) = match finding {
            Finding::Nearing => return settings.warning.map(|warning| Order::Warn(warning.signal)),
            Finding::OverLimit(usage) | Finding::OverCeiling(usage) => {
                (Cause::MemoryLimit, Decider::Agent, usage, over_limit(usage))
            }
            Finding::Runaway(usage) => {
                (Cause::MemoryLimit, Decider::Probe, usage, runaway_rule(self.plan))
            }
            Finding::OverVirtualLimit(size) => {
                let limit = settings.virtual_limit_bytes.unwrap_or_default();
                (
                    Cause::VirtualMemoryLimit,
                    Decider::Agent,
                    size,
                    format!(
                        "it reserved {size} of address space, beyond its virtual limit of {limit}"
                    ),
                )
            }
        };
        if !settings.observe_only {
            return self.decide(
                Decision { cause, by, rule, at: Timestamp::now() },
                matches!(finding, Finding::OverCeiling(_) | Finding::Runaway(_)),
            );
        }
        self.watch.settle();
        let spared = Spared { cause, at: Timestamp::now(), usage_bytes: usage };
        self.spared.is_none().then(|| {
            self.spared = Some(spared);
            self.note_later(Entry::Spared(spared));
            Order::Spare
        })
    }

    /// The keeper holds the decision before it signals, and so outlives us with it.
    pub(super) fn decide(&mut self, decision: Decision, hurry: bool) -> Option<Order> {
        if decision.cause == Cause::Released && self.plan.warm.is_some() {
            return Some(Order::Release(decision));
        }
        match &mut self.kill {
            Some((_, hurried)) if *hurried || !hurry => return None,
            Some((_, hurried)) => *hurried = true,
            None => {
                self.note_later(Entry::Decided(decision.clone()));
                self.kill = Some((decision, hurry));
            }
        }
        self.kill_order()
    }

    pub(super) fn kill_order(&self) -> Option<Order> {
        self.kill.clone().map(|(decision, hurry)| Order::Kill { decision, hurry })
    }

    /// Makes an entry durable once the order has gone out, so that no disk delays a signal.
    fn note_later(&self, entry: Entry) {
        let (node, container) = (Arc::clone(self.node), self.plan.container);
        let note = move |state: &heddle_proto::daemon::Dir| {
            let journal = File::options().append(true).open(state.at(dirs::journal(container)))?;
            entry.append_to(&journal)?;
            journal.sync_all()
        };
        tokio::spawn(async move {
            match node.on_disk(note).await {
                // The container has ended, and its record holds the entry.
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    tracing::warn!(%container, "cannot write its journal: {error}")
                }
                _ => {}
            }
        });
    }
}
