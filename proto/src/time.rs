//! Wall-clock time, to the microsecond.

use std::{
    fmt,
    str::FromStr,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use crate::{ParseError, serde_as_text};

/// Microseconds since the Unix epoch. It is written in RFC 3339, in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(pub u64);

impl Timestamp {
    /// The end of the year 9999, past which RFC 3339 cannot write.
    const LAST: u64 = 253_402_300_799_999_999;

    pub fn now() -> Self {
        SystemTime::now().into()
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

/// When something began, in a form that survives the clock being set before it ends.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    read: Timestamp,
    steady: Instant,
}

impl Moment {
    /// Less may be only the time between reading one clock and the other.
    const LEAST_STEP: Duration = Duration::from_secs(5);

    pub fn now() -> Self {
        Self { read: Timestamp::now(), steady: Instant::now() }
    }

    /// What the clock read then, moved by as much as it has been set since.
    pub fn time(self) -> Timestamp {
        let reckoned = Timestamp::now() - self.steady.elapsed();
        let step = Duration::from_micros(reckoned.0.abs_diff(self.read.0));
        if step < Self::LEAST_STEP { self.read } else { reckoned }
    }

    /// What the clock would read now, had it not been set since.
    pub fn run_on(self) -> Timestamp {
        self.read + self.steady.elapsed()
    }
}

fn micros(duration: Duration) -> u64 {
    duration.as_micros().try_into().unwrap_or(u64::MAX)
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(micros(time.duration_since(UNIX_EPOCH).unwrap_or_default()))
    }
}

impl std::ops::Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(micros(duration)))
    }
}

impl std::ops::Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(micros(duration)))
    }
}

impl FromStr for Timestamp {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let hint = "write it in UTC, such as 2026-03-01T09:30:00Z";
        humantime::parse_rfc3339_weak(text)
            .map(Self::from)
            .map_err(|_| ParseError::new(text, "a time", hint))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let time = UNIX_EPOCH + Duration::from_micros(self.0.min(Self::LAST));
        humantime::format_rfc3339_micros(time).fmt(f)
    }
}

serde_as_text!(Timestamp);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_moves_with_a_step_of_the_clock_and_with_nothing_else() {
        let (moment, hours) = (Moment::now(), Duration::from_secs(5 * 3600));
        assert_eq!(moment.time(), moment.read);
        for read in [moment.read + hours, moment.read - hours] {
            let time = Moment { read, ..moment }.time();
            assert!((moment.read - Moment::LEAST_STEP..=Timestamp::now()).contains(&time));
        }
    }
}
