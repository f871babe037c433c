//! How a running task is getting on: when to say so, and when its worker has been silent too long.

use std::time::{Duration, Instant};

use heddle_proto::Span;

const INTERVAL: Duration = Duration::from_secs(1);

pub struct Pulse {
    started: Instant,
    next_beat: Option<Instant>,
    silence: Option<Span>,
    last_heard: Instant,
    progress: f64,
}

impl Pulse {
    /// `None` if there is nothing to watch for.
    pub fn start(beats: bool, silence: Option<Span>) -> Option<Self> {
        let now = (beats || silence.is_some()).then(Instant::now)?;
        let next_beat = beats.then(|| now + INTERVAL);
        Some(Self { started: now, next_beat, silence, last_heard: now, progress: 0.0 })
    }

    pub fn hear(&mut self, progress: Option<f64>, now: Instant) {
        (self.progress, self.last_heard) = (progress.unwrap_or(self.progress), now);
    }

    fn lapses_at(&self) -> Option<Instant> {
        self.last_heard.checked_add(self.silence?.0)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next_beat.into_iter().chain(self.lapses_at()).min()
    }

    /// The silence, once, when it has lasted that long.
    pub fn lapse(&mut self, now: Instant) -> Option<Span> {
        self.lapses_at().filter(|at| *at <= now).and_then(|_| self.silence.take())
    }

    /// How long it has run and how far it has come, when that is due to be said.
    pub fn beat(&mut self, now: Instant) -> Option<(Duration, f64)> {
        *self.next_beat.as_mut().filter(|at| **at <= now)? = now + INTERVAL;
        Some((now - self.started, self.progress))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_report_puts_off_the_lapse_and_beats_are_a_second_apart() {
        let mut pulse = Pulse::start(true, Some(Span::secs(5))).unwrap();
        let started = pulse.started;
        let at = |millis| started + Duration::from_millis(millis);
        assert_eq!((pulse.beat(at(999)), pulse.deadline()), (None, Some(at(1000))));
        pulse.hear(Some(0.5), at(3000));
        pulse.hear(None, at(4000));
        assert_eq!(pulse.beat(at(4000)), Some((Duration::from_secs(4), 0.5)));
        assert_eq!((pulse.beat(at(4999)), pulse.lapse(at(8999))), (None, None));
        assert_eq!((pulse.lapse(at(9000)), pulse.lapse(at(9001))), (Some(Span::secs(5)), None));

        let mut command = Pulse::start(true, None).unwrap();
        assert_eq!(command.lapse(at(1 << 40)), None);
    }
}
