//! Adds up what containers asked for and what they used, in bounded room. It does no I/O.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use heddle_proto::{
    Bytes, Cause, Cpus, Resources,
    audit::Record,
    text,
    v1::{self, UsageKey},
};

const MAX_GROUPS: usize = 20_000;
const MAX_ROWS: usize = 2000;
const MAX_NAME: usize = 200;
/// A shorter run says little of the CPUs that its work needs.
const TELLING_SECONDS: f64 = 1.0;

/// The user, the queue and the name. One that does not tell rows apart is empty.
type Key = [String; 3];

pub struct Ledger {
    by: [bool; 3],
    groups: BTreeMap<Key, Sum>,
    others: Sum,
    unmeasured: u64,
}

#[derive(Clone, Copy, Default)]
struct Sum {
    containers: u64,
    tasks: u64,
    memory_kills: u64,
    seconds: f64,
    memory_asked: f64,
    memory_peak: f64,
    /// For how long those ran whose CPU time is known.
    cpu_seconds: f64,
    cpu_asked: f64,
    cpu_used: f64,
    /// The highest mean use of CPUs in any one telling run.
    busiest: f64,
    asked: Resources,
    peak: Bytes,
    /// The limit that serves those that were not killed for memory, and a guess for those that were.
    enough: Bytes,
    guess: Bytes,
}

impl Ledger {
    /// With no keys, rows are told apart by all.
    pub fn new(by: &[UsageKey]) -> Self {
        let keys = [UsageKey::User, UsageKey::Queue, UsageKey::Name];
        let by = keys.map(|key| by.is_empty() || by.contains(&key));
        Self { by, groups: BTreeMap::new(), others: Sum::default(), unmeasured: 0 }
    }

    pub fn enter(&mut self, record: &Record) {
        let Some(sum) = Sum::of(record) else {
            return self.unmeasured += u64::from(record.timeline.started.is_some());
        };
        let parts = [record.user.as_str(), &record.job.queue, &record.job.name];
        let part = |at: usize| text::shorten(if self.by[at] { parts[at] } else { "" }, MAX_NAME);
        let key: Key = std::array::from_fn(part);
        let has_room = self.groups.len() < MAX_GROUPS || self.groups.contains_key(&key);
        if has_room { self.groups.entry(key).or_default() } else { &mut self.others }.add(sum);
    }

    pub fn close(mut self) -> v1::ReportUsageResponse {
        let mut groups: Vec<_> = self.groups.into_iter().collect();
        groups.sort_by(|(_, a), (_, b)| b.unused().total_cmp(&a.unused()));
        groups.drain(MAX_ROWS.min(groups.len())..).for_each(|(_, sum)| self.others.add(sum));
        v1::ReportUsageResponse {
            rows: groups.into_iter().map(|(key, sum)| sum.row(key)).collect(),
            others: (self.others.containers > 0).then(|| self.others.row(Key::default())),
            unmeasured: self.unmeasured,
        }
    }
}

impl Sum {
    /// `None` if it never ran, or nothing was measured.
    fn of(record: &Record) -> Option<Self> {
        let (started, settings) = (record.timeline.started?, record.settings.as_ref()?);
        // A warm container that ended on a task has that task's start, peak and CPU time.
        let (tasks, limit) = (record.tasks.as_ref(), record.memory.limit_bytes);
        let peak = record.peak().max(tasks.map_or(Bytes(0), |tasks| tasks.peak_bytes));
        // What stayed too small for the probes to count was measured all the same.
        let (cpus, was_watched) = (settings.cpus, settings.probes && record.gaps.is_empty());
        if peak == Bytes(0) && !was_watched {
            return None;
        }
        let born = tasks.and(record.timeline.localized).map_or(started, |at| at.min(started));
        let seconds = record.ended.since(born).as_secs_f64();
        let (cpu_seconds, cpu_used) = record.evidence.cpu.map_or((0.0, 0.0), |cpu| {
            let micros = cpu.user_micros.saturating_add(cpu.system_micros);
            (record.ended.since(started).as_secs_f64(), micros as f64 / 1e6)
        });
        let wanted = record.limit_for(peak);
        let (enough, guess) = match record.cause {
            Cause::MemoryLimit => (Bytes(0), wanted),
            _ if record.passed_memory_limit() => (wanted, Bytes(0)),
            // Its own limit did serve, however narrowly.
            _ => (wanted.min(limit), Bytes(0)),
        };
        Some(Self {
            containers: 1,
            tasks: tasks.map_or(0, |tasks| tasks.count),
            memory_kills: record.passed_memory_limit().into(),
            seconds,
            memory_asked: limit.0 as f64 * seconds,
            memory_peak: peak.0 as f64 * seconds,
            cpu_seconds,
            cpu_asked: f64::from(cpus) * cpu_seconds,
            cpu_used,
            busiest: if cpu_seconds >= TELLING_SECONDS { cpu_used / cpu_seconds } else { 0.0 },
            asked: Resources { memory: limit, cpus },
            peak,
            enough,
            guess,
        })
    }

    fn add(&mut self, other: Self) {
        self.containers += other.containers;
        self.tasks = self.tasks.saturating_add(other.tasks);
        self.memory_kills += other.memory_kills;
        self.seconds += other.seconds;
        self.memory_asked += other.memory_asked;
        self.memory_peak += other.memory_peak;
        self.cpu_seconds += other.cpu_seconds;
        self.cpu_asked += other.cpu_asked;
        self.cpu_used += other.cpu_used;
        self.busiest = self.busiest.max(other.busiest);
        self.asked.memory = self.asked.memory.max(other.asked.memory);
        self.asked.cpus = self.asked.cpus.max(other.asked.cpus);
        self.peak = self.peak.max(other.peak);
        self.enough = self.enough.max(other.enough);
        self.guess = self.guess.max(other.guess);
    }

    fn unused(&self) -> f64 {
        self.memory_asked - self.memory_peak
    }

    /// In tenths, and nothing if no CPU time is known.
    fn cpus_to_serve(&self) -> Cpus {
        if self.cpu_seconds <= 0.0 {
            return Cpus(0);
        }
        let need = self.busiest.max(self.cpu_used / self.cpu_seconds);
        Cpus(((need * 10.0).ceil() as u64).max(1).saturating_mul(100))
    }

    fn row(self, [user, queue, name]: Key) -> v1::Usage {
        let memory = self.enough.max(self.guess);
        v1::Usage {
            user,
            queue,
            name,
            containers: self.containers,
            tasks: self.tasks,
            memory_kills: self.memory_kills,
            seconds: self.seconds,
            memory_asked_byte_seconds: self.memory_asked,
            memory_peak_byte_seconds: self.memory_peak,
            cpu_asked_seconds: self.cpu_asked,
            cpu_used_seconds: self.cpu_used,
            asked: Some(self.asked.into()),
            peak_memory_bytes: self.peak.0,
            would_serve: Some(Resources { memory, cpus: self.cpus_to_serve() }.into()),
            is_guess: self.guess > self.enough,
        }
    }
}
