//! Taking a node out of service, and putting it back.

use heddle_proto::{Cause, NodeName, Span, Timestamp, UserName};
use serde::{Deserialize, Serialize};

use super::{Cluster, Refusal, Verdict, Write, timers::Timer};

/// An administrator's order that a node be emptied. Its field names are a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Drain {
    pub by: UserName,
    /// When whatever still runs there is ended.
    pub deadline: Option<Timestamp>,
}

impl Cluster {
    /// A second drain replaces the first one's deadline.
    pub(super) fn drain(
        &mut self,
        name: &NodeName,
        by: UserName,
        timeout: Option<Span>,
    ) -> Result<(), Refusal> {
        self.check_known(name)?;
        let drain = Drain { by, deadline: timeout.map(|timeout| self.now + timeout.0) };
        let reason = format!("{} is draining {name}", drain.by);
        self.effects.writes.push(Write::Drain(name.clone(), Some(drain.clone())));
        let deadline = drain.deadline;
        self.set_drain(name, Some(drain));
        self.vacate_if_closed(name);
        if let Some(deadline) = deadline {
            for id in self.containers_on(name) {
                self.warn(id, deadline, reason.clone());
            }
        }
        Ok(())
    }

    pub(super) fn resume(&mut self, name: &NodeName) -> Result<(), Refusal> {
        self.check_known(name)?;
        self.effects.writes.push(Write::Drain(name.clone(), None));
        self.set_drain(name, None);
        self.lift_quarantine(name);
        Ok(())
    }

    pub(super) fn set_drain(&mut self, name: &NodeName, drain: Option<Drain>) {
        let timer = Timer::Drain(name.clone());
        match drain.as_ref().and_then(|drain| drain.deadline) {
            Some(deadline) => self.timers.set(timer, deadline.since(self.now)),
            None => self.timers.cancel(&timer),
        }
        self.change_node(name, |node| node.drain = drain);
    }

    /// The work is not to blame, so like any that is preempted it uses up no retry or attempt.
    pub(super) fn finish_drain(&mut self, name: &NodeName) {
        let Some(drain) = self.nodes.get(name).and_then(|node| node.drain.as_ref()) else { return };
        let rule = format!("{} drained {name}, and the time that was allowed ran out", drain.by);
        for id in self.containers_on(name) {
            self.stop(id, Verdict::new(Cause::Preempted, &rule));
        }
    }

    fn check_known(&self, name: &NodeName) -> Result<(), Refusal> {
        let unknown = || Refusal::Unknown(format!("there is no node {name}: see `heddle nodes`"));
        self.nodes.get(name).map(drop).ok_or_else(unknown)
    }
}
