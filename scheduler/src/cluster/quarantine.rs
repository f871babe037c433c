//! Sets aside a node that fails work which succeeds elsewhere.
//!
//! A user vouches against a node once so many of their containers in a row have failed there, and
//! the last of that work to end on another node succeeded. Anyone can arrange as much for their own
//! jobs, so it takes several users.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use heddle_proto::{ApplicationId, Cause, NodeName, UserName, audit::Record};

use super::{Cluster, timers::Timer};

const MAX_WORKS: usize = 16_384;
const MAX_STREAKS: usize = 64;

/// Stands for one user's applications of one name and command.
type Work = u64;

#[derive(Default)]
pub struct Quarantine {
    /// How each work last fared, on the last two nodes where any of it ended. The newer is first.
    works: BTreeMap<Work, [Option<(NodeName, bool)>; 2]>,
    streaks: BTreeMap<NodeName, BTreeMap<UserName, Streak>>,
    nodes: BTreeSet<NodeName>,
}

/// One user's failures in a row on one node.
struct Streak {
    count: u32,
    work: Work,
    last: Duration,
}

impl Quarantine {
    /// Returns the other node where the work last ended, if it failed there.
    fn note(&mut self, work: Work, node: &NodeName, succeeded: bool) -> Option<&NodeName> {
        if self.works.len() >= MAX_WORKS && !self.works.contains_key(&work) {
            self.works.pop_first();
        }
        let latest = self.works.entry(work).or_default();
        match &mut latest[0] {
            Some((last, outcome)) if last == node => *outcome = succeeded,
            _ => *latest = [Some((node.clone(), succeeded)), latest[0].take()],
        }
        latest[1].as_ref().filter(|(_, succeeded)| !succeeded).map(|(other, _)| other)
    }

    fn succeeds_elsewhere(&self, work: Work, node: &NodeName) -> bool {
        let mut latest = self.works.get(&work).into_iter().flatten().flatten();
        latest.find(|(other, _)| other != node).is_some_and(|(_, succeeded)| *succeeded)
    }
}

impl Cluster {
    pub(super) fn weigh_record(&mut self, node: &NodeName, record: &Record) {
        use Cause::{Crashed, DisksFailed, Exited, LaunchFailed, LocalizationFailed, NodeMemory};
        // Any other end was somebody's decision, or the job's own excess.
        if let Exited | Crashed | DisksFailed | LaunchFailed | LocalizationFailed | NodeMemory =
            record.cause
        {
            self.weigh(node, self.owner_of(record.container), record.succeeded());
        }
    }

    /// Takes in how a container or a task fared.
    pub(super) fn weigh(&mut self, node: &NodeName, id: ApplicationId, succeeded: bool) {
        let Some(live) = self.applications.get(&id) else { return };
        let (request, mut hasher) = (&live.application.request, DefaultHasher::new());
        // The name is often only that of an interpreter.
        (&request.user, &request.name, &live.spec.command).hash(&mut hasher);
        let (work, now) = (hasher.finish(), self.timers.awake());
        let failed_on = self.quarantine.note(work, node, succeeded).cloned();
        if succeeded {
            self.quarantine.streaks.get_mut(node).map(|streaks| streaks.remove(&request.user));
            return failed_on.into_iter().for_each(|suspect| self.try_node(&suspect));
        }
        let memory = self.config.quarantine.duration.0;
        let streaks = self.quarantine.streaks.entry(node.clone()).or_default();
        streaks.retain(|_, streak| now - streak.last < memory);
        let count = streaks.remove(&request.user).map_or(0, |streak| streak.count) + 1;
        if streaks.len() < MAX_STREAKS {
            streaks.insert(request.user.clone(), Streak { count, work, last: now });
        }
        self.try_node(node);
    }

    fn try_node(&mut self, name: &NodeName) {
        let (rules, quarantine) = (&self.config.quarantine, &self.quarantine);
        let Some(streaks) = quarantine.streaks.get(name) else { return };
        let vouching = streaks.iter().filter(|(_, streak)| {
            streak.count >= rules.failures
                && self.timers.awake() - streak.last < rules.duration.0
                && quarantine.succeeds_elsewhere(streak.work, name)
        });
        let users = vouching.count();
        let is_open = self.nodes.get(name).is_some_and(|node| node.is_open());
        if !is_open
            || users < rules.users.max(1)
            || !self.may_set_aside(quarantine.nodes.len() + 1, self.census.open - 1)
        {
            return;
        }
        let why = format!(
            "set aside for {}: for {users} of its users, {} containers in a row failed here whose \
             work succeeds elsewhere",
            rules.duration, rules.failures
        );
        self.timers.set(Timer::Quarantine(name.clone()), rules.duration.0);
        self.quarantine.nodes.insert(name.clone());
        self.change_node(name, |node| node.quarantine = Some(why));
        self.vacate_if_closed(name);
    }

    fn may_set_aside(&self, aside: usize, open: usize) -> bool {
        let most = ((aside + open) as f64 * self.config.quarantine.max_share).ceil();
        open > 0 && aside as f64 <= most
    }

    /// Keeps within the cap as other nodes go out of service.
    pub(super) fn cap_quarantine(&mut self) {
        while let Some(name) = self.quarantine.nodes.first()
            && !self.may_set_aside(self.quarantine.nodes.len(), self.census.open)
        {
            self.lift_quarantine(&name.clone());
        }
    }

    pub(super) fn lift_quarantine(&mut self, name: &NodeName) {
        self.quarantine.streaks.remove(name);
        if self.quarantine.nodes.remove(name) {
            self.timers.cancel(&Timer::Quarantine(name.clone()));
            self.change_node(name, |node| node.quarantine = None);
        }
    }
}
