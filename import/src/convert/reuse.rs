//! How Tez keeps containers warm, and which nodes it avoids.

use heddle_proto::Span;

use super::Conversion;
use crate::{
    File::Scheduler,
    values::{flag, millis, one_of, or_off, positive, span},
};

pub fn convert(c: &mut Conversion) {
    if let Some(reuses) = c.get("tez.am.container.reuse.enabled", flag).filter(|it| !it.value) {
        c.refuse(&reuses.from, "each job turns reuse off for itself, with --no-reuse");
    }
    let rack = c.get_or("tez.am.container.reuse.rack-fallback.enabled", flag, true);
    let any = c.get_or("tez.am.container.reuse.non-local-fallback.enabled", flag, false);
    if any.value && !rack.value {
        c.refuse(&any.from, "it needs rack-fallback, as it does in Tez");
    } else {
        c.put(Scheduler, "reuse.any_fallback", any);
    }
    c.put(Scheduler, "reuse.rack_fallback", rack);
    idling(c);
    avoiding(c);
}

fn avoiding(c: &mut Conversion) {
    let enabled = c.get_or("tez.am.node-blacklisting.enabled", flag, true);
    let failures = c.get_or("tez.am.maxtaskfailures.per.node", positive, 10);
    if enabled.value {
        c.put(Scheduler, "reuse.node_failures", failures)
            .note("only failures in a row count, and the node is tried again later");
    } else {
        c.put(Scheduler, "reuse.node_failures", enabled.map(|_| 0));
    }
}

fn idling(c: &mut Conversion) {
    let classes = [("DagAwareYarnTaskScheduler", false), ("YarnTaskSchedulerService", true)];
    let is_classic = c.get_or("tez.am.yarn.scheduler.class", one_of(&classes), false);
    c.spare(&is_classic.from, "Heddle always schedules as the DAG-aware one does");
    let key = |end| format!("tez.am.container.idle.release-timeout-{end}.millis");
    let least = c.get_or(&key("min"), or_off(millis), Some(Span::secs(5)));
    let most = c.get_or(&key("max"), or_off(millis), Some(Span::secs(10)));
    // To the DAG-aware scheduler, 0 means never.
    match least.value.filter(|least| is_classic.value || !least.0.is_zero()) {
        Some(shortest) => {
            let is_raised = most.value < Some(shortest);
            c.put(Scheduler, "reuse.idle_min", least.map(|_| span(shortest)));
            let most = most.map(|most| span(most.unwrap_or_default().max(shortest)));
            c.put(Scheduler, "reuse.idle_max", most).note_if(is_raised, "raised to the minimum");
        }
        None => {
            c.put(Scheduler, "reuse.idle_expiry", least.map(|_| false));
        }
    }
}
