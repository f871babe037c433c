//! A measured value, and the bound that it should keep.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::count;

/// On the cost of an operation, when there is ten times as much of something.
pub const TENFOLD: Bound = Bound::AtMost(2.0);

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    Under(f64),
    AtMost(f64),
    AtLeast(f64),
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Target {
    pub value: f64,
    bound: Bound,
    /// What follows a number, with its space.
    unit: String,
    pub is_spoiled: bool,
}

impl Target {
    pub fn new(value: f64, bound: Bound, unit: &str) -> Self {
        Self { value, bound, unit: unit.into(), is_spoiled: false }
    }

    pub fn holds(&self) -> bool {
        let is_within = match self.bound {
            Bound::Under(limit) => self.value < limit,
            Bound::AtMost(limit) => self.value <= limit,
            Bound::AtLeast(limit) => self.value >= limit,
        };
        is_within && !self.is_spoiled
    }

    pub fn verdict(&self) -> &'static str {
        match (self.holds(), self.is_spoiled) {
            (true, _) => "holds",
            (false, false) => "misses",
            (false, true) => "spoiled",
        }
    }

    /// How many times better than its bound the value is. A cost of nothing is infinitely so.
    pub fn margin(&self) -> f64 {
        match self.bound {
            Bound::Under(limit) | Bound::AtMost(limit) => limit / self.value.max(0.0),
            Bound::AtLeast(limit) => self.value / limit,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (words, limit) = match self.bound {
            Bound::Under(limit) => ("under", limit),
            Bound::AtMost(limit) => ("at most", limit),
            Bound::AtLeast(limit) => ("at least", limit),
        };
        let limit = if limit < 1000.0 { limit.to_string() } else { count(limit) };
        write!(f, "{words} {limit}{}", self.unit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_margin_is_above_one_exactly_when_the_target_holds() {
        let mut random = fastrand::Rng::with_seed(0);
        for bound in [Bound::Under(2.0), Bound::AtMost(2.0), Bound::AtLeast(2.0)].repeat(100) {
            let target = Target::new(random.f64() * 6.0 - 1.0, bound, "");
            assert_eq!(target.margin() > 1.0, target.holds(), "{} {target}", target.value);
        }
    }
}
