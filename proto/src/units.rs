//! Sizes, CPU amounts and durations, as people write them.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{ParseError, Written, serde_as_text};

/// A size. Units are binary: `256M`, `256m`, `256MiB` and `0.25G` are the same.
///
/// It is stored as a number of bytes, and read from that or from text.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(try_from = "Written<u64>")]
pub struct Bytes(pub u64);

/// An amount of CPU, in thousandths. It is written and stored as a number of CPUs.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(try_from = "Written<f64>", into = "f64")]
pub struct Cpus(pub u64);

/// A duration such as `250ms`, `5s` or `1h 30m`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

/// The exact product of a plain decimal and `scale`, rounded up.
fn scaled(decimal: &str, scale: u64) -> Option<u64> {
    let (whole, fraction) = decimal.split_once('.').unwrap_or((decimal, ""));
    let digits = [whole, fraction].concat();
    let value: u128 =
        digits.bytes().all(|byte| byte.is_ascii_digit()).then(|| digits.parse().ok())??;
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    value.checked_mul(scale.into())?.div_ceil(divisor).try_into().ok()
}

impl Bytes {
    const UNITS: [&str; 6] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

    pub const fn mib(count: u64) -> Self {
        Self(count << 20)
    }

    pub const fn gib(count: u64) -> Self {
        Self(count << 30)
    }

    pub fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    pub fn times(self, factor: f64) -> Self {
        Self((self.0 as f64 * factor) as u64)
    }

    /// The shortest exact spelling, fit for a flag: `384M`.
    pub fn exact(self) -> String {
        let power = if self.0 == 0 { 0 } else { (self.0.trailing_zeros() / 10).min(5) };
        format!("{}{}", self.0 >> (10 * power), &Self::UNITS[power as usize][..1])
    }
}

impl std::ops::Add for Bytes {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl std::iter::Sum for Bytes {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self(0), |sum, size| sum + size)
    }
}

impl FromStr for Bytes {
    type Err = ParseError;

    /// A bare number is refused: some tools read `512` as bytes and others as MiB.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parse = || {
            let lower = text.trim().to_ascii_lowercase();
            let (amount, unit) = lower.split_at(lower.find(char::is_alphabetic)?);
            let power = match unit.split_at_checked(1)? {
                ("b", "") => 0,
                (prefix, "" | "b" | "i" | "ib") => "kmgtp".find(prefix)? + 1,
                _ => return None,
            };
            scaled(amount.trim_end(), 1 << (10 * power)).map(Self)
        };
        let hint = "write a number and a unit, such as 256M or 1.5G";
        parse().ok_or_else(|| ParseError::new(text, "a size", hint))
    }
}

impl TryFrom<Written<u64>> for Bytes {
    type Error = ParseError;

    fn try_from(written: Written<u64>) -> Result<Self, ParseError> {
        match written {
            Written::Number(bytes) => Ok(Self(bytes)),
            Written::Text(text) => text.parse(),
        }
    }
}

/// Rounded for reading: `256 MiB`, `1.5 GiB`.
impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let power = (self.0.max(1).ilog2() / 10).min(5);
        let amount = self.0 as f64 / (1u64 << (10 * power)) as f64;
        let precision = if power >= 3 { 100.0 } else { 10.0 };
        f.pad(&format!(
            "{} {}",
            (amount * precision).round() / precision,
            Self::UNITS[power as usize]
        ))
    }
}

impl Cpus {
    pub const fn whole(count: u64) -> Self {
        Self(count * 1000)
    }
}

impl FromStr for Cpus {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let hint = "write a number above 0, such as 2 or 0.5";
        scaled(text.trim(), 1000)
            .filter(|&thousandths| thousandths > 0)
            .map(Self)
            .ok_or_else(|| ParseError::new(text, "a number of CPUs", hint))
    }
}

impl TryFrom<Written<f64>> for Cpus {
    type Error = ParseError;

    fn try_from(written: Written<f64>) -> Result<Self, ParseError> {
        match written {
            Written::Number(0.0) => Ok(Self(0)),
            Written::Number(cpus) => cpus.to_string().parse(),
            Written::Text(text) => text.parse(),
        }
    }
}

impl From<Cpus> for f64 {
    fn from(cpus: Cpus) -> f64 {
        cpus.0 as f64 / 1000.0
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&f64::from(*self).to_string())
    }
}

impl Span {
    /// Long enough for any job, and short enough that adding it to a time cannot overflow.
    const MAX: Duration = Duration::from_secs(100 * 365 * 86_400);

    pub const fn millis(count: u64) -> Self {
        Self(Duration::from_millis(count))
    }

    pub const fn secs(count: u64) -> Self {
        Self(Duration::from_secs(count))
    }

    pub const fn days(count: u64) -> Self {
        Self::secs(count * 86_400)
    }

    pub fn from_micros(count: u64) -> Self {
        Self(Duration::from_micros(count).min(Self::MAX))
    }

    pub fn as_micros(self) -> u64 {
        self.0.min(Self::MAX).as_micros() as u64
    }
}

impl FromStr for Span {
    type Err = ParseError;

    /// Case does not matter, so `10M` is ten minutes, never ten months.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let hint = "write a number and a unit, such as 250ms, 5s or 10m, up to 100 years";
        // Term by term, because humantime panics on a sum that only just overflows.
        let lower = text.trim().to_lowercase();
        let same_term = |a: &u8, b: &u8| !a.is_ascii_alphabetic() || b.is_ascii_alphabetic();
        let terms = lower.as_bytes().chunk_by(same_term);
        terms
            .map(|term| humantime::parse_duration(str::from_utf8(term).ok()?).ok())
            .reduce(|sum, term| sum?.checked_add(term?))
            .flatten()
            .filter(|&duration| duration <= Self::MAX)
            .map(Self)
            .ok_or_else(|| ParseError::new(text, "a duration", hint))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&humantime::format_duration(self.0).to_string())
    }
}

serde_as_text!(Span);
