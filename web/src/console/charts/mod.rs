//! Drawings, as SVG. Each is of bounded size, whatever it is given.

pub mod graph;
mod history;
pub mod memory;
pub mod timeline;

use heddle_proto::Timestamp;

const MILLISECOND: u64 = 1000;
const SECOND: u64 = 1000 * MILLISECOND;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;

/// The time that a drawing spans, from left to right.
#[derive(Clone, Copy)]
struct Period {
    from: Timestamp,
    to: Timestamp,
}

impl Period {
    fn micros(self) -> u64 {
        self.to.0.saturating_sub(self.from.0).max(1)
    }

    /// From 0 to 1.
    fn place(self, at: Timestamp) -> f64 {
        (at.0.saturating_sub(self.from.0) as f64 / self.micros() as f64).min(1.0)
    }

    /// How much of it `part` covers, from 0 to 1.
    fn share(self, part: Self) -> f64 {
        self.place(part.to) - self.place(part.from)
    }

    /// Up to about `most` round times after `zero`, each with its place and its label.
    fn ticks(self, zero: Timestamp, most: u64) -> Vec<(f64, String)> {
        let least = self.micros().div_ceil(most);
        let units = [(HOUR, "h"), (MINUTE, "m"), (SECOND, "s"), (MILLISECOND, "ms")];
        let (unit, name) = units.into_iter().find(|it| 2 * least > it.0).unwrap_or((1, "µs"));
        let least = least.div_ceil(unit);
        let power = 10u64.pow(least.ilog10());
        let steps = [1, 2, 5, 10].map(|factor| power.saturating_mul(factor));
        let step =
            steps.into_iter().find(|&step| step >= least).unwrap_or(least).saturating_mul(unit);
        let first = self.from.0.saturating_sub(zero.0).div_ceil(step);
        let offsets = (first..).map_while(|count| count.checked_mul(step)).take(most as usize + 1);
        offsets
            .map(|offset| (Timestamp(zero.0.saturating_add(offset)), offset / unit))
            .filter(|(at, _)| *at <= self.to)
            .map(|(at, count)| {
                (self.place(at), format!("{count}{}", if count == 0 { "" } else { name }))
            })
            .collect()
    }
}

/// A coordinate, to a tenth.
fn px(value: f64) -> f64 {
    (value * 10.0).round() / 10.0
}
