//! Counts what has happened since this scheduler began to lead.

use std::{collections::BTreeMap, time::Duration};

use heddle_proto::{
    Cause, NodeName,
    audit::Record,
    daemon::metrics::{Histogram, durations},
    v1::{self, TaskOutcome},
};

use super::{Cluster, Write};

const SPELL: Duration = Duration::from_secs(600);
const SPELLS: usize = 6;

/// It is kept only if metrics are served.
#[derive(Default)]
pub struct Statistics {
    pub exits: BTreeMap<NodeName, Exits>,
    pub attempts: BTreeMap<TaskOutcome, u64>,
    /// Attempts that ran, and how many of them found their container already used.
    pub started: u64,
    pub reused: u64,
    /// From an application's submission to its first container, by queue.
    waits: BTreeMap<String, Histogram>,
}

#[derive(Default)]
pub struct Exits {
    pub by_cause: BTreeMap<Cause, u64>,
    pub failures: u64,
}

impl Statistics {
    pub fn note_wait(&mut self, queue: &str, wait: Duration) {
        self.waits.entry(queue.into()).or_insert_with(no_waits).observe(wait.as_secs_f64());
    }

    pub fn waits(&self, queue: &str) -> Histogram {
        self.waits.get(queue).cloned().unwrap_or_else(no_waits)
    }

    fn note_exit(&mut self, node: &NodeName, record: &Record) {
        let exits = self.exits.entry(node.clone()).or_default();
        *exits.by_cause.entry(record.cause).or_default() += 1;
        exits.failures += u64::from(is_failure(record));
    }

    fn note_attempt(&mut self, result: &v1::TaskResult) {
        *self.attempts.entry(result.outcome()).or_default() += 1;
        let number = result.end.as_ref().map_or(0, |end| end.number);
        self.started += u64::from(number > 0);
        self.reused += u64::from(number > 1);
    }
}

/// From 10 ms to about eight hours.
fn no_waits() -> Histogram {
    durations(0.01, 14)
}

/// What somebody chose to end has not failed.
fn is_failure(record: &Record) -> bool {
    use Cause::{ApplicationFinished, MasterRequest, Preempted, UserRequest};
    !record.succeeded()
        && !matches!(record.cause, ApplicationFinished | MasterRequest | Preempted | UserRequest)
}

/// One node's exits in about the last hour: each spell's number, its exits and its failures.
#[derive(Default)]
pub struct Recent([(u64, u32, u32); SPELLS]);

impl Recent {
    fn note(&mut self, now: Duration, failed: bool) {
        let spell = now.as_secs() / SPELL.as_secs();
        let slot = &mut self.0[spell as usize % SPELLS];
        let (_, exits, failures) = if slot.0 == spell { *slot } else { Default::default() };
        *slot = (spell, exits.saturating_add(1), failures.saturating_add(failed.into()));
    }

    /// The exits, and the failures among them.
    pub fn totals(&self, now: Duration) -> (u32, u32) {
        let spell = now.as_secs() / SPELL.as_secs();
        let recent = self.0.iter().filter(|slot| slot.0 + SPELLS as u64 > spell);
        recent.fold((0, 0), |sum, it| (it.1.saturating_add(sum.0), it.2.saturating_add(sum.1)))
    }
}

impl Cluster {
    pub fn statistics(&self) -> Option<&Statistics> {
        self.statistics.as_ref()
    }

    /// Every end is written once, so the writes of an event say all that is to be counted.
    pub(super) fn count_ends(&mut self) {
        for write in &self.effects.writes {
            match (write, &mut self.statistics) {
                (Write::Record { sealed, author, ends: true }, statistics) => {
                    let record = &sealed.record;
                    let Some(name) = author.as_ref().or(record.node.as_ref()) else { continue };
                    let Some(node) = self.nodes.get_mut(name) else { continue };
                    node.recent.note(self.timers.awake(), is_failure(record));
                    statistics.iter_mut().for_each(|it| it.note_exit(name, record));
                }
                (Write::Results { results, .. }, Some(statistics)) => {
                    results.iter().for_each(|result| statistics.note_attempt(result));
                }
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exit_is_recent_for_between_fifty_and_sixty_minutes() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut recent, mut all, mut now) = (Recent::default(), Vec::new(), Duration::ZERO);
        for _ in 0..500 {
            let longest = if random.u8(..20) == 0 { 9000 } else { 300 };
            now += Duration::from_secs(random.u64(..longest));
            let within = |minutes: u64, only_failed: bool| {
                let counts = |&&(at, failed): &&(Duration, bool)| {
                    (now - at).as_secs() < minutes * 60 && (failed || !only_failed)
                };
                all.iter().filter(counts).count() as u32
            };
            let (exits, failures) = recent.totals(now);
            assert!((within(50, false)..=within(60, false)).contains(&exits));
            assert!((within(50, true)..=within(60, true)).contains(&failures));
            let failed = random.bool();
            recent.note(now, failed);
            all.push((now, failed));
        }
    }
}
