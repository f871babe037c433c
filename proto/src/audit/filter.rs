//! Choosing records, by the same rules on the scheduler and on a node.

use super::{Chain, Record};
use crate::v1::RecordFilter;

impl RecordFilter {
    pub fn matches(&self, record: &Record) -> bool {
        let is = |wanted: &str, actual: &str| wanted.is_empty() || wanted == actual;
        is(&self.user, record.user.as_str())
            && is(&self.node, record.node.as_ref().map_or("", |node| node.as_str()))
            && is(&self.application, &record.application.to_string())
            && is(&self.name, &record.job.name)
            && (self.pid == 0 || pids(record).any(|pid| pid == self.pid))
            && (self.causes.is_empty() || self.causes.contains(&record.cause.to_string()))
            && record.ended.0 >= self.since_micros
            && (self.until_micros == 0 || record.ended.0 < self.until_micros)
            && (!self.failed || Chain::of(record) == Chain::Failures)
    }
}

fn pids(record: &Record) -> impl Iterator<Item = u32> {
    let evidence = &record.evidence;
    let alive =
        evidence.processes.iter().chain(&evidence.outlasted_sigkill).map(|process| process.pid);
    let ended = evidence.exited.iter().chain(&record.victim).map(|process| process.end);
    let sender = record.sender.iter().map(|sender| sender.pid);
    ended.chain(record.process).map(|end| end.pid).chain(alive).chain(sender)
}
