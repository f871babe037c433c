//! The Capacity Scheduler's `capacity` and `maximum-capacity`, in their three forms.

use super::{Conversion, conversion::Found, queues};
use crate::{
    amounts::{Amounts, amounts},
    values::{Parsed, number_in, or_off, percent},
};

#[derive(Clone)]
enum Capacity {
    Percent(f64),
    Weight(f64),
    Fixed(Amounts),
}

fn capacity(text: &str) -> Parsed<Capacity> {
    let text = text.trim();
    if let Some(inside) = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        let mut amounts = amounts(inside)?;
        amounts.0.entry("memory".into()).or_default();
        Ok(Capacity::Fixed(amounts))
    } else if let Some(weight) = text.strip_suffix(['w', 'W']) {
        number_in(0.0..=1e4)(weight).map(Capacity::Weight)
    } else {
        number_in(0.0..=100.0)(text.trim_end_matches('%')).map(Capacity::Percent)
    }
}

/// A queue's guarantee, which is never a weight.
pub struct Share(Found<Capacity>);

/// The guarantees of some siblings. Weights divide what the percentages leave.
pub fn among(c: &mut Conversion, siblings: &[String]) -> Vec<Share> {
    let read = |path: &String| {
        let unset = if siblings == ["root.default"] { 100.0 } else { 0.0 };
        c.get_or(&format!("cs.{path}.capacity"), capacity, Capacity::Percent(unset))
    };
    let written: Vec<_> = siblings.iter().map(read).collect();
    let (mut percents, mut weights, mut any_fixed) = (0.0, 0.0, false);
    for found in &written {
        match found.value {
            Capacity::Percent(percent) => percents += percent,
            Capacity::Weight(weight) => weights += weight,
            Capacity::Fixed(_) => any_fixed = true,
        }
    }
    let left = f64::max(100.0 - percents, 0.0);
    let share = |Found { value, from }| {
        let value = match value {
            Capacity::Percent(part) | Capacity::Weight(part) if any_fixed && part > 0.0 => {
                c.refuse(
                    &from,
                    "Heddle cannot divide what a sibling's amounts leave: give amounts",
                );
                Capacity::Percent(0.0)
            }
            Capacity::Weight(weight) => Capacity::Percent(left * weight / f64::max(weights, 1e-9)),
            other => other,
        };
        Share(Found { value, from })
    };
    written.into_iter().map(share).collect()
}

impl Share {
    /// Of its parent's.
    pub fn fraction(&self) -> Option<f64> {
        if let Capacity::Percent(percent) = self.0.value { Some(percent / 100.0) } else { None }
    }

    /// Writes the guarantee, the weight and the ceiling. Returns whether there is a ceiling.
    pub fn write(self, c: &mut Conversion, path: &str) -> bool {
        // YARN lends what is spare in proportion to the guarantees.
        let (guarantee, weight) = match self.0.value.clone() {
            Capacity::Percent(part) | Capacity::Weight(part) => (percent(part), part),
            Capacity::Fixed(amounts) => {
                let gib = amounts.0.get("memory").map_or(0.0, |&it| it as f64 / f64::from(1 << 30));
                (amounts.into(), gib)
            }
        };
        c.put_in(path, "guarantee", self.0.clone().map(|_| guarantee));
        c.put_in(path, "weight", self.0.map(|_| queues::weight(weight)));

        let ceiling = |text: &str| match or_off(capacity)(text)? {
            None | Some(Capacity::Percent(100.0)) => Ok(None),
            Some(Capacity::Percent(part)) => Ok(Some(percent(part))),
            Some(Capacity::Weight(_)) => Err("a ceiling cannot be a weight".into()),
            Some(Capacity::Fixed(mut amounts)) => {
                // To YARN, none of something is no limit on it.
                amounts.0.retain(|_, amount| *amount > 0);
                Ok((!amounts.0.is_empty()).then(|| amounts.into()))
            }
        };
        let ceiling = c.get_or(&format!("cs.{path}.maximum-capacity"), ceiling, None).on();
        ceiling.map(|ceiling| c.put_in(path, "ceiling", ceiling)).is_some()
    }
}
