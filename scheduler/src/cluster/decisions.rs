//! Carries out the resource manager's decisions.

use heddle_proto::{
    Cause, ContainerId, Timestamp,
    v1::{self, master_event},
};

use super::{Cluster, Container, Kill, Placement, Program, Verdict, sharing::Terms};
use crate::rm::{self, Decision};

impl Cluster {
    /// Returns whether the resource manager decided anything.
    pub(super) fn share(&mut self) -> bool {
        let decisions = self.rm.place(self.timers.now());
        let (decided, mut answered) = (!decisions.is_empty(), Vec::new());
        for decision in decisions {
            match decision {
                Decision::Grant(grant) => {
                    answered.push((grant.container.application, grant.ask));
                    self.take_grant(grant);
                }
                Decision::Reclaim { container, asker, .. } if self.promise(container, asker) => {}
                Decision::Reclaim { container, reason, .. } => self.want_back(container, reason),
                Decision::Warn { container, deadline, reason } => {
                    self.warn(container, self.now + deadline.since(self.timers.now()), reason)
                }
                Decision::Preempt { container, reason } => {
                    self.stop(container, Verdict::new(Cause::Preempted, reason));
                }
                Decision::Expire { application, reason } => {
                    self.kill(application, Kill::Lifetime(reason))
                }
            }
        }
        answered.dedup();
        for (id, ask) in answered {
            if self.rm.outstanding(id, ask) == 0 {
                self.applications.get_mut(&id).map(|live| live.terms.remove(&ask));
            }
        }
        decided
    }

    fn take_grant(&mut self, rm::Grant { container: id, ask, node, size }: rm::Grant) {
        let Some(live) = self.applications.get_mut(&id.application) else {
            return self.rm.release(id);
        };
        let Terms { default_memory, tags } = live.terms.get(&ask).cloned().unwrap_or_default();
        let application = &mut live.application;
        let (is_own, has_tasks) =
            (application.container == Some(id), application.request.kind.has_tasks());
        let is_first = !std::mem::replace(&mut application.begun, true);
        if let Some(statistics) = self.statistics.as_mut().filter(|_| is_first) {
            statistics.note_wait(&application.request.queue, self.now.since(application.submitted));
        }
        if is_own && let Some(attempt) = application.attempts.last_mut() {
            (attempt.container, attempt.node) = (Some(id), Some(node.clone()));
            self.store(id.application);
        } else if is_own || is_first {
            self.show(id.application);
        }
        self.enter(Container {
            id,
            holder: None,
            ask,
            size: size.resources,
            counts: size.counts,
            tags,
            default_memory,
            placement: Placement::new(node, self.now),
            program: None,
            stop: None,
        });
        self.unsaved.insert(id);
        match (is_own, has_tasks) {
            (true, _) => self.start(id, Program::Own, None),
            (_, true) => self.pool_granted(id),
            _ => self.offer(id),
        }
    }

    /// Has a warm container handed back between tasks. Any other is left alone.
    pub(super) fn want_back(&mut self, id: ContainerId, reason: String) {
        if self.application(self.owner_of(id)).is_some_and(|it| it.request.kind.has_tasks()) {
            self.pool_wanted_back(id, reason);
        }
    }

    /// Says that a container will be killed at the deadline, to whoever can act on that.
    pub(super) fn warn(&mut self, id: ContainerId, deadline: Timestamp, reason: String) {
        let live = self.applications.get_mut(&id.application);
        let Some(live) = live.filter(|it| it.application.request.kind.master().is_some()) else {
            return self.want_back(id, reason);
        };
        let (container, deadline_micros) = (id.to_string(), deadline.0);
        let notice = v1::PreemptionNotice { container, deadline_micros, reason };
        live.warnings.insert(id, notice.clone());
        self.tell_master(id.application, master_event::Kind::Preempting(notice).into());
    }
}
