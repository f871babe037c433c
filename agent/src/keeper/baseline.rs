//! How a container stood when a task began, so that no earlier task colours that one's record.

use heddle_proto::{
    Bytes, Moment,
    audit::{CpuUse, Pressure, Sample},
};

use crate::ipc::keeper::{Death, Observed, OomEvents};

/// Counters that only grow.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub cpu: Option<CpuUse>,
    pub oom: OomEvents,
    pub pids_refused: u64,
    pub pressure: Option<Pressure>,
}

impl Totals {
    pub fn since(self, before: Self) -> Self {
        let (cpu, stalls) = (before.cpu.unwrap_or_default(), before.pressure.unwrap_or_default());
        let less = u64::saturating_sub;
        Self {
            cpu: self.cpu.map(|now| CpuUse {
                user_micros: less(now.user_micros, cpu.user_micros),
                system_micros: less(now.system_micros, cpu.system_micros),
                throttled_micros: now
                    .throttled_micros
                    .map(|now| less(now, cpu.throttled_micros.unwrap_or(0))),
            }),
            oom: OomEvents {
                at_ceiling: less(self.oom.at_ceiling, before.oom.at_ceiling),
                kills: less(self.oom.kills, before.oom.kills),
            },
            pids_refused: less(self.pids_refused, before.pids_refused),
            pressure: self.pressure.map(|now| Pressure {
                cpu_micros: less(now.cpu_micros, stalls.cpu_micros),
                memory_micros: less(now.memory_micros, stalls.memory_micros),
                io_micros: less(now.io_micros, stalls.io_micros),
            }),
        }
    }
}

#[derive(Default)]
pub struct Baseline {
    pub totals: Totals,
    /// What the probes held then, unless they began afresh.
    seen: Option<(Moment, Observed)>,
}

impl Baseline {
    pub fn new(totals: Totals, seen: Option<Observed>) -> Self {
        Self { totals, seen: seen.map(|seen| (Moment::now(), seen)) }
    }

    pub fn leave_out_of(&self, mut seen: Observed) -> Observed {
        let Some((began, before)) = &self.seen else { return seen };
        let began = &began.time();
        let is_new = |death: &Death| death.process.ended >= *began;
        seen.history.retain(|sample| sample.at >= *began);
        seen.history.insert(0, Sample { at: *began, bytes: before.sum });
        seen.exited.retain(|process| process.ended >= *began);
        // A peak that has not moved is an earlier task's, and only the samples show this one's.
        if seen.peak_sum <= before.peak_sum {
            seen.peak_sum = seen.history.iter().map(|it| it.bytes).fold(seen.sum, Bytes::max);
        }
        if seen.peak_single <= before.peak_single {
            seen.peak_single = Bytes(0);
        }
        Observed {
            crossed: seen.crossed.filter(|at| at >= began),
            oom_victims: seen.oom_victims.saturating_sub(before.oom_victims),
            started: seen.started.saturating_sub(before.started),
            first: seen.first.filter(is_new),
            struck: seen.struck.filter(is_new),
            signalled: seen.signalled.filter(is_new),
            last_signal: seen.last_signal.filter(|signal| signal.at >= *began),
            ..seen
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use heddle_proto::Timestamp;

    use super::*;

    #[test]
    fn a_peak_is_the_tasks_own() {
        let (mib, second) = (Bytes::mib, Duration::from_secs(1));
        let sample = |at, size| Sample { at, bytes: mib(size) };
        let history = vec![sample(Timestamp::now() - second, 90)];
        let (peak_sum, peak_single) = (mib(90), mib(90));
        let before =
            Observed { sum: mib(10), peak_sum, peak_single, history, ..Default::default() };
        let baseline = Baseline::new(Totals::default(), Some(before.clone()));

        let mut after = before.clone();
        after.history.push(sample(Timestamp::now() + second, 30));
        let own = baseline.leave_out_of(after);
        assert_eq!((own.peak_sum, own.peak_single, own.history.len()), (mib(30), mib(0), 2));
        assert_eq!(
            baseline.leave_out_of(Observed { peak_sum: mib(95), ..before }).peak_sum,
            mib(95)
        );
    }
}
